//! Takes a machine's Node out of service for a cold migration, and gives it back. Each call makes one try.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{EvictParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::kubeconfig::{Access, access};
use crate::api::latest::LibvirtMachine;
use crate::api::request::with_deadline;
use crate::api::{Object, counted};
use crate::controllers::services::Services;

/// A Node that we have cordoned has this annotation, with the ID of the boot that it was in.
const CORDONED_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/cordoned-for-migration";
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const PODS_PER_PAGE: u32 = 100;
const MOST_PAGES: usize = 10;
const LONGEST_TRY: Duration = Duration::from_secs(30);

/// When a Node is given back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Return {
    Now,
    /// Its old Ready condition outlasts a short absence, so only a new boot shows that it is back.
    AfterBoot,
}

/// Cordons the Node and evicts its Pods. It succeeds once none is left, and the error says what is.
pub(crate) async fn drain(services: &Services, machine: &LibvirtMachine) -> Result<()> {
    let Some((client, node)) = find_node(services, machine).await? else { return Ok(()) };
    if node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true) {
        let annotations = json!({CORDONED_ANNOTATION: boot_id(&node)});
        patch(
            services,
            &client,
            &node,
            json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}}),
        )
        .await?;
    }
    timeout(LONGEST_TRY, evict_pods(services, &client, &node.name_any())).await.context("its cluster answers slowly")?
}

/// Uncordons the Node, unless someone else has cordoned it.
pub(crate) async fn uncordon(services: &Services, machine: &LibvirtMachine, when: Return) -> Result<()> {
    let Some((client, node)) = find_node(services, machine).await? else { return Ok(()) };
    let Some(old_boot) = node.annotations().get(CORDONED_ANNOTATION) else { return Ok(()) };
    if when == Return::AfterBoot && !old_boot.is_empty() {
        let conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_ready = conditions.into_iter().any(|each| each.type_ == "Ready" && each.status == "True");
        ensure!(is_ready && boot_id(&node) != old_boot, "it has yet to come back");
    }
    let annotations = json!({CORDONED_ANNOTATION: null});
    patch(services, &client, &node, json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": null}}))
        .await
}

/// Gives `None` for a machine that has no Node.
async fn find_node(services: &Services, machine: &LibvirtMachine) -> Result<Option<(Client, Node)>> {
    let Some(owner) = services.cache.owner_of(machine) else { return Ok(None) };
    let Some(reference) = &owner.status.node_ref else { return Ok(None) };
    let client = match access(services, &owner.cluster()).await? {
        Access::Granted(client) => client,
        Access::NoKubeconfig => bail!("its cluster has no kubeconfig"),
        Access::Refused(cause) => bail!("its cluster's kubeconfig is not used: {cause}"),
    };
    let node = with_deadline(Api::<Node>::all(client.clone()).get_opt(&reference.name)).await;
    Ok(node.context("its cluster does not answer")?.map(|node| (client, node)))
}

fn boot_id(node: &Node) -> &str {
    node.status.as_ref().and_then(|status| status.node_info.as_ref()).map_or("", |info| &info.boot_id)
}

async fn patch(services: &Services, client: &Client, node: &Node, patch: Value) -> Result<()> {
    ensure!((services.is_leader)(), "this manager no longer leads");
    let nodes = Api::<Node>::all(client.clone());
    with_deadline(nodes.patch(&node.name_any(), &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
}

async fn evict_pods(services: &Services, client: &Client, node: &str) -> Result<()> {
    let mut left = 0;
    let mut refusal = None;
    let mut next = ListParams::default().fields(&format!("spec.nodeName={node}")).limit(PODS_PER_PAGE);
    for _ in 0..MOST_PAGES {
        let page = with_deadline(Api::<Pod>::all(client.clone()).list(&next)).await?;
        for pod in page.items.iter().filter(|pod| has_to_leave(pod)) {
            left += 1;
            if pod.is_deleting() {
                continue;
            }
            ensure!((services.is_leader)(), "this manager no longer leads");
            let pods = Api::<Pod>::namespaced(client.clone(), &pod.key().namespace);
            // A disruption budget refuses for as long as it has none to spare.
            if let Err(kube::Error::Api(status)) = pods.evict(&pod.name_any(), &EvictParams::default()).await {
                refusal.get_or_insert(format!("{}: {}", pod.key(), status.message));
            }
        }
        next.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if next.continue_token.is_none() {
            break;
        }
    }
    match refusal {
        None if left == 0 => Ok(()),
        None => bail!("{} left", counted(left, "Pod")),
        Some(refusal) => bail!("{} left; {refusal}", counted(left, "Pod")),
    }
}

/// Static Pods and those of DaemonSets belong to the Node, and one that has ended loses nothing.
fn has_to_leave(pod: &Pod) -> bool {
    let is_of_daemon_set = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
    let has_ended =
        matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"));
    !is_of_daemon_set && !has_ended && !pod.is_annotated(MIRROR_ANNOTATION)
}
