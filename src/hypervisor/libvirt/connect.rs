//! Opening a connection, and saying why that failed.

use std::sync::Arc;

use virt::connect::Connect;
use virt::error::{Error, ErrorNumber};

use super::{Daemon, ffi};
use crate::hypervisor::{Connector, Endpoint, EventSink, Hypervisor};
use crate::model::{LinkProblem, LinkProblemKind};

/// A frozen or partitioned host fails its calls after about interval × count seconds.
const KEEPALIVE_INTERVAL: i32 = 3;
const KEEPALIVE_COUNT: u32 = 3;

pub struct Libvirt;

impl Connector for Libvirt {
    fn connect(&self, endpoint: &Endpoint, events: Option<EventSink>) -> Result<Arc<dyn Hypervisor>, LinkProblem> {
        ffi::start_event_loop();
        let mut connection = ffi::Connection::new(open(endpoint)?);
        let unreachable = |error: Error| LinkProblem::new(LinkProblemKind::Unreachable, error.message());
        connection.connect.set_keep_alive(KEEPALIVE_INTERVAL, KEEPALIVE_COUNT).map_err(unreachable)?;
        if let Some(events) = events {
            connection.subscribe(events).map_err(unreachable)?;
        }
        Ok(Arc::new(Daemon { connection }))
    }
}

fn open(endpoint: &Endpoint) -> Result<Connect, LinkProblem> {
    if !endpoint.needs_files() {
        return Connect::open(Some(endpoint.url().as_str())).map_err(|error| explain(error.code(), error.message()));
    }
    let unwritable = |error| {
        let message = format!("the manager cannot write credentials to its temporary folder: {error}");
        LinkProblem::new(LinkProblemKind::InvalidCredentials, message)
    };
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("capi-libvirt-").permissions(private).tempdir().map_err(unwritable)?;
    let uri = endpoint.materialize(folder.path()).map_err(unwritable)?;
    Connect::open(Some(&uri)).map_err(|error| {
        // The folder's name is random, and would make every attempt a new status.
        explain(error.code(), &error.message().replace(&*folder.path().to_string_lossy(), "<Secret>"))
    })
}

/// libvirt gives most SSH and TLS failures one error code, so here alone its words are read.
fn explain(code: ErrorNumber, message: &str) -> LinkProblem {
    let lower = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let (kind, advice) = if says(&["host key", "session host", "no user interaction callback provided: can't verify"]) {
        (
            LinkProblemKind::HostIdentityRejected,
            "the host's SSH key is not the one in the Secret's known_hosts, or is not there",
        )
    } else if says(&["<secret>/"]) {
        (
            LinkProblemKind::InvalidCredentials,
            "the Secret's key or certificate cannot be used; a key must have no passphrase",
        )
    } else if says(&["peer's certificate", "certificate failed validation", "does not match the hostname"]) {
        (
            LinkProblemKind::HostIdentityRejected,
            "the host's certificate does not match the Secret's ca.crt, or the name in spec.uri",
        )
    } else if matches!(code, ErrorNumber::AuthFailed | ErrorNumber::AuthUnavailable | ErrorNumber::AuthCancelled)
        || says(&["authenticat", "tls confirmation", "server verification", "permission denied"])
    {
        (LinkProblemKind::AuthenticationFailed, "the host refused our credentials")
    } else {
        (LinkProblemKind::Unreachable, "cannot connect")
    };
    LinkProblem::new(kind, format!("{advice}: {}", message.trim()))
}
