//! The ways from this machine into the management VM: its shell, and its API server.

use std::fs::File;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::cloud_config::{HOST_KEY, LOGIN_KEY, USER};
use super::login::{Login, Remote};
use super::program::{free_port, output_of};
use super::state::{Folder, KUBECONFIG, State};

const API_PORT: u16 = 6443;
const KNOWN_HOSTS: &str = "vm-known-hosts";
/// The path is relative to the folder, whose own may be too long for a socket.
const TUNNEL_SOCKET: &str = "-S./tunnel";

/// A shell in the management VM.
pub(super) struct Guest<'a> {
    folder: &'a Folder,
    sshd: SocketAddr,
}

impl<'a> Guest<'a> {
    pub(super) fn open(login: &Login, state: &State, folder: &'a Folder) -> Result<Self> {
        folder.write(KNOWN_HOSTS, &format!("vm {}\n", folder.key(HOST_KEY)?.public))?;
        Ok(Self { folder, sshd: login.reach(state.network.management(), 22)? })
    }

    pub(super) fn command(&self, command: &str) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.current_dir(&self.folder.path).args(["-Fnone", "-T", "-i", LOGIN_KEY, "-l", USER]);
        ssh.args(["-oBatchMode=yes", "-oIdentitiesOnly=yes", "-oHostKeyAlias=vm", "-oStrictHostKeyChecking=yes"]);
        ssh.arg(format!("-oUserKnownHostsFile={KNOWN_HOSTS}")).arg(format!("-p{}", self.sshd.port()));
        ssh.arg(self.sshd.ip().to_string()).arg(command);
        ssh
    }

    /// Writes the administrator's kubeconfig, with the address that this machine can reach.
    pub(super) fn fetch_kubeconfig(&self, state: &State) -> Result<()> {
        let text = output_of(&mut self.command("sudo cat /etc/kubernetes/admin.conf"))?;
        // The parser's error could quote the key.
        let mut config: Value = serde_saphyr::from_str(&text).ok().context("the VM's admin.conf cannot be read")?;
        if let Some((port, _)) = state.tunnel_ports {
            let server = config.pointer_mut("/clusters/0/cluster/server").context("admin.conf names no server")?;
            *server = json!(format!("https://127.0.0.1:{port}"));
        }
        self.folder.write(KUBECONFIG, &serde_saphyr::to_string(&config)?)
    }
}

/// Leaves an ssh running that leads to the API server, and to all guests as a SOCKS proxy, unless they can be reached.
pub(super) fn open_tunnel(login: &Login, state: &mut State, folder: &Folder) -> Result<()> {
    let Some(remote) = &login.remote else { return Ok(()) };
    if state.tunnel_ports.is_none() {
        // A network of our own ends at the host, and whatever answers at its addresses here is something else.
        let api_server = SocketAddr::from((state.network.management(), API_PORT));
        let patience = std::time::Duration::from_secs(5);
        if state.network.bridge.is_some() && std::net::TcpStream::connect_timeout(&api_server, patience).is_ok() {
            return Ok(());
        }
        state.tunnel_ports = Some((free_port()?, free_port()?));
        folder.save(state)?;
    }
    // One that has outlived its host's reboot, or this machine's sleep, may still hold the ports.
    close_tunnel(remote, folder);
    let Some((api_port, proxy_port)) = state.tunnel_ports else { return Ok(()) };
    let to_api = format!("-L127.0.0.1:{api_port}:{}:{API_PORT}", state.network.management());
    let proxy = format!("-D127.0.0.1:{proxy_port}");
    let options =
        ["-fNM", TUNNEL_SOCKET, "-oControlPersist=yes", "-oExitOnForwardFailure=yes", "-oServerAliveInterval=15"];
    let log = folder.file("tunnel.log");
    let mut ssh = remote.ssh(&[&options[..], &[&to_api, &proxy]].concat());
    let status = ssh.current_dir(&folder.path).stdout(Stdio::null()).stderr(File::create(&log)?).status()?;
    ensure!(status.success(), "ssh cannot open the tunnel: {}", std::fs::read_to_string(log)?.trim());
    Ok(())
}

pub(super) fn close_tunnel(remote: &Remote, folder: &Folder) {
    // There may be none, or only the socket of one that has died.
    let _ = remote.ssh(&[TUNNEL_SOCKET, "-Oexit"]).current_dir(&folder.path).output();
    let _ = std::fs::remove_file(folder.file("tunnel"));
}
