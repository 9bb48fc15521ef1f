//! libvirt behind the [`Hypervisor`] trait.

mod connect;
mod daemon;
mod descriptors;
mod dial;
mod domains;
#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
mod gnutls;
mod listener;
mod pacing;
mod pool;
mod problem;
mod ssh;
mod tls;
mod tunnel;

use connect::Connection;
use pool::ConnectionPool;

use super::*;

pub struct Libvirt;

impl Connector for Libvirt {
    fn connect(&self, endpoint: &Endpoint, events: Option<EventSink>) -> Result<Arc<dyn Hypervisor>, LinkProblem> {
        let endpoint = endpoint.clone();
        let pool = ConnectionPool::open(events, move |events, closer| Connection::open(&endpoint, events, closer))?;
        Ok(Arc::new(pool))
    }
}

forward_calls!(ConnectionPool<Connection>);
