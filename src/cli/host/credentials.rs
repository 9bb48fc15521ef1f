//! The Secret of a new host, from the operator's files and the host's own key.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use url::Url;

use crate::cli::output::{confirm, print_stderr};
use crate::hypervisor::Credentials;
use crate::model::Sensitive;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// The private key for SSH, with no passphrase. It is stored in the cluster, so make one for the purpose
    #[arg(short = 'i', long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    /// Trust the SSH host keys in this file, and ask nothing
    #[arg(long, value_name = "FILE", conflicts_with = "host_key")]
    known_hosts: Option<PathBuf>,
    /// Trust the SSH host key with this fingerprint, and ask nothing
    #[arg(long, value_name = "SHA256:...")]
    host_key: Option<String>,
    /// Trust whichever SSH host key is offered
    #[arg(short, long)]
    yes: bool,
    /// The client certificate for TLS
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The CA that signed the host's certificate
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

fn read(flag: &str, path: Option<&Path>) -> Result<Sensitive> {
    let path = path.with_context(|| format!("this transport needs --{flag} FILE"))?;
    fs::read(path).map(Sensitive).with_context(|| format!("--{flag} {}", path.display()))
}

/// Returns the data of the host's Secret, or `None` for a transport that needs none.
pub(super) fn gather(uri: &Url, options: &Options) -> Result<Option<Credentials>> {
    let entries = match (uri.scheme(), uri.host_str().filter(|host| !host.is_empty())) {
        ("qemu+ssh" | "qemu+libssh", Some(host)) => {
            let key = read("ssh-key", options.ssh_key.as_deref())?;
            let known_hosts = match &options.known_hosts {
                Some(path) => read("known-hosts", Some(path))?,
                None => {
                    let line = trusted_line(host.trim_matches(['[', ']']), uri.port().unwrap_or(22), options)?;
                    Sensitive(line.into_bytes())
                }
            };
            vec![("ssh-privatekey", key), ("known_hosts", known_hosts)]
        }
        ("qemu" | "qemu+tls", Some(_)) => vec![
            ("tls.crt", read("tls-cert", options.tls_cert.as_deref())?),
            ("tls.key", read("tls-key", options.tls_key.as_deref())?),
            ("ca.crt", read("tls-ca", options.tls_ca.as_deref())?),
        ],
        _ => return Ok(None),
    };
    Ok(Some(entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()))
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("running {}", command.get_program().display()))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// An SSH key that a host offers.
struct HostKey {
    /// The key as a line of `known_hosts`.
    line: String,
    fingerprint: String,
}

impl HostKey {
    fn algorithm(&self) -> &str {
        self.line.split(' ').nth(1).unwrap_or_default()
    }
}

/// Returns the keys that the host offers, with the best first.
fn scan(host: &str, port: u16) -> Result<Vec<HostKey>> {
    let offered = output_of(Command::new("ssh-keyscan").args(["-T", "10", "-p", &port.to_string(), "--", host]))?;
    let mut keys = Vec::new();
    for line in offered.lines().filter(|line| !line.starts_with('#')) {
        let mut file = tempfile::NamedTempFile::new()?;
        writeln!(file, "{line}")?;
        let described = output_of(Command::new("ssh-keygen").arg("-lf").arg(file.path()))?;
        if let Some(fingerprint) = described.split(' ').nth(1) {
            keys.push(HostKey { line: line.to_owned(), fingerprint: fingerprint.to_owned() });
        }
    }
    keys.sort_by_key(|key| (key.algorithm() != "ssh-ed25519", key.line.clone()));
    Ok(keys)
}

/// Returns the one `known_hosts` line that the operator has vouched for. Keys that were not compared are not pinned.
fn trusted_line(host: &str, port: u16, options: &Options) -> Result<String> {
    let keys = scan(host, port)?;
    let Some(best) = keys.first() else {
        bail!("{host} offers no SSH host key on port {port}; is sshd running and reachable from here?")
    };
    if let Some(wanted) = &options.host_key {
        let Some(key) = keys.iter().find(|key| key.fingerprint == wanted.trim()) else {
            bail!("{host} has no key with the fingerprint of --host-key; it offers {}", best.fingerprint)
        };
        return Ok(format!("{}\n", key.line));
    }
    print_stderr(format!("{host} offers the {} host key {}", best.algorithm(), best.fingerprint));
    if !options.yes {
        print_stderr(
            "Compare it with what the host itself prints: for key in /etc/ssh/*.pub; do ssh-keygen -lf $key; done",
        );
        confirm("Trust it?", "give --host-key, --known-hosts or --yes")?;
    }
    Ok(format!("{}\n", best.line))
}
