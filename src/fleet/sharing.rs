//! Finds pools that two hosts share, such as one NFS folder behind two `dir` pools.
//!
//! Each host would promise the same space, and remove image copies under the other's disks. libvirt
//! does not say where a folder really is, so a new pool gets an empty volume for a moment, and pools
//! of the same size on other hosts are searched for it. A pool is not used until that has worked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout, timeout_at};
use uuid::Uuid;

use super::{Fleet, Lane, Notice, Session, file_systems};
use crate::hypervisor::{HostError, HostResult, Hypervisor, VolumeSpec};
use crate::model::{Pool, PoolKind, Sharing, VolumeRef, backoff, digest};

/// A sick host must not keep the checks of others waiting. A slow one gets longer each time.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_PATIENCE: Duration = Duration::from_secs(20);
/// A pool that is busy refuses a refresh, which is not worth reporting at once.
const QUIET_FAILURES: usize = 3;

/// A host's name and a pool's.
type Place = (String, String);

struct Candidate {
    session: Arc<Session>,
    host_uuid: Uuid,
    name: String,
    pool: Pool,
    is_checked: bool,
}

struct Retry {
    failures: usize,
    cause: String,
    at: Instant,
}

#[derive(Default)]
struct Checks {
    pairs: BTreeSet<[Place; 2]>,
    retries: BTreeMap<Place, Retry>,
}

impl Candidate {
    fn place(&self) -> Place {
        (self.session.name.clone(), self.name.clone())
    }

    fn probe(&self) -> VolumeRef {
        let name = format!("capi-probe-{}", digest(&format!("{}/{}", self.host_uuid, self.name), 16));
        VolumeRef { pool: self.name.clone(), name }
    }

    fn resembles(&self, other: &Self) -> bool {
        self.pool.capacity == other.pool.capacity && self.host_uuid != other.host_uuid
    }

    /// The call goes on after the wait ends, so a late probe is still removed.
    async fn ask<T: Send + 'static>(
        &self,
        patience: Duration,
        call: impl FnOnce(&dyn Hypervisor) -> HostResult<T> + Send + 'static,
    ) -> Result<T, String> {
        let (session, host_uuid) = (self.session.clone(), self.host_uuid);
        let is_leader = session.shared.is_leader.clone();
        let work = move |host: &dyn Hypervisor| {
            if is_leader() { call(host) } else { Err(HostError::Refused("this manager no longer leads".into())) }
        };
        let task = tokio::spawn(async move { session.run(host_uuid, Lane::Probe, None, work).await.flatten() });
        let cause = match timeout(patience, task).await {
            Ok(Ok(Ok(answer))) => return Ok(answer),
            Ok(Ok(Err(error))) => error.to_string(),
            _ => "it does not answer in time".to_owned(),
        };
        Err(format!("pool {} of {}: {cause}", self.name, self.session.name))
    }
}

pub async fn watch(fleet: Arc<Fleet>) {
    let mut checks = Checks::default();
    loop {
        let changed = fleet.shared.pools_changed.notified();
        match checks.retries.values().map(|retry| retry.at).min() {
            Some(due) => drop(timeout_at(due, changed).await),
            None => changed.await,
        }
        let candidates = candidates(&fleet);
        checks.run(&fleet, &candidates).await;
        checks.publish(&fleet, &candidates);
    }
}

fn candidates(fleet: &Fleet) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for session in fleet.sessions() {
        let link = session.link();
        let Some(inventory) = link.inventory() else { continue };
        for (name, pool) in &inventory.pools {
            candidates.extend(pool.as_ref().filter(|pool| pool.active).map(|pool| Candidate {
                session: session.clone(),
                host_uuid: inventory.facts.uuid,
                name: name.clone(),
                pool: pool.clone(),
                is_checked: matches!(inventory.sharing.get(name), Some(Sharing::Alone | Sharing::Shared)),
            }));
        }
    }
    candidates
}

impl Checks {
    async fn run(&mut self, fleet: &Fleet, candidates: &[Candidate]) {
        let unchecked: BTreeMap<_, _> =
            candidates.iter().filter(|it| !it.is_checked).map(|it| (it.place(), it)).collect();
        let is_configured = |(host, pool): &Place| {
            fleet.session(host).is_some_and(|session| {
                session.config.borrow().as_ref().is_some_and(|config| config.pools.contains(pool))
            })
        };
        self.pairs.retain(|pair| pair.iter().all(|place| is_configured(place) && !unchecked.contains_key(place)));
        self.retries.retain(|place, _| unchecked.contains_key(place));
        let is_due = |place: &Place| self.retries.get(place).is_none_or(|retry| retry.at <= Instant::now());
        let due: Vec<_> = unchecked.iter().filter(|(place, _)| is_due(place)).map(|(_, each)| *each).collect();

        let most_failures = self.retries.values().map(|retry| retry.failures).max().unwrap_or(0);
        let patience = backoff(FIRST_PATIENCE, LONGEST_PATIENCE, most_failures + 1);
        let mut failed = self.find_pairs(&due, candidates, patience).await;
        failed.extend(group_file_systems(&due, candidates, patience).await);
        for place in due.iter().map(|each| each.place()) {
            let earlier = self.retries.remove(&place).map_or(0, |retry| retry.failures);
            if let Some(cause) = failed.remove(&place) {
                let at = Instant::now() + backoff(Duration::from_millis(250), Duration::from_secs(30), earlier + 1);
                self.retries.insert(place, Retry { failures: earlier + 1, cause, at });
            }
        }
    }

    /// Gives the places that could not be checked, and why.
    async fn find_pairs(
        &mut self,
        due: &[&Candidate],
        all: &[Candidate],
        patience: Duration,
    ) -> BTreeMap<Place, String> {
        let probed: Vec<_> = due.iter().filter(|each| all.iter().any(|other| each.resembles(other))).collect();
        let searched: Vec<_> = all.iter().filter(|each| probed.iter().any(|other| each.resembles(other))).collect();
        let created = join_all(probed.iter().map(|each| {
            let probe = each.probe();
            each.ask(patience, move |host| match host.volume(&probe)? {
                Some(_) => Ok(()),
                None => host.create_volume(&probe, &VolumeSpec::File),
            })
        }))
        .await;
        let listings = join_all(searched.iter().map(|each| {
            let pool = each.name.clone();
            each.ask(patience, move |host| host.refresh_pool(&pool).and_then(|()| host.volume_names(&pool)))
        }))
        .await;
        join_all(probed.iter().map(|each| {
            let probe = each.probe();
            each.ask(patience, move |host| host.delete_volume(&probe))
        }))
        .await;

        let mut failed = BTreeMap::new();
        for (owner, creation) in probed.iter().zip(created) {
            let probe = owner.probe().name;
            if let Err(cause) = creation {
                failed.insert(owner.place(), cause);
            }
            for (finder, listing) in searched.iter().zip(&listings).filter(|(finder, _)| owner.resembles(finder)) {
                match listing {
                    Ok(volumes) if volumes.contains(&probe) => drop(self.pairs.insert([owner.place(), finder.place()])),
                    Ok(_) => {}
                    Err(cause) => drop(failed.entry(owner.place()).or_insert_with(|| cause.clone())),
                }
            }
        }
        failed
    }

    fn publish(&self, fleet: &Fleet, candidates: &[Candidate]) {
        let mut verdicts: BTreeMap<String, BTreeMap<String, Sharing>> = BTreeMap::new();
        for candidate in candidates {
            let place = candidate.place();
            // Its host has reconnected during this round, and is checked in the next.
            if candidate.is_checked
                && !candidate.session.link().inventory().is_some_and(|it| it.sharing.contains_key(&place.1))
            {
                continue;
            }
            let verdict = match self.retries.get(&place) {
                _ if self.pairs.iter().any(|pair| pair.contains(&place)) => Sharing::Shared,
                Some(retry) if retry.failures <= QUIET_FAILURES => continue,
                Some(retry) => Sharing::Unchecked(retry.cause.clone()),
                None => Sharing::Alone,
            };
            verdicts.entry(place.0).or_default().insert(place.1, verdict);
        }
        for session in fleet.sessions() {
            let verdict = verdicts.remove(&session.name).unwrap_or_default();
            session.amend(
                Notice::PoolsOrNetworks,
                |known| known.sharing != verdict,
                |known| known.sharing.clone_from(&verdict),
            );
        }
    }
}

/// Sorts out the pools of each host that has one among `due`. Gives the places that could not be checked, and why.
async fn group_file_systems(due: &[&Candidate], all: &[Candidate], patience: Duration) -> BTreeMap<Place, String> {
    let hosts: BTreeMap<_, _> = due.iter().map(|each| (&each.session.name, *each)).collect();
    let group = async |candidate: &Candidate| {
        let session = &candidate.session;
        let on_host = all.iter().filter(|each| each.session.name == session.name && each.pool.kind == PoolKind::Dir);
        let pools: BTreeMap<_, _> = on_host.map(|each| (each.name.clone(), each.pool.clone())).collect();
        let mut firsts = BTreeMap::new();
        if pools.len() > 1 {
            firsts = candidate.ask(patience, move |host| file_systems::group(host, &pools)).await?;
        }
        session.amend(
            Notice::PoolsOrNetworks,
            |known| known.file_systems != firsts,
            |known| known.file_systems.clone_from(&firsts),
        );
        Ok::<(), String>(())
    };
    let results = join_all(hosts.values().map(|candidate| group(candidate))).await;
    let causes: BTreeMap<_, _> =
        hosts.keys().zip(results).filter_map(|(host, result)| Some((*host, result.err()?))).collect();
    due.iter().filter_map(|each| Some((each.place(), causes.get(&each.session.name)?.clone()))).collect()
}
