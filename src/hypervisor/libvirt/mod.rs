//! libvirt behind the [`Hypervisor`] trait.

mod connect;
mod daemon;
#[allow(unsafe_code)]
mod ffi;
mod lines;
mod tunnel;

use std::sync::Arc;

use super::{Connector, Endpoint, EventSink, Hypervisor};
use crate::model::LinkProblem;

pub struct Libvirt;

impl Connector for Libvirt {
    fn connect(&self, endpoint: &Endpoint, events: Option<EventSink>) -> Result<Arc<dyn Hypervisor>, LinkProblem> {
        Ok(Arc::new(lines::Lines::open(endpoint, events)?))
    }
}
