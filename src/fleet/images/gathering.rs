//! One download for all the hosts that begin to fetch a file at about the same time.
//!
//! Only the server's first answer is shared. Each host checks and unpacks the bytes by itself, and one whose share
//! breaks off goes on with a request of its own.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use reqwest::Response;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, interval, timeout_at};
use tokio_util::bytes::Bytes as Chunk;

use super::download::Download;
use super::http;

/// A host that is busy with another image does not come at all.
const WAIT_FOR_COMPANY: Duration = Duration::from_secs(3);
const CHUNKS_AHEAD: usize = 16;
const TICK: Duration = Duration::from_millis(100);
/// A host is left behind once it has held up another for this many more ticks than it has not.
const MOST_DELAY: u32 = 50;

/// The next bytes, `None` at the end, or why the answer broke off.
type Piece = Result<Option<Chunk>, String>;

/// The body of a server's answer.
pub(super) enum Incoming {
    Own(Response),
    Shared(Share),
}

impl Incoming {
    pub(super) fn length(&self) -> Option<u64> {
        match self {
            Self::Own(response) => response.content_length(),
            Self::Shared(share) => share.length,
        }
    }

    pub(super) async fn next(&mut self) -> Piece {
        match self {
            Self::Own(response) => response.chunk().await.map_err(http::cause),
            Self::Shared(share) => {
                let _waiting = share.waiting.upgrade();
                share.pieces.recv().await.unwrap_or_else(|| Err("the other hosts went ahead".to_owned()))
            }
        }
    }
}

/// One host's end of a shared answer.
pub(super) struct Share {
    length: Option<u64>,
    pieces: mpsc::Receiver<Piece>,
    /// A host holds this while it has nothing to read, so that the strong count says whether any does.
    waiting: Weak<()>,
}

/// The requests that are about to be sent, and that other hosts may still join.
#[derive(Default)]
pub(crate) struct Gatherings(Mutex<Vec<Gathering>>);

struct Gathering {
    download: Download,
    digest: String,
    arrivals: mpsc::UnboundedSender<oneshot::Sender<Share>>,
}

enum Role {
    Asks(mpsc::UnboundedReceiver<oneshot::Sender<Share>>),
    Joins(oneshot::Receiver<Share>),
}

/// The other hosts that a download may be shared with.
#[derive(Clone, Copy)]
pub(super) struct Company<'a> {
    pub gatherings: &'a Gatherings,
    /// This many are known to want the same image.
    pub expected: usize,
}

impl Company<'_> {
    /// Gives the file with this `digest`. Of the hosts that want it now, only the first sends its `request`, once the
    /// others have come or it has waited long enough for them.
    pub(super) async fn open(
        &self,
        download: &Download,
        digest: &str,
        request: impl Future<Output = Result<Response>>,
    ) -> Result<Incoming> {
        let mut arrivals = match self.gatherings.arrive(download, digest) {
            Role::Asks(arrivals) => arrivals,
            Role::Joins(share) => match share.await {
                Ok(share) => return Ok(Incoming::Shared(share)),
                // The first host was cancelled, or got an error that this one is to see for itself.
                Err(_) => return Ok(Incoming::Own(request.await?)),
            },
        };
        let mut others = Vec::new();
        let deadline = Instant::now() + WAIT_FOR_COMPANY;
        while others.len() < self.expected
            && let Ok(Some(other)) = timeout_at(deadline, arrivals.recv()).await
        {
            others.push(other);
        }
        let response = request.await?;
        arrivals.close();
        while let Some(other) = arrivals.recv().await {
            others.push(other);
        }
        if others.is_empty() {
            return Ok(Incoming::Own(response));
        }
        let mut feed = Feed::default();
        let length = response.content_length();
        for other in others {
            // A host that has been cancelled meanwhile is taken off the feed at the first piece.
            let _ = other.send(feed.add_host(length));
        }
        let share = feed.add_host(length);
        tokio::spawn(feed.run(Incoming::Own(response)));
        Ok(Incoming::Shared(share))
    }
}

impl Gatherings {
    fn arrive(&self, download: &Download, digest: &str) -> Role {
        let mut gatherings = self.0.lock();
        gatherings.retain(|gathering| !gathering.arrivals.is_closed());
        if let Some(gathering) = gatherings.iter().find(|each| each.download == *download && each.digest == digest) {
            let (sender, share) = oneshot::channel();
            let _ = gathering.arrivals.send(sender);
            return Role::Joins(share);
        }
        let (sender, arrivals) = mpsc::unbounded_channel();
        gatherings.push(Gathering { download: download.clone(), digest: digest.to_owned(), arrivals: sender });
        Role::Asks(arrivals)
    }
}

/// A feed gives each piece of one answer to every host.
#[derive(Default)]
struct Feed {
    hosts: Vec<Recipient>,
    waiting: Arc<()>,
}

struct Recipient {
    pieces: mpsc::Sender<Piece>,
    delay: u32,
}

impl Feed {
    fn add_host(&mut self, length: Option<u64>) -> Share {
        let (sender, pieces) = mpsc::channel(CHUNKS_AHEAD);
        self.hosts.push(Recipient { pieces: sender, delay: 0 });
        Share { length, pieces, waiting: Arc::downgrade(&self.waiting) }
    }

    async fn run(mut self, mut answer: Incoming) {
        let mut ticks = interval(TICK);
        while !self.hosts.is_empty() {
            tokio::select! {
                piece = self.next_once_all_have_room(&mut answer) => {
                    self.hosts.retain(|host| host.pieces.try_send(piece.clone()).is_ok());
                    if !matches!(piece, Ok(Some(_))) {
                        return;
                    }
                }
                _ = ticks.tick() => self.leave_the_slow_behind(),
            }
        }
    }

    async fn next_once_all_have_room(&self, answer: &mut Incoming) -> Piece {
        for host in &self.hosts {
            // Nothing else sends, so the room stays. It fails for a host that has gone.
            let _ = host.pieces.reserve().await;
        }
        answer.next().await
    }

    /// Hosts that are about equally fast stay together, and so do all if it is the server that is slow.
    fn leave_the_slow_behind(&mut self) {
        let is_any_waiting = Arc::strong_count(&self.waiting) > 1;
        for host in &mut self.hosts {
            let is_in_the_way = is_any_waiting && host.pieces.capacity() == 0;
            host.delay = if is_in_the_way { host.delay + 1 } else { host.delay.saturating_sub(1) };
        }
        self.hosts.retain(|host| host.delay < MOST_DELAY && !host.pieces.is_closed());
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io;

    use futures::future::join_all;
    use futures::stream::{self, StreamExt};
    use tokio::time::sleep;

    use super::*;
    use crate::fleet::images::download::Origin;
    use crate::hypervisor::Credentials;

    const PIECES: u32 = 2000;

    /// What one host has got: whether that was all, and after how many seconds it ended.
    type Outcome = (bool, u64);

    /// Each host takes so many milliseconds for a piece, and so does the server. Also returns the number of requests.
    async fn download(server: u64, expected: usize, hosts: &[u64]) -> (Vec<Outcome>, usize) {
        let origin = Origin::Http { url: String::new(), digest: String::new() };
        let download = Download { origin, credentials: Ok(Credentials::new()) };
        let company = Company { gatherings: &Gatherings::default(), expected };
        let requests = Cell::new(0);
        let request = || async {
            requests.set(requests.get() + 1);
            let pieces = stream::iter(0..PIECES).then(move |number| async move {
                sleep(Duration::from_millis(server)).await;
                io::Result::Ok(number.to_le_bytes().to_vec())
            });
            Ok(Response::from(hyper::Response::new(reqwest::Body::wrap_stream(pieces))))
        };
        let began = Instant::now();
        let read = async |pace: u64| {
            let mut incoming = company.open(&download, "", request()).await.unwrap();
            let mut count = 0u32;
            while let Ok(Some(piece)) = incoming.next().await {
                assert_eq!(piece[..], count.to_le_bytes());
                count += 1;
                sleep(Duration::from_millis(pace)).await;
            }
            (count == PIECES, began.elapsed().as_secs())
        };
        let outcomes = join_all(hosts.iter().copied().map(read)).await;
        (outcomes, requests.get())
    }

    #[tokio::test(start_paused = true)]
    async fn hosts_of_about_one_speed_share_one_request_however_slow_the_server_is() {
        for (server, hosts) in [(0, [23, 29, 31, 27]), (1000, [1, 10, 100, 500])] {
            let (outcomes, requests) = download(server, 3, &hosts).await;
            assert!(outcomes.iter().all(|(is_whole, _)| *is_whole), "{outcomes:?}");
            assert_eq!(requests, 1);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_or_hung_host_costs_the_others_only_seconds_even_if_it_came_first() {
        for slow in [103, 3_600_000] {
            let (outcomes, _) = download(0, 2, &[slow, 10, 10]).await;
            assert!(!outcomes[0].0);
            assert!(outcomes[1..].iter().all(|(is_whole, seconds)| *is_whole && *seconds <= 27), "{outcomes:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_host_that_expects_company_waits_for_it() {
        assert_eq!(download(0, 0, &[1]).await, (vec![(true, 2)], 1));
        assert_eq!(download(0, 1, &[1]).await, (vec![(true, 5)], 1));
    }
}
