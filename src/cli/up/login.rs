//! The host, as the user's own login reaches it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use tempfile::TempDir;
use url::Url;

use super::program::{free_port, output_of, quoted};
use crate::cli::management::connect_to_host;
use crate::hypervisor::Hypervisor;

const LOCAL_URI: &str = "qemu:///system";
const FIND_SOCKET: &str = "for socket in /run/libvirt/virtqemud-sock /run/libvirt/libvirt-sock; do \
    if [ -S $socket ]; then echo $socket; exit; fi; done; echo 'libvirt does not run there' >&2; exit 1";

/// How ssh reaches a host that is not this machine.
pub(super) struct Remote {
    url: Url,
    config: Option<PathBuf>,
}

impl Remote {
    /// Gives `None` for this machine.
    pub(super) fn of(uri: &str, config: Option<&Path>) -> Result<Option<Self>> {
        if uri == LOCAL_URI {
            return Ok(None);
        }
        match Url::parse(uri) {
            Ok(url)
                if url.scheme() == "qemu+ssh" && url.has_host() && url.path() == "/system" && url.query().is_none() =>
            {
                Ok(Some(Self { url, config: config.map(Path::to_owned) }))
            }
            _ => bail!("{uri} is not a URI that `up` takes; give qemu+ssh://USER@HOST/system, or {LOCAL_URI}"),
        }
    }

    /// Returns ssh with these options and the host, to which a command may be added.
    pub(super) fn ssh(&self, options: &[&str]) -> Command {
        let mut ssh = Command::new("ssh");
        if let Some(config) = &self.config {
            ssh.arg("-F").arg(config);
        }
        if let Some(port) = self.url.port() {
            ssh.arg(format!("-p{port}"));
        }
        if !self.url.username().is_empty() {
            ssh.arg(format!("-l{}", percent_decode_str(self.url.username()).decode_utf8_lossy()));
        }
        ssh.args(options).arg("--").arg(self.url.host_str().unwrap_or_default().trim_matches(['[', ']']));
        ssh
    }
}

/// A login runs commands on the host. Over SSH they share one connection, so that a password is asked for once.
pub(super) struct Login {
    pub remote: Option<Remote>,
    /// The sockets are here, since a socket's path must be short.
    scratch: TempDir,
}

impl Login {
    pub(super) fn open(uri: &str, ssh_config: Option<&Path>) -> Result<Self> {
        let login = Self { remote: Remote::of(uri, ssh_config)?, scratch: tempfile::tempdir()? };
        // After a kill, the connection ends by itself.
        if let Some(mut ssh) = login.shared(&["-fNM", "-oControlPersist=120", "-oServerAliveInterval=15"]) {
            let complaints = login.scratch.path().join("errors");
            let status = ssh.stdout(Stdio::null()).stderr(std::fs::File::create(&complaints)?).status();
            let has_succeeded = status.context("running ssh")?.success();
            ensure!(has_succeeded, "ssh cannot log in: {}", std::fs::read_to_string(complaints)?.trim());
        }
        Ok(login)
    }

    fn shared(&self, options: &[&str]) -> Option<Command> {
        let socket = format!("-S{}", self.scratch.path().join("ssh").display());
        Some(self.remote.as_ref()?.ssh(&[&[socket.as_str()], options].concat()))
    }

    /// Runs a script with `sh`, whatever the account's own shell is. `arguments` are its `$1` and so on.
    pub(super) fn run(&self, script: &str, arguments: &[&str]) -> Result<String> {
        let script = format!("set -e; export LC_ALL=C PATH=\"$PATH:/usr/sbin:/sbin\"; {script}");
        let words = [&["sh", "-c", &script, "sh"], arguments].concat();
        match self.shared(&["-T"]) {
            Some(mut ssh) => output_of(ssh.arg(words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "))),
            None => output_of(Command::new("sh").args(&words[1..])),
        }
    }

    pub(super) fn virsh(&self, arguments: &[&str]) -> Result<String> {
        self.run(&format!("virsh --quiet --connect {LOCAL_URI} \"$@\""), arguments)
    }

    pub(super) async fn libvirt(&self) -> Result<Arc<dyn Hypervisor>> {
        if self.remote.is_none() {
            return connect_to_host(LOCAL_URI, None).await;
        }
        let near = self.scratch.path().join("libvirt").display().to_string();
        self.forward(&format!("{near}:{}", self.run(FIND_SOCKET, &[])?.trim()))?;
        let connected = connect_to_host(&format!("qemu+unix:///system?socket={near}"), None).await;
        connected.context("reaching libvirt, for which the account must be in the group libvirt, and sshd must forward")
    }

    /// Returns where this machine reaches a guest's port while the login lasts.
    pub(super) fn reach(&self, guest: Ipv4Addr, port: u16) -> Result<SocketAddr> {
        if self.remote.is_none() {
            return Ok((guest, port).into());
        }
        let near = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()?));
        self.forward(&format!("{near}:{guest}:{port}"))?;
        Ok(near)
    }

    fn forward(&self, ends: &str) -> Result<()> {
        if let Some(mut ssh) = self.shared(&["-Oforward", "-L", ends]) {
            output_of(&mut ssh)?;
        }
        Ok(())
    }

    /// Returns the address and the port at which the host's sshd has taken this login, if guests can use them too.
    pub(super) fn sshd(&self) -> Result<(Option<IpAddr>, u16)> {
        const SSH_PORT: u16 = 22;
        if self.remote.is_none() {
            return Ok((None, SSH_PORT));
        }
        let connection = self.run("echo $SSH_CONNECTION", &[])?;
        let [_, _, address, port] = connection.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("the host's sshd does not set SSH_CONNECTION");
        };
        // The guests have no IPv6.
        let address = address.parse().ok().filter(|address: &IpAddr| address.is_ipv4() && !address.is_loopback());
        Ok((address, port.parse()?))
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        if let Some(mut ssh) = self.shared(&["-Oexit"]) {
            let _ = ssh.output();
        }
    }
}
