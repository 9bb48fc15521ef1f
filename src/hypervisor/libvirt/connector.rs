//! The connector for real hosts.

use std::sync::Arc;

use super::connection::Connection;
use super::connection_pool::ConnectionPool;
use crate::hypervisor::endpoint::Endpoint;
use crate::hypervisor::event::EventSink;
use crate::hypervisor::forward::forward_calls;
use crate::hypervisor::traits::{Connector, Hypervisor};
use crate::model::LinkProblem;

/// Connects to libvirt daemons, and gives each a pool of connections.
pub struct Libvirt;

impl Connector for Libvirt {
    fn connect(&self, endpoint: &Endpoint, events: Option<EventSink>) -> Result<Arc<dyn Hypervisor>, LinkProblem> {
        let endpoint = endpoint.clone();
        let pool = ConnectionPool::open(events, move |events, closer| Connection::open(&endpoint, events, closer))?;
        Ok(Arc::new(pool))
    }
}

forward_calls!(ConnectionPool<Connection>);
