//! The manager's life: start up, win the election, run the controllers, and resign.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::{Api, Client};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use uuid::Uuid;

use super::election::Election;
use super::options::Options;
use super::{http, logging};
use crate::api::request::{Server, with_deadline};
use crate::controllers::{self, Metrics, Settings};
use crate::fleet::Permit;
use crate::hypervisor::Connector;

/// A process that has handed over the Lease stays this long, so that its own restart does not win it back.
const STAND_ASIDE_FOR: Duration = Duration::from_secs(15);

/// Runs until a signal comes, the Lease is lost, or the controllers fail.
pub async fn run(options: Options, connector: Arc<dyn Connector>) -> Result<()> {
    logging::init(options.log_format, options.level());
    for flag in &options.ignored_flags {
        tracing::warn!("{flag} has no effect on this manager");
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut registry = Registry::with_prefix("capi_libvirt");
    let metrics = Metrics::register(&mut registry);
    let leader_gauge = Gauge::<i64>::default();
    registry.register("leader", "1 while this replica runs the controllers", leader_gauge.clone());
    http::serve_health(&options.health_addr).await?;

    let server = Server::own(None, None).await;
    let client = server
        .and_then(|server| server.client())
        .context("cannot configure the Kubernetes client; outside a pod, set KUBECONFIG")?;
    http::serve_metrics(&options, &client, registry).await?;
    let election =
        if options.leader_elect { Some(Arc::new(Election::new(client.clone(), &options.pod_namespace))) } else { None };
    let resignation = Arc::new(Notify::new());
    let lead = async {
        let settings = Settings {
            own_vm: own_vm(&client, options.node_name.as_deref()).await,
            csi_image: csi_image(&client, &options).await,
            resignation: election.as_ref().map(|_| resignation.clone()),
            ..settings(&options, management_cluster(&client).await)
        };
        let is_leader = become_leader(election.clone()).await;
        leader_gauge.set(1);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting the controllers");
        tokio::select! {
            error = controllers::run(client.clone(), settings, connector, is_leader, metrics) => error,
            error = stay_leader(election.as_deref()) => error,
        }
    };
    // Stopping at any point is safe, so nothing is drained.
    let result = tokio::select! {
        error = lead => Err(error),
        () = resignation.notified() => Ok(STAND_ASIDE_FOR),
        _ = terminate.recv() => Ok(Duration::ZERO),
        _ = interrupt.recv() => Ok(Duration::ZERO),
    };
    if let Some(election) = election {
        election.resign().await;
    }
    leader_gauge.set(0);
    tokio::time::sleep(result?).await;
    Ok(())
}

/// Waits for the Lease, and returns a check of whether it is still ours. Without an election, a replica always leads.
async fn become_leader(election: Option<Arc<Election>>) -> Permit {
    let Some(election) = election else { return Arc::new(|| true) };
    election.acquire().await;
    Arc::new(move || election.is_leader())
}

/// Returns only when the Lease is lost.
async fn stay_leader(election: Option<&Election>) -> anyhow::Error {
    match election {
        Some(election) => election.renew_until_lost().await,
        None => std::future::pending().await,
    }
}

fn non_empty(value: &str) -> Option<String> {
    if value.is_empty() { None } else { Some(value.to_owned()) }
}

fn settings(options: &Options, management_cluster: String) -> Settings {
    Settings {
        namespace: non_empty(&options.namespace),
        watch_filter: non_empty(&options.watch_filter),
        own_namespace: options.pod_namespace.clone(),
        management_cluster,
        tenant_metrics: options.tenant_metrics,
        csi_image: None,
        csi_sidecar_repository: options.csi_sidecar_repository.clone(),
        own_vm: None,
        resignation: None,
        max_concurrent_reconciles: options.max_concurrent_reconciles.get(),
    }
}

/// Returns the UID of `kube-system`. A cluster has no ID of its own, and that namespace lives exactly as long.
async fn management_cluster(client: &Client) -> String {
    loop {
        match with_deadline(Api::<Namespace>::all(client.clone()).get("kube-system")).await {
            Ok(namespace) => return namespace.metadata.uid.unwrap_or_default(),
            Err(error) => tracing::warn!("cannot read the namespace kube-system, and will try again: {error:#}"),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

/// Returns the UUID of the VM that the Node of that name is, if it is one of libvirt's.
async fn own_vm(client: &Client, node: Option<&str>) -> Option<Uuid> {
    let name = node.filter(|name| !name.is_empty())?;
    loop {
        match with_deadline(Api::<Node>::all(client.clone()).get_opt(name)).await {
            Ok(node) => return node?.status?.node_info?.system_uuid.parse().ok(),
            Err(error) => tracing::warn!("cannot read the Node {name}, and will try again: {error:#}"),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

/// Returns `--csi-image`, or else the image that this process runs from, as clusterctl or the Operator may have changed it.
async fn csi_image(client: &Client, options: &Options) -> Option<String> {
    if options.csi_image.is_some() {
        return options.csi_image.clone();
    }
    let name = options.pod_name.as_deref().filter(|name| !name.is_empty())?;
    let pods = Api::<Pod>::namespaced(client.clone(), &options.pod_namespace);
    loop {
        match with_deadline(pods.get_opt(name)).await {
            Ok(pod) => return pod?.spec?.containers.into_iter().find(|container| container.name == "manager")?.image,
            // Rights that were written by hand for an earlier release do not have to cover this.
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 403) => {
                return None;
            }
            Err(error) => tracing::warn!("cannot read the Pod {name}, and will try again: {error:#}"),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
