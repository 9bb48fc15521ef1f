//! From a LibvirtHost's URI and Secret to the URI that libvirt is given.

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

const SSH_OPTIONS: [&str; 9] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "GlobalKnownHostsFile=/dev/null",
    "UpdateHostKeys=no",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "PreferredAuthentications=publickey",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
];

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
            ("qemu+ssh" | "qemu+libssh", true) => ("qemu+ssh", SSH),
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
        if !matches!(url.path(), "/system" | "/session") {
            return Err(invalid("the path must be /system or /session".into()));
        }
        url.set_scheme(scheme).map_err(|()| invalid("the transport cannot be used with this URI".into()))?;
        let files =
            needs.iter().map(|need| Ok((need.1, need.read(credentials)?))).collect::<Result<_, LinkProblem>>()?;
        Ok(Self { url, files })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn is_ssh(&self) -> bool {
        self.url.scheme() == "qemu+ssh"
    }

    pub fn needs_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// libvirt and ssh read credentials only from files.
    pub fn write_files(&self, folder: &Path) -> io::Result<()> {
        self.files.iter().try_for_each(|(name, content)| {
            File::options().write(true).create_new(true).mode(0o600).open(folder.join(name))?.write_all(&content.0)
        })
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
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        arguments.extend(["--".to_owned(), host.to_owned(), self.remote_command()]);
        arguments
    }

    /// virt-ssh-helper finds the daemon, modular or not. Every value in here was checked to be plain.
    fn remote_command(&self) -> String {
        let option = |name: &str| self.url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value);
        match (option("socket"), option("proxy").as_deref()) {
            (Some(socket), _) => format!("nc -U -- {socket}"),
            (None, Some("netcat")) => "nc -U /run/libvirt/libvirt-sock".to_owned(),
            _ => format!(
                "virt-ssh-helper 'qemu://{}?mode={}'",
                self.url.path(),
                option("mode").as_deref().unwrap_or("auto")
            ),
        }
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
        // ssh takes neither CRLF nor a key without its last newline.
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
