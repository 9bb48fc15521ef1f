//! Opening a connection, and saying why that failed.

use virt::connect::Connect;
use virt::error::{Error, ErrorNumber};

use super::daemon::Daemon;
use super::ffi;
use super::tunnel::{Entrance, Tunnel};
use crate::hypervisor::{Endpoint, EventSink};
use crate::model::{LinkProblem, LinkProblemKind};

/// A frozen or partitioned host fails its calls after about interval × count seconds.
const KEEPALIVE_INTERVAL: i32 = 3;
const KEEPALIVE_COUNT: u32 = 3;

pub fn connect(endpoint: &Endpoint, events: Option<EventSink>) -> Result<Daemon, LinkProblem> {
    ffi::start_event_loop();
    let (connect, tunnel) = open(endpoint)?;
    let mut connection = ffi::Connection::new(connect);
    let unreachable = |error: Error| LinkProblem::new(LinkProblemKind::Unreachable, error.message());
    connection.connect.set_keep_alive(KEEPALIVE_INTERVAL, KEEPALIVE_COUNT).map_err(unreachable)?;
    if let Some(events) = events {
        connection.subscribe(events).map_err(unreachable)?;
    }
    Ok(Daemon { connection, _tunnel: tunnel })
}

fn open(endpoint: &Endpoint) -> Result<(Connect, Option<Tunnel>), LinkProblem> {
    let mut url = endpoint.url().clone();
    if !endpoint.needs_files() {
        return Ok((Connect::open(Some(url.as_str())).map_err(|error| explain(error.code(), error.message()))?, None));
    }
    let failed = |what: &'static str| {
        move |error| LinkProblem::new(LinkProblemKind::Unreachable, format!("the manager cannot {what}: {error}"))
    };
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("capi-libvirt-").permissions(private).tempdir();
    let folder = folder
        .and_then(|folder| endpoint.write_files(folder.path()).map(|()| folder))
        .map_err(failed("write to its temporary folder"))?;
    let path = folder.path().to_string_lossy();
    // The folder's name is random, and would make every attempt a new status.
    let explain = |error: &Error, words: &str| explain(error.code(), &words.replace(&*path, "<Secret>"));
    if !endpoint.is_ssh() {
        url.query_pairs_mut().append_pair("pkipath", &path);
        return Ok((Connect::open(Some(url.as_str())).map_err(|error| explain(&error, error.message()))?, None));
    }
    let entrance = Entrance::open(endpoint, folder.path()).map_err(failed("run ssh"))?;
    let opened = Connect::open(Some(&format!("qemu+unix://{}?socket={}", url.path(), entrance.socket().display())));
    let (tunnel, said) = entrance.finish().map_err(failed("run ssh"))?;
    Ok((opened.map_err(|error| explain(&error, if said.is_empty() { error.message() } else { &said }))?, Some(tunnel)))
}

/// libvirt gives most SSH and TLS failures one error code, so here alone its words are read.
fn explain(code: ErrorNumber, message: &str) -> LinkProblem {
    let lower = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let (kind, advice) = if says(&["host key"]) {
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
