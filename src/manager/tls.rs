//! The certificate of the metrics endpoint.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

/// A server certificate, which is read anew for each client if it comes from a folder.
pub(super) struct Certificate {
    folder: Option<PathBuf>,
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub(super) fn in_folder(folder: &Path) -> Result<Self> {
        let acceptor = load(folder).with_context(|| format!("--metrics-cert-dir: {}", folder.display()))?;
        Ok(Self { folder: Some(folder.to_owned()), acceptor })
    }

    /// Makes a certificate as Cluster API's own managers do for `--diagnostics-address`.
    pub(super) fn self_signed() -> Result<Self> {
        let generated = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let key = PrivatePkcs8KeyDer::from(generated.signing_key.serialize_der());
        Ok(Self { folder: None, acceptor: acceptor(vec![generated.cert.der().clone()], key.into())? })
    }

    /// Reads the folder each time, since it is renewed in place. If it is half written, the last certificate is used.
    pub(super) fn acceptor(&mut self) -> TlsAcceptor {
        if let Some(folder) = &self.folder
            && let Ok(renewed) = load(folder)
        {
            self.acceptor = renewed;
        }
        self.acceptor.clone()
    }
}

fn load(folder: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(folder.join("tls.crt")).and_then(Iterator::collect).context("tls.crt")?;
    // The parser's error can quote the key.
    let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).ok().context("tls.key is missing or is not PEM")?;
    acceptor(chain, key)
}

fn acceptor(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<TlsAcceptor> {
    let provider = CryptoProvider::get_default().context("TLS is not set up")?;
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?).into())
}
