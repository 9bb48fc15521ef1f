//! Reads the credentials of a transport from a LibvirtHost's Secret. No error quotes the Secret's content.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::model::{LinkProblem, LinkProblemKind, Sensitive};

pub(super) const KEY_FILE: &str = "key";
pub(super) const KNOWN_HOSTS_FILE: &str = "known_hosts";

/// Credentials are a Secret's data, by key.
pub type Credentials = BTreeMap<String, Sensitive>;

/// What a TLS client needs. Each part is PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TlsCredentials {
    pub certificate: Sensitive,
    pub key: Sensitive,
    pub authorities: Sensitive,
}

impl TlsCredentials {
    pub(super) fn read(credentials: Option<&Credentials>) -> Result<Self, LinkProblem> {
        Ok(Self {
            certificate: read_entry(credentials, "tls.crt", CERTIFICATE)?,
            key: read_entry(credentials, "tls.key", PRIVATE_KEY)?,
            authorities: read_entry(credentials, "ca.crt", CERTIFICATE)?,
        })
    }
}

/// What an SSH client needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SshCredentials {
    key: Sensitive,
    known_hosts: Sensitive,
}

impl SshCredentials {
    pub(super) fn read(credentials: Option<&Credentials>) -> Result<Self, LinkProblem> {
        Ok(Self {
            key: read_entry(credentials, "ssh-privatekey", PRIVATE_KEY)?,
            known_hosts: read_entry(credentials, "known_hosts", KNOWN_HOSTS)?,
        })
    }

    /// Writes both into `folder`, since ssh reads credentials only from files.
    pub(super) fn write_files(&self, folder: &Path) -> io::Result<()> {
        write_private_file(&folder.join(KEY_FILE), &self.key)?;
        write_private_file(&folder.join(KNOWN_HOSTS_FILE), &self.known_hosts)
    }
}

fn write_private_file(path: &Path, content: &Sensitive) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(&content.0)
}

/// The format that an entry of the Secret must have.
struct Format {
    /// Every text of this format contains the marker.
    marker: &'static str,
    description: &'static str,
}

const CERTIFICATE: Format = Format { marker: "BEGIN CERTIFICATE", description: "PEM" };
const PRIVATE_KEY: Format = Format { marker: "PRIVATE KEY-----", description: "PEM" };
const KNOWN_HOSTS: Format = Format { marker: "AAAA", description: "lines as ssh-keyscan prints them" };

fn read_entry(credentials: Option<&Credentials>, key: &str, format: Format) -> Result<Sensitive, LinkProblem> {
    let Some(credentials) = credentials else {
        let message = format!("this transport needs spec.credentialsRef, naming a Secret with {key}");
        return Err(LinkProblem::new(LinkProblemKind::CredentialsNotFound, message));
    };
    let invalid =
        |cause: &str| LinkProblem::new(LinkProblemKind::InvalidCredentials, format!("the Secret's {key} {cause}"));
    let Some(content) = credentials.get(key) else {
        return Err(invalid("is missing"));
    };
    let text = String::from_utf8_lossy(&content.0);
    if !text.contains(format.marker) {
        return Err(invalid(&format!("does not hold {}", format.description)));
    }
    Ok(Sensitive(normalize_lines(&text).into_bytes()))
}

/// Drops a byte order mark and stray spaces. ssh takes neither CRLF nor a key without its last newline.
fn normalize_lines(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').trim();
    text.lines().map(|line| format!("{}\n", line.trim())).collect()
}
