//! Streaming an image from a web server or a registry, checked against its digest.

use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, StreamExt, TryStreamExt};
use oci_client::Reference;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{ImageIndexEntry, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};
use tokio::runtime::Handle;
use tokio_util::bytes;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tokio_util::sync::CancellationToken;

use super::store::Writer;
use super::unpack;
use crate::hypervisor::Credentials;
use crate::model::{Architecture, Bytes, hex};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const USER_AGENT: &str = concat!("capi-libvirt/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Http { url: String, digest: String },
    Oci { reference: String, architecture: Architecture },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Download {
    pub origin: Origin,
    /// The error is the name of a Secret that does not exist.
    pub credentials: Result<Credentials, String>,
}

/// Runs on a blocking thread, and borrows the runtime for the network.
pub struct Source<'a> {
    pub download: &'a Download,
    pub runtime: Handle,
    pub cancel: CancellationToken,
    pub progress: &'a dyn Fn(String),
}

impl Source<'_> {
    pub fn read(&self, write: Writer<'_>) -> Result<()> {
        let credentials = self
            .download
            .credentials
            .as_ref()
            .map_err(|name| anyhow!("Secret {name} is not in the provider's namespace"))?;
        let _runtime = self.runtime.enter();
        match &self.download.origin {
            Origin::Http { url, digest } => self.http(url, digest, credentials, write),
            Origin::Oci { reference, architecture } => self.oci(&reference.parse()?, *architecture, credentials, write),
        }
    }

    fn http(&self, url: &str, digest: &str, credentials: &Credentials, write: Writer<'_>) -> Result<()> {
        let client = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT);
        let authorities =
            credentials.get("ca.crt").map(|pem| reqwest::Certificate::from_pem_bundle(&pem.0)).transpose();
        let mut request =
            client.tls_certs_merge(authorities.context("the Secret's ca.crt")?.unwrap_or_default()).build()?.get(url);
        if let Some((username, password)) = login(credentials, None) {
            request = request.basic_auth(username, Some(password));
        }
        // A URL can hold a signature, so errors go without it.
        let response = self
            .runtime
            .block_on(request.send())
            .and_then(reqwest::Response::error_for_status)
            .map_err(reqwest::Error::without_url)?;
        let length = response.content_length();
        let body =
            response.bytes_stream().map_err(|error| io::Error::other(format!("{:#}", anyhow!(error.without_url()))));
        self.verified(body, length, digest, |body| write(&mut unpack::decompress(body)?))
    }

    fn oci(
        &self,
        reference: &Reference,
        architecture: Architecture,
        credentials: &Credentials,
        write: Writer<'_>,
    ) -> Result<()> {
        let auth = login(credentials, Some(reference.registry()))
            .map_or(RegistryAuth::Anonymous, |(user, password)| RegistryAuth::Basic(user, password));
        let pull = |protocol| -> Result<(oci_client::Client, OciImageManifest), OciDistributionError> {
            let client = oci_client::Client::try_from(registry_config(protocol, architecture, credentials))?;
            let (manifest, _) = self.runtime.block_on(client.pull_image_manifest(reference, &auth))?;
            Ok((client, manifest))
        };
        // The digest proves the content, so plain HTTP does no harm as long as no password goes over it.
        let (client, mut manifest) = match pull(ClientProtocol::Https) {
            Err(OciDistributionError::RequestError(error)) if error.is_connect() && credentials.is_empty() => {
                pull(ClientProtocol::Http)
                    .map_err(|plain| anyhow!("{:#}; and over plain HTTP: {plain}", anyhow!(error)))?
            }
            other => other?,
        };
        manifest.layers.sort_by_key(|layer| std::cmp::Reverse(layer.size));
        for layer in &manifest.layers {
            let body = self.runtime.block_on(client.pull_blob_stream(reference, layer))?;
            if self.verified(body, u64::try_from(layer.size).ok(), &layer.digest, |body| {
                unpack::disk_in_layer(body, write)
            })? {
                return Ok(());
            }
        }
        bail!("no layer is a disk image or has one in /disk")
    }

    fn verified<T>(
        &self,
        body: impl Stream<Item = io::Result<bytes::Bytes>>,
        length: Option<u64>,
        digest: &str,
        consume: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let (algorithm, hash): (_, Box<dyn DynDigest>) = if digest.starts_with("sha512:") {
            ("sha512", Box::new(Sha512::default()))
        } else {
            ("sha256", Box::new(Sha256::default()))
        };
        let body = Box::pin(body.take_until(self.cancel.cancelled()));
        let inner = SyncIoBridge::new_with_handle(StreamReader::new(body), self.runtime.clone());
        let mut meter = Meter { inner, hash, read: 0, length, step: None, progress: self.progress };
        let output = consume(&mut meter)?;
        io::copy(&mut meter, &mut io::sink())?;
        ensure!(!self.cancel.is_cancelled(), "the image is no longer wanted");
        let found = format!("{algorithm}:{}", hex(&meter.hash.finalize()));
        ensure!(found == digest, "wrong checksum: the source has {found}, not {digest}");
        Ok(output)
    }
}

fn registry_config(protocol: ClientProtocol, architecture: Architecture, credentials: &Credentials) -> ClientConfig {
    let for_architecture = move |entries: &[ImageIndexEntry]| {
        let fits = |entry: &&ImageIndexEntry| {
            entry.platform.as_ref().is_some_and(|each| each.architecture.to_string() == architecture.to_string())
        };
        entries.iter().find(fits).map(|entry| entry.digest.clone())
    };
    let bundle = credentials.get("ca.crt").map(|pem| String::from_utf8_lossy(&pem.0).into_owned()).unwrap_or_default();
    let authorities =
        bundle.split_inclusive("-----END CERTIFICATE-----").filter(|pem| pem.contains("BEGIN CERTIFICATE"));
    ClientConfig {
        protocol,
        extra_root_certificates: authorities
            .map(|pem| Certificate { encoding: CertificateEncoding::Pem, data: pem.into() })
            .collect(),
        platform_resolver: Some(Box::new(for_architecture)),
        connect_timeout: Some(CONNECT_TIMEOUT),
        read_timeout: Some(STALL_TIMEOUT),
        user_agent: USER_AGENT,
        ..ClientConfig::default()
    }
}

/// A user name and a password, from a basic-auth Secret or from a pull secret's entry for `registry`.
fn login(credentials: &Credentials, registry: Option<&str>) -> Option<(String, String)> {
    let text = |key: &str| {
        credentials.get(key).map(|value| String::from_utf8_lossy(&value.0).trim_end_matches(['\r', '\n']).to_owned())
    };
    text("username").zip(text("password")).or_else(|| {
        let config: serde_json::Value = serde_json::from_str(&text(".dockerconfigjson")?).ok()?;
        let host_of = |name: &str| {
            name.rsplit("://").next()?.split('/').next().map(|host| host.trim_start_matches("index.").to_owned())
        };
        let (_, entry) =
            config["auths"].as_object()?.iter().find(|(name, _)| host_of(name) == registry.and_then(host_of))?;
        let pair = entry["username"]
            .as_str()
            .zip(entry["password"].as_str())
            .map(|(user, password)| format!("{user}:{password}"));
        let pair = pair.or_else(|| String::from_utf8(BASE64_STANDARD.decode(entry["auth"].as_str()?).ok()?).ok())?;
        pair.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
    })
}

/// Hashes and counts the bytes as served.
struct Meter<'a, R> {
    inner: R,
    hash: Box<dyn DynDigest>,
    read: u64,
    length: Option<u64>,
    step: Option<u64>,
    progress: &'a dyn Fn(String),
}

impl<R: Read> Read for Meter<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count =
            self.inner.read(buffer).map_err(|error| io::Error::other(format!("the download broke off: {error}")))?;
        self.hash.update(&buffer[..count]);
        self.read += count as u64;
        let step_size = self.length.map_or(Bytes::mib(256).0, |length| length.div_ceil(10).max(1));
        let step = self.read / step_size;
        if self.step.replace(step) != Some(step) {
            (self.progress)(match self.length {
                Some(length) => format!("{}% of {}", step.min(10) * 10, Bytes(length).rounded_up_to_mib()),
                None => format!("{} so far", Bytes(step * step_size)),
            });
        }
        Ok(count)
    }
}
