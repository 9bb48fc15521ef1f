//! SSH, through OpenSSH's client.
//!
//! libvirt's own transports will not do. `ssh` cannot be given a known_hosts file, and `libssh` in
//! libvirt 9.0 stalls on replies that come in pieces, after which a keepalive can crash the process.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use tempfile::TempDir;

use super::problem;
use crate::hypervisor::credentials::SshCredentials;
use crate::hypervisor::endpoint::Endpoint;
use crate::model::{LinkProblem, LinkProblemKind};

/// Only so much of the end of what ssh has printed is read.
const LAST_OUTPUT: u64 = 4096;

/// An `ssh` process, which is killed when this is dropped.
pub(super) struct Ssh {
    process: Child,
    stderr: File,
    /// This private folder holds the key until ssh has logged in.
    folder: Option<TempDir>,
}

impl Ssh {
    /// Starts ssh, and also returns the stream that leads to the daemon.
    pub(super) fn start(
        endpoint: &Endpoint,
        secret: &SshCredentials,
        options: &[String],
    ) -> Result<(Self, tokio::net::UnixStream), LinkProblem> {
        // The error's own words would hold the folder's random name.
        let folder = write_files(secret).map_err(|error| {
            problem::cannot(&format!("write to its temporary folder {}", std::env::temp_dir().display()), error.kind())
        })?;
        Self::spawn(endpoint, options, folder).map_err(|error| problem::cannot("run ssh", error))
    }

    fn spawn(endpoint: &Endpoint, options: &[String], folder: TempDir) -> io::Result<(Self, tokio::net::UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let ours = tokio::net::UnixStream::from_std(ours)?;
        let theirs = OwnedFd::from(theirs);
        let stderr = tempfile::tempfile_in(folder.path())?;
        let process = Command::new("ssh")
            .args(options)
            .args(endpoint.ssh_arguments(folder.path()))
            .stdin(theirs.try_clone()?)
            .stdout(theirs)
            .stderr(stderr.try_clone()?)
            .spawn()?;
        Ok((Self { process, stderr, folder: Some(folder) }, ours))
    }

    pub(super) fn remove_files(&mut self) {
        self.folder = None;
    }

    /// Returns what ssh has complained of while it logged in, if anything.
    pub(super) fn login_problem(&self) -> Option<LinkProblem> {
        let folder = self.folder.as_ref()?.path();
        explain(&self.output().ok()?, &folder.to_string_lossy())
    }

    /// Returns the last line that ssh has printed, if there is one.
    pub(super) fn last_words(&self) -> Option<String> {
        Some(self.output().ok()?.lines().next_back()?.trim().to_owned())
    }

    fn output(&self) -> io::Result<String> {
        let start = self.stderr.metadata()?.len().saturating_sub(LAST_OUTPUT);
        let mut bytes = vec![0; LAST_OUTPUT as usize];
        let length = self.stderr.read_at(&mut bytes, start)?;
        Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub(super) fn private_folder() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("capi-libvirt-").permissions(Permissions::from_mode(0o700)).tempdir()
}

fn write_files(secret: &SshCredentials) -> io::Result<TempDir> {
    let folder = private_folder()?;
    secret.write_files(folder.path())?;
    Ok(folder)
}

/// Joins the last three lines that say something. Those that begin with `@` only frame a warning.
fn last_lines(stderr: &str) -> String {
    let lines = stderr.lines().map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('@')).collect();
    lines[lines.len().saturating_sub(3)..].join(" ")
}

/// Sorts a failure by what ssh printed, since it gives every failure the same exit code.
///
/// `folder` is where the Secret's files were written.
fn explain(stderr: &str, folder: &str) -> Option<LinkProblem> {
    let said = last_lines(stderr);
    if said.is_empty() {
        return None;
    }
    let names_a_secret_file = said.contains(&format!("{folder}/"));
    // The folder's name is random, and would make every attempt a new status.
    let said = said.replace(folder, "<Secret>");
    let lower = said.to_lowercase();
    let problem = if lower.contains("host key") {
        let cause = if stderr.contains("HAS CHANGED") {
            "the host's SSH key has changed, and is no longer the one in the Secret's known_hosts; \
             either the host was reinstalled, or something else answers at its address"
        } else if lower.contains("no matching host key type") {
            "the host offers no SSH key of a type that is still safe"
        } else {
            "the host's SSH key is not in the Secret's known_hosts"
        };
        LinkProblem::new(LinkProblemKind::HostIdentityRejected, cause)
    } else if names_a_secret_file {
        let advice = "the Secret's key or certificate cannot be used; a key must have no passphrase";
        LinkProblem::new(LinkProblemKind::InvalidCredentials, format!("{advice}: {said}"))
    } else if lower.contains("authenticat") || lower.contains("permission denied") {
        problem::refused(said)
    } else if lower.contains("no user exists for uid") {
        let advice = "its user needs an entry in /etc/passwd; remove the Pod's runAsUser";
        problem::cannot("run ssh", format!("{advice}: {said}"))
    } else {
        problem::no_connection(said)
    };
    Some(problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOLDER: &str = "/tmp/capi-libvirt-Ab12Cd";

    #[test]
    fn a_failed_login_is_sorted_by_its_remedy_and_does_not_name_the_folder() {
        let denied = "me@a: Permission denied (publickey).\r\n";
        for (stderr, kind) in [
            (
                format!("@@@\nOffending key in {FOLDER}/known_hosts:1\nHost key verification failed.\n"),
                LinkProblemKind::HostIdentityRejected,
            ),
            (format!("Load key \"{FOLDER}/key\": error in libcrypto\n{denied}"), LinkProblemKind::InvalidCredentials),
            (denied.to_owned(), LinkProblemKind::AuthenticationFailed),
            ("ssh: connect to host a port 22: Connection refused\n".to_owned(), LinkProblemKind::Unreachable),
        ] {
            let problem = explain(&stderr, FOLDER).unwrap();
            assert_eq!(problem.kind, kind, "{stderr}");
            assert!(!problem.message.contains(FOLDER), "{}", problem.message);
        }
        assert!(explain("\n@@@\n", FOLDER).is_none());
    }
}
