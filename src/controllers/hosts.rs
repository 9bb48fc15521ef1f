//! What controllers ask of the hosts. The fleet provides it, and the simulation has a model of it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::SemaphorePermit;
use tracing::Instrument;
use uuid::Uuid;

use super::migration::{MigrationJob, Party};
use super::volume::VolumeJob;
use crate::fleet::job::{JobError, JobResult};
use crate::fleet::{End, Fleet, Lane, Session, run_on_pair};
use crate::hypervisor::{HostError, Hypervisor};
use crate::lifecycle::{Outcome, Task};
use crate::model::{Link, Mark, VmId};

/// The blocking part of a job.
pub type HostWork = Box<dyn FnOnce(&dyn Hypervisor) -> JobResult<Outcome> + Send>;

/// Says whose job it is, and what it is for.
#[derive(Clone, Debug)]
pub struct JobLabel {
    pub controller: &'static str,
    pub vm: VmId,
    pub task: Task,
}

/// The sessions of all hosts, by the names of their LibvirtHosts.
pub trait Hosts: Send + Sync {
    /// There is none until the host's controller has configured it.
    fn session(&self, host: &str) -> Option<Arc<dyn HostSession>>;

    /// Says whether more than one host's snapshot has the domain.
    fn is_on_several_hosts(&self, uuid: Uuid) -> bool;

    /// Returns the domains of all snapshots that may have the mark.
    fn domains_with(&self, mark: Mark<'_>) -> Vec<Uuid>;

    /// Counts the hosts that are up or down, rather than still connecting.
    fn count_settled(&self) -> usize;

    /// Has a migration's job run in the background, and returns at once.
    fn spawn_on_pair(&self, job: MigrationJob);

    /// Has a volume's job run in the background, and returns at once.
    fn spawn_for_volume(&self, job: VolumeJob);

    fn link(&self, host: &str) -> Link {
        self.session(host).map_or(Link::Connecting, |session| session.link())
    }
}

/// One host's snapshot and queue. [`Session`] describes the methods that it has too.
pub trait HostSession: Send + Sync {
    fn link(&self) -> Link;

    fn look_at_domain(&self, uuid: Uuid);

    fn note_failure(&self, uuid: Uuid, cause: &str);

    fn forget_failures(&self);

    /// Has `job` run in the background, and returns at once.
    fn spawn(&self, label: JobLabel, job: BoxFuture<'static, ()>);

    fn front_of_queue(&self) -> BoxFuture<'_, Option<SemaphorePermit<'_>>>;

    fn run(
        self: Arc<Self>,
        host_uuid: Uuid,
        lane: Lane,
        subject: Option<Uuid>,
        work: HostWork,
    ) -> BoxFuture<'static, JobResult<Outcome>>;
}

impl Hosts for Fleet {
    fn session(&self, host: &str) -> Option<Arc<dyn HostSession>> {
        Some(Fleet::session(self, host)?)
    }

    fn is_on_several_hosts(&self, uuid: Uuid) -> bool {
        Fleet::is_on_several_hosts(self, uuid)
    }

    fn domains_with(&self, mark: Mark<'_>) -> Vec<Uuid> {
        Fleet::domains_with(self, mark)
    }

    fn count_settled(&self) -> usize {
        Fleet::count_settled(self)
    }

    fn spawn_on_pair(&self, job: MigrationJob) {
        let MigrationJob { task, vm, source, target, work, finish } = job;
        let end = |party: Party| End { session: Fleet::session(self, &party.host), host_uuid: party.host_uuid };
        let span = tracing::debug_span!("job", controller = "migration", object = %vm.machine, ?task);
        let run = run_on_pair(end(source), end(target), Some(vm.uuid), work);
        let run = async {
            finish(run.await.unwrap_or_else(|error| Err(JobError::Failed { step: "reaching the hosts", error })))
        };
        tokio::spawn(run.instrument(span));
    }

    fn spawn_for_volume(&self, job: VolumeJob) {
        let VolumeJob { task, volume, first, second, domain, work, finish } = job;
        let end = |party: Party| End { session: Fleet::session(self, &party.host), host_uuid: party.host_uuid };
        let (first, second) = (end(first), second.map(end));
        let lane = if domain.is_some() { Lane::Power } else { Lane::Storage };
        let run = async move {
            let result = match (second, &first.session) {
                (Some(second), _) => run_on_pair(first, second, None, |pair| work(pair.source, pair.target)).await,
                (None, Some(session)) => {
                    Session::run(session, first.host_uuid, lane, domain, |host| work(host, host)).await
                }
                (None, None) => Err(HostError::Disconnected("the host is not connected".into())),
            };
            finish(result.unwrap_or_else(|error| Err(JobError::Failed { step: "reaching the host", error })));
        };
        tokio::spawn(run.instrument(tracing::debug_span!("job", controller = "volume", object = %volume, ?task)));
    }
}

impl HostSession for Session {
    fn link(&self) -> Link {
        Session::link(self)
    }

    fn look_at_domain(&self, uuid: Uuid) {
        Session::look_at_domain(self, uuid);
    }

    fn note_failure(&self, uuid: Uuid, cause: &str) {
        Session::note_failure(self, uuid, cause);
    }

    fn forget_failures(&self) {
        Session::forget_failures(self, Duration::ZERO);
    }

    fn spawn(&self, label: JobLabel, job: BoxFuture<'static, ()>) {
        let JobLabel { controller, vm, task } = label;
        tokio::spawn(job.instrument(tracing::debug_span!("job", controller, object = %vm.machine, ?task)));
    }

    fn front_of_queue(&self) -> BoxFuture<'_, Option<SemaphorePermit<'_>>> {
        Box::pin(Session::front_of_queue(self))
    }

    fn run(
        self: Arc<Self>,
        host_uuid: Uuid,
        lane: Lane,
        subject: Option<Uuid>,
        work: HostWork,
    ) -> BoxFuture<'static, JobResult<Outcome>> {
        Box::pin(async move {
            match Session::run(&self, host_uuid, lane, subject, work).await {
                Ok(result) => result,
                Err(error) => Err(JobError::Failed { step: "reaching the host", error }),
            }
        })
    }
}
