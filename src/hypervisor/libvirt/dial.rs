//! Reaching a daemon's socket, by TCP or on this machine.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::select_ok;
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::sleep;
use virt::connect::Connect;

use super::{ffi, problem};
use crate::hypervisor::endpoint::Endpoint;
use crate::model::LinkProblem;

/// Each of a name's addresses is tried alone for this long, so that one that is silent does not hide the next.
const HEAD_START: Duration = Duration::from_millis(300);

/// Connects to whichever of the host's addresses answers first.
pub(super) async fn tcp(host: &str, port: u16) -> Result<TcpStream, LinkProblem> {
    let found = lookup_host((host, port)).await;
    let addresses: Vec<SocketAddr> =
        found.map_err(|error| problem::no_connection(format!("{host}: {error}")))?.collect();
    if addresses.is_empty() {
        return Err(problem::unreachable(format!("{host} has no address")));
    }
    let attempts = addresses.into_iter().zip(0..).map(|(address, position)| {
        Box::pin(async move {
            sleep(HEAD_START * position).await;
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            io::Result::Ok(stream)
        })
    });
    match select_ok(attempts).await {
        Ok((stream, _)) => Ok(stream),
        Err(error) => Err(problem::no_connection(format!("port {port} of {host}: {error}"))),
    }
}

/// Connects to a daemon on this machine, and starts a user's own daemon if that is not running.
pub(super) async fn local(endpoint: &Endpoint) -> Result<UnixStream, LinkProblem> {
    let mut path = local_socket(endpoint);
    let mut stream = UnixStream::connect(&path).await;
    let is_absent =
        |error: &io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused);
    let can_be_started = endpoint.is_session() && endpoint.option("socket").is_none();
    if can_be_started && stream.as_ref().is_err_and(is_absent) {
        start_session_daemon(endpoint).await?;
        path = local_socket(endpoint);
        stream = UnixStream::connect(&path).await;
    }
    stream.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => problem::refused(format!("{}: {error}", path.display())),
        _ => problem::unreachable(format!("{}: {error}", path.display())),
    })
}

/// Returns the path at which libvirt's own client would look.
fn local_socket(endpoint: &Endpoint) -> PathBuf {
    if let Some(socket) = endpoint.option("socket") {
        return socket.into();
    }
    let folder = if endpoint.is_session() { session_folder() } else { PathBuf::from("/var/run") };
    let modular = folder.join("libvirt/virtqemud-sock");
    let monolithic = folder.join("libvirt/libvirt-sock");
    match endpoint.option("mode").as_deref() {
        Some("direct") => modular,
        Some("legacy") => monolithic,
        _ if modular.exists() => modular,
        _ => monolithic,
    }
}

fn session_folder() -> PathBuf {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
    match variable("XDG_RUNTIME_DIR").or_else(|| variable("XDG_CACHE_HOME")) {
        Some(folder) => folder.into(),
        None => Path::new(&variable("HOME").unwrap_or_default()).join(".cache"),
    }
}

/// A user's own daemon is started by the first client that libvirt opens for it.
async fn start_session_daemon(endpoint: &Endpoint) -> Result<(), LinkProblem> {
    let uri = endpoint.url().to_string();
    let start = move || match Connect::open(Some(&uri)) {
        Ok(connect) => {
            drop(ffi::Connection::new(connect));
            Ok(())
        }
        Err(error) => Err(problem::unreachable(error.message())),
    };
    tokio::task::spawn_blocking(start).await.map_err(problem::unreachable)?
}
