//! Leader election on a Lease.
//!
//! Every write carries the version that was read. Expiry is timed on this process's monotonic clock,
//! from when it saw the Lease last change, so no two clocks have to agree.

#[cfg(test)]
mod fake_api_server;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PostParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::api::latest::LibvirtHost;
use crate::api::{LEASE_NAME, Object};

const LEASE_SECONDS: i32 = 15;
/// A leader stops this long after it began its last good renewal, well before another may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const STANDBY_POLL_INTERVAL: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

/// One replica's part in the election.
pub(super) struct Election {
    leases: Api<Lease>,
    hosts: Api<PartialObjectMeta<LibvirtHost>>,
    identity: String,
    leads_until: Mutex<Option<Deadline>>,
    /// After this replica has made the Lease anew, it waits until whoever held the deleted one must have stopped.
    may_begin_at: Mutex<Option<Instant>>,
    other_holder: Mutex<Option<ObservedLease>>,
}

/// A time by both clocks, since the monotonic one stands still while the machine is suspended.
#[derive(Clone, Copy)]
struct Deadline {
    monotonic: Instant,
    wall: SystemTime,
}

impl Deadline {
    fn after(duration: Duration) -> Self {
        Self { monotonic: Instant::now() + duration, wall: SystemTime::now() + duration }
    }

    fn has_passed(self) -> bool {
        Instant::now() >= self.monotonic || SystemTime::now() >= self.wall
    }
}

/// Another replica's Lease, as this one last saw it.
struct ObservedLease {
    spec: LeaseSpec,
    unchanged_since: Instant,
}

impl ObservedLease {
    fn expires_at(&self) -> Instant {
        let seconds = self.spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS).unsigned_abs();
        self.unchanged_since + Duration::from_secs(seconds.into())
    }
}

/// Who holds the Lease after an attempt to take or renew it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Holder {
    ThisReplica,
    Another,
    /// A request failed, or was not answered in time.
    Unknown,
}

impl Election {
    pub(super) fn new(client: Client, namespace: &str) -> Self {
        let name = std::env::var("POD_NAME").or(std::env::var("HOSTNAME")).unwrap_or("capi-libvirt".into());
        Self {
            leases: Api::namespaced(client.clone(), namespace),
            hosts: Api::all(client),
            identity: format!("{name}_{}", uuid::Uuid::new_v4()),
            leads_until: Mutex::new(None),
            may_begin_at: Mutex::new(None),
            other_holder: Mutex::new(None),
        }
    }

    /// Reads the clock itself, so a process that wakes from a long pause knows before any task has run.
    pub(super) fn is_leader(&self) -> bool {
        self.leads_until.lock().is_some_and(|deadline| !deadline.has_passed())
    }

    /// Returns once this replica holds the Lease and no other can still be leading.
    pub(super) async fn acquire(&self) {
        tracing::info!(identity = self.identity, "waiting for the Lease");
        loop {
            let wait = match self.attempt().await {
                Holder::ThisReplica if self.may_begin() => return,
                Holder::ThisReplica | Holder::Another => STANDBY_POLL_INTERVAL,
                Holder::Unknown => RENEW_INTERVAL,
            };
            sleep(wait).await;
        }
    }

    /// Returns when the Lease is lost. A process that lost it ends, so that none of its state outlives its term.
    pub(super) async fn renew_until_lost(&self) -> anyhow::Error {
        loop {
            sleep(RENEW_INTERVAL).await;
            if !self.is_leader() || self.attempt().await == Holder::Another {
                *self.leads_until.lock() = None;
                tracing::error!("giving up, since the Lease is another's or could not be renewed in time");
                return anyhow!("lost the Lease {LEASE_NAME}");
            }
        }
    }

    /// Stops leading, and lets a standby take over at once.
    pub(super) async fn resign(&self) {
        if self.leads_until.lock().take().is_none() {
            return;
        }
        if !matches!(timeout(REQUEST_TIMEOUT, self.release()).await, Ok(Ok(()))) {
            tracing::warn!("could not hand over the Lease; it expires in {LEASE_SECONDS} s");
        }
    }

    async fn release(&self) -> kube::Result<()> {
        let mut lease = self.leases.get(LEASE_NAME).await?;
        if let Some(spec) = &mut lease.spec
            && self.is_holder_of(spec)
        {
            spec.holder_identity = None;
            self.leases.replace(LEASE_NAME, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }

    fn may_begin(&self) -> bool {
        self.may_begin_at.lock().is_none_or(|at| at <= Instant::now())
    }

    fn is_holder_of(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    /// Tries once to take or renew the Lease, and notes for how long this replica may then lead.
    async fn attempt(&self) -> Holder {
        // Counted from before the request, since a standby may see the write long before its answer arrives here.
        let deadline = Deadline::after(RENEW_DEADLINE);
        let result = match timeout(REQUEST_TIMEOUT, self.take_or_renew()).await {
            Ok(result) => result,
            Err(_) => Err(anyhow!("the API server did not answer in time")),
        };
        match result {
            Ok(true) => {
                *self.leads_until.lock() = Some(deadline);
                Holder::ThisReplica
            }
            Ok(false) => {
                *self.leads_until.lock() = None;
                Holder::Another
            }
            Err(error) => {
                tracing::warn!("cannot take or renew the Lease {LEASE_NAME}: {error:#}");
                Holder::Unknown
            }
        }
    }

    /// Returns whether this replica now holds the Lease.
    async fn take_or_renew(&self) -> Result<bool> {
        let existing = self.leases.get_opt(LEASE_NAME).await?;
        let exists = existing.is_some();
        let mut lease = existing.unwrap_or_default();
        let spec = lease.spec.take().unwrap_or_default();
        if !self.is_holder_of(&spec) {
            // A Lease that was deleted is waited out like any other: its holder does not know yet.
            if exists {
                self.observe(&spec);
            }
            if self.another_may_lead() {
                return Ok(false);
            }
        }
        lease.metadata.name = Some(LEASE_NAME.into());
        lease.spec = Some(self.taken_or_renewed(spec));
        if exists {
            self.leases.replace(LEASE_NAME, &PostParams::default(), &lease).await?;
        } else {
            if !self.is_leader() && self.may_have_a_predecessor().await {
                *self.may_begin_at.lock() = Some(Instant::now() + RENEW_DEADLINE);
            }
            self.leases.create(&PostParams::default(), &lease).await?;
        }
        *self.other_holder.lock() = None;
        Ok(true)
    }

    /// Returns `spec` with this replica as its holder, as of now.
    fn taken_or_renewed(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = MicroTime(Timestamp::now());
        if !self.is_holder_of(&spec) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = spec.lease_transitions.map(|count| count.saturating_add(1));
        }
        spec.lease_transitions.get_or_insert(0);
        spec.lease_duration_seconds = Some(LEASE_SECONDS);
        spec.renew_time = Some(now);
        spec
    }

    /// Notes a Lease that is not ours. Any change to it starts its time anew.
    fn observe(&self, spec: &LeaseSpec) {
        let mut other_holder = self.other_holder.lock();
        let is_free = spec.holder_identity.as_deref().is_none_or(str::is_empty);
        if is_free {
            *other_holder = None;
        } else if other_holder.as_ref().is_none_or(|observed| observed.spec != *spec) {
            *other_holder = Some(ObservedLease { spec: spec.clone(), unchanged_since: Instant::now() });
        }
    }

    fn another_may_lead(&self) -> bool {
        self.other_holder.lock().as_ref().is_some_and(|observed| Instant::now() < observed.expires_at())
    }

    /// Tells a deleted Lease from a fresh install, which has no host that a manager has held, and need not wait.
    async fn may_have_a_predecessor(&self) -> bool {
        match self.hosts.list(&ListParams::default()).await {
            Ok(hosts) => hosts.iter().any(Object::has_finalizer),
            Err(_) => true,
        }
    }
}
