//! The connector for real hosts.

use std::sync::Arc;

use super::connection::Connection;
use super::connection_pool::ConnectionPool;
use crate::hypervisor::endpoint::Endpoint;
use crate::hypervisor::error::HostResult;
use crate::hypervisor::event::EventSink;
use crate::hypervisor::forward::forward_calls;
use crate::hypervisor::migration::LiveMigration;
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

    fn migrate(
        &self,
        source: &Endpoint,
        target: &Endpoint,
        migration: &LiveMigration<'_>,
        may_go_on: &mut dyn FnMut() -> bool,
    ) -> HostResult<()> {
        super::migrate::run(source, target, migration, may_go_on)
    }
}

forward_calls!(ConnectionPool<Connection>);
