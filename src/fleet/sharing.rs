//! Finds pools that two hosts share, such as one NFS folder behind two `dir` pools.
//!
//! Each host would promise the same space, and remove image copies under the other's disks. libvirt
//! does not say where a folder really is, so a new pool gets an empty volume for a moment, and pools
//! of the same size on other hosts are searched for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use uuid::Uuid;

use super::{Fleet, Lane, Notice, Session};
use crate::hypervisor::{HostResult, Hypervisor, VolumeSpec};
use crate::model::{Bytes, VolumeRef, digest};

/// A sick host must not keep a new one waiting.
const PATIENCE: Duration = Duration::from_secs(2);

/// A host's name and a pool's.
type Place = (String, String);

#[derive(Clone)]
struct Candidate {
    session: Arc<Session>,
    host_uuid: Uuid,
    pool: String,
    capacity: Bytes,
    is_checked: bool,
}

impl Candidate {
    fn place(&self) -> Place {
        (self.session.name.clone(), self.pool.clone())
    }

    fn probe(&self) -> VolumeRef {
        let name = format!("capi-probe-{}", digest(&format!("{}/{}", self.host_uuid, self.pool), 16));
        VolumeRef { pool: self.pool.clone(), name }
    }

    fn resembles(&self, other: &Self) -> bool {
        self.capacity == other.capacity && self.host_uuid != other.host_uuid
    }

    /// The call goes on after the wait ends, so a late probe is still removed.
    async fn ask<T: Send + 'static>(&self, call: fn(&dyn Hypervisor, &VolumeRef) -> HostResult<T>) -> Option<T> {
        let (this, probe) = (self.clone(), self.probe());
        let is_leader = self.session.shared.is_leader.clone();
        let work = move |host: &dyn Hypervisor| is_leader().then(|| call(host, &probe).ok()).flatten();
        let task = tokio::spawn(async move { this.session.run(this.host_uuid, Lane::Normal, None, work).await });
        timeout(PATIENCE, task).await.ok()?.ok()?.ok()?
    }
}

pub async fn watch(fleet: Arc<Fleet>) {
    let mut pairs: BTreeSet<[Place; 2]> = BTreeSet::new();
    loop {
        fleet.shared.pools_changed.notified().await;
        let candidates = candidates(&fleet);
        let is_configured = |(host, pool): &Place| {
            fleet.session(host).is_some_and(|session| {
                session.config.borrow().as_ref().is_some_and(|config| config.pools.contains(pool))
            })
        };
        let is_new = |place: &Place| candidates.iter().any(|each| !each.is_checked && each.place() == *place);
        pairs.retain(|pair| pair.iter().all(is_configured) && !pair.iter().any(is_new));
        pairs.extend(find_pairs(&candidates).await);

        let mut verdicts: BTreeMap<String, BTreeMap<String, Option<String>>> = BTreeMap::new();
        for place in candidates.iter().map(Candidate::place) {
            let partner = pairs.iter().find_map(|[a, b]| (*a == place).then_some(b).or((*b == place).then_some(a)));
            verdicts.entry(place.0).or_default().insert(place.1, partner.map(|(host, _)| host.clone()));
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

fn candidates(fleet: &Fleet) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for session in fleet.sessions() {
        let link = session.link();
        let Some(inventory) = link.inventory() else { continue };
        for (name, pool) in &inventory.pools {
            candidates.extend(pool.as_ref().filter(|pool| pool.active).map(|pool| Candidate {
                session: session.clone(),
                host_uuid: inventory.facts.uuid,
                pool: name.clone(),
                capacity: pool.capacity,
                is_checked: inventory.sharing.contains_key(name),
            }));
        }
    }
    candidates
}

async fn find_pairs(candidates: &[Candidate]) -> Vec<[Place; 2]> {
    let probed: Vec<_> = candidates
        .iter()
        .filter(|each| !each.is_checked && candidates.iter().any(|other| each.resembles(other)))
        .collect();
    let searched: Vec<_> = candidates.iter().filter(|each| probed.iter().any(|other| each.resembles(other))).collect();
    join_all(probed.iter().map(|each| each.ask(|host, probe| host.create_volume(probe, &VolumeSpec::File)))).await;
    let list = |host: &dyn Hypervisor, probe: &VolumeRef| {
        host.refresh_pool(&probe.pool).and_then(|()| host.volume_names(&probe.pool))
    };
    let listings = join_all(searched.iter().map(|each| each.ask(list))).await;
    join_all(probed.iter().map(|each| each.ask(|host, probe| host.delete_volume(probe)))).await;

    let owners: BTreeMap<_, _> = probed.iter().map(|each| (each.probe().name, each)).collect();
    let mut pairs = Vec::new();
    for (finder, volumes) in searched.iter().zip(listings) {
        let found = volumes.into_iter().flatten().filter_map(|volume| owners.get(&volume));
        pairs.extend(found.filter(|owner| owner.resembles(finder)).map(|owner| [owner.place(), finder.place()]));
    }
    pairs
}
