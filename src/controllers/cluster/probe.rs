//! Whether a cluster's endpoint takes connections. Nothing is sent or read.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use crate::api::capi;
use crate::api::{Endpoint, Finding, LibvirtCluster, LibvirtMachine, Object, Reason};
use crate::controllers::{Context, Reconciled};
use crate::model::Key;

const DEADLINE: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_WHILE_WELL: Duration = Duration::from_secs(15);

pub type Probed = Result<(), String>;

/// `key` names a LibvirtCluster.
pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let endpoint_of = |object: Arc<LibvirtCluster>| {
        let cluster = context.cache.capi_clusters.get(&object.capi_owner("Cluster")?)?;
        let is_wanted =
            super::is_ours(&context, &object) && !object.is_deleting() && !capi::is_paused(&*object, Some(&cluster));
        cluster.endpoint().or(object.spec.control_plane_endpoint.clone()).filter(|_| is_wanted)
    };
    let Some(endpoint) = context.cache.clusters.get(&key).and_then(endpoint_of) else {
        context.probes.lock().remove(&key);
        return Ok(None);
    };
    let probed = probe(&endpoint).await.map_err(|words| format!("{}:{} {words}", endpoint.host, endpoint.port));
    let wait = if probed.is_ok() { LOOK_WHILE_WELL } else { LOOK_EVERY };
    if context.probes.lock().insert(key.clone(), probed.clone()) != Some(probed) {
        context.queues.clusters.wake(key);
    }
    Ok(Some(Instant::now() + wait))
}

/// A tenant writes the endpoint, and clouds keep their metadata services at link-local addresses.
fn may_be_probed(address: &SocketAddr) -> bool {
    match address.ip().to_canonical() {
        ip if ip.is_unspecified() || ip.is_multicast() => false,
        IpAddr::V4(ip) => !ip.is_link_local() && !ip.is_broadcast(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local(),
    }
}

/// In few words, so that a failure whose errno wavers is not written again and again.
async fn probe(endpoint: &Endpoint) -> Result<(), &'static str> {
    let found = timeout(DEADLINE, lookup_host((&*endpoint.host, endpoint.port))).await.ok().and_then(Result::ok);
    let addresses: Vec<_> = found.ok_or("does not resolve")?.filter(may_be_probed).collect();
    if addresses.is_empty() {
        return Err("is no address that an API server can have");
    }
    match timeout(DEADLINE, TcpStream::connect(&addresses[..])).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err("refuses connections"),
        _ => Err("does not answer the manager"),
    }
}

pub fn finding(probed: &Probed, machines: &[Arc<LibvirtMachine>], context: &Context) -> Finding {
    let is_control_plane = |machine: &Arc<LibvirtMachine>| {
        let owner = machine.capi_owner("Machine").and_then(|key| context.cache.capi_machines.get(&key));
        machine.spec.provider_id.is_some() && owner.is_some_and(|owner| owner.is_control_plane())
    };
    match probed {
        Ok(()) => Finding::holding(Reason::EndpointReachable, ""),
        Err(words) if machines.iter().any(is_control_plane) => Finding::not_ready(Reason::EndpointUnreachable, words),
        Err(_) => Finding::not_ready(Reason::WaitingForControlPlane, "no control-plane machine runs yet"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_local_address_is_probed_however_it_is_written() {
        for address in ["169.254.0.9:80", "[::ffff:169.254.0.9]:80", "[fe80::1]:80", "0.0.0.0:80"] {
            assert!(!may_be_probed(&address.parse().unwrap()), "{address}");
        }
        assert!(may_be_probed(&"192.0.2.1:6443".parse().unwrap()));
    }
}
