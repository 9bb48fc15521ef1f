//! Whether a cluster's endpoint takes connections. Nothing is sent or read.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::Uri;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use crate::api::capi;
use crate::api::request::{Route, may_be_a_tenants};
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

/// In few words, so that a failure whose errno wavers is not written again and again.
async fn probe(endpoint: &Endpoint) -> Result<(), &'static str> {
    if let Some((route, server)) = proxied(endpoint) {
        return match timeout(DEADLINE, route.dial(server)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err("is not reached through the manager's HTTPS_PROXY; if it needs no proxy, add it to NO_PROXY"),
        };
    }
    let found = timeout(DEADLINE, lookup_host((&*endpoint.host, endpoint.port))).await.ok().and_then(Result::ok);
    let addresses: Vec<_> = found.ok_or("does not resolve")?.filter(|address| may_be_a_tenants(address.ip())).collect();
    if addresses.is_empty() {
        return Err("is no address that an API server can have");
    }
    match timeout(DEADLINE, TcpStream::connect(&addresses[..])).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err("refuses connections"),
        _ => Err("does not answer the manager"),
    }
}

/// The way that the manager's requests take, if that is through a proxy.
fn proxied(endpoint: &Endpoint) -> Option<(Route, Uri)> {
    let host = if endpoint.host.contains(':') { format!("[{}]", endpoint.host) } else { endpoint.host.clone() };
    let server: Uri = format!("https://{host}:{}", endpoint.port).parse().ok()?;
    let route = Route::to_tenants(&server).ok()?;
    route.proxy.is_some().then_some((route, server))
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
