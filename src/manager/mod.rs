//! Start-up, leader election, health and metrics.

mod election;
pub mod foreign_flags;
mod http;
mod logging;
mod options;
mod scrapers;
mod server;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
pub use options::Options;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};

use crate::api::request::{Server, with_deadline};
use crate::controllers::{self, Metrics, Settings};
use crate::fleet::Permit;
use crate::hypervisor::Connector;

pub async fn run(options: Options, connector: Arc<dyn Connector>) -> Result<()> {
    logging::init(options.log_format, options.level());
    for flag in &options.ignored_flags {
        tracing::warn!("{flag} has no effect on this manager");
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut registry = Registry::with_prefix("capi_libvirt");
    let (metrics, leading) = (Metrics::register(&mut registry), Gauge::<i64>::default());
    registry.register("leader", "1 while this replica runs the controllers", leading.clone());
    http::serve_health(&options.health_addr).await?;

    let server = Server::own(None, None).await;
    let client = server
        .and_then(|server| server.client())
        .context("cannot configure the Kubernetes client; outside a pod, set KUBECONFIG")?;
    http::serve_metrics(&options, &client, registry).await?;
    let election =
        options.leader_elect.then(|| Arc::new(election::Election::new(client.clone(), &options.pod_namespace)));
    let lead = async {
        let settings = settings(&options, management_cluster(&client).await);
        let is_leader: Permit = match election.clone() {
            Some(election) => {
                election.acquire().await;
                Arc::new(move || election.is_leader())
            }
            None => Arc::new(|| true),
        };
        leading.set(1);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting the controllers");
        let keep_lease = async {
            match &election {
                Some(election) => election.keep().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            error = controllers::run(client.clone(), settings, connector, is_leader, metrics) => error,
            error = keep_lease => error,
        }
    };
    // Stopping at any point is safe, so nothing is drained.
    let result = tokio::select! {
        error = lead => Err(error),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    if let Some(election) = election {
        election.resign().await;
    }
    result
}

fn settings(options: &Options, management_cluster: String) -> Settings {
    let given = |value: &String| Some(value.clone()).filter(|value| !value.is_empty());
    Settings {
        namespace: given(&options.namespace),
        watch_filter: given(&options.watch_filter),
        own_namespace: options.pod_namespace.clone(),
        management_cluster,
        max_concurrent_reconciles: options.max_concurrent_reconciles.get(),
    }
}

/// A cluster has no ID of its own, and `kube-system` lives exactly as long as it does.
async fn management_cluster(client: &Client) -> String {
    loop {
        match with_deadline(Api::<Namespace>::all(client.clone()).get("kube-system")).await {
            Ok(namespace) => return namespace.metadata.uid.unwrap_or_default(),
            Err(error) => tracing::warn!("cannot read the namespace kube-system, and will try again: {error:#}"),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
