//! Streaming an image from a web server or a registry, checked against its digest.

use std::io::{self, Read};

use anyhow::{Context, Result, anyhow, ensure};
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio_util::bytes::Bytes as Chunk;
use tokio_util::sync::CancellationToken;

use super::body::{Body, Request};
use super::digest::{BackgroundChecksum, Checksum};
use super::download::{Download, Origin, WebFile, status_message};
use super::gathering::Company;
use super::http::{self, Part};
use super::layers::DiskSearch;
use super::limits::{self, Pace};
use super::metered::share_of;
use super::registry::Repository;
use super::unpack;
use super::writer::{NoRoom, Writer};
use crate::hypervisor::HostError;
use crate::model::{Architecture, Bytes};

/// A source reads one image. It runs on a blocking thread, and borrows the runtime for the network.
pub(super) struct Source<'a> {
    pub download: &'a Download,
    pub company: Company<'a>,
    pub runtime: Handle,
    pub cancel: CancellationToken,
    pub progress: &'a dyn Fn(String),
}

impl Source<'_> {
    /// Gives the disk image to `write`, and succeeds only if all of the download matched its digest.
    pub(super) fn read(&self, write: Writer<'_>) -> Result<()> {
        self.read_at(limits::PACE, write)
    }

    fn read_at(&self, pace: Pace, write: Writer<'_>) -> Result<()> {
        let _runtime = self.runtime.enter();
        let result = match &self.download.origin {
            Origin::Http { url, digest } => self.read_web_file(url, digest, pace, write),
            Origin::Oci { reference, architecture } => self.read_oci_image(reference, *architecture, pace, write),
        };
        result.map_err(|error| {
            let is_the_hosts = error.is::<NoRoom>() || error.is::<HostError>();
            if is_the_hosts { error } else { anyhow!(status_message(&error)) }
        })
    }

    fn read_web_file(&self, url: &str, digest: &str, pace: Pace, write: Writer<'_>) -> Result<()> {
        let file = WebFile::new(url, self.download.credentials()?)?;
        let request = |part| file.send(part).boxed_local();
        self.read_verified(&request, None, digest, pace, |body| write(&mut unpack::decompress(body)?))
    }

    fn read_oci_image(&self, reference: &str, architecture: Architecture, pace: Pace, write: Writer<'_>) -> Result<()> {
        let opening = Repository::open(reference, architecture, self.download.credentials()?);
        let (repository, layers) = self.wait_for(http::within(pace.window, opening))?;
        let largest = layers.iter().map(|layer| layer.size).max();
        let mut search = DiskSearch::new(write);
        for layer in layers.iter().rev() {
            let request = |part| repository.blob(layer, part).boxed_local();
            let is_largest = Some(layer.size) == largest;
            self.read_verified(&request, Some(layer.size), &layer.digest, pace, |body| {
                search.read_layer(body, is_largest)
            })?;
            if search.lower_layers_are_hidden() {
                break;
            }
        }
        search.finish()
    }

    /// Succeeds only if all of the file matches `digest`, also what `consume` left unread.
    fn read_verified<'a>(
        &'a self,
        request: Request<'a>,
        length: Option<u64>,
        digest: &str,
        pace: Pace,
        consume: impl FnOnce(&mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let checksum = BackgroundChecksum::start(Checksum::expecting(digest)?)?;
        let first_request = async { http::successful(http::within(pace.window, request(Part::From(0))).await?) };
        let answer = self.wait_for(self.company.open(self.download, digest, first_request))?;
        let body = Body::new(answer, request, length, pace)?;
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

/// This reader hashes the bytes as served, and reports the progress.
struct BodyReader<'a> {
    source: &'a Source<'a>,
    body: Body<'a>,
    checksum: BackgroundChecksum,
    unread: Chunk,
    received: u64,
    /// The progress was last reported at this step.
    step: Option<u64>,
}

impl BodyReader<'_> {
    fn report_progress(&mut self) {
        let length = self.body.length();
        let step_size = match length {
            Some(length) => length.div_ceil(10).max(1),
            None => Bytes::mib(256).0,
        };
        let step = self.received / step_size;
        if self.step == Some(step) {
            return;
        }
        self.step = Some(step);
        let text = match length {
            Some(length) => share_of(step, length),
            None => format!("{} so far", Bytes(step * step_size)),
        };
        (self.source.progress)(text);
    }
}

impl Read for BodyReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let next = self.source.wait_for(self.body.next());
            let Some(chunk) = next.map_err(|error| io::Error::other(format!("{error:#}")))? else { return Ok(0) };
            self.checksum.update(chunk.clone());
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
