//! Decides which of a host's SSH keys to trust.

use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::cli::output::{BAD, confirm, print_stderr, styled};

/// What the operator has said of the host's key, now or earlier.
pub(super) struct Trust<'a> {
    pub fingerprint: Option<&'a str>,
    /// Whichever key is offered will do.
    pub any: bool,
    /// The `known_hosts` that is stored for the host.
    pub pinned: Option<&'a str>,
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

    fn is_in(&self, known_hosts: &str) -> bool {
        let key = self.line.split(' ').nth(2);
        // A line with a marker, such as @revoked, has its key one field later.
        known_hosts.lines().any(|line| !line.trim().starts_with('#') && line.split_whitespace().nth(2) == key)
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
pub(super) fn trusted_line(host: &str, port: u16, trust: &Trust<'_>) -> Result<String> {
    let keys = scan(host, port)?;
    let Some(best) = keys.first() else {
        bail!(
            "{host} does not answer SSH on port {port}: it is off, there is no way to it from here, or it runs no sshd"
        )
    };
    if let Some(wanted) = trust.fingerprint {
        let Some(key) = keys.iter().find(|key| key.fingerprint == wanted.trim()) else {
            bail!("{host} has no key with the fingerprint of --host-key; it offers {}", best.fingerprint)
        };
        return Ok(format!("{}\n", key.line));
    }
    if let Some(pinned) = trust.pinned {
        if let Some(key) = keys.iter().find(|key| key.is_in(pinned)) {
            return Ok(format!("{}\n", key.line));
        }
        print_stderr(styled(BAD, format!("WARNING: THE SSH KEY OF {host} IS NOT THE ONE THAT WAS TRUSTED BEFORE.")));
        print_stderr("If the host was not reinstalled or given a new key, something else answers at its address.");
    }
    print_stderr(format!("{host} offers the {} host key {}", best.algorithm(), best.fingerprint));
    if !trust.any {
        print_stderr(
            "Compare it with what the host itself prints: for key in /etc/ssh/*.pub; do ssh-keygen -lf $key; done",
        );
        confirm("Trust it?", "give --host-key, --known-hosts or --yes")?;
    }
    Ok(format!("{}\n", best.line))
}
