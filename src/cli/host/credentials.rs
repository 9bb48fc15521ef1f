//! The Secret of a new host, from the operator's files and the host's own key.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use url::Url;

use super::host_key::{Trust, trusted_line};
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
///
/// `pinned` is the `known_hosts` by which the host is trusted now, if it is registered.
pub(super) fn gather(uri: &Url, options: &Options, pinned: Option<&str>) -> Result<Option<Credentials>> {
    let entries = match (uri.scheme(), uri.host_str().filter(|host| !host.is_empty())) {
        ("qemu+ssh" | "qemu+libssh", Some(host)) => {
            let key = read("ssh-key", options.ssh_key.as_deref())?;
            check_private_key(&key).context("--ssh-key")?;
            let known_hosts = match &options.known_hosts {
                Some(path) => read("known-hosts", Some(path))?,
                None => {
                    let trust = Trust { fingerprint: options.host_key.as_deref(), any: options.yes, pinned };
                    let line = trusted_line(host.trim_matches(['[', ']']), uri.port().unwrap_or(22), &trust)?;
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

/// Names the usual mistakes, of which ssh would only say that it cannot load the key.
fn check_private_key(key: &Sensitive) -> Result<()> {
    let text = String::from_utf8_lossy(&key.0);
    let text = text.trim_start_matches('\u{feff}').trim();
    if ["ssh-", "ecdsa-", "sk-"].iter().any(|algorithm| text.starts_with(algorithm)) || text.contains("PUBLIC KEY") {
        bail!("this is a public key; give the private one, whose name usually lacks the .pub");
    }
    if text.starts_with("PuTTY-") {
        bail!("this key is in PuTTY's format; export it as an OpenSSH key");
    }
    if !text.contains("PRIVATE KEY-----") {
        bail!(
            "this is no private key, or it is not saved as UTF-8; one begins with -----BEGIN OPENSSH PRIVATE KEY-----"
        );
    }
    let mut file = tempfile::NamedTempFile::new()?;
    for line in text.lines() {
        writeln!(file, "{}", line.trim())?;
    }
    let loaded = Command::new("ssh-keygen").args(["-y", "-P", "", "-f"]).arg(file.path()).output();
    let loaded = loaded.context("running ssh-keygen")?;
    if String::from_utf8_lossy(&loaded.stderr).contains("passphrase") {
        bail!(
            "this key has a passphrase, which the manager could not type; \
             make one for the purpose: ssh-keygen -t ed25519 -N '' -f capi-libvirt"
        );
    }
    if !loaded.status.success() {
        bail!("this key is damaged, or cut short");
    }
    Ok(())
}
