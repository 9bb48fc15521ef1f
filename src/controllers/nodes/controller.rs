//! One pass over a workload cluster's Nodes, and what wakes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::timeout;
use uuid::Uuid;

use super::kubeconfig::{self, Access};
use super::trouble;
use crate::api::latest::LibvirtMachine;
use crate::api::request::with_deadline;
use crate::api::{Conditioned, Object};
use crate::cache::Change;
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::owners::owners_of;
use crate::controllers::published::{Published, Publisher};
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::model::Key;

/// Looks are taken only while a machine of the cluster has run, and has no Node yet or one that is in trouble.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(300);
const LONGEST_LOOK: Duration = Duration::from_secs(30);
/// The server is the tenant's, so the number of answers is not up to it.
const NODES_PER_PAGE: u32 = 100;
const MOST_PAGES: usize = 50;

/// What is known of one workload cluster. Machines are known by their domain's UUID.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Workload {
    /// This says why its kubeconfig is not used.
    pub refusal: Option<String>,
    pub troubles: BTreeMap<Uuid, String>,
    /// These have joined, and there is nothing more to learn of their Nodes.
    settled: BTreeSet<Uuid>,
}

/// A machine that has run.
struct Watched {
    machine: Arc<LibvirtMachine>,
    provider_id: String,
    has_node: bool,
}

/// Looks at workload clusters' Nodes. Its keys name Clusters.
pub(crate) struct NodesController {
    services: Arc<Services>,
    workloads: Publisher<Workload>,
}

impl Controller for NodesController {
    const NAME: &'static str = "nodes";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        match trigger {
            Trigger::Object(Change::Cluster(delta)) => wakeups.summary([delta.key()]),
            Trigger::Object(Change::LibvirtMachine(delta))
                if delta.differs(|machine| (&machine.spec.binding, &machine.spec.provider_id)) =>
            {
                let that_ran = delta.versions().filter(|machine| machine.spec.provider_id.is_some());
                wakeups.summary(that_ran.filter_map(|machine| self.services.cache.cluster_of(machine)));
            }
            _ => {}
        }
    }

    async fn reconcile(&self, cluster: Key) -> Reconciled {
        let before = self.workloads.get(&cluster).unwrap_or_default();
        let mut watched = self.machines_that_ran(&cluster);
        let mut workload = Workload { refusal: None, ..before.clone() };
        workload.troubles.retain(|uuid, _| watched.contains_key(uuid));
        workload.settled.retain(|uuid| watched.get(uuid).is_some_and(|each| each.has_node));
        watched.retain(|uuid, _| !workload.settled.contains(uuid));

        let access = if watched.is_empty() {
            Access::NoKubeconfig
        } else {
            kubeconfig::access(&self.services, &cluster).await?
        };
        let troubles = match &access {
            Access::Granted(client) => look_in_time(&self.services, client, &watched).await,
            // Nothing can be learned, and a machine that has its Node does not need it.
            Access::NoKubeconfig | Access::Refused(_) => Some(BTreeMap::new()),
        };
        if let Some(troubles) = troubles {
            let is_settled = |uuid: &Uuid, each: &mut Watched| each.has_node && !troubles.contains_key(uuid);
            workload.settled.extend(watched.extract_if(.., is_settled).map(|(uuid, _)| uuid));
            workload.troubles = troubles;
        }
        if let Access::Refused(cause) = &access
            && !watched.is_empty()
        {
            workload.refusal = Some(format!("Secret {}-kubeconfig is not used: {cause}", cluster.name));
        }
        self.publish(cluster, &before, workload);

        let has_kubeconfig = !matches!(access, Access::NoKubeconfig);
        let wait = watched.values().map(|each| time_to_next_look(&each.machine, has_kubeconfig)).min();
        Ok(wait.map(|wait| self.services.now() + wait))
    }
}

impl NodesController {
    pub(crate) fn new(services: Arc<Services>) -> Self {
        Self { services, workloads: Publisher::new() }
    }

    pub(crate) fn workloads(&self) -> Published<Workload> {
        self.workloads.reader()
    }

    fn publish(&self, cluster: Key, before: &Workload, workload: Workload) {
        let has_news = workload.refusal != before.refusal || workload.troubles != before.troubles;
        if workload == Workload::default() {
            self.workloads.remove(&cluster);
        } else {
            self.workloads.set(cluster.clone(), workload);
        }
        if has_news {
            self.services.triggers.send(Trigger::Workload(cluster));
        }
    }

    fn machines_that_ran(&self, cluster: &Key) -> BTreeMap<Uuid, Watched> {
        let services = &self.services;
        let mut watched = BTreeMap::new();
        for machine in services.cache.machines_of(cluster) {
            let (Some(vm), Some(provider_id)) = (machine.vm(), machine.spec.provider_id.clone()) else { continue };
            let owners = owners_of(&services.cache, &machine);
            let is_ours =
                services.passes_filter(&*machine) && owners.machine.is_some() && !owners.have_paused(&machine);
            if is_ours && !machine.is_deleting() {
                watched.insert(vm.uuid, Watched { machine, provider_id, has_node: owners.has_node() });
            }
        }
        watched
    }
}

/// The longer a machine has run without a good Node, the less likely one is about to come.
fn time_to_next_look(machine: &LibvirtMachine, has_kubeconfig: bool) -> Duration {
    let Some(ready) = machine.ready().filter(|ready| ready.status == "True") else { return LOOK_EVERY };
    let age = Duration::try_from(Timestamp::now().duration_since(ready.last_transition_time.0)).unwrap_or_default();
    let wait = if has_kubeconfig { age / 60 } else { age / 4 };
    wait.clamp(LOOK_EVERY, LOOK_AT_LEAST_EVERY)
}

/// A cluster that does not answer yet is the normal state of one that is booting.
async fn look_in_time(
    services: &Services,
    client: &Client,
    watched: &BTreeMap<Uuid, Watched>,
) -> Option<BTreeMap<Uuid, String>> {
    let looked = timeout(LONGEST_LOOK, look(services, &Api::all(client.clone()), watched)).await.ok()?;
    looked.inspect_err(|error| tracing::debug!("cannot look at the cluster's Nodes yet: {error:#}")).ok()
}

/// Sets the provider IDs that are missing, and gives the troubles that remain.
async fn look(
    services: &Services,
    nodes: &Api<Node>,
    watched: &BTreeMap<Uuid, Watched>,
) -> Result<BTreeMap<Uuid, String>> {
    let mut troubles = BTreeMap::new();
    let mut next = ListParams::default().limit(NODES_PER_PAGE);
    for _ in 0..MOST_PAGES {
        let page = with_deadline(nodes.list(&next)).await?;
        for node in &page.items {
            let Some((uuid, machine)) = system_uuid(node).and_then(|uuid| watched.get_key_value(&uuid)) else {
                continue;
            };
            if trouble::provider_id(node).is_none() && !machine.has_node {
                set_provider_id(services, nodes, node, &machine.provider_id).await?;
            }
            if let Some(trouble) = trouble::of(node, &machine.provider_id) {
                troubles.insert(*uuid, trouble);
            }
        }
        next.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if next.continue_token.is_none() {
            break;
        }
    }
    Ok(troubles)
}

/// A guest reports its domain's UUID as its system UUID.
fn system_uuid(node: &Node) -> Option<Uuid> {
    node.status.as_ref()?.node_info.as_ref()?.system_uuid.parse().ok()
}

async fn set_provider_id(services: &Services, nodes: &Api<Node>, node: &Node, provider_id: &str) -> Result<()> {
    ensure!((services.is_leader)(), "this manager no longer leads");
    let patch = Patch::Merge(json!({"spec": {"providerID": provider_id}}));
    with_deadline(nodes.patch(&node.name_any(), &PatchParams::default(), &patch)).await?;
    tracing::info!(node = node.name_any(), provider_id, "gave a Node its provider ID");
    Ok(())
}
