//! The probes and the metrics endpoint.

use std::path::Path;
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

use super::scrapers;
use super::tls::TlsListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A standby is ready too, or a rolling update would wait for ever for a Lease that the old pod holds.
pub async fn serve_health(address: &str) -> Result<()> {
    if let Some(listener) = listen("--health-addr", address).await? {
        let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get("ok\n"));
        tokio::spawn(axum::serve(listener, routes).into_future());
    }
    Ok(())
}

/// A token must not travel in the clear, so TLS and the check of scrapers come together, with `certificates`.
pub async fn serve_metrics(
    address: &str,
    certificates: Option<&Path>,
    client: &Client,
    registry: Registry,
) -> Result<()> {
    let Some(listener) = listen("--metrics-addr", address).await? else { return Ok(()) };
    let (registry, reviewer) = (Arc::new(registry), certificates.map(|_| client.clone()));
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
    match certificates {
        Some(folder) => tokio::spawn(axum::serve(TlsListener::new(listener, folder)?, routes).into_future()),
        None => tokio::spawn(axum::serve(listener, routes).into_future()),
    };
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
