//! The way to an API server: directly, or through a proxy.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use kube::Config;
use kube::client::ConfigExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::lookup_host;
use tower::{ServiceExt, service_fn};

use super::proxy::{Protocol, Proxy, host_and_port};

/// The one metadata service of a large cloud that is not link-local.
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

/// How connections to one API server are made.
#[derive(Clone)]
pub struct Route {
    pub proxy: Option<Proxy>,
    /// A tenant chose the server, and must not aim us at the services of our own node.
    pub is_tenants: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its address is link-local, or another that no API server has")]
pub struct ForbiddenAddress;

/// Returns whether a tenant's API server may have this address. Clouds keep their metadata at link-local ones.
pub fn may_be_a_tenants(address: IpAddr) -> bool {
    match address.to_canonical() {
        ip if ip.is_unspecified() || ip.is_multicast() => false,
        IpAddr::V4(ip) => !ip.is_link_local() && !ip.is_broadcast(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local() && ip != EC2_METADATA,
    }
}

fn vet(addresses: &[SocketAddr]) -> Result<(), ForbiddenAddress> {
    if addresses.iter().all(|address| may_be_a_tenants(address.ip())) { Ok(()) } else { Err(ForbiddenAddress) }
}

/// Checks each address of a tenant's server. A name that does not resolve passes, since a proxy may know it.
pub async fn vet_server(server: &Uri) -> Result<(), ForbiddenAddress> {
    let Ok(found) = lookup_host(host_and_port(server)).await else { return Ok(()) };
    let addresses: Vec<_> = found.collect();
    vet(&addresses)
}

impl Route {
    pub fn to_tenants(server: &Uri) -> Result<Self> {
        Ok(Self { proxy: Proxy::from_environment(server)?, is_tenants: true })
    }

    /// Returns a stream on which nothing has been sent to `server` yet.
    pub async fn dial(self, server: Uri) -> Result<Box<dyn Stream>> {
        if self.is_tenants {
            vet_server(&server).await?;
        }
        match &self.proxy {
            Some(proxy) => through(proxy, server).await.map_err(|error| anyhow!("the proxy {proxy}: {error:#}")),
            None => self.directly(server).await,
        }
    }

    async fn directly(&self, server: Uri) -> Result<Box<dyn Stream>> {
        let is_tenants = self.is_tenants;
        let resolve = move |name: Name| async move {
            let addresses: Vec<_> = lookup_host((name.as_str(), 0)).await?.collect();
            // A name may give other addresses now than when it was vetted.
            ensure!(!is_tenants || vet(&addresses).is_ok(), ForbiddenAddress);
            Ok(addresses.into_iter())
        };
        let mut connector = HttpConnector::new_with_resolver(service_fn(resolve));
        connector.enforce_http(false);
        Ok(Box::new(connector.oneshot(server).await?.into_inner()))
    }
}

async fn through(proxy: &Proxy, server: Uri) -> Result<Box<dyn Stream>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let address = proxy.address.clone();
    match proxy.protocol {
        Protocol::Socks => {
            let mut socks = SocksV5::new(address, tcp);
            if let Some((user, password)) = proxy.login.clone() {
                socks = socks.with_auth(user, password);
            }
            Ok(Box::new(socks.oneshot(server).await?.into_inner()))
        }
        Protocol::Http => {
            let tunnel = with_login(Tunnel::new(address, tcp), proxy)?;
            Ok(Box::new(tunnel.oneshot(server).await?.into_inner()))
        }
        Protocol::Https => {
            // With no CA of its own, this configuration trusts the system's.
            let tls = Config::new(address.clone()).rustls_https_connector_with_connector(tcp)?;
            let tunnel = with_login(Tunnel::new(address, tls), proxy)?;
            Ok(Box::new(TokioIo::new(tunnel.oneshot(server).await?)))
        }
    }
}

fn with_login<C>(tunnel: Tunnel<C>, proxy: &Proxy) -> Result<Tunnel<C>> {
    let Some((user, password)) = &proxy.login else { return Ok(tunnel) };
    let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
    Ok(tunnel.with_auth(HeaderValue::try_from(format!("Basic {login}")).context("its user and password")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_link_local_address_among_a_names_is_enough_to_refuse_it() {
        let public: SocketAddr = "192.0.2.1:6443".parse().unwrap();
        assert_eq!(vet(&[public]), Ok(()));
        for address in ["169.254.0.9:80", "[::ffff:169.254.0.9]:80", "[fe80::1]:80", "0.0.0.0:80", "[ff02::1]:80"] {
            assert_eq!(vet(&[public, address.parse().unwrap()]), Err(ForbiddenAddress), "{address}");
        }
    }

    /// These are only parsed: none needs a name server, and nothing connects.
    #[tokio::test]
    async fn a_link_local_server_is_refused_however_it_is_written() {
        for host in ["169.254.0.9", "2851995657", "0xa9.0xfe.0.9", "[fe80::1%25eth0]", "[::ffff:a9fe:9]"] {
            let server = format!("https://{host}:6443").parse().unwrap();
            assert_eq!(vet_server(&server).await, Err(ForbiddenAddress), "{host}");
        }
        assert_eq!(vet_server(&Uri::from_static("https://192.0.2.1")).await, Ok(()));
    }
}
