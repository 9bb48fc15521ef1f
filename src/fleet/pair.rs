//! Work on two hosts at once, for a migration or for a volume.

use std::sync::Arc;

use uuid::Uuid;

use super::job::migrate::Migrate;
use super::lanes::Lane;
use super::session::Session;
use super::threads::on_thread;
use crate::hypervisor::{Endpoint, HostError, HostResult, Hypervisor, LiveMigration, NotConnected};

/// The two hosts of a migration, as its job sees them.
pub struct HostPair<'a> {
    pub source: &'a dyn Hypervisor,
    pub target: &'a dyn Hypervisor,
    pub migrate: Migrate<'a>,
}

/// One of the two hosts. It counts as not connected unless its session leads to `host_uuid`.
#[derive(Clone)]
pub struct End {
    pub session: Option<Arc<Session>>,
    pub host_uuid: Uuid,
}

impl End {
    fn connection(&self) -> Arc<dyn Hypervisor> {
        let connection = self.session.as_ref().and_then(|session| session.connection_to(self.host_uuid));
        connection.unwrap_or_else(|| Arc::new(NotConnected))
    }

    fn endpoint(&self) -> Option<Endpoint> {
        self.session.as_ref()?.endpoint()
    }

    async fn read_again(&self, vm: Uuid) {
        if let Some(session) = &self.session {
            // A host that does not answer is read in full when it does.
            let _ = session.run(self.host_uuid, Lane::Probe, Some(vm), |_| ()).await;
        }
    }
}

/// Runs `work` at once, since the number of copies is limited already. Both snapshots show its effect on the
/// domain `vm` before this returns.
pub async fn run_on_pair<T: Send + 'static>(
    source: End,
    target: End,
    vm: Option<Uuid>,
    work: impl FnOnce(&HostPair<'_>) -> T + Send + 'static,
) -> HostResult<T> {
    let (from, to) = (source.clone(), target.clone());
    let output = on_thread(move || {
        let migrate = |migration: &LiveMigration<'_>, may_go_on: &mut dyn FnMut() -> bool| {
            let (Some(session), Some(source), Some(target)) = (&from.session, from.endpoint(), to.endpoint()) else {
                return Err(HostError::Refused("a host is not connected".into()));
            };
            session.shared.connector.migrate(&source, &target, migration, may_go_on)
        };
        Ok(work(&HostPair { source: &*from.connection(), target: &*to.connection(), migrate: &migrate }))
    });
    let output = output.await;
    if let Some(vm) = vm {
        tokio::join!(source.read_again(vm), target.read_again(vm));
    }
    output
}
