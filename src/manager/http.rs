//! The probes and the metrics endpoint.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use kube::Client;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::metrics_auth;
use super::options::Options;
use super::server::serve;
use super::tls::Certificate;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves the probes. A standby is ready too, or a rolling update would wait for ever for the old pod's Lease.
pub(super) async fn serve_health(address: &str) -> Result<()> {
    if let Some(listener) = listen("--health-addr", address).await? {
        let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get("ok\n"));
        tokio::spawn(serve(listener, routes, None));
    }
    Ok(())
}

/// Serves `/metrics`. A token must not travel in the clear, so TLS and the check of scrapers come together.
pub(super) async fn serve_metrics(options: &Options, client: &Client, registry: Registry) -> Result<()> {
    let (flag, address) = match &options.diagnostics_address {
        Some(address) => ("--diagnostics-address", address),
        None => ("--metrics-addr", &options.metrics_addr),
    };
    let Some(listener) = listen(flag, address).await? else { return Ok(()) };
    let certificate = metrics_certificate(options)?;
    let registry = Arc::new(registry);
    let auth_client = if certificate.is_some() { Some(client.clone()) } else { None };
    let handler = move |headers: HeaderMap| scrape(headers, auth_client, registry);
    let routes = Router::new().route("/metrics", get(handler));
    tokio::spawn(serve(listener, routes, certificate));
    Ok(())
}

/// Returns `None` if the metrics are to be served without TLS.
fn metrics_certificate(options: &Options) -> Result<Option<Certificate>> {
    if let Some(folder) = &options.metrics_cert_dir {
        return Ok(Some(Certificate::in_folder(folder)?));
    }
    if options.diagnostics_address.is_some() && !options.insecure_diagnostics {
        return Ok(Some(Certificate::self_signed()?));
    }
    Ok(None)
}

/// Answers one request for the metrics. Without `auth_client`, anyone may read them.
async fn scrape(
    headers: HeaderMap,
    auth_client: Option<Client>,
    registry: Arc<Registry>,
) -> Result<Response, StatusCode> {
    if let Some(client) = auth_client {
        metrics_auth::check(client, &headers).await?;
    }
    let mut text = String::new();
    encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}

/// Returns `None` for the address `0`, which means nowhere.
async fn listen(flag: &str, address: &str) -> Result<Option<TcpListener>> {
    if address == "0" {
        return Ok(None);
    }
    let listener = match address.strip_prefix(':') {
        // An IPv6 socket also takes IPv4, but not every kernel has IPv6.
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Ok(listener) => Ok(listener),
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
        },
        None => TcpListener::bind(address).await,
    };
    listener.map(Some).with_context(|| format!("{flag}: cannot listen on {address:?}"))
}
