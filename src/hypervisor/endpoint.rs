//! Checks a LibvirtHost's URI, and works out from it how the host's daemon is reached.

use std::fmt::Display;
use std::path::Path;

use percent_encoding::percent_decode_str;
use url::Url;

use super::credentials::{Credentials, KEY_FILE, KNOWN_HOSTS_FILE, SshCredentials, TlsCredentials};
use crate::model::{LinkProblem, LinkProblemKind};

/// A URI may have only these options, since others can run a command or switch off verification.
const ALLOWED_OPTIONS: [&str; 3] = ["socket", "mode", "proxy"];

const TCP_PORT: u16 = 16509;
const TLS_PORT: u16 = 16514;

const SSH_OPTIONS: [&str; 9] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "UpdateHostKeys=no",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "PreferredAuthentications=publickey",
    "ServerAliveInterval=5",
    // Every server's CPU has instructions for AES, and none for ssh's first choice. The others stay allowed.
    "Ciphers=^aes128-gcm@openssh.com",
];

/// A checked URI, with the credentials that its transport needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    url: Url,
    transport: Transport,
}

/// The ways to reach a daemon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Transport {
    Unix,
    Tcp { port: u16 },
    Tls { port: u16, secret: TlsCredentials },
    Ssh(SshCredentials),
}

impl Endpoint {
    /// Checks the URI first, and then the credentials that it needs.
    pub fn new(uri: &str, credentials: Option<&Credentials>) -> Result<Self, LinkProblem> {
        let mut url = Url::parse(uri).map_err(invalid_uri)?;
        let scheme = canonical_scheme(&url)?;
        check_options(&url)?;
        if !matches!(url.path(), "/system" | "/session") {
            return Err(invalid_uri("the path must be /system or /session"));
        }
        url.set_scheme(scheme).map_err(|()| invalid_uri("the transport cannot be used with this URI"))?;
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

    /// Returns the host's name or address, without the brackets of IPv6.
    pub(super) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// Returns whether the daemon is a user's own, and not the system's.
    pub(super) fn is_session(&self) -> bool {
        self.url.path() == "/session"
    }

    /// Returns the value of an option in the URI's query.
    pub(super) fn option(&self, name: &str) -> Option<String> {
        self.url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// Returns arguments with which `ssh` reads no configuration, asks nothing, and trusts only the files in `folder`.
    pub(super) fn ssh_arguments(&self, folder: &Path) -> Vec<String> {
        let key_file = folder.join(KEY_FILE).display().to_string();
        let mut arguments = vec!["-F".into(), "none".into(), "-T".into(), "-i".into(), key_file];
        for option in SSH_OPTIONS {
            arguments.push(format!("-o{option}"));
        }
        arguments.push(format!("-oUserKnownHostsFile={}", folder.join(KNOWN_HOSTS_FILE).display()));
        if let Some(port) = self.url.port() {
            arguments.push(format!("-p{port}"));
        }
        let user = percent_decode_str(self.url.username()).decode_utf8_lossy();
        if !user.is_empty() {
            arguments.push(format!("-l{user}"));
        }
        arguments.extend(["--".to_owned(), self.host().to_owned(), self.remote_command()]);
        arguments
    }

    /// Returns the command that ssh runs on the host. Every value in it was checked to be plain.
    fn remote_command(&self) -> String {
        if let Some(socket) = self.option("socket") {
            return format!("nc -U -- {socket}");
        }
        if self.option("proxy").as_deref() == Some("netcat") {
            return "nc -U /run/libvirt/libvirt-sock".to_owned();
        }
        // virt-ssh-helper finds the daemon, modular or not.
        let mode = self.option("mode").unwrap_or_else(|| "auto".to_owned());
        format!("virt-ssh-helper 'qemu://{}?mode={mode}'", self.url.path())
    }
}

fn invalid_uri(cause: impl Display) -> LinkProblem {
    LinkProblem::new(LinkProblemKind::InvalidUri, format!("spec.uri: {cause}"))
}

/// Returns one spelling for each transport.
fn canonical_scheme(url: &Url) -> Result<&'static str, LinkProblem> {
    let is_remote = url.host_str().is_some_and(|host| !host.is_empty());
    match url.scheme() {
        "qemu+ssh" | "qemu+libssh" if is_remote => Ok("qemu+ssh"),
        "qemu" | "qemu+tls" if is_remote => Ok("qemu+tls"),
        "qemu+tcp" if is_remote => Ok("qemu+tcp"),
        "qemu" | "qemu+unix" if !is_remote => Ok("qemu+unix"),
        _ => Err(invalid_uri("use qemu+ssh, qemu+tls or qemu+tcp with a host, or qemu+unix without one")),
    }
}

/// Values must be plain, since some become part of a shell command on the host.
fn check_options(url: &Url) -> Result<(), LinkProblem> {
    for (name, value) in url.query_pairs() {
        let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        if !ALLOWED_OPTIONS.contains(&name.as_ref()) || !is_plain {
            return Err(invalid_uri(format!("the option {name:?} is not allowed, or not with that value")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Sensitive;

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
            let url = endpoint.url();
            let mut options = url.query().unwrap_or_default().split(['&', ';']).filter(|option| !option.is_empty());
            assert!(options.all(|option| {
                ALLOWED_OPTIONS.iter().any(|name| percent_decode_str(option).decode_utf8_lossy().starts_with(name))
            }));
            assert!(!url.as_str().contains('\0'));
            let arguments = endpoint.ssh_arguments(Path::new("/f"));
            let [options @ .., dashes, _host, command] = &arguments[..] else { panic!() };
            assert!(dashes == "--" && commands.is_match(command), "{command}");
            assert!(options[6 + SSH_OPTIONS.len()..].iter().all(|it| it.starts_with("-p") || it.starts_with("-l")));
        });
    }
}
