//! The probes and the metrics endpoint.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use kube::Client;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::server::serve;
use super::tls::Certificate;
use super::{Options, scrapers};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A standby is ready too, or a rolling update would wait for ever for a Lease that the old pod holds.
pub async fn serve_health(address: &str) -> Result<()> {
    if let Some(listener) = listen("--health-addr", address).await? {
        let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get("ok\n"));
        tokio::spawn(serve(listener, routes, None));
    }
    Ok(())
}

/// A token must not travel in the clear, so TLS and the check of scrapers come together.
pub async fn serve_metrics(options: &Options, client: &Client, registry: Registry) -> Result<()> {
    let (flag, address) = match &options.diagnostics_address {
        Some(address) => ("--diagnostics-address", address),
        None => ("--metrics-addr", &options.metrics_addr),
    };
    let Some(listener) = listen(flag, address).await? else { return Ok(()) };
    let certificate = match &options.metrics_cert_dir {
        Some(folder) => Some(Certificate::in_folder(folder)?),
        None if options.diagnostics_address.is_some() && !options.insecure_diagnostics => {
            Some(Certificate::self_signed()?)
        }
        None => None,
    };
    let registry = Arc::new(registry);
    let reviewer = certificate.is_some().then(|| client.clone());
    let metrics = move |headers: HeaderMap| async move {
        if let Some(client) = reviewer {
            scrapers::admit(client, &headers).await?;
        }
        let mut text = String::new();
        encode(&mut text, &registry)
            .map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = Router::new().route("/metrics", get(metrics));
    tokio::spawn(serve(listener, routes, certificate));
    Ok(())
}

async fn listen(flag: &str, address: &str) -> Result<Option<TcpListener>> {
    if address == "0" {
        return Ok(None);
    }
    let listener = match address.strip_prefix(':') {
        // The first also takes IPv4, but not every kernel has IPv6.
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Ok(listener) => Ok(listener),
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
        },
        None => TcpListener::bind(address).await,
    };
    listener.map(Some).with_context(|| format!("{flag}: cannot listen on {address:?}"))
}
