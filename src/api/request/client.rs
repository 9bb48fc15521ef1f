//! Clients for API servers.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use futures::TryFutureExt;
use http_body_util::Limited;
use hyper::Response;
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tower::retry::RetryLayer;
use tower::{BoxError, ServiceBuilder, service_fn};

use super::proxy::Proxy;
use super::route::Route;

/// The length of an answer is not up to a tenant's server.
const LARGEST_TENANTS_ANSWER: usize = 8 << 20;

/// An API server, with our credentials for it and the way to it.
pub struct Server {
    pub config: Config,
    route: Route,
}

impl Server {
    /// Finds the server that kubectl would use, given these flags.
    pub async fn own(path: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let kubeconfig = match path {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let from_file = match kubeconfig {
            Ok(kubeconfig) => Self::from_own_kubeconfig(kubeconfig, context).await,
            Err(error) => Err(anyhow!("{error}")),
        };
        if from_file.is_err()
            && path.is_none()
            && context.is_none()
            && let Ok(config) = Config::incluster()
        {
            // A proxy that is set for images has no route to the cluster's own Service.
            return Ok(Self { config, route: Route { proxy: None, is_tenants: false } });
        }
        from_file
    }

    async fn from_own_kubeconfig(kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Self> {
        let proxy_url = proxy_url(&kubeconfig, context);
        let config = load(kubeconfig, context).await?;
        let proxy = match proxy_url {
            Some(url) => Some(Proxy::parse(&url).context("proxy-url")?),
            None => Proxy::from_environment(&config.cluster_url)?,
        };
        Ok(Self { config, route: Route { proxy, is_tenants: false } })
    }

    /// Reads a tenant's kubeconfig. Only our own environment chooses the proxy.
    pub async fn tenants(kubeconfig: Kubeconfig) -> Result<Self> {
        let config = load(kubeconfig, None).await?;
        let route = Route::to_tenants(&config.cluster_url)?;
        Ok(Self { config, route })
    }

    pub fn client(&self) -> Result<Client> {
        let Self { config, route } = self;
        let largest_answer = if route.is_tenants { LARGEST_TENANTS_ANSWER } else { usize::MAX };
        let route = route.clone();
        let dial = service_fn(move |server| Box::pin(route.clone().dial(server).map_ok(TokioIo::new)));
        let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(dial)?);
        connector.set_connect_timeout(config.connect_timeout);
        connector.set_write_timeout(config.write_timeout);
        let http: legacy::Client<_, Body> =
            legacy::Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
        let retry = if config.default_retry { Some(RetryLayer::new(RetryPolicy::server_retry())) } else { None };
        let service = ServiceBuilder::new()
            .map_response(move |answer: Response<_>| answer.map(|body| Limited::new(body, largest_answer)))
            .layer(config.base_uri_layer())
            .option_layer(retry)
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http);
        Ok(Client::new(service, &config.default_namespace))
    }
}

fn proxy_url(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<String> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|each| each.name == name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|each| each.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

async fn load(mut kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Config> {
    // Nothing uses this URL. Without one, kube reads HTTPS_PROXY, and fails on values that kubectl takes.
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|each| each.cluster.as_mut()) {
        cluster.proxy_url = Some("http://unused.invalid".into());
    }
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| anyhow!("{error}"))?;
    config.proxy_url = None;
    Ok(config)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    async fn read_head(stream: &mut BufReader<TcpStream>) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0, "{head}");
        }
        head
    }

    /// Plays the API server, behind the proxy that the stream began as.
    async fn answer(mut stream: BufReader<TcpStream>) {
        assert!(read_head(&mut stream).await.starts_with("GET /version "));
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").await.unwrap();
    }

    async fn ask_through(proxy_url: String) -> Result<String> {
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let kubeconfig = Kubeconfig::from_yaml(&format!(
            "{{current-context: c, contexts: [{{name: c, context: {{cluster: c}}}}],
              clusters: [{{name: c, cluster: {{server: 'http://localhost:1', proxy-url: '{proxy_url}'}}}}]}}"
        ))?;
        let client = Server::from_own_kubeconfig(kubeconfig, None).await?.client()?;
        Ok(client.request_text(hyper::Request::get("/version").body(Vec::new())?).await?)
    }

    #[tokio::test]
    async fn a_kubeconfigs_own_proxy_is_given_its_password() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://me:p%40ss@{}", listener.local_addr().unwrap());
        let proxy = async {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let head = read_head(&mut stream).await;
            assert!(head.starts_with("CONNECT localhost:1 ") && head.contains("Basic bWU6cEBzcw=="), "{head}");
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            answer(stream).await;
        };
        tokio::join!(proxy, async { assert_eq!(ask_through(url).await.unwrap(), "ok") });
    }

    #[tokio::test]
    async fn a_socks_proxy_is_given_the_servers_name() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("socks5://{}", listener.local_addr().unwrap());
        let proxy = async {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let exchanges: [(&[u8], &[u8]); 2] =
                [(&[5, 1, 0], &[5, 0]), (b"\x05\x01\0\x03\x09localhost\0\x01", &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])];
            for (expected, reply) in exchanges {
                let mut received = vec![0; expected.len()];
                stream.read_exact(&mut received).await.unwrap();
                assert_eq!(received, expected);
                stream.write_all(reply).await.unwrap();
            }
            answer(stream).await;
        };
        tokio::join!(proxy, async { assert_eq!(ask_through(url).await.unwrap(), "ok") });
    }

    #[tokio::test]
    async fn a_proxy_that_refuses_is_named_without_its_password() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let proxy = async {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            read_head(&mut stream).await;
            stream.write_all(b"HTTP/1.1 407 Who\r\n\r\n").await.unwrap();
        };
        let ((), result) = tokio::join!(proxy, ask_through(format!("http://me:secret@{address}")));
        let cause = result.unwrap_err().root_cause().to_string();
        assert!(cause.starts_with(&format!("the proxy http://{address}: ")) && !cause.contains("secret"), "{cause}");
    }
}
