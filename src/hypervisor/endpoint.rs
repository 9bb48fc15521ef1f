//! From a LibvirtHost's URI and Secret to the way in which its daemon is reached.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::model::{LinkProblem, LinkProblemKind, Sensitive};

/// Other options can run a command or switch off verification.
const ALLOWED_OPTIONS: [&str; 3] = ["socket", "mode", "proxy"];

const TCP_PORT: u16 = 16509;
const TLS_PORT: u16 = 16514;

const SSH_OPTIONS: [&str; 8] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "UpdateHostKeys=no",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "PreferredAuthentications=publickey",
    "ServerAliveInterval=5",
];

/// A Secret's data.
pub type Credentials = BTreeMap<String, Sensitive>;

/// A checked URI, with the credentials that its transport needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    url: Url,
    transport: Transport,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Transport {
    Unix,
    Tcp { port: u16 },
    Tls { port: u16, secret: TlsCredentials },
    Ssh(SshCredentials),
}

/// Each is PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TlsCredentials {
    pub certificate: Sensitive,
    pub key: Sensitive,
    pub authorities: Sensitive,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SshCredentials {
    key: Sensitive,
    known_hosts: Sensitive,
}

impl TlsCredentials {
    fn read(credentials: Option<&Credentials>) -> Result<Self, LinkProblem> {
        Ok(Self {
            certificate: read(credentials, "tls.crt", "BEGIN CERTIFICATE")?,
            key: read(credentials, "tls.key", "PRIVATE KEY-----")?,
            authorities: read(credentials, "ca.crt", "BEGIN CERTIFICATE")?,
        })
    }
}

impl SshCredentials {
    fn read(credentials: Option<&Credentials>) -> Result<Self, LinkProblem> {
        Ok(Self {
            key: read(credentials, "ssh-privatekey", "PRIVATE KEY-----")?,
            known_hosts: read(credentials, "known_hosts", "AAAA")?,
        })
    }

    /// ssh reads credentials only from files.
    pub fn write_files(&self, folder: &Path) -> io::Result<()> {
        for (name, content) in [("key", &self.key), ("known_hosts", &self.known_hosts)] {
            File::options().write(true).create_new(true).mode(0o600).open(folder.join(name))?.write_all(&content.0)?;
        }
        Ok(())
    }
}

impl Endpoint {
    pub fn new(uri: &str, credentials: Option<&Credentials>) -> Result<Self, LinkProblem> {
        let invalid = |cause: String| LinkProblem::new(LinkProblemKind::InvalidUri, format!("spec.uri: {cause}"));
        let mut url = Url::parse(uri).map_err(|error| invalid(error.to_string()))?;
        let is_remote = url.host_str().is_some_and(|host| !host.is_empty());
        let scheme = match (url.scheme(), is_remote) {
            ("qemu+ssh" | "qemu+libssh", true) => "qemu+ssh",
            ("qemu" | "qemu+tls", true) => "qemu+tls",
            ("qemu+tcp", true) => "qemu+tcp",
            ("qemu" | "qemu+unix", false) => "qemu+unix",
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
        if !matches!(url.path(), "/system" | "/session") {
            return Err(invalid("the path must be /system or /session".into()));
        }
        url.set_scheme(scheme).map_err(|()| invalid("the transport cannot be used with this URI".into()))?;
        let port = url.port().filter(|port| *port != 0);
        let transport = match scheme {
            "qemu+ssh" => Transport::Ssh(SshCredentials::read(credentials)?),
            "qemu+tls" => Transport::Tls { port: port.unwrap_or(TLS_PORT), secret: TlsCredentials::read(credentials)? },
            "qemu+tcp" => Transport::Tcp { port: port.unwrap_or(TCP_PORT) },
            _ => Transport::Unix,
        };
        Ok(Self { url, transport })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn transport(&self) -> &Transport {
        &self.transport
    }

    /// A name or an address, without the brackets of IPv6.
    pub(super) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// Whether the daemon is a user's own, and not the system's.
    pub(super) fn is_session(&self) -> bool {
        self.url.path() == "/session"
    }

    pub(super) fn option(&self, name: &str) -> Option<String> {
        self.url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// For an `ssh` that reads no configuration, asks nothing, and trusts only the files in `folder`.
    pub fn ssh_arguments(&self, folder: &Path) -> Vec<String> {
        let path = |name: &str| folder.join(name).display().to_string();
        let mut arguments = ["-F", "none", "-T", "-i", &path("key")].map(str::to_owned).to_vec();
        let known_hosts = format!("UserKnownHostsFile={}", path("known_hosts"));
        arguments.extend(SSH_OPTIONS.into_iter().chain([&*known_hosts]).map(|option| format!("-o{option}")));
        arguments.extend(self.url.port().map(|port| format!("-p{port}")));
        let user = percent_decode_str(self.url.username()).decode_utf8_lossy();
        arguments.extend((!user.is_empty()).then(|| format!("-l{user}")));
        arguments.extend(["--".to_owned(), self.host().to_owned(), self.remote_command()]);
        arguments
    }

    /// virt-ssh-helper finds the daemon, modular or not. Every value in here was checked to be plain.
    fn remote_command(&self) -> String {
        match (self.option("socket"), self.option("proxy").as_deref()) {
            (Some(socket), _) => format!("nc -U -- {socket}"),
            (None, Some("netcat")) => "nc -U /run/libvirt/libvirt-sock".to_owned(),
            _ => format!(
                "virt-ssh-helper 'qemu://{}?mode={}'",
                self.url.path(),
                self.option("mode").as_deref().unwrap_or("auto")
            ),
        }
    }
}

/// The Secret's `key`, which must contain the text `sign`.
fn read(credentials: Option<&Credentials>, key: &str, sign: &str) -> Result<Sensitive, LinkProblem> {
    let Some(credentials) = credentials else {
        let message = format!("this transport needs spec.credentialsRef, naming a Secret with {key}");
        return Err(LinkProblem::new(LinkProblemKind::CredentialsNotFound, message));
    };
    let invalid =
        |cause: &str| LinkProblem::new(LinkProblemKind::InvalidCredentials, format!("the Secret's {key} {cause}"));
    let text = String::from_utf8_lossy(&credentials.get(key).ok_or_else(|| invalid("is missing"))?.0);
    if !text.contains(sign) {
        let wanted = if key == "known_hosts" { "lines as ssh-keyscan prints them" } else { "PEM" };
        return Err(invalid(&format!("does not hold {wanted}")));
    }
    // ssh takes neither CRLF nor a key without its last newline.
    let lines = text.trim_start_matches('\u{feff}').trim().lines().map(|line| format!("{}\n", line.trim()));
    Ok(Sensitive(lines.collect::<String>().into_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ssh(key: &str, known_hosts: &str) -> Credentials {
        [("ssh-privatekey", key), ("known_hosts", known_hosts)].map(|(k, v)| (k.to_owned(), Sensitive(v.into()))).into()
    }

    const KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n-----END OPENSSH PRIVATE KEY-----\n";

    #[test]
    fn ssh_is_told_the_user_the_port_and_the_only_keys_to_trust() {
        let endpoint =
            Endpoint::new("qemu+ssh://capi%40ad@[2001:db8::1]:2222/system", Some(&ssh(KEY, "a AAAA"))).unwrap();
        let line = endpoint.ssh_arguments(Path::new("/f")).join(" ");
        let end = "-oUserKnownHostsFile=/f/known_hosts -p2222 -lcapi@ad -- 2001:db8::1 virt-ssh-helper 'qemu:///system?mode=auto'";
        assert!(line.ends_with(end) && line.contains("-oStrictHostKeyChecking=yes"), "{line}");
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
            "qemu+ssh://a/system';true'",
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

    #[test]
    fn no_fuzzed_uri_gives_ssh_an_option_or_the_host_a_command() {
        let commands =
            regex::Regex::new(r"^(nc -U (-- )?[-\w./]*|virt-ssh-helper 'qemu:///(system|session)\?mode=[-\w./]*')$")
                .unwrap();
        let samples = ["qemu+ssh://me@a:22/system?socket=/run/s&mode=direct", "qemu+tls://[::1]/session?proxy=netcat"];
        let mut credentials = ssh(KEY, "a AAAA");
        credentials.extend(
            ["tls.crt", "tls.key", "ca.crt"]
                .map(|key| (key.into(), Sensitive(format!("BEGIN CERTIFICATE{KEY}").into()))),
        );
        crate::fuzz::text_mutations(&samples, |uri| {
            let Ok(endpoint) = Endpoint::new(uri, Some(&credentials)) else { return };
            // libvirt also splits a query at semicolons, and panics in its wrapper come from a NUL.
            let (url, arguments) = (endpoint.url(), endpoint.ssh_arguments(Path::new("/f")));
            let mut options = url.query().unwrap_or_default().split(['&', ';']).filter(|option| !option.is_empty());
            assert!(options.all(|option| {
                ALLOWED_OPTIONS.iter().any(|name| percent_decode_str(option).decode_utf8_lossy().starts_with(name))
            }));
            assert!(!url.as_str().contains('\0'));
            let [options @ .., dashes, _host, command] = &arguments[..] else { panic!() };
            assert!(dashes == "--" && commands.is_match(command), "{command}");
            assert!(options[6 + SSH_OPTIONS.len()..].iter().all(|it| it.starts_with("-p") || it.starts_with("-l")));
        });
    }
}
