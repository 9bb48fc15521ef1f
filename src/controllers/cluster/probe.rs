//! Whether a cluster's endpoint takes connections. Nothing is sent or read.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use crate::api::capi;
use crate::api::latest::LibvirtMachine;
use crate::api::request::{Route, may_be_a_tenants};
use crate::api::{Endpoint, Finding, Object, Reason};
use crate::cache::{Cache, Change, IndexKey};
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::published::{Published, Publisher};
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::model::Key;

const DEADLINE: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_WHILE_WELL: Duration = Duration::from_secs(15);

/// The error names the endpoint, and says how it fails.
pub(super) type Probed = Result<(), String>;

/// Probes endpoints. Its keys name LibvirtClusters.
pub(crate) struct ProbeController {
    services: Arc<Services>,
    results: Publisher<Probed>,
}

impl Controller for ProbeController {
    const NAME: &'static str = "endpoint";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        match trigger {
            Trigger::Object(Change::LibvirtCluster(delta)) if delta.differs_beyond_status() => {
                wakeups.now([delta.key()])
            }
            Trigger::Object(Change::LibvirtCluster(delta)) if delta.differs(|object| object.capi_owner("Cluster")) => {
                wakeups.now([delta.key()]);
            }
            Trigger::Object(Change::Cluster(delta))
                if delta.differs(|cluster| (cluster.spec.paused, cluster.endpoint())) =>
            {
                wakeups.now(self.services.cache.clusters.find_keys(&IndexKey::Owner(delta.key())));
            }
            _ => {}
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let Some(endpoint) = self.endpoint_of(&key) else {
            self.results.remove(&key);
            return Ok(None);
        };
        let probed = probe(&endpoint).await.map_err(|words| format!("{}:{} {words}", endpoint.host, endpoint.port));
        let wait = if probed.is_ok() { LOOK_WHILE_WELL } else { LOOK_EVERY };
        if self.results.get(&key).as_ref() != Some(&probed) {
            self.results.set(key.clone(), probed);
            self.services.triggers.send(Trigger::Probe(key));
        }
        Ok(Some(self.services.now() + wait))
    }
}

impl ProbeController {
    pub(crate) fn new(services: Arc<Services>) -> Self {
        Self { services, results: Publisher::new() }
    }

    pub(crate) fn results(&self) -> Published<Probed> {
        self.results.reader()
    }

    /// Gives `None` for a cluster that is not to be probed.
    fn endpoint_of(&self, key: &Key) -> Option<Endpoint> {
        let cache = &self.services.cache;
        let object = cache.clusters.get(key)?;
        let cluster = cache.capi_clusters.get(&object.capi_owner("Cluster")?)?;
        if !self.services.manages(&object) || object.is_deleting() || capi::is_paused(&*object, Some(&cluster)) {
            return None;
        }
        cluster.endpoint().or(object.spec.control_plane_endpoint.clone())
    }
}

/// The error has few words, so that a failure whose errno wavers is not written again and again.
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

/// Gives the way that the manager's requests take, if that is through a proxy.
fn proxied(endpoint: &Endpoint) -> Option<(Route, Uri)> {
    let host = if endpoint.host.contains(':') { format!("[{}]", endpoint.host) } else { endpoint.host.clone() };
    let server: Uri = format!("https://{host}:{}", endpoint.port).parse().ok()?;
    let route = Route::to_tenants(&server).ok()?;
    if route.proxy.is_some() { Some((route, server)) } else { None }
}

/// Gives the `EndpointReachable` condition.
pub(super) fn finding(probed: &Probed, machines: &[Arc<LibvirtMachine>], cache: &Cache) -> Finding {
    let is_control_plane = |machine: &Arc<LibvirtMachine>| {
        machine.spec.provider_id.is_some() && cache.owner_of(machine).is_some_and(|owner| owner.is_control_plane())
    };
    match probed {
        Ok(()) => Finding::holding(Reason::EndpointReachable, ""),
        Err(words) if machines.iter().any(is_control_plane) => Finding::not_ready(Reason::EndpointUnreachable, words),
        Err(_) => Finding::not_ready(Reason::WaitingForControlPlane, "no control-plane machine runs yet"),
    }
}
