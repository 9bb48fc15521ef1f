//! TLS for the metrics endpoint.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::serve::Listener;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
const MOST_HANDSHAKES: usize = 64;

pub struct TlsListener {
    tcp: TcpListener,
    folder: PathBuf,
    acceptor: TlsAcceptor,
    /// Aside, so that a client that says nothing holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

fn load(folder: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(folder.join("tls.crt")).and_then(Iterator::collect).context("tls.crt")?;
    // The parser's error can quote the key.
    let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).ok().context("tls.key is missing or is not PEM")?;
    let provider = CryptoProvider::get_default().context("TLS is not set up")?;
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?).into())
}

impl TlsListener {
    pub fn new(tcp: TcpListener, folder: &Path) -> Result<Self> {
        let acceptor = load(folder).with_context(|| format!("--metrics-cert-dir: {}", folder.display()))?;
        Ok(Self { tcp, folder: folder.to_owned(), acceptor, handshakes: JoinSet::new() })
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp), if self.handshakes.len() < MOST_HANDSHAKES => {
                    // Read each time, since it is renewed in place. Caught half written, the last one has to do.
                    load(&self.folder).into_iter().for_each(|renewed| self.acceptor = renewed);
                    let handshake = timeout(HANDSHAKE_DEADLINE, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
