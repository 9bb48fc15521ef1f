//! Times every call of another [`Connector`]'s hosts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::endpoint::Endpoint;
use super::error::{HostError, HostResult};
use super::event::EventSink;
use super::forward::forward_calls;
use super::migration::LiveMigration;
use super::traits::{Connector, Hypervisor};
use crate::model::LinkProblem;

/// A recorder is given each call's name, how long it took, and its outcome: `ok`, `refused` or `disconnected`.
pub type Recorder = Arc<dyn Fn(&'static str, Duration, &'static str) + Send + Sync>;

/// Wraps a connector or a host, and tells a recorder of every call.
pub struct Measured<T: ?Sized>(pub Arc<T>, pub Recorder);

impl Connector for Measured<dyn Connector> {
    fn connect(&self, endpoint: &Endpoint, events: Option<EventSink>) -> Result<Arc<dyn Hypervisor>, LinkProblem> {
        let Self(connector, record) = self;
        let began = Instant::now();
        let result = connector.connect(endpoint, events);
        let outcome = if result.is_ok() { "ok" } else { "disconnected" };
        record("connect", began.elapsed(), outcome);
        Ok(Arc::new(Measured(result?, record.clone())))
    }

    fn migrate(
        &self,
        source: &Endpoint,
        target: &Endpoint,
        migration: &LiveMigration<'_>,
        may_go_on: &mut dyn FnMut() -> bool,
    ) -> HostResult<()> {
        timed(&self.1, "migrate", || self.0.migrate(source, target, migration, may_go_on))
    }
}

impl Measured<dyn Hypervisor> {
    fn call<T>(&self, name: &'static str, call: impl FnOnce(&dyn Hypervisor) -> HostResult<T>) -> HostResult<T> {
        let Self(host, record) = self;
        timed(record, name, || call(host.as_ref()))
    }
}

fn timed<T>(record: &Recorder, name: &'static str, call: impl FnOnce() -> HostResult<T>) -> HostResult<T> {
    let began = Instant::now();
    let result = call();
    let outcome = match &result {
        Ok(_) => "ok",
        Err(HostError::Refused(_)) => "refused",
        Err(HostError::Disconnected(_)) => "disconnected",
    };
    record(name, began.elapsed(), outcome);
    result
}

forward_calls!(Measured<dyn Hypervisor>);
