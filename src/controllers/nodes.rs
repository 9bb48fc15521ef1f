//! Gives a provider ID to Nodes that registered without one, as they do where the kubelet cannot be told it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http_body_util::Limited;
use k8s_openapi::api::core::v1::{Node, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::client::ClientBuilder;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Config, ResourceExt};
use serde_json::json;
use tokio::time::timeout;
use tower::util::MapResponseLayer;

use super::machine::family;
use super::{Context, Reconciled, with_deadline};
use crate::api::{Conditioned, LibvirtMachine, Object};
use crate::lifecycle::Family;
use crate::model::Key;

/// Only while a machine of the cluster has run and has no Node yet.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_secs(300);
const LONGEST_LOOK: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The server is the tenant's, so neither the length of an answer nor their number is up to it.
const LARGEST_ANSWER: usize = 8 << 20;
const NODES_PER_PAGE: u32 = 100;
const MOST_PAGES: usize = 50;

/// `cluster` names a Cluster.
pub async fn reconcile(context: Arc<Context>, cluster: Key) -> Reconciled {
    let mut awaited = context.cache.machines_of(&cluster);
    awaited.retain(|machine| {
        let lacks_node = |family: Family| family.owner.is_some() && !family.has_node() && !family.pauses(machine);
        let has_run = machine.spec.provider_id.is_some() && machine.spec.binding.is_some();
        has_run
            && context.passes_filter(&**machine)
            && !machine.is_deleting()
            && lacks_node(family(&context.cache, machine))
    });
    let mut config = None;
    if !awaited.is_empty() {
        let secrets = Api::<Secret>::namespaced(context.client.clone(), &cluster.namespace);
        let secret = with_deadline(secrets.get_opt(&format!("{}-kubeconfig", cluster.name))).await?;
        config = secret.and_then(|secret| secret.data?.remove("value")).map(|value| vetted(&value.0));
    }
    let refusal = config
        .as_ref()
        .and_then(|config| config.as_ref().err())
        .map(|cause| format!("Secret {}-kubeconfig is not used: {cause}", cluster.name));
    let previous = match &refusal {
        Some(refusal) => context.refused_kubeconfigs.lock().insert(cluster.clone(), refusal.clone()),
        None => context.refused_kubeconfigs.lock().remove(&cluster),
    };
    if previous != refusal {
        context.wake_cluster(&cluster);
    }
    let wait = awaited.iter().map(|machine| time_to_next_look(machine, config.is_some())).min();
    // A cluster that does not answer yet is the normal state of one that is booting.
    if let Some(Ok(kubeconfig)) = config
        && let Ok(Err(error)) = timeout(LONGEST_LOOK, set_provider_ids(&context, kubeconfig, &awaited)).await
    {
        tracing::debug!("cannot look at the cluster's Nodes yet: {error:#}");
    }
    Ok(wait.map(|wait| Instant::now() + wait))
}

/// The longer a machine has run without a Node, the less likely one is about to come.
fn time_to_next_look(machine: &LibvirtMachine, has_kubeconfig: bool) -> Duration {
    let ready = machine.ready().filter(|ready| ready.status == "True");
    let since = ready.map(|ready| Timestamp::now().duration_since(ready.last_transition_time.0));
    let age = since.and_then(|since| Duration::try_from(since).ok());
    let wait = age.map(|age| age / if has_kubeconfig { 60 } else { 4 });
    wait.unwrap_or_default().clamp(LOOK_EVERY, LOOK_AT_LEAST_EVERY)
}

/// A tenant writes this, and it must not make the manager run a program or send one of its own files.
fn vetted(text: &[u8]) -> Result<Kubeconfig, &'static str> {
    // The parser's own error would quote the credentials.
    let config = std::str::from_utf8(text)
        .ok()
        .and_then(|text| Kubeconfig::from_yaml(text).ok())
        .ok_or("it is not a kubeconfig")?;
    let users = || config.auth_infos.iter().filter_map(|user| user.auth_info.as_ref());
    if users().any(|user| user.exec.is_some() || user.auth_provider.is_some()) {
        return Err("it has an exec or auth-provider plugin");
    }
    let mut clusters = config.clusters.iter().filter_map(|cluster| cluster.cluster.as_ref());
    if users().any(|user| user.token_file.is_some() || user.client_certificate.is_some() || user.client_key.is_some())
        || clusters.any(|cluster| cluster.certificate_authority.is_some())
    {
        return Err("it refers to a file; put the data itself in it");
    }
    Ok(config)
}

async fn set_provider_ids(context: &Context, kubeconfig: Kubeconfig, machines: &[Arc<LibvirtMachine>]) -> Result<()> {
    // A guest reports its domain's UUID as its system UUID.
    let awaited: BTreeMap<_, _> = machines
        .iter()
        .filter_map(|machine| Some((machine.vm()?.uuid.to_string(), machine.spec.provider_id.clone()?)))
        .collect();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    (config.connect_timeout, config.default_retry) = (Some(CONNECT_TIMEOUT), false);
    let bound = |answer: axum::http::Response<_>| answer.map(|body| Limited::new(body, LARGEST_ANSWER));
    let nodes = Api::<Node>::all(ClientBuilder::try_from(config)?.with_layer(&MapResponseLayer::new(bound)).build());
    let mut next = ListParams::default().limit(NODES_PER_PAGE);
    for _ in 0..MOST_PAGES {
        let page = with_deadline(nodes.list(&next)).await?;
        name_nodes(context, &nodes, page.items, &awaited).await?;
        next.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if next.continue_token.is_none() {
            break;
        }
    }
    Ok(())
}

async fn name_nodes(
    context: &Context,
    nodes: &Api<Node>,
    page: Vec<Node>,
    awaited: &BTreeMap<String, String>,
) -> Result<()> {
    for node in page {
        let system_uuid = node
            .status
            .as_ref()
            .and_then(|status| status.node_info.as_ref())
            .map(|info| info.system_uuid.to_lowercase());
        let has_none = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).is_none_or(str::is_empty);
        if let Some(provider_id) = system_uuid.and_then(|uuid| awaited.get(&uuid)).filter(|_| has_none) {
            ensure!((context.is_leader)(), "this manager no longer leads");
            let patch = Patch::Merge(json!({"spec": {"providerID": provider_id}}));
            with_deadline(nodes.patch(&node.name_any(), &PatchParams::default(), &patch)).await?;
            tracing::info!(node = node.name_any(), provider_id, "gave a Node its provider ID");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_may_hold_only_data() {
        let config = |cluster: &str, user: &str| {
            vetted(
                format!("clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]")
                    .as_bytes(),
            )
        };
        assert!(config("certificate-authority-data: AAAA", "token: t").is_ok());
        assert!(config("certificate-authority: /ca", "token: t").is_err());
        for user in [
            "exec: {command: id}",
            "auth-provider: {name: gcp}",
            "tokenFile: /t",
            "client-certificate: /c",
            "client-key: /k",
        ] {
            assert!(config("", user).is_err_and(|cause| cause != "it is not a kubeconfig"), "{user}");
        }
    }
}
