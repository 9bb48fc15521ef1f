//! The loopback ports through which a relayed migration leaves one host and enters the other.

use std::collections::BTreeSet;
use std::io;

use parking_lot::Mutex;
use tempfile::TempDir;
use uuid::Uuid;

use super::ssh::private_folder;

/// This is libvirt's own range for migrations, in which SELinux lets QEMU listen.
const FIRST_PORT: u16 = 49152;
const PAIRS: u16 = 32;

/// Each host's first ports of the pairs that this process is using.
static TAKEN: Mutex<BTreeSet<(String, u16)>> = Mutex::new(BTreeSet::new());

/// Two ports that are the same on both hosts, and the sockets here that join them.
pub(super) struct RelayPorts {
    pub memory: u16,
    pub disks: u16,
    hosts: [String; 2],
    folder: TempDir,
}

impl RelayPorts {
    /// The search begins anywhere, so that a port which something else holds does not fail every attempt.
    pub(super) fn reserve(source: &str, target: &str) -> io::Result<Self> {
        let folder = private_folder()?;
        let hosts = [source.to_owned(), target.to_owned()];
        let start = u16::from(Uuid::new_v4().as_bytes()[0]);
        let mut taken = TAKEN.lock();
        let memory = (start..start + PAIRS)
            .map(|pair| FIRST_PORT + 2 * (pair % PAIRS))
            .find(|port| hosts.iter().all(|host| !taken.contains(&(host.clone(), *port))))
            .ok_or(io::ErrorKind::AddrInUse)?;
        taken.extend(hosts.clone().map(|host| (host, memory)));
        Ok(Self { memory, disks: memory + 1, hosts, folder })
    }

    /// Returns the arguments with which `ssh` listens on the source.
    pub(super) fn on_source(&self) -> Vec<String> {
        self.arguments(|port, socket| format!("-R127.0.0.1:{port}:{socket}"))
    }

    /// Returns the arguments with which `ssh` connects to QEMU on the target.
    pub(super) fn on_target(&self) -> Vec<String> {
        self.arguments(|port, socket| format!("-L{socket}:127.0.0.1:{port}"))
    }

    fn arguments(&self, forward: impl Fn(u16, String) -> String) -> Vec<String> {
        let mut arguments = vec!["-oExitOnForwardFailure=yes".to_owned()];
        for port in [self.memory, self.disks] {
            arguments.push(forward(port, self.folder.path().join(port.to_string()).display().to_string()));
        }
        arguments
    }
}

impl Drop for RelayPorts {
    fn drop(&mut self) {
        let mut taken = TAKEN.lock();
        for host in self.hosts.clone() {
            taken.remove(&(host, self.memory));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_host_is_given_a_port_twice_until_it_is_free_again() {
        let all: Vec<_> = (0..PAIRS).map(|other| RelayPorts::reserve("hub", &other.to_string()).unwrap()).collect();
        let ports: BTreeSet<_> = all.iter().flat_map(|each| [each.memory, each.disks]).collect();
        assert_eq!(ports, (49152..=49215).collect());
        assert!(RelayPorts::reserve("x", "hub").is_err());
        drop(all);
        assert!(RelayPorts::reserve("x", "hub").is_ok());
    }
}
