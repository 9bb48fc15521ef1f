//! From a LibvirtHost's URI and Secret to the URI that libvirt is given.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use url::Url;

use crate::model::{LinkProblem, LinkProblemKind, Sensitive};

/// Other options can run a command or switch off verification.
const ALLOWED_OPTIONS: [&str; 3] = ["socket", "mode", "proxy"];

/// A Secret's data.
pub type Credentials = BTreeMap<String, Sensitive>;

/// A Secret's key, the file that libvirt reads it from, and text that it must contain.
struct Need(&'static str, &'static str, &'static str);

const SSH: &[Need] = &[Need("ssh-privatekey", "key", "PRIVATE KEY-----"), Need("known_hosts", "known_hosts", "AAAA")];
const TLS: &[Need] = &[
    Need("tls.crt", "clientcert.pem", "BEGIN CERTIFICATE"),
    Need("tls.key", "clientkey.pem", "PRIVATE KEY-----"),
    Need("ca.crt", "cacert.pem", "BEGIN CERTIFICATE"),
];

/// A checked URI, with the files that its transport needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    url: Url,
    files: Vec<(&'static str, Sensitive)>,
}

impl Endpoint {
    pub fn new(uri: &str, credentials: Option<&Credentials>) -> Result<Self, LinkProblem> {
        let invalid = |cause: String| LinkProblem::new(LinkProblemKind::InvalidUri, format!("spec.uri: {cause}"));
        let mut url = Url::parse(uri).map_err(|error| invalid(error.to_string()))?;
        let is_remote = url.host_str().is_some_and(|host| !host.is_empty());
        let (scheme, needs) = match (url.scheme(), is_remote) {
            // libvirt's own `ssh` transport ignores known_hosts and needs an ssh program.
            ("qemu+ssh" | "qemu+libssh", true) => ("qemu+libssh", SSH),
            ("qemu" | "qemu+tls", true) => ("qemu+tls", TLS),
            ("qemu+tcp", true) => ("qemu+tcp", &[][..]),
            ("qemu" | "qemu+unix", false) => ("qemu+unix", &[][..]),
            _ => {
                return Err(invalid("use qemu+ssh, qemu+tls or qemu+tcp with a host, or qemu+unix without one".into()));
            }
        };
        let is_plain = |value: &str| value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        if let Some((name, _)) =
            url.query_pairs().find(|(name, value)| !ALLOWED_OPTIONS.contains(&&**name) || !is_plain(value))
        {
            return Err(invalid(format!("the option {name:?} is not allowed, or not with that value")));
        }
        url.set_scheme(scheme).map_err(|()| invalid("the transport cannot be used with this URI".into()))?;
        let files =
            needs.iter().map(|need| Ok((need.1, need.read(credentials)?))).collect::<Result<_, LinkProblem>>()?;
        Ok(Self { url, files })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn needs_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// Writes the credentials to a private folder, since libvirt reads them only from files, and gives the URI that names them.
    pub fn materialize(&self, folder: &Path) -> io::Result<String> {
        for (name, content) in &self.files {
            fs::write(folder.join(name), &content.0)?;
        }
        let mut url = self.url.clone();
        if url.scheme() == "qemu+libssh" {
            url.query_pairs_mut()
                .append_pair("keyfile", &folder.join("key").to_string_lossy())
                .append_pair("known_hosts", &folder.join("known_hosts").to_string_lossy())
                .append_pair("known_hosts_verify", "normal")
                .append_pair("sshauth", "privkey");
        } else {
            url.query_pairs_mut().append_pair("pkipath", &folder.to_string_lossy());
        }
        Ok(url.into())
    }
}

impl Need {
    fn read(&self, credentials: Option<&Credentials>) -> Result<Sensitive, LinkProblem> {
        let Self(key, _, sign) = self;
        let Some(credentials) = credentials else {
            let message = format!("this transport needs spec.credentialsRef, naming a Secret with {key}");
            return Err(LinkProblem::new(LinkProblemKind::CredentialsNotFound, message));
        };
        let invalid =
            |cause: &str| LinkProblem::new(LinkProblemKind::InvalidCredentials, format!("the Secret's {key} {cause}"));
        let text = String::from_utf8_lossy(&credentials.get(*key).ok_or_else(|| invalid("is missing"))?.0);
        if !text.contains(sign) {
            let wanted = if *key == "known_hosts" { "lines as ssh-keyscan prints them" } else { "PEM" };
            return Err(invalid(&format!("does not hold {wanted}")));
        }
        // libssh takes neither CRLF nor a key without its last newline.
        let lines = text.trim_start_matches('\u{feff}').trim().lines().map(|line| format!("{}\n", line.trim()));
        Ok(Sensitive(lines.collect::<String>().into_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ssh(key: &str, known_hosts: &str) -> Credentials {
        [("ssh-privatekey", key), ("known_hosts", known_hosts)].map(|(k, v)| (k.to_owned(), Sensitive(v.into()))).into()
    }

    const KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n-----END OPENSSH PRIVATE KEY-----\n";

    #[test]
    fn ssh_goes_through_libssh_with_the_host_key_checked() {
        let endpoint = Endpoint::new("qemu+ssh://capi@a.example:2222/system", Some(&ssh(KEY, "a AAAA"))).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let uri = endpoint.materialize(folder.path()).unwrap();
        assert!(uri.starts_with("qemu+libssh://capi@a.example:2222/system?keyfile="), "{uri}");
        assert!(uri.contains("known_hosts_verify=normal"));
        assert_eq!(fs::read_to_string(folder.path().join("known_hosts")).unwrap(), "a AAAA\n");
    }

    #[test]
    fn line_endings_make_no_difference() {
        let endpoint = |key: &str| Endpoint::new("qemu+ssh://a/system", Some(&ssh(key, "a AAAA"))).unwrap();
        assert_eq!(endpoint(&format!("\u{feff}{}", KEY.replace('\n', "\r\n").trim_end())), endpoint(KEY));
    }

    #[test]
    fn a_uri_cannot_run_a_command_or_skip_verification() {
        for uri in [
            "qemu+ext:///system?command=/bin/true",
            "qemu+tcp://a/system?netcat=/bin/true",
            "qemu+tls://a/system?no_verify=1",
            "qemu+ssh://a/system?known_hosts_verify=ignore",
            "qemu+ssh://a/system?socket=/x;true",
            "test:///default",
        ] {
            assert_eq!(Endpoint::new(uri, None).unwrap_err().kind, LinkProblemKind::InvalidUri, "{uri}");
        }
    }

    #[test]
    fn bad_credentials_name_the_key_and_not_its_content() {
        let problem = Endpoint::new("qemu+ssh://a/system", Some(&ssh("hunter2", "a AAAA"))).unwrap_err();
        assert_eq!(problem.message, "the Secret's ssh-privatekey does not hold PEM");
        let problem = Endpoint::new("qemu+tls://a/system", Some(&ssh(KEY, ""))).unwrap_err();
        assert_eq!(problem.message, "the Secret's tls.crt is missing");
    }
}
