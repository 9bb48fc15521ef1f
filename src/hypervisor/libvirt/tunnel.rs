//! SSH, through OpenSSH's client and a private socket.
//!
//! libvirt's own transports will not do. `ssh` cannot be given a known_hosts file, and `libssh` in
//! libvirt 9.0 stalls on replies that come in pieces, after which a keepalive can crash the process.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::{self, JoinHandle};

use crate::hypervisor::Endpoint;

pub struct Tunnel(Child);

impl Drop for Tunnel {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A socket whose first client is connected to the host.
pub struct Entrance {
    socket: PathBuf,
    complaints: PathBuf,
    accepting: JoinHandle<io::Result<Tunnel>>,
}

impl Entrance {
    /// `folder` is private, and holds the endpoint's files.
    pub fn open(endpoint: &Endpoint, folder: &Path) -> io::Result<Self> {
        let (socket, complaints) = (folder.join("socket"), folder.join("stderr"));
        let listener = UnixListener::bind(&socket)?;
        let mut ssh = Command::new("ssh");
        ssh.args(endpoint.ssh_arguments(folder)).stderr(File::create(&complaints)?);
        let accepting = thread::Builder::new().name("libvirt-ssh".into()).spawn(move || {
            let stream = OwnedFd::from(listener.accept()?.0);
            ssh.stdin(stream.try_clone()?).stdout(stream).spawn().map(Tunnel)
        })?;
        Ok(Self { socket, complaints, accepting })
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// The tunnel, and what ssh has said so far.
    pub fn finish(self) -> io::Result<(Tunnel, String)> {
        // Ends the wait, if libvirt gave up before it connected.
        let _ = UnixStream::connect(&self.socket);
        let tunnel = self.accepting.join().map_err(|_| io::Error::other("its thread failed"))??;
        let said = String::from_utf8_lossy(&fs::read(&self.complaints)?).into_owned();
        let lines = said.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('@'));
        let mut last: Vec<_> = lines.rev().take(3).collect();
        last.reverse();
        Ok((tunnel, last.join(" ")))
    }
}
