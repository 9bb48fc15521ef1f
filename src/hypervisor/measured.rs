//! Times every call of another [`Connector`]'s hosts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::*;

/// Given a call's name, how long it took, and `ok`, `refused` or `disconnected`.
pub type Recorder = Arc<dyn Fn(&'static str, Duration, &'static str) + Send + Sync>;

pub struct Measured<T: ?Sized>(pub Arc<T>, pub Recorder);

impl Connector for Measured<dyn Connector> {
    fn connect(&self, endpoint: &Endpoint, events: Option<EventSink>) -> Result<Arc<dyn Hypervisor>, LinkProblem> {
        let began = Instant::now();
        let host = self.0.connect(endpoint, events);
        (self.1)("connect", began.elapsed(), if host.is_ok() { "ok" } else { "disconnected" });
        Ok(Arc::new(Measured(host?, self.1.clone())))
    }
}

impl Measured<dyn Hypervisor> {
    fn call<T>(&self, name: &'static str, call: impl FnOnce(&dyn Hypervisor) -> HostResult<T>) -> HostResult<T> {
        let began = Instant::now();
        let result = call(&*self.0);
        let outcome = match &result {
            Ok(_) => "ok",
            Err(HostError::Refused(_)) => "refused",
            Err(HostError::Disconnected(_)) => "disconnected",
        };
        (self.1)(name, began.elapsed(), outcome);
        result
    }
}

forward_calls!(Measured<dyn Hypervisor>);
