//! Empties draining hosts by deleting Machines, one of a cluster at a time, for Cluster API to replace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};

use super::events::Note;
use super::machine::family;
use super::{Context, Reconciled};
use crate::api::capi::OwnerMachine;
use crate::api::{HostMode, LibvirtMachine, Object};
use crate::cache::IndexKey;
use crate::lifecycle::drain::{cluster_obstacle, replacement_zones};
use crate::model::Key;
use crate::placement::{Demand, Request};

/// Health and room change in many ways, and a look costs no call.
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq)]
pub struct Drain {
    /// The Machine that was last deleted, of which the cache may not know yet.
    deleted: Option<Key>,
    /// By LibvirtMachine: why it is still there.
    pub obstacles: BTreeMap<Key, String>,
}

/// `cluster` names a Cluster.
pub async fn reconcile(context: Arc<Context>, cluster: Key) -> Reconciled {
    let cache = &context.cache;
    let host_of = |machine: &LibvirtMachine| Key::global(machine.host().unwrap_or_default());
    let mut leaving = cache.machines_of(&cluster);
    leaving.retain(|machine| {
        let is_draining = cache.hosts.get(&host_of(machine)).is_some_and(|host| host.spec.mode() == HostMode::Draining);
        is_draining && machine.spec.provider_id.is_some() && context.passes_filter(&**machine)
    });
    if leaving.is_empty() {
        context.drains.lock().remove(&cluster);
        return Ok(None);
    }
    let before = context.drains.lock().get(&cluster).cloned().unwrap_or_default();
    let deleted = before.deleted.clone().filter(|key| cache.capi_machines.get(key).is_some());
    let mut drain = Drain { deleted, obstacles: BTreeMap::new() };
    let owners = cache.capi_machines.find(&IndexKey::Cluster(cluster.clone()));
    let common = cache.capi_clusters.get(&cluster).and_then(|cluster| cluster_obstacle(&cluster, &owners));
    for machine in &leaving {
        let owner = machine.capi_owner("Machine").and_then(|key| cache.capi_machines.get(&key));
        let is_going = owner.as_ref().is_some_and(|owner| owner.is_deleting() || drain.deleted == Some(owner.key()));
        let outcome =
            match drain.deleted.as_ref().map(|_| "another machine of its cluster is being replaced").or(common) {
                _ if is_going => Ok(()),
                obstacle => {
                    replace(&context, machine, &owners, obstacle).await.map(|owner| drain.deleted = Some(owner))
                }
            };
        drain.obstacles.insert(
            machine.key(),
            outcome.map_or_else(|error| format!("{error:#}"), |()| "it is being replaced".into()),
        );
    }
    if drain != before {
        context.drains.lock().insert(cluster, drain);
        leaving.iter().for_each(|machine| context.queues.hosts.wake_soon(host_of(machine)));
    }
    Ok(Some(Instant::now() + LOOK_EVERY))
}

/// Gives the Machine that it deleted. What will never pass by itself is told before `obstacle`.
async fn replace(
    context: &Context,
    machine: &LibvirtMachine,
    all: &[Arc<OwnerMachine>],
    obstacle: Option<&'static str>,
) -> Result<Key> {
    let family = family(&context.cache, machine);
    let (owner, cluster) =
        family.owner.as_ref().zip(family.cluster.as_ref()).context("it has no Machine or no Cluster")?;
    let zones = replacement_zones(cluster, all, owner).map_err(anyhow::Error::msg)?;
    obstacle
        .or(family.pauses(machine).then_some("it is paused"))
        .map_or(Ok(()), |words| Err(anyhow::Error::msg(words)))?;
    let request = |zone: Option<String>| {
        let mut successor = (**owner).clone();
        successor.spec.failure_domain = zone;
        let settings = family.infrastructure.as_ref().map(|cluster| &cluster.spec);
        let demand = Demand::of(&machine.spec, &successor, settings, context.cache.tenant(&machine.key().namespace));
        Request::for_now(demand, owner.is_control_plane())
    };
    let (key, requests) = (machine.key(), zones.into_iter().map(request).collect::<Vec<_>>());
    let reserved =
        context.scheduler.ask(move |scheduler| scheduler.reserve_replacement(&key, &requests, Instant::now()));
    reserved.await?.map_err(|refusal| anyhow::anyhow!("its replacement would not fit: {}", refusal.message))?;
    if let Err(error) = context.delete(&**owner).await {
        let key = machine.key();
        context.scheduler.ask(move |scheduler| scheduler.release_holds_for(&key)).await?;
        return Err(error.context("deleting its Machine"));
    }
    context.events.tell(machine, Note::normal("Draining", "deleted its Machine, to have it replaced on another host"));
    Ok(owner.key())
}
