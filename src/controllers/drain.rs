//! Empties draining hosts by deleting Machines, one of a cluster at a time, for Cluster API to replace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::controller::{Controller, Reconciled, Wakeups};
use super::events::Note;
use super::owners::{machines_affected_by, owners_of};
use super::published::{Published, Publisher};
use super::scheduler::SchedulerHandle;
use super::services::Services;
use super::trigger::{Trigger, is_host_edit};
use crate::api::Object;
use crate::api::capi::OwnerMachine;
use crate::api::latest::{HostMode, LibvirtMachine};
use crate::cache::{Cache, Change, IndexKey};
use crate::lifecycle::drain::{cluster_obstacle, replacement_zones};
use crate::model::Key;
use crate::placement::{Demand, Request};

/// Health and room change in many ways, and a look costs no call.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// How far one Cluster has come in leaving the draining hosts.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Drain {
    /// This Machine was deleted last, and the cache may not know so yet.
    deleted: Option<Key>,
    /// This says for each LibvirtMachine why it is still there.
    pub obstacles: BTreeMap<Key, String>,
}

/// Replaces the machines of draining hosts. Its keys name Clusters.
pub(super) struct DrainController {
    services: Arc<Services>,
    scheduler: Arc<SchedulerHandle>,
    drains: Publisher<Drain>,
}

impl Controller for DrainController {
    const NAME: &'static str = "drain";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        let cache = &self.services.cache;
        let machines = match trigger {
            Trigger::Object(Change::LibvirtHost(delta)) if is_host_edit(delta) => cache.machines_on(&delta.key().name),
            Trigger::Object(change @ (Change::LibvirtMachine(_) | Change::OwnerMachine(_))) => {
                machines_affected_by(cache, change).iter().filter_map(|key| cache.machines.get(key)).collect()
            }
            _ => return,
        };
        let leaving = machines.iter().filter(|machine| is_on_draining_host(cache, machine));
        wakeups.summary(leaving.filter_map(|machine| cache.cluster_of(machine)));
    }

    async fn reconcile(&self, cluster: Key) -> Reconciled {
        let services = &self.services;
        let cache = &services.cache;
        let mut leaving = cache.machines_of(&cluster);
        leaving.retain(|machine| is_on_draining_host(cache, machine) && services.passes_filter(&**machine));
        if leaving.is_empty() {
            self.drains.remove(&cluster);
            return Ok(None);
        }
        let before = self.drains.get(&cluster).unwrap_or_default();
        let deleted = before.deleted.clone().filter(|key| cache.capi_machines.get(key).is_some());
        let drain = self.advance(&cluster, &leaving, deleted).await;
        if drain != before {
            self.drains.set(cluster, drain);
            for host in leaving.iter().filter_map(|machine| machine.host()) {
                services.triggers.send(Trigger::DrainObstacle(host.to_owned()));
            }
        }
        Ok(Some(services.now() + LOOK_EVERY))
    }
}

/// A machine that has not run leaves by itself.
fn is_on_draining_host(cache: &Cache, machine: &LibvirtMachine) -> bool {
    machine.spec.provider_id.is_some()
        && cache.host_of(machine).is_some_and(|host| host.spec.mode() == HostMode::Draining)
}

impl DrainController {
    pub(super) fn new(services: Arc<Services>, scheduler: Arc<SchedulerHandle>) -> Self {
        Self { services, scheduler, drains: Publisher::new() }
    }

    /// Gives a view of the drains, by Cluster.
    pub(super) fn drains(&self) -> Published<Drain> {
        self.drains.reader()
    }

    /// Deletes at most one Machine, and finds what holds up the others.
    async fn advance(&self, cluster: &Key, leaving: &[Arc<LibvirtMachine>], deleted: Option<Key>) -> Drain {
        let cache = &self.services.cache;
        let mut drain = Drain { deleted, obstacles: BTreeMap::new() };
        let all = cache.capi_machines.find(&IndexKey::Cluster(cluster.clone()));
        let common_obstacle = cache.capi_clusters.get(cluster).and_then(|cluster| cluster_obstacle(&cluster, &all));
        for machine in leaving {
            let owner = cache.owner_of(machine);
            let is_going = owner.is_some_and(|owner| owner.is_deleting() || drain.deleted == Some(owner.key()));
            let mut state = "it is being replaced".to_owned();
            if !is_going {
                let obstacle = match drain.deleted {
                    Some(_) => Some("another machine of its cluster is being replaced"),
                    None => common_obstacle,
                };
                match self.replace(machine, &all, obstacle).await {
                    Ok(owner) => drain.deleted = Some(owner),
                    Err(error) => state = format!("{error:#}"),
                }
            }
            drain.obstacles.insert(machine.key(), state);
        }
        drain
    }

    /// Gives the Machine that it deleted. What will never pass by itself is told before `obstacle`.
    async fn replace(
        &self,
        machine: &LibvirtMachine,
        all: &[Arc<OwnerMachine>],
        obstacle: Option<&str>,
    ) -> Result<Key> {
        let services = &self.services;
        let owners = owners_of(&services.cache, machine);
        let (Some(owner), Some(cluster)) = (&owners.machine, &owners.cluster) else {
            bail!("it has no Machine or no Cluster");
        };
        let zones = replacement_zones(cluster, all, owner).map_err(anyhow::Error::msg)?;
        if let Some(obstacle) = obstacle {
            bail!("{obstacle}");
        }
        if owners.have_paused(machine) {
            bail!("it is paused");
        }
        let request_in = |zone: Option<String>| {
            let mut successor = owner.machine.clone();
            successor.spec.failure_domain = zone;
            let settings = owners.infrastructure.as_ref().map(|cluster| &cluster.spec);
            let tenant = services.cache.tenant(&machine.key().namespace);
            Request::for_now(Demand::of(&machine.spec, &successor, settings, tenant), owner.is_control_plane())
        };
        self.reserve_room(machine.key(), zones.into_iter().map(request_in).collect()).await?;
        let deletion = services.api.delete(&**owner).await;
        if deletion.is_err() {
            let key = machine.key();
            self.scheduler.ask(move |scheduler| scheduler.release_holds_for(&key)).await?;
        }
        deletion.context("deleting its Machine")?;
        let note = Note::normal("Draining", "deleted its Machine, to have it replaced on another host");
        services.events.tell(machine, note);
        Ok(owner.key())
    }

    async fn reserve_room(&self, machine: Key, requests: Vec<Request>) -> Result<()> {
        let now = self.services.now();
        let reserved = self.scheduler.ask(move |scheduler| scheduler.reserve_replacement(&machine, &requests, now));
        reserved.await?.map_err(|refusal| anyhow!("its replacement would not fit: {}", refusal.message))
    }
}
