//! Which proxy leads to an API server, by kubectl's rules.
//!
//! kube's own reading of `NO_PROXY` fails on an empty entry, and knows neither subdomains nor loopback.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, anyhow, bail};
use hyper::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Https,
    Socks,
}

/// A proxy, as `proxy-url` or the environment names it.
#[derive(Clone)]
pub struct Proxy {
    pub protocol: Protocol,
    /// The proxy's URL, without the user and the password.
    pub address: Uri,
    /// The user and the password.
    pub login: Option<(String, String)>,
}

impl fmt::Display for Proxy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.address.to_string().trim_end_matches('/'))
    }
}

impl Proxy {
    /// No error quotes `text`, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let url = Url::parse(&text).map_err(|error| anyhow!("it is not a URL: {error}"))?;
        let (protocol, usual_port) = match url.scheme() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            "socks5" | "socks5h" => (Protocol::Socks, 1080),
            _ => bail!("a proxy's URL must begin with http, https or socks5"),
        };
        let host = url.host_str().context("it names no host")?;
        let address = format!("{}://{host}:{}", url.scheme(), url.port().unwrap_or(usual_port)).parse()?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = match url.username() {
            "" => None,
            user => Some((decode(user), decode(url.password().unwrap_or_default()))),
        };
        Ok(Self { protocol, address, login })
    }

    pub fn from_environment(server: &Uri) -> Result<Option<Self>> {
        Self::choose(server, |name| std::env::var(name).ok())
    }

    fn choose(server: &Uri, environment: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let non_empty = |name: &str| environment(name).filter(|value| !value.is_empty());
        let variable = |name: &str| non_empty(name).or_else(|| non_empty(&name.to_lowercase()));
        let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        let Some(proxy) = variable(name) else { return Ok(None) };
        let (host, port) = host_and_port(server);
        let host = host.to_lowercase();
        let exceptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
        if is_loopback(&host) || exceptions.split(',').any(|entry| covers(entry.trim(), &host, port)) {
            return Ok(None);
        }
        Self::parse(&proxy).map(Some).context(name)
    }
}

/// Returns a server's host, without the brackets and the zone of IPv6, and its port.
pub(super) fn host_and_port(server: &Uri) -> (&str, u16) {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let host = host.split('%').next().unwrap_or_default();
    let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    (host, server.port_u16().unwrap_or(usual_port))
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

/// Returns whether one entry of `NO_PROXY` is for this server. No name is resolved.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        let address = address.to_canonical();
        return entry.parse().is_ok_and(|network: IpNet| network.contains(&address))
            || entry.parse() == Ok(address)
            || entry.parse() == Ok(SocketAddr::new(address, port));
    }
    let domain = match entry.rsplit_once(':') {
        Some((domain, only_port)) if only_port.parse() == Ok(port) => domain,
        Some(_) => return false,
        None => entry,
    };
    match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(server: &str, variables: &[(&str, &str)]) -> Result<Option<String>> {
        let environment = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, it)| it.to_string());
        Ok(Proxy::choose(&server.parse().unwrap(), environment)?.map(|proxy| proxy.to_string()))
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (server, no_proxy, is_direct) in [
            ("https://192.0.2.7:6443", "", false),
            ("https://192.0.2.7:6443", ",a b, 192.0.2.0/24,", true),
            ("https://192.0.2.7:6443", "192.0.3.0/24,192.0.2.70,2.7", false),
            ("https://192.0.2.7:6443", "192.0.2.7", true),
            ("https://192.0.2.7:6443", "192.0.2.7:6443", true),
            ("https://192.0.2.7:6443", "192.0.2.7:443", false),
            ("https://[2001:db8::1]:6443", "2001:db8::/32", true),
            ("https://[2001:db8::1]:6443", "2001:DB8:0::1", true),
            ("https://[2001:db8::1]", "[2001:db8::1]:443", true),
            ("https://API.k8s.example", "K8s.example", true),
            ("https://k8s.example", "k8s.example:443", true),
            ("https://k8s.example", "k8s.example:6443", false),
            ("https://k8s.example", ".k8s.example,*.k8s.example,8s.example,", false),
            ("https://api.k8s.example", ".example", true),
            ("https://api.k8s.example", "*.k8s.example", true),
            ("https://api.k8s.example", "other,*", true),
            ("https://localhost:6443", "", true),
            ("https://127.0.0.2:6443", "", true),
            ("https://[::1]:6443", "", true),
        ] {
            let proxy = choose(server, &[("HTTPS_PROXY", "proxy.example:3128"), ("no_proxy", no_proxy)]).unwrap();
            assert_eq!(proxy.is_none(), is_direct, "{server} with {no_proxy}");
        }
    }

    #[test]
    fn the_servers_scheme_picks_the_variable() {
        let variables = [("HTTPS_PROXY", ""), ("https_proxy", "socks5://a"), ("HTTP_PROXY", "https://me:secret@b")];
        assert_eq!(choose("https://k8s.example", &variables).unwrap().unwrap(), "socks5://a:1080");
        assert_eq!(choose("http://k8s.example", &variables).unwrap().unwrap(), "https://b:443");
    }

    #[test]
    fn a_bad_proxy_is_named_and_its_password_is_not() {
        let error = choose("https://k8s.example", &[("HTTPS_PROXY", "ftp://me:secret@a")]).unwrap_err();
        assert_eq!(format!("{error:#}"), "HTTPS_PROXY: a proxy's URL must begin with http, https or socks5");
    }
}
