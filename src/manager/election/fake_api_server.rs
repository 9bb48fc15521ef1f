//! An API server in memory that holds one Lease, and refuses a write whose version is stale.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, Request, Response, StatusCode};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api::{FINALIZER, LEASE_NAME};

pub(super) const NAMESPACE: &str = "provider";

#[derive(Clone, Default)]
pub(super) struct FakeApiServer(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    lease: Option<Lease>,
    version: u64,
    conflicts: usize,
    hosts: Vec<Value>,
}

/// How the network treats one client's requests.
#[derive(Clone, Copy, Debug)]
pub(super) enum Network {
    Healthy,
    Refusing,
    Silent,
    /// Reads are prompt, and a write reaches the server this much later.
    DelayingWrites(Duration),
    /// A write takes effect at once, and its answer comes this much later.
    DelayingAnswers(Duration),
}

impl FakeApiServer {
    /// Returns a client whose requests pass through `network`, as it is when each is sent.
    pub(super) fn client(&self, network: Arc<Mutex<Network>>) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().serve(request, *network.lock()));
        Client::new(service, NAMESPACE)
    }

    pub(super) fn lease(&self) -> LeaseSpec {
        self.0.lock().lease.clone().unwrap().spec.unwrap()
    }

    /// Writes the Lease whatever its version, as an administrator would.
    pub(super) fn set_lease(&self, spec: LeaseSpec) {
        self.0.lock().store(Lease { spec: Some(spec), ..Lease::default() });
    }

    pub(super) fn delete_lease(&self) {
        self.0.lock().lease = None;
    }

    /// Adds a LibvirtHost, which has our finalizer if a manager has held it.
    pub(super) fn add_host(&self, has_finalizer: bool) {
        let finalizers = if has_finalizer { vec![FINALIZER] } else { Vec::new() };
        self.0.lock().hosts.push(json!({"metadata": {"name": "host", "finalizers": finalizers}}));
    }

    /// Returns how many writes were refused because another had come first.
    pub(super) fn conflicts(&self) -> usize {
        self.0.lock().conflicts
    }

    async fn serve(self, request: Request<Body>, network: Network) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.unwrap();
        let is_write = head.method != Method::GET;
        match network {
            Network::Refusing => return Err(io::ErrorKind::ConnectionRefused.into()),
            Network::Silent => std::future::pending().await,
            Network::DelayingWrites(delay) if is_write => sleep(delay).await,
            _ => {}
        }
        let response = self.0.lock().answer(&head.method, head.uri.path(), &body);
        if is_write && let Network::DelayingAnswers(delay) = network {
            sleep(delay).await;
        }
        Ok(response)
    }
}

impl State {
    fn answer(&mut self, method: &Method, path: &str, body: &[u8]) -> Response<Body> {
        let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
        let the_lease = format!("{leases}/{LEASE_NAME}");
        match *method {
            Method::GET if path.ends_with("/libvirthosts") => {
                response(StatusCode::OK, json!({"metadata": {}, "items": self.hosts}))
            }
            Method::GET if path == the_lease => self.get(),
            Method::POST if path == leases => self.create(serde_json::from_slice(body).unwrap()),
            Method::PUT if path == the_lease => self.replace(serde_json::from_slice(body).unwrap()),
            _ => panic!("unexpected request: {method} {path}"),
        }
    }

    fn get(&self) -> Response<Body> {
        match &self.lease {
            Some(lease) => response(StatusCode::OK, json!(lease)),
            None => failure(StatusCode::NOT_FOUND, "NotFound"),
        }
    }

    fn create(&mut self, lease: Lease) -> Response<Body> {
        assert_eq!(lease.metadata.name.as_deref(), Some(LEASE_NAME));
        if self.lease.is_some() {
            self.conflicts += 1;
            return failure(StatusCode::CONFLICT, "AlreadyExists");
        }
        self.store(lease);
        self.get()
    }

    /// Takes a write that names no version, so that a client that forgets it wins a race that it should lose.
    fn replace(&mut self, lease: Lease) -> Response<Body> {
        if self.lease.is_none() {
            return failure(StatusCode::NOT_FOUND, "NotFound");
        }
        if lease.metadata.resource_version.as_ref().is_some_and(|read| *read != self.version.to_string()) {
            self.conflicts += 1;
            return failure(StatusCode::CONFLICT, "Conflict");
        }
        self.store(lease);
        self.get()
    }

    fn store(&mut self, mut lease: Lease) {
        self.version += 1;
        lease.metadata.name = Some(LEASE_NAME.into());
        lease.metadata.resource_version = Some(self.version.to_string());
        self.lease = Some(lease);
    }
}

fn response(status: StatusCode, body: Value) -> Response<Body> {
    Response::builder().status(status).body(Body::from(body.to_string().into_bytes())).unwrap()
}

fn failure(status: StatusCode, reason: &str) -> Response<Body> {
    response(status, json!({"status": "Failure", "code": status.as_u16(), "reason": reason, "message": reason}))
}
