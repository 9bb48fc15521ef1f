//! Streaming an image from a web server or a registry, checked against its digest.

use std::io::{self, Read};

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use reqwest::Response;
use tokio::runtime::Handle;
use tokio_util::bytes::Bytes as Chunk;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::body::{Body, Request};
use super::digest::Checksum;
use super::http::{self, Ask, Client, Login};
use super::layers::DiskSearch;
use super::limits::{self, Pace};
use super::registry::Repository;
use super::store::{NoRoom, Writer};
use super::unpack;
use crate::guest::redact::{self, MESSAGE_LIMIT};
use crate::hypervisor::{Credentials, HostError};
use crate::model::{Architecture, Bytes};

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

impl Download {
    /// Asks the server whether it has the image, without downloading it. The error is fit for a status.
    pub async fn check(&self) -> Result<(), String> {
        http::within(limits::PACE.window, self.ask_server()).await.map_err(|error| presentable(&error))
    }

    async fn ask_server(&self) -> Result<()> {
        let credentials = self.credentials()?;
        match &self.origin {
            Origin::Http { url, .. } => {
                let file = WebFile::new(url, credentials)?;
                exists(|ask| file.send(ask)).await
            }
            Origin::Oci { reference, architecture } => {
                let (repository, layers) = Repository::open(reference, *architecture, credentials).await?;
                let largest = layers.iter().max_by_key(|layer| layer.size).context("the image has no layers")?;
                exists(|ask| repository.blob(largest, ask)).await.context("the image's largest layer")
            }
        }
    }

    fn credentials(&self) -> Result<&Credentials> {
        self.credentials.as_ref().map_err(|name| anyhow!("Secret {name} is not in the provider's namespace"))
    }
}

async fn exists<Answer: Future<Output = Result<Response>>>(send: impl Fn(Ask) -> Answer) -> Result<()> {
    if send(Ask::Head).await.is_ok_and(|response| response.status().is_success()) {
        return Ok(());
    }
    // Not every server takes HEAD, and a URL that is signed for GET never does.
    http::successful(send(Ask::FirstByte).await?).map(drop)
}

/// A parser's error can quote what the server sent.
fn presentable(error: &anyhow::Error) -> String {
    redact::one_line(&format!("{error:#}"), MESSAGE_LIMIT)
}

struct WebFile {
    client: Client,
    url: Url,
    login: Login,
}

impl WebFile {
    fn new(url: &str, credentials: &Credentials) -> Result<Self> {
        let url = Url::parse(url).context("http.url")?;
        Ok(Self { client: Client::new(credentials)?, url, login: Login::of(credentials).unwrap_or_default() })
    }

    async fn send(&self, ask: Ask) -> Result<Response> {
        self.client.send(&self.url, ask, &self.login).await
    }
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
        self.read_at(limits::PACE, write)
    }

    fn read_at(&self, pace: Pace, write: Writer<'_>) -> Result<()> {
        let _runtime = self.runtime.enter();
        let result = match &self.download.origin {
            Origin::Http { url, digest } => self.http(url, digest, pace, write),
            Origin::Oci { reference, architecture } => self.oci(reference, *architecture, pace, write),
        };
        result.map_err(|error| {
            let is_the_hosts = error.is::<NoRoom>() || error.is::<HostError>();
            if is_the_hosts { error } else { anyhow!(presentable(&error)) }
        })
    }

    fn http(&self, url: &str, digest: &str, pace: Pace, write: Writer<'_>) -> Result<()> {
        let file = WebFile::new(url, self.download.credentials()?)?;
        let request = |ask| file.send(ask).boxed_local();
        self.verified(&request, None, digest, pace, |body| write(&mut unpack::decompress(body)?))
    }

    fn oci(&self, reference: &str, architecture: Architecture, pace: Pace, write: Writer<'_>) -> Result<()> {
        let opening = Repository::open(reference, architecture, self.download.credentials()?);
        let (repository, layers) = self.wait_for(http::within(pace.window, opening))?;
        let largest = layers.iter().map(|layer| layer.size).max();
        let mut search = DiskSearch::new(write);
        for layer in layers.iter().rev() {
            let request = |ask| repository.blob(layer, ask).boxed_local();
            let is_largest = Some(layer.size) == largest;
            self.verified(&request, Some(layer.size), &layer.digest, pace, |body| search.read_layer(body, is_largest))?;
            if search.lower_layers_are_hidden() {
                break;
            }
        }
        search.finish()
    }

    /// Succeeds only if all of the file matches `digest`, also what `consume` left unread.
    fn verified<'a>(
        &'a self,
        request: Request<'a>,
        length: Option<u64>,
        digest: &str,
        pace: Pace,
        consume: impl FnOnce(&mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let checksum = Checksum::expecting(digest)?;
        let body = self.wait_for(Body::open(request, length, pace))?;
        let mut reader = BodyReader { source: self, body, checksum, unread: Chunk::new(), received: 0, step: None };
        consume(&mut reader)?;
        let trailer = io::copy(&mut reader.by_ref().take(limits::TRAILER.0 + 1), &mut io::sink())?;
        ensure!(trailer <= limits::TRAILER.0, "more than {} follow the end of the content", limits::TRAILER);
        reader.checksum.verify()
    }

    fn wait_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(self.cancel.run_until_cancelled(work)).context("the image is no longer wanted")?
    }
}

/// Hashes the bytes as served, and reports the progress.
struct BodyReader<'a> {
    source: &'a Source<'a>,
    body: Body<'a>,
    checksum: Checksum,
    unread: Chunk,
    received: u64,
    step: Option<u64>,
}

impl BodyReader<'_> {
    fn report_progress(&mut self) {
        let length = self.body.length();
        let step_size = length.map_or(Bytes::mib(256).0, |length| length.div_ceil(10).max(1));
        let step = self.received / step_size;
        if self.step.replace(step) != Some(step) {
            (self.source.progress)(match length {
                Some(length) => format!("{}% of {}", step.min(10) * 10, Bytes(length).rounded_up_to_mib()),
                None => format!("{} so far", Bytes(step * step_size)),
            });
        }
    }
}

impl Read for BodyReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let next = self.source.wait_for(self.body.next());
            let Some(chunk) = next.map_err(|error| io::Error::other(format!("{error:#}")))? else { return Ok(0) };
            self.checksum.update(&chunk);
            self.received += chunk.len() as u64;
            self.unread = chunk;
            self.report_progress();
        }
        let count = buffer.len().min(self.unread.len());
        buffer[..count].copy_from_slice(&self.unread.split_to(count));
        Ok(count)
    }
}

#[cfg(test)]
mod server;
#[cfg(test)]
mod tests;
