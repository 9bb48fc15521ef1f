//! LibvirtCluster: the endpoint, the failure domains, and a summary of its machines' troubles.

pub mod probe;
mod summary;

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::claims::Wanted;
use super::write::is_stale;
use super::{Context, Reconciled};
use crate::api::capi::{self, Cluster};
use crate::api::*;
use crate::model::{Key, Link, shorten};
use crate::placement::zones;

/// Present only while the kubeconfig is refused.
const KUBECONFIG_ACCEPTED: &str = "KubeconfigAccepted";
/// Present only while a Node cannot serve its Machine.
const NODES_USABLE: &str = "NodesUsable";
const DEFAULT_PORT: u16 = 6443;

fn is_ours(context: &Context, object: &LibvirtCluster) -> bool {
    context.passes_filter(object) && !object.is_annotated(capi::MANAGED_BY_ANNOTATION)
}

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let cache = &context.cache;
    let Some(object) = cache.clusters.get(&key).filter(|object| is_ours(&context, object)) else { return Ok(None) };
    match (object.is_deleting(), object.has_finalizer()) {
        (false, false) => return context.set_finalizer(&*object, true).await.map(|()| None),
        (true, false) => return Ok(None),
        (true, true) if object.is_annotated(capi::DELETE_FOR_MOVE_ANNOTATION) => return Ok(None),
        _ => {}
    }
    let owner = object.capi_owner("Cluster");
    let cluster = owner.as_ref().and_then(|owner| cache.capi_clusters.get(owner));
    let (generation, now) = (object.metadata.generation, Timestamp::now());
    let mut status = object.status.clone().unwrap_or_default();
    let is_paused = capi::is_paused(&*object, cluster.as_deref());
    Finding::paused(is_paused).record(&mut status.conditions, PAUSED, generation, now);
    let machines = owner.as_ref().map(|owner| cache.machines_of(owner)).unwrap_or_default();
    let workload = owner.and_then(|owner| context.workloads.lock().get(&owner).cloned()).unwrap_or_default();
    let invalid = |cause: String| Finding::not_ready(Reason::InvalidConfiguration, cause);
    let workload_faults = [
        (KUBECONFIG_ACCEPTED, workload.refusal.map(invalid)),
        (NODES_USABLE, summary::of_nodes(&machines, &workload.troubles).map(invalid)),
    ];
    let mut failure = None;
    if !is_paused {
        let ready = match &cluster {
            _ if object.is_deleting() && machines.is_empty() => return release(&context, &object).await.map(|()| None),
            // Its machines may still hold the endpoint's address. Ready stays True, so that health checks go on.
            _ if object.is_deleting() => {
                Finding::ready(format!("Deleting: waiting for {} to go", counted(machines.len(), "machine")))
            }
            None => Finding::not_ready(Reason::WaitingForCluster, "no Cluster owns this object yet"),
            Some(cluster) => match endpoint(&context, &object, cluster).await {
                Ok(EndpointIs::Known) => {
                    status.initialization = Initialization::DONE;
                    status.failure_domains = failure_domains(&context, &object, &status.failure_domains);
                    let faults = workload_faults.iter().filter_map(|(_, fault)| fault.as_ref());
                    Finding::ready(summary::of(&machines, faults))
                }
                Ok(EndpointIs::Written) => return Ok(None),
                Ok(EndpointIs::Awaited(finding)) => finding,
                // Once provisioned, Ready has to stay True.
                Err(error) if is_stale(&error) || status.initialization.is_some() => return Err(error),
                Err(error) => {
                    let error = failure.insert(error);
                    Finding::not_ready(
                        Reason::WaitingForIPAddress,
                        format!("claiming the endpoint's address: {error:#}"),
                    )
                }
            },
        };
        ready.record(&mut status.conditions, READY, generation, now);
        status.observed_generation = generation;
        let probed = context.probes.lock().get(&key).cloned();
        match probed {
            Some(probed) => probe::finding(&probed, &machines, &context).record(
                &mut status.conditions,
                ENDPOINT_REACHABLE,
                generation,
                now,
            ),
            None => context.queues.probes.wake(key),
        }
    }
    for (condition_type, fault) in workload_faults {
        match fault {
            Some(fault) => fault.record(&mut status.conditions, condition_type, generation, now),
            None => status.conditions.retain(|condition| condition.type_ != condition_type),
        }
    }
    context.write_status(&*object, &object.status, status).await?;
    failure.map_or(Ok(None), Err)
}

enum EndpointIs {
    Known,
    /// The answer to the write brings another pass.
    Written,
    Awaited(Finding),
}

fn claim_key(object: &LibvirtCluster) -> Key {
    object.key().sibling(&format!("{}-endpoint", shorten(&object.name_any(), 200)))
}

async fn endpoint(context: &Context, object: &LibvirtCluster, cluster: &Cluster) -> Result<EndpointIs> {
    if object.spec.control_plane_endpoint.is_some() || cluster.endpoint().is_some() {
        if let Some(claim) = context.cache.claims.get(&claim_key(object)) {
            context.hand_over(&claim, object).await?;
        }
        return Ok(EndpointIs::Known);
    }
    let Some(pool) = &object.spec.control_plane_endpoint_from_pool else {
        let message = "set spec.controlPlaneEndpoint here or on the Cluster, or spec.controlPlaneEndpointFromPool";
        return Ok(EndpointIs::Awaited(Finding::not_ready(Reason::WaitingForEndpoint, message)));
    };
    let wanted = Wanted { key: claim_key(object), pool };
    // A claim's pool cannot change, so one from a pool that was named by mistake has to go.
    if let Some(claim) = context.cache.claims.get(&wanted.key).filter(|claim| claim.spec.pool_ref != *pool) {
        return context.delete(&*claim).await.map(|()| EndpointIs::Written);
    }
    context.claim(&wanted, object, &cluster.name_any(), "endpoint").await?;
    match wanted.address(&context.cache) {
        Ok(address) => {
            let endpoint = Endpoint {
                host: address.ip.to_string(),
                port: cluster.spec.cluster_network.api_server_port.unwrap_or(DEFAULT_PORT),
            };
            context
                .patch(object, json!({"spec": {"controlPlaneEndpoint": endpoint}}))
                .await
                .map(|()| EndpointIs::Written)
        }
        Err(cause) => Ok(EndpointIs::Awaited(Finding::not_ready(Reason::WaitingForIPAddress, cause))),
    }
}

async fn release(context: &Context, object: &LibvirtCluster) -> Result<()> {
    if let Some(claim) = context.cache.claims.get(&claim_key(object)) {
        context.delete(&*claim).await?;
    }
    context.set_finalizer(object, false).await
}

fn failure_domains(context: &Context, object: &LibvirtCluster, reported: &[FailureDomain]) -> Vec<FailureDomain> {
    let is_reachable = |host: &LibvirtHost| match context.fleet.link(&host.name_any()) {
        Link::Up(_) => true,
        Link::Down { .. } => false,
        // Just after a restart, what was reported stands.
        Link::Connecting => reported.iter().any(|domain| domain.name == host.spec.zone() && domain.control_plane),
    };
    let mut hosts = context.cache.hosts.all();
    hosts.retain(|host| context.scheduler.host(&host.name_any()).is_none_or(|view| view.duplicate_of.is_none()));
    let tenant = context.cache.tenant(&object.key().namespace);
    zones::failure_domains(&object.spec, &tenant, hosts.iter().map(|host| (&**host, is_reachable(host))))
}
