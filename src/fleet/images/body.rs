//! One file from a server, over as many connections as it takes, and never slower or longer than the limits.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::LocalBoxFuture;
use reqwest::header::CONTENT_RANGE;
use reqwest::{Response, StatusCode};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::bytes::Bytes as Chunk;

use super::gathering::Incoming;
use super::http::{self, Part};
use super::limits::{self, Pace};
use crate::model::backoff;

const MAX_PAUSE: Duration = Duration::from_secs(5);

/// Such a function sends a request for a part of the file.
pub(super) type Request<'a> = &'a dyn Fn(Part) -> LocalBoxFuture<'a, Result<Response>>;

/// A body gives the bytes of one file in order, and resumes the download when it breaks.
pub(super) struct Body<'a> {
    request: Request<'a>,
    pace: Pace,
    /// There is no response while the download is broken.
    response: Option<Incoming>,
    length: Option<u64>,
    delivered: u64,
    /// This much of the response repeats what was delivered already.
    repeated: u64,
    restarts: usize,
    /// This counts the breaks since the last new byte.
    breaks: usize,
    last_break: Option<String>,
    /// This much has come, in the time `waited`, since the server last met the pace.
    received: u64,
    waited: Duration,
}

impl<'a> Body<'a> {
    /// Begins with the answer to the first request. `length` is what a manifest says, if there is one.
    pub(super) fn new(response: Incoming, request: Request<'a>, length: Option<u64>, pace: Pace) -> Result<Self> {
        let length = length.or(response.length());
        ensure!(length.unwrap_or(0) <= limits::LENGTH.0, "the file is larger than the limit of {}", limits::LENGTH);
        Ok(Self {
            request,
            pace,
            response: Some(response),
            length,
            delivered: 0,
            repeated: 0,
            restarts: 0,
            breaks: 0,
            last_break: None,
            received: 0,
            waited: Duration::ZERO,
        })
    }

    pub(super) fn length(&self) -> Option<u64> {
        self.length
    }

    /// Returns the next bytes, and `None` at the end.
    pub(super) async fn next(&mut self) -> Result<Option<Chunk>> {
        loop {
            let began = Instant::now();
            let deadline = began + self.pace.window.saturating_sub(self.waited);
            let Ok(received) = timeout_at(deadline, self.receive()).await else { return Err(self.too_slow()) };
            let Some(mut chunk) = received? else { return Ok(None) };
            self.waited += began.elapsed();
            self.received += chunk.len() as u64;
            if self.received >= self.pace.least.0 {
                self.received = 0;
                self.waited = Duration::ZERO;
            }

            let repeated = self.repeated.min(chunk.len() as u64);
            self.repeated -= repeated;
            let new = chunk.split_off(repeated as usize);
            if !new.is_empty() {
                self.count(new.len() as u64)?;
                return Ok(Some(new));
            }
        }
    }

    fn count(&mut self, new: u64) -> Result<()> {
        self.delivered += new;
        self.breaks = 0;
        self.last_break = None;
        match self.length {
            Some(length) => ensure!(self.delivered <= length, "the server sends more than the file's {length} bytes"),
            None => {
                ensure!(self.delivered <= limits::LENGTH.0, "the file is larger than the limit of {}", limits::LENGTH)
            }
        }
        Ok(())
    }

    fn too_slow(&self) -> anyhow::Error {
        let slow = format!("it sent less than {} in {:?}", self.pace.least, self.pace.window);
        match &self.last_break {
            Some(cause) => anyhow!("the download broke off ({cause}), and the server is too slow: {slow}"),
            None => anyhow!("the server is too slow: {slow}"),
        }
    }

    /// Tries until something comes, so the caller must set a deadline.
    async fn receive(&mut self) -> Result<Option<Chunk>> {
        loop {
            let Some(response) = &mut self.response else {
                if self.resume().await? == Resumed::NothingLeft {
                    return Ok(None);
                }
                continue;
            };
            let cause = match timeout(self.pace.silence, response.next()).await {
                Ok(Ok(Some(chunk))) => return Ok(Some(chunk)),
                _ if self.length == Some(self.delivered) => return Ok(None),
                Ok(Ok(None)) if self.length.is_none() && self.repeated == 0 => return Ok(None),
                Ok(Ok(None)) => "the answer ended early".to_owned(),
                Ok(Err(cause)) => cause,
                Err(_) => format!("nothing came for {:?}", self.pace.silence),
            };
            self.note_break(cause);
        }
    }

    fn note_break(&mut self, cause: String) {
        self.response = None;
        self.breaks += 1;
        self.last_break = Some(cause);
    }

    async fn resume(&mut self) -> Result<Resumed> {
        sleep(backoff(self.pace.pause, MAX_PAUSE, self.breaks)).await;
        let response = match http::within(self.pace.silence, (self.request)(Part::From(self.delivered))).await {
            Ok(response) => response,
            Err(error) => {
                self.note_break(format!("{error:#}"));
                return Ok(Resumed::ReadOn);
            }
        };
        let status = response.status();
        if status == StatusCode::RANGE_NOT_SATISFIABLE {
            // The checksum will tell whether that was all.
            return Ok(Resumed::NothingLeft);
        }
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            self.note_break(format!("the server answered {status}"));
            return Ok(Resumed::ReadOn);
        }
        let response = http::successful(response).context("the download broke off, and cannot go on")?;
        let start = if status == StatusCode::PARTIAL_CONTENT { range_start(&response) } else { Some(0) };
        let Some(repeated) = start.and_then(|start| self.delivered.checked_sub(start)) else {
            bail!("the download broke off, and the server goes on at another place than was asked for");
        };
        if repeated > 0 {
            self.restarts += 1;
            ensure!(
                self.restarts <= limits::RESTARTS,
                "the download broke off {} times, and the server cannot resume it: {}",
                self.restarts,
                self.last_break.as_deref().unwrap_or_default()
            );
        }
        self.response = Some(Incoming::Own(response));
        self.repeated = repeated;
        Ok(Resumed::ReadOn)
    }
}

#[derive(PartialEq, Eq)]
enum Resumed {
    ReadOn,
    NothingLeft,
}

fn range_start(response: &Response) -> Option<u64> {
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    let (start, _) = range.strip_prefix("bytes ")?.split_once('-')?;
    start.parse().ok()
}
