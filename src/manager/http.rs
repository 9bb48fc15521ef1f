//! The probes and the metrics endpoint.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A standby is ready too, or a rolling update would wait for ever for a Lease that the old pod holds.
pub async fn serve_health(address: &str) -> Result<()> {
    serve("--health-addr", address, Router::new().route("/healthz", get("ok\n")).route("/readyz", get("ok\n"))).await
}

pub async fn serve_metrics(address: &str, registry: Registry) -> Result<()> {
    let registry = Arc::new(registry);
    let metrics = move || async move {
        let mut text = String::new();
        encode(&mut text, &registry)
            .map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    serve("--metrics-addr", address, Router::new().route("/metrics", get(metrics))).await
}

async fn serve(flag: &str, address: &str, routes: Router) -> Result<()> {
    if address == "0" {
        return Ok(());
    }
    let listener = match address.strip_prefix(':') {
        // The first also takes IPv4, but not every kernel has IPv6.
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Ok(listener) => Ok(listener),
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
        },
        None => TcpListener::bind(address).await,
    };
    let listener = listener.with_context(|| format!("{flag}: cannot listen on {address:?}"))?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
