//! Notes the pools that a refresh of ours has stopped, so that those, and no others, are started again.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::{HostError, HostResult};
use super::forward::forward_calls;
use super::traits::Hypervisor;

/// Maps the name of each stopped pool to why its refresh failed.
pub type StoppedPools = Arc<Mutex<BTreeMap<String, String>>>;

/// Wraps a host, and adds a pool to `stopped` when a failed refresh has stopped it.
pub struct PoolWatch {
    pub host: Arc<dyn Hypervisor>,
    pub stopped: StoppedPools,
}

impl PoolWatch {
    fn call<T>(&self, _name: &str, call: impl FnOnce(&dyn Hypervisor) -> HostResult<T>) -> HostResult<T> {
        call(self.host.as_ref())
    }

    fn is_active(&self, pool: &str) -> HostResult<bool> {
        Ok(self.host.pool(pool)?.is_some_and(|pool| pool.active))
    }
}

forward_calls! { PoolWatch,
    fn refresh_pool(&self, name: &str) -> HostResult<()> {
        let was_active = self.is_active(name)?;
        let result = self.host.refresh_pool(name);
        if let Err(HostError::Refused(cause)) = &result
            && was_active
            && !self.is_active(name)?
        {
            self.stopped.lock().insert(name.to_owned(), cause.clone());
        }
        result
    }
}
