//! SSH, through OpenSSH's client.
//!
//! libvirt's own transports will not do. `ssh` cannot be given a known_hosts file, and `libssh` in
//! libvirt 9.0 stalls on replies that come in pieces, after which a keepalive can crash the process.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use tempfile::TempDir;

use super::problem;
use crate::hypervisor::Endpoint;
use crate::hypervisor::endpoint::SshCredentials;
use crate::model::{LinkProblem, LinkProblemKind};

const COMPLAINTS: &str = "stderr";

/// A process that is killed when dropped.
pub struct Ssh {
    process: Child,
    /// Private, and holds the key until ssh has logged in.
    folder: Option<TempDir>,
}

impl Ssh {
    /// Also gives the stream that leads to the daemon.
    pub fn start(endpoint: &Endpoint, secret: &SshCredentials) -> Result<(Self, tokio::net::UnixStream), LinkProblem> {
        // The error's own words would hold the folder's random name.
        let folder = write_files(secret).map_err(|error| {
            problem::cannot(&format!("write to its temporary folder {}", std::env::temp_dir().display()), error.kind())
        })?;
        Self::spawn(endpoint, folder).map_err(|error| problem::cannot("run ssh", error))
    }

    fn spawn(endpoint: &Endpoint, folder: TempDir) -> io::Result<(Self, tokio::net::UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let ours = tokio::net::UnixStream::from_std(ours)?;
        let theirs = OwnedFd::from(theirs);
        let process = Command::new("ssh")
            .args(endpoint.ssh_arguments(folder.path()))
            .stdin(theirs.try_clone()?)
            .stdout(theirs)
            .stderr(File::create(folder.path().join(COMPLAINTS))?)
            .spawn()?;
        Ok((Self { process, folder: Some(folder) }, ours))
    }

    pub fn remove_files(&mut self) {
        self.folder = None;
    }

    /// What ssh has complained of while it logged in, if anything.
    pub fn complaint(&self) -> Option<LinkProblem> {
        let folder = self.folder.as_ref()?.path();
        let said = fs::read(folder.join(COMPLAINTS)).ok()?;
        // The folder's name is random, and would make every attempt a new status.
        let said = String::from_utf8_lossy(&said).replace(&*folder.to_string_lossy(), "<Secret>");
        let lines = said.lines().map(str::trim);
        let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('@')).collect();
        let last = lines[lines.len().saturating_sub(3)..].join(" ");
        (!last.is_empty()).then(|| explain(&last))
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn write_files(secret: &SshCredentials) -> io::Result<TempDir> {
    let private = Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("capi-libvirt-").permissions(private).tempdir()?;
    secret.write_files(folder.path())?;
    Ok(folder)
}

/// ssh gives every failure one exit code, so here alone its words are read.
fn explain(said: &str) -> LinkProblem {
    let lower = said.to_lowercase();
    if lower.contains("host key") {
        let advice = "the host's SSH key is not the one in the Secret's known_hosts, or is not there";
        LinkProblem::new(LinkProblemKind::HostIdentityRejected, format!("{advice}: {said}"))
    } else if lower.contains("<secret>/") {
        let advice = "the Secret's key or certificate cannot be used; a key must have no passphrase";
        LinkProblem::new(LinkProblemKind::InvalidCredentials, format!("{advice}: {said}"))
    } else if lower.contains("authenticat") || lower.contains("permission denied") {
        problem::refused(said)
    } else if lower.contains("no user exists for uid") {
        problem::cannot(
            "run ssh",
            format!("its user needs an entry in /etc/passwd; remove the Pod's runAsUser: {said}"),
        )
    } else {
        problem::unreachable(said)
    }
}
