//! The control plane's endpoint, which is given or comes from an IP pool.

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;

use crate::api::capi::Cluster;
use crate::api::latest::LibvirtCluster;
use crate::api::{Endpoint, Finding, Object, Reason};
use crate::controllers::claims::{self, WantedAddress};
use crate::controllers::services::Services;
use crate::model::{Key, shorten};

const DEFAULT_PORT: u16 = 6443;

/// How far the endpoint has come.
pub(super) enum EndpointState {
    Known,
    /// A write was made, and its answer brings another pass.
    Written,
    Awaited(Finding),
}

fn claim_key(object: &LibvirtCluster) -> Key {
    object.key().sibling(&format!("{}-endpoint", shorten(&object.name_any(), 200)))
}

/// Takes the next step towards an endpoint in the spec.
pub(super) async fn ensure(services: &Services, object: &LibvirtCluster, cluster: &Cluster) -> Result<EndpointState> {
    let key = claim_key(object);
    let claim = services.cache.claims.get(&key);
    if let Some(endpoint) = cluster.endpoint().or_else(|| object.spec.control_plane_endpoint.clone()) {
        let is_provisioned = object.status.as_ref().is_some_and(|status| status.initialization.is_some());
        if let Some(flaw) = endpoint.flaw()
            && !is_provisioned
        {
            return Ok(EndpointState::Awaited(Finding::not_ready(Reason::InvalidConfiguration, flaw)));
        }
        if let Some(claim) = claim {
            claims::hand_over(services, &claim, object).await?;
        }
        return Ok(EndpointState::Known);
    }
    let Some(pool) = &object.spec.control_plane_endpoint_from_pool else {
        let message = "set spec.controlPlaneEndpoint here or on the Cluster, or spec.controlPlaneEndpointFromPool";
        return Ok(EndpointState::Awaited(Finding::not_ready(Reason::WaitingForEndpoint, message)));
    };
    // A claim's pool cannot change, so one from a pool that was named by mistake has to go.
    if let Some(claim) = claim
        && claim.spec.pool_ref != *pool
    {
        services.api.delete(&*claim).await?;
        return Ok(EndpointState::Written);
    }
    let wanted = WantedAddress { key, pool };
    wanted.claim(services, object, &cluster.name_any(), "endpoint").await?;
    match wanted.address(&services.cache) {
        Ok(address) => {
            let port = cluster.spec.cluster_network.api_server_port.unwrap_or(DEFAULT_PORT);
            let endpoint = Endpoint { host: address.ip.to_string(), port };
            services.api.patch(object, json!({"spec": {"controlPlaneEndpoint": endpoint}})).await?;
            Ok(EndpointState::Written)
        }
        Err(cause) => Ok(EndpointState::Awaited(Finding::not_ready(Reason::WaitingForIPAddress, cause))),
    }
}

/// Gives the address back to its pool, if it came from one.
pub(super) async fn release(services: &Services, object: &LibvirtCluster) -> Result<()> {
    match services.cache.claims.get(&claim_key(object)) {
        Some(claim) => services.api.delete(&*claim).await,
        None => Ok(()),
    }
}
