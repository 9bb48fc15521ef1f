//! Serving gRPC on a unix socket.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fs, io};

use anyhow::{Context, Result};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::Router;
use tonic::{Response, Status};

pub(super) type Answer<T> = Result<Response<T>, Status>;

/// The path of a socket, written as `unix:///path`.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint(pub PathBuf);

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("unix://") {
            Some(path) if path.starts_with('/') => Ok(Self(path.into())),
            _ => Err("it must look like unix:///csi/csi.sock"),
        }
    }
}

impl Endpoint {
    /// Takes the place of a socket that an earlier process has left.
    pub(super) fn listen(&self) -> Result<UnixListener> {
        let bind = || -> io::Result<UnixListener> {
            if let Some(folder) = self.0.parent() {
                fs::create_dir_all(folder)?;
            }
            if fs::symlink_metadata(&self.0).is_ok_and(|found| found.file_type().is_socket()) {
                fs::remove_file(&self.0)?;
            }
            UnixListener::bind(&self.0)
        };
        bind().with_context(|| format!("listening on {}", self.0.display()))
    }
}

/// Serves until the process is asked to end. Every call may be repeated, so none is waited for.
pub(super) async fn serve(router: Router, listener: UnixListener) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = router.serve_with_incoming(UnixListenerStream::new(listener)) => Ok(result?),
        _ = terminate.recv() => Ok(()),
    }
}

/// Refuses a request that lacks a field.
pub(super) fn required<'a>(field: &str, value: &'a str) -> Result<&'a str, Status> {
    if value.is_empty() { Err(Status::invalid_argument(format!("{field} is missing"))) } else { Ok(value) }
}
