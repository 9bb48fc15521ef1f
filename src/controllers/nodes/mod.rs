//! Gives a provider ID to Nodes that registered without one, as they do where the kubelet cannot be told it, and
//! notes those that cannot serve their Machine.

mod kubeconfig;
mod trouble;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::timeout;
use uuid::Uuid;

use super::machine::family;
use super::{Context, Reconciled, with_deadline};
use crate::api::{Conditioned, LibvirtMachine, Object};
use crate::model::Key;

/// Only while a machine of the cluster has run, and has no Node yet or one that is in trouble.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(300);
const LONGEST_LOOK: Duration = Duration::from_secs(30);
/// The server is the tenant's, so the number of answers is not up to it.
const NODES_PER_PAGE: u32 = 100;
const MOST_PAGES: usize = 50;

/// What is known of one workload cluster. Machines are known by their domain's UUID.
#[derive(Clone, Default, PartialEq)]
pub struct Workload {
    /// Why its kubeconfig is not used.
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

/// `cluster` names a Cluster.
pub async fn reconcile(context: Arc<Context>, cluster: Key) -> Reconciled {
    let before = context.workloads.lock().get(&cluster).cloned().unwrap_or_default();
    let mut watched = machines_that_ran(&context, &cluster);
    let mut workload = before.clone();
    workload.refusal = None;
    workload.troubles.retain(|uuid, _| watched.contains_key(uuid));
    workload.settled.retain(|uuid| watched.get(uuid).is_some_and(|each| each.has_node));
    watched.retain(|uuid, _| !workload.settled.contains(uuid));

    let client = if watched.is_empty() { None } else { client(&context, &cluster).await? };
    let troubles = match &client {
        Some(Ok(client)) => look_in_time(&context, client, &watched).await,
        // Nothing can be learned, and a machine that has its Node does not need it.
        _ => Some(BTreeMap::new()),
    };
    if let Some(troubles) = troubles {
        let is_settled = |uuid: &Uuid, each: &mut Watched| each.has_node && !troubles.contains_key(uuid);
        workload.settled.extend(watched.extract_if(.., is_settled).map(|(uuid, _)| uuid));
        workload.troubles = troubles;
    }
    if let Some(Err(cause)) = &client
        && !watched.is_empty()
    {
        workload.refusal = Some(format!("Secret {}-kubeconfig is not used: {cause}", cluster.name));
    }

    let has_news = workload.refusal != before.refusal || workload.troubles != before.troubles;
    if workload == Workload::default() {
        context.workloads.lock().remove(&cluster);
    } else {
        context.workloads.lock().insert(cluster.clone(), workload);
    }
    if has_news {
        context.wake_cluster(&cluster);
    }
    let wait = watched.values().map(|each| time_to_next_look(&each.machine, client.is_some())).min();
    Ok(wait.map(|wait| Instant::now() + wait))
}

fn machines_that_ran(context: &Context, cluster: &Key) -> BTreeMap<Uuid, Watched> {
    let watch = |machine: Arc<LibvirtMachine>| {
        let uuid = machine.vm()?.uuid;
        let provider_id = machine.spec.provider_id.clone()?;
        let family = family(&context.cache, &machine);
        let is_ours = context.passes_filter(&*machine) && family.owner.is_some() && !family.pauses(&machine);
        if !is_ours || machine.is_deleting() {
            return None;
        }
        Some((uuid, Watched { machine, provider_id, has_node: family.has_node() }))
    };
    context.cache.machines_of(cluster).into_iter().filter_map(watch).collect()
}

/// `None` while the cluster has no kubeconfig, and the cause if it has one that is refused.
async fn client(context: &Context, cluster: &Key) -> Result<Option<Result<Client, String>>> {
    let secrets = Api::<Secret>::namespaced(context.client.clone(), &cluster.namespace);
    let secret = with_deadline(secrets.get_opt(&format!("{}-kubeconfig", cluster.name))).await?;
    let Some(text) = secret.and_then(|secret| secret.data?.remove("value")) else { return Ok(None) };
    Ok(Some(kubeconfig::client(&text.0).await))
}

/// The longer a machine has run without a good Node, the less likely one is about to come.
fn time_to_next_look(machine: &LibvirtMachine, has_kubeconfig: bool) -> Duration {
    let ready = machine.ready().filter(|ready| ready.status == "True");
    let since = ready.map(|ready| Timestamp::now().duration_since(ready.last_transition_time.0));
    let age = since.and_then(|since| Duration::try_from(since).ok());
    let wait = age.map(|age| age / if has_kubeconfig { 60 } else { 4 });
    wait.unwrap_or_default().clamp(LOOK_EVERY, LOOK_AT_LEAST_EVERY)
}

/// A cluster that does not answer yet is the normal state of one that is booting.
async fn look_in_time(
    context: &Context,
    client: &Client,
    watched: &BTreeMap<Uuid, Watched>,
) -> Option<BTreeMap<Uuid, String>> {
    let looked = timeout(LONGEST_LOOK, look(context, &Api::all(client.clone()), watched)).await.ok()?;
    looked.inspect_err(|error| tracing::debug!("cannot look at the cluster's Nodes yet: {error:#}")).ok()
}

/// Sets the provider IDs that are missing, and gives the troubles that remain.
async fn look(
    context: &Context,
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
                set_provider_id(context, nodes, node, &machine.provider_id).await?;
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

async fn set_provider_id(context: &Context, nodes: &Api<Node>, node: &Node, provider_id: &str) -> Result<()> {
    ensure!((context.is_leader)(), "this manager no longer leads");
    let patch = Patch::Merge(json!({"spec": {"providerID": provider_id}}));
    with_deadline(nodes.patch(&node.name_any(), &PatchParams::default(), &patch)).await?;
    tracing::info!(node = node.name_any(), provider_id, "gave a Node its provider ID");
    Ok(())
}
