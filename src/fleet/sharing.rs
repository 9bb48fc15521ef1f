//! Finds pools that two hosts share, such as one NFS folder behind two `dir` pools.
//!
//! Unless both declare it shared, each would promise the same space. And a pool that is wrongly declared so would lack
//! the other's disks. libvirt does not say where a folder really is, so a new pool gets an empty volume for a moment,
//! and like pools on other hosts are searched for it. A pool is not used until that has worked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout, timeout_at};
use uuid::Uuid;

use super::file_systems;
use super::lanes::Lane;
use super::notice::Notice;
use super::session::Session;
use super::sessions::Sessions;
use super::shared::Shared;
use crate::hypervisor::{HostError, HostResult, Hypervisor, VolumeSpec};
use crate::model::{Bytes, Pool, PoolKind, Sharing, VolumeRef, backoff, digest};

/// A sick host must not keep the checks of others waiting. A slow one gets longer each time.
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_TIMEOUT: Duration = Duration::from_secs(20);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// A pool that is busy refuses a refresh, which is not worth reporting at once.
const UNREPORTED_FAILURES: usize = 3;

/// Checks each pool that appears on any host, for as long as the manager runs.
pub(super) async fn watch(shared: Arc<Shared>, sessions: Arc<Sessions>) {
    let mut checks = Checks::default();
    loop {
        let changed = shared.pools_changed.notified();
        if let Some(next_retry) = checks.retries.values().map(|retry| retry.at).min() {
            let _ = timeout_at(next_retry, changed).await;
        } else {
            changed.await;
        }
        let pools = active_pools(&sessions);
        checks.run(&sessions, &pools).await;
        checks.publish(&sessions, &pools);
    }
}

/// A pool is known in the fleet by its host's name and its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PoolId {
    host: String,
    pool: String,
}

/// A check failed because a call to this pool did.
#[derive(Clone, Debug, thiserror::Error)]
#[error("pool {} of {}: {cause}", .id.pool, .id.host)]
struct CheckError {
    id: PoolId,
    cause: CallError,
}

#[derive(Clone, Debug, thiserror::Error)]
enum CallError {
    #[error(transparent)]
    Host(HostError),
    #[error("it does not answer in time")]
    TimedOut,
}

/// This is an active pool of a connected host, as it was when a round of checks began.
struct ActivePool {
    id: PoolId,
    session: Arc<Session>,
    host_uuid: Uuid,
    facts: Pool,
    /// The name under which it is declared shared.
    shared_as: Option<String>,
    is_checked: bool,
}

fn active_pools(sessions: &Sessions) -> Vec<ActivePool> {
    let mut pools = Vec::new();
    for session in sessions.all() {
        let link = session.link();
        let Some(inventory) = link.inventory() else { continue };
        let config = session.current_config();
        for (name, pool) in &inventory.pools {
            if let Some(pool) = pool
                && pool.active
            {
                pools.push(ActivePool {
                    id: PoolId { host: session.name().to_owned(), pool: name.clone() },
                    session: session.clone(),
                    host_uuid: inventory.facts.uuid,
                    facts: pool.clone(),
                    shared_as: config.as_ref().and_then(|config| config.shared_pools.get(name).cloned()),
                    is_checked: !matches!(inventory.sharing.get(name), None | Some(Sharing::Unchecked(_))),
                });
            }
        }
    }
    pools
}

impl ActivePool {
    /// Returns whether the two may be one folder on two hosts.
    fn resembles(&self, other: &Self) -> bool {
        self.is_declared_with(other)
            || (self.facts.capacity == other.facts.capacity && self.host_uuid != other.host_uuid)
    }

    fn is_declared_with(&self, other: &Self) -> bool {
        self.shared_as.is_some() && self.shared_as == other.shared_as && self.host_uuid != other.host_uuid
    }

    /// Returns whether the host has reconnected since the round began, which drops the pool's verdict.
    fn has_lost_its_verdict(&self) -> bool {
        self.is_checked && self.session.link().inventory().is_none_or(|now| !now.sharing.contains_key(&self.id.pool))
    }

    fn probe(&self) -> VolumeRef {
        let hash = digest(&format!("{}/{}", self.host_uuid, self.id.pool), 16);
        VolumeRef { pool: self.id.pool.clone(), name: format!("capi-probe-{hash}") }
    }

    async fn create_probe(&self, limit: Duration) -> Result<(), CheckError> {
        let probe = self.probe();
        // A logical volume cannot be empty.
        let spec =
            if self.facts.kind == PoolKind::Logical { VolumeSpec::Filler(Bytes::mib(1)) } else { VolumeSpec::File };
        let create = move |host: &dyn Hypervisor| match host.volume(&probe)? {
            Some(_) => Ok(()),
            None => host.create_volume(&probe, &spec),
        };
        self.call(limit, create).await
    }

    async fn list_volumes(&self, limit: Duration) -> Result<Vec<String>, CheckError> {
        let pool = self.id.pool.clone();
        let list = move |host: &dyn Hypervisor| {
            host.refresh_pool(&pool)?;
            host.volume_names(&pool)
        };
        self.call(limit, list).await
    }

    async fn delete_probe(&self, limit: Duration) -> Result<(), CheckError> {
        let probe = self.probe();
        let delete = move |host: &dyn Hypervisor| match host.volume(&probe)? {
            Some(_) => host.delete_volume(&probe),
            None => Ok(()),
        };
        self.call(limit, delete).await
    }

    /// Waits for `call` no longer than `limit`. The call goes on after that, so a late probe is still removed.
    async fn call<T: Send + 'static>(
        &self,
        limit: Duration,
        call: impl FnOnce(&dyn Hypervisor) -> HostResult<T> + Send + 'static,
    ) -> Result<T, CheckError> {
        let session = self.session.clone();
        let host_uuid = self.host_uuid;
        let is_leader = session.shared.is_leader.clone();
        let work = move |host: &dyn Hypervisor| {
            if !is_leader() {
                return Err(HostError::Refused("this manager no longer leads".into()));
            }
            call(host)
        };
        let task = tokio::spawn(async move { session.try_run(host_uuid, Lane::Probe, work).await });
        let result = match timeout(limit, task).await {
            Ok(Ok(answer)) => answer.map_err(CallError::Host),
            _ => Err(CallError::TimedOut),
        };
        result.map_err(|cause| CheckError { id: self.id.clone(), cause })
    }
}

/// A retry is planned for each pool whose last check failed.
struct Retry {
    failures: usize,
    cause: CheckError,
    at: Instant,
}

/// This is what the checks remember from one round to the next.
#[derive(Default)]
struct Checks {
    /// The two pools of each pair are one folder.
    pairs: BTreeSet<[PoolId; 2]>,
    retries: BTreeMap<PoolId, Retry>,
}

impl Checks {
    /// Checks the pools that have no verdict, unless they wait for a retry.
    async fn run(&mut self, sessions: &Sessions, all: &[ActivePool]) {
        let unchecked: BTreeMap<_, _> =
            all.iter().filter(|pool| !pool.is_checked).map(|pool| (&pool.id, pool)).collect();
        self.pairs.retain(|pair| pair.iter().all(|id| is_configured(sessions, id) && !unchecked.contains_key(id)));
        self.retries.retain(|id, _| unchecked.contains_key(id));
        let due: Vec<_> = unchecked.into_values().filter(|pool| self.is_due(&pool.id)).collect();

        let most_failures = self.retries.values().map(|retry| retry.failures).max().unwrap_or(0);
        let limit = backoff(FIRST_TIMEOUT, MAX_TIMEOUT, most_failures + 1);
        let mut failed = self.find_pairs(&due, all, limit).await;
        failed.extend(group_file_systems(&due, all, limit).await);
        for pool in due {
            let earlier = self.retries.remove(&pool.id);
            if let Some(cause) = failed.remove(&pool.id) {
                let failures = earlier.map_or(0, |retry| retry.failures) + 1;
                let at = Instant::now() + backoff(FIRST_RETRY_DELAY, MAX_RETRY_DELAY, failures);
                self.retries.insert(pool.id.clone(), Retry { failures, cause, at });
            }
        }
    }

    fn is_due(&self, id: &PoolId) -> bool {
        self.retries.get(id).is_none_or(|retry| retry.at <= Instant::now())
    }

    /// Looks for each of `due` on the other hosts. Returns the pools that could not be checked, and why.
    async fn find_pairs(
        &mut self,
        due: &[&ActivePool],
        all: &[ActivePool],
        limit: Duration,
    ) -> BTreeMap<PoolId, CheckError> {
        let probed: Vec<_> = due.iter().filter(|pool| all.iter().any(|other| pool.resembles(other))).collect();
        let searched: Vec<_> = all.iter().filter(|pool| probed.iter().any(|other| pool.resembles(other))).collect();
        let creations = join_all(probed.iter().map(|pool| pool.create_probe(limit))).await;
        let listings = join_all(searched.iter().map(|pool| pool.list_volumes(limit))).await;
        // A manager that was killed may have left a probe in a pool that needs none this time.
        let deletions = join_all(due.iter().map(|pool| pool.delete_probe(limit))).await;

        let mut failed = BTreeMap::new();
        for (pool, deletion) in due.iter().zip(deletions) {
            if let Err(cause) = deletion
                && probed.iter().any(|each| each.id == pool.id)
            {
                failed.insert(pool.id.clone(), cause);
            }
        }
        for (pool, creation) in probed.iter().zip(creations) {
            if let Err(cause) = creation {
                failed.insert(pool.id.clone(), cause);
            }
            let probe = pool.probe();
            for (other, listing) in searched.iter().zip(&listings) {
                if !pool.resembles(other) {
                    continue;
                }
                match listing {
                    Ok(volumes) if volumes.contains(&probe.name) => {
                        self.pairs.insert([pool.id.clone(), other.id.clone()]);
                    }
                    Ok(_) => {}
                    Err(cause) => {
                        failed.entry(pool.id.clone()).or_insert_with(|| cause.clone());
                    }
                }
            }
        }
        failed
    }

    /// Returns `None` while the pool's check has failed too few times to be reported.
    fn verdict(&self, sessions: &Sessions, pool: &ActivePool, all: &[ActivePool]) -> Option<Sharing> {
        let pairs = self.pairs.iter().filter(|pair| pair.contains(&pool.id));
        let partners: BTreeSet<_> = pairs.flatten().filter(|id| **id != pool.id).collect();
        if partners.iter().any(|id| pool.shared_as.is_none() || shared_name(sessions, id) != pool.shared_as) {
            return Some(Sharing::Shared);
        }
        match self.retries.get(&pool.id) {
            None if pool.shared_as.is_none() => Some(Sharing::Alone),
            None => {
                // One host whose mount has failed must not stop all the others.
                let peers =
                    all.iter().filter(|other| pool.is_declared_with(other) && !self.retries.contains_key(&other.id));
                let (same, different): (Vec<_>, Vec<_>) = peers.partition(|other| partners.contains(&other.id));
                Some(if same.len() >= different.len() { Sharing::AsDeclared } else { Sharing::Separate })
            }
            Some(retry) if retry.failures <= UNREPORTED_FAILURES => None,
            Some(retry) => Some(Sharing::Unchecked(retry.cause.to_string())),
        }
    }

    /// Writes the verdicts to the hosts' snapshots.
    fn publish(&self, sessions: &Sessions, pools: &[ActivePool]) {
        let mut by_host: BTreeMap<&str, BTreeMap<String, Sharing>> = BTreeMap::new();
        for pool in pools {
            // The next round checks it again.
            if pool.has_lost_its_verdict() {
                continue;
            }
            if let Some(verdict) = self.verdict(sessions, pool, pools) {
                by_host.entry(&pool.id.host).or_default().insert(pool.id.pool.clone(), verdict);
            }
        }
        for session in sessions.all() {
            let verdicts = by_host.remove(session.name()).unwrap_or_default();
            session.update_if(
                Notice::PoolsOrNetworks,
                |known| known.sharing != verdicts,
                |known| known.sharing.clone_from(&verdicts),
            );
        }
    }
}

fn shared_name(sessions: &Sessions, id: &PoolId) -> Option<String> {
    sessions.get(&id.host)?.current_config()?.shared_pools.get(&id.pool).cloned()
}

fn is_configured(sessions: &Sessions, id: &PoolId) -> bool {
    let Some(session) = sessions.get(&id.host) else { return false };
    session.current_config().is_some_and(|config| config.pools.contains(&id.pool))
}

/// Groups the pools of each host that has one among `due`. Returns the pools that could not be checked, and why.
async fn group_file_systems(due: &[&ActivePool], all: &[ActivePool], limit: Duration) -> BTreeMap<PoolId, CheckError> {
    let one_per_host: BTreeMap<_, _> = due.iter().map(|pool| (&pool.id.host, *pool)).collect();
    let results = join_all(one_per_host.values().map(|pool| group_on_host_of(pool, all, limit))).await;
    let by_host: BTreeMap<_, _> = one_per_host.into_keys().zip(results).collect();
    let mut failed = BTreeMap::new();
    for pool in due {
        if let Some(Err(cause)) = by_host.get(&pool.id.host) {
            failed.insert(pool.id.clone(), cause.clone());
        }
    }
    failed
}

/// Finds which pools on the host of `pool` are on one file system, and writes that to its snapshot.
async fn group_on_host_of(pool: &ActivePool, all: &[ActivePool], limit: Duration) -> Result<(), CheckError> {
    let folders: BTreeMap<_, _> = all
        .iter()
        .filter(|other| other.id.host == pool.id.host && other.facts.kind.holds_files())
        .map(|other| (other.id.pool.clone(), other.facts.clone()))
        .collect();
    let groups = if folders.len() > 1 {
        pool.call(limit, move |host| file_systems::group(host, &folders)).await?
    } else {
        BTreeMap::new()
    };
    pool.session.update_if(
        Notice::PoolsOrNetworks,
        |known| known.file_systems != groups,
        |known| known.file_systems.clone_from(&groups),
    );
    Ok(())
}
