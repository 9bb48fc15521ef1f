//! Leader election on a Lease.
//!
//! Every write carries the version that was read. Expiry is timed on this process's monotonic clock,
//! from when it saw the Lease last change, so no two clocks have to agree.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PostParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::api::{LEASE_NAME, LibvirtHost, Object};

const LEASE_SECONDS: i32 = 15;
/// A leader stops this long after it began its last good renewal, well before another may start.
const LEAD_FOR: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const CAMPAIGN_EVERY: Duration = Duration::from_millis(500);
const REQUEST_DEADLINE: Duration = Duration::from_secs(4);

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    hosts: Api<PartialObjectMeta<LibvirtHost>>,
    /// By both clocks, since the monotonic one stands still while the machine is suspended.
    leads_until: Mutex<Option<(Instant, SystemTime)>>,
    /// After making the Lease anew: when whoever held the deleted one must have stopped.
    may_begin_at: Mutex<Option<Instant>>,
    /// Another's claim as last seen, and since when it has been so.
    rival: Mutex<Option<(LeaseSpec, Instant)>>,
}

impl Election {
    pub fn new(client: Client, namespace: &str) -> Self {
        let name = std::env::var("POD_NAME").or(std::env::var("HOSTNAME")).unwrap_or("capi-libvirt".into());
        let identity = format!("{name}_{}", uuid::Uuid::new_v4());
        Self {
            leases: Api::namespaced(client.clone(), namespace),
            hosts: Api::all(client),
            may_begin_at: Mutex::new(None),
            identity,
            leads_until: Mutex::new(None),
            rival: Mutex::new(None),
        }
    }

    /// Reads the clock itself, so a process that wakes from a long pause knows before any task has run.
    pub fn is_leader(&self) -> bool {
        self.leads_until.lock().is_some_and(|(instant, time)| Instant::now() < instant && SystemTime::now() < time)
    }

    pub async fn acquire(&self) {
        tracing::info!(identity = self.identity, "waiting for the Lease");
        loop {
            let wait = match self.attempt().await {
                Some(true) if self.may_begin_at.lock().is_none_or(|at| at <= Instant::now()) => return,
                Some(_) => CAMPAIGN_EVERY,
                None => RENEW_EVERY,
            };
            sleep(wait).await;
        }
    }

    /// Returns when the Lease is lost. A process that lost it ends, so that none of its state outlives its term.
    pub async fn keep(&self) -> anyhow::Error {
        loop {
            sleep(RENEW_EVERY).await;
            if !self.is_leader() || self.attempt().await == Some(false) {
                *self.leads_until.lock() = None;
                tracing::error!("giving up, since the Lease is another's or could not be renewed in time");
                return anyhow!("lost the Lease {LEASE_NAME}");
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self) {
        if self.leads_until.lock().take().is_none() {
            return;
        }
        let release = async {
            let mut lease = self.leases.get(LEASE_NAME).await?;
            if lease.spec.as_mut().and_then(|spec| spec.holder_identity.take()).as_ref() == Some(&self.identity) {
                self.leases.replace(LEASE_NAME, &PostParams::default(), &lease).await?;
            }
            kube::Result::Ok(())
        };
        if !matches!(timeout(REQUEST_DEADLINE, release).await, Ok(Ok::<_, kube::Error>(()))) {
            tracing::warn!("could not hand over the Lease; it expires in {LEASE_SECONDS} s");
        }
    }

    /// Whether we hold the Lease now; `None` if that could not be found out.
    async fn attempt(&self) -> Option<bool> {
        let until = (Instant::now() + LEAD_FOR, SystemTime::now() + LEAD_FOR);
        match timeout(REQUEST_DEADLINE, self.take_or_renew())
            .await
            .unwrap_or_else(|_| Err(anyhow!("the API server did not answer in time")))
        {
            Ok(holds) => {
                *self.leads_until.lock() = holds.then_some(until);
                Some(holds)
            }
            Err(error) => {
                tracing::warn!("cannot take or renew the Lease {LEASE_NAME}: {error:#}");
                None
            }
        }
    }

    async fn take_or_renew(&self) -> Result<bool> {
        let existing = self.leases.get_opt(LEASE_NAME).await?;
        let spec = existing.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        let is_ours = spec.as_ref().is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.identity));
        if !is_ours && self.must_wait(spec.as_ref(), Instant::now()) {
            return Ok(false);
        }
        let (spec, now) = (spec.unwrap_or_default(), Some(MicroTime(Timestamp::now())));
        let mut lease = existing.clone().unwrap_or_default();
        lease.metadata.name = Some(LEASE_NAME.into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS),
            acquire_time: if is_ours { spec.acquire_time.clone() } else { now.clone() },
            lease_transitions: Some(spec.lease_transitions.map_or(0, |count| count.saturating_add((!is_ours).into()))),
            renew_time: now,
            ..spec
        });
        if existing.is_some() {
            self.leases.replace(LEASE_NAME, &PostParams::default(), &lease).await?;
        } else {
            if !self.is_leader() && self.may_have_a_predecessor().await {
                *self.may_begin_at.lock() = Some(Instant::now() + LEAD_FOR);
            }
            self.leases.create(&PostParams::default(), &lease).await?;
        }
        *self.rival.lock() = None;
        Ok(true)
    }

    /// A fresh install has no Lease either, but no host that a manager has held, and need not wait.
    async fn may_have_a_predecessor(&self) -> bool {
        self.hosts.list(&ListParams::default()).await.map_or(true, |hosts| hosts.iter().any(Object::has_finalizer))
    }

    /// A Lease that was deleted is waited out like any other: its holder does not know yet.
    fn must_wait(&self, lease: Option<&LeaseSpec>, now: Instant) -> bool {
        let mut rival = self.rival.lock();
        match lease {
            Some(spec) if spec.holder_identity.as_deref().is_none_or(str::is_empty) => *rival = None,
            Some(spec) if rival.as_ref().is_none_or(|(seen, _)| seen != spec) => *rival = Some((spec.clone(), now)),
            _ => {}
        }
        rival.as_ref().is_some_and(|(spec, since)| {
            now < *since
                + Duration::from_secs(spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS).unsigned_abs().into())
        })
    }
}
