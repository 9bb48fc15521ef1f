//! What stands for a host that does not answer, in work that can go on with the other host alone.

use super::error::{HostError, HostResult};
use super::forward::forward_calls;
use super::traits::Hypervisor;

/// Every call fails as it does on a connection that has broken.
pub struct NotConnected;

impl NotConnected {
    fn call<T>(&self, _name: &str, _call: impl FnOnce(&dyn Hypervisor) -> HostResult<T>) -> HostResult<T> {
        Err(HostError::Disconnected("the host is not connected".into()))
    }
}

forward_calls!(NotConnected);
