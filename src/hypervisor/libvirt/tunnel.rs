//! A private socket for libvirt's client, relayed to the daemon over any transport.
//!
//! libvirt's client waits for ever on a host that is silent while it opens, and its calls cannot be
//! cancelled. Closing its socket ends them, and that can be done only to a socket that we own.

use std::io;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::{self, Runtime};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::listener::Listener;
use super::ssh::Ssh;
use super::tls::{self, TlsStream};
use super::{dial, problem};
use crate::hypervisor::endpoint::{Endpoint, Transport};
use crate::model::LinkProblem;

const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// A daemon that is stuck may still send its keepalives.
const OPENING_TIMEOUT: Duration = Duration::from_secs(20);
/// libvirt's client gets this long to say goodbye, without which the daemon logs an error.
const LINGER: Duration = Duration::from_secs(1);
/// Most connections carry only short messages, so a buffer is large only once a disk passes through it.
const FIRST_BUFFER: usize = 8 << 10;
const LARGEST_BUFFER: usize = 256 << 10;

/// Returns the runtime of all relays. It is apart from the caller's, so that no keepalive waits for other work.
fn relay_runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    static STARTING: Mutex<()> = Mutex::new(());
    let _guard = STARTING.lock();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    let mut builder = runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).thread_name("libvirt-relay").enable_all().build()?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// A tunnel relays one connection. Its sockets close, and its process ends, when it is dropped.
pub(super) struct Tunnel {
    runtime: &'static Runtime,
    closer: CancellationToken,
    ssh: Option<Ssh>,
}

impl Tunnel {
    pub(super) fn last_words_of_ssh(&self) -> Option<String> {
        self.ssh.as_ref()?.last_words()
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        let closer = self.closer.clone();
        self.runtime.spawn(async move {
            closer.run_until_cancelled(sleep(LINGER)).await;
            closer.cancel();
        });
    }
}

/// A tunnel that is closed if the host falls silent, until it is known to work.
pub(super) struct Opening {
    tunnel: Tunnel,
    socket: String,
    opened: oneshot::Sender<()>,
    /// This gets its one message when every socket has been closed.
    outcome: mpsc::Receiver<Result<(), LinkProblem>>,
}

impl Opening {
    /// Begins to open a tunnel, and does not block.
    ///
    /// Cancelling `closer` closes the tunnel at once, now or later. The tunnel cancels it too, before libvirt's client
    /// can learn that the daemon's side has closed.
    pub(super) fn begin(
        endpoint: &Endpoint,
        ssh_options: &[String],
        closer: CancellationToken,
    ) -> Result<Self, LinkProblem> {
        let runtime = relay_runtime().map_err(|error| problem::cannot("start a thread", error))?;
        let _context = runtime.enter();
        let listener = Listener::open().map_err(|error| problem::cannot("open a socket", error))?;
        let socket = listener.address().to_owned();
        let (daemon, ssh) = start_transport(endpoint.clone(), ssh_options)?;

        let (opened, has_opened) = oneshot::channel();
        let (report, outcome) = mpsc::channel();
        let last_heard = Arc::new(Mutex::new(Instant::now()));
        let relay = relay(listener, daemon, last_heard.clone(), closer.clone());
        let closed = closer.clone().cancelled_owned();
        runtime.spawn(async move {
            let result = tokio::select! {
                () = closed => Ok(()),
                result = relay => result,
                problem = watch_opening(&last_heard, has_opened) => Err(problem),
            };
            let _ = report.send(result);
        });
        Ok(Self { tunnel: Tunnel { runtime, closer, ssh }, socket, opened, outcome })
    }

    /// Returns the address to which libvirt's client is to connect, once.
    pub(super) fn socket(&self) -> &str {
        &self.socket
    }

    /// Marks the tunnel as working. From here on, silence is for libvirt's keepalive to find.
    pub(super) fn succeed(mut self) -> Tunnel {
        if let Some(ssh) = &mut self.tunnel.ssh {
            ssh.remove_files();
        }
        let _ = self.opened.send(());
        self.tunnel
    }

    /// Closes everything, and says what went wrong if the transport knows.
    pub(super) fn fail(self) -> Option<LinkProblem> {
        self.tunnel.closer.cancel();
        match self.outcome.recv() {
            Ok(Err(problem)) => Some(problem),
            _ => self.tunnel.ssh.as_ref().and_then(Ssh::login_problem),
        }
    }
}

/// Returns when the opening has taken too long, and never once the connection has opened.
async fn watch_opening(last_heard: &Mutex<Instant>, has_opened: oneshot::Receiver<()>) -> LinkProblem {
    let silence = async {
        loop {
            let deadline = *last_heard.lock() + SILENCE_TIMEOUT;
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    };
    tokio::select! {
        () = silence => problem::silent_for(SILENCE_TIMEOUT),
        () = sleep(OPENING_TIMEOUT) => problem::silent_for(OPENING_TIMEOUT),
        Ok(()) = has_opened => std::future::pending().await,
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Awaiting this connects to the daemon.
type PendingStream = BoxFuture<'static, Result<Box<dyn Stream>, LinkProblem>>;

fn pending_stream<S: Stream + 'static>(
    connecting: impl Future<Output = Result<S, LinkProblem>> + Send + 'static,
) -> PendingStream {
    Box::pin(async move { Ok(Box::new(connecting.await?) as Box<dyn Stream>) })
}

/// Prepares the stream to the daemon, and starts ssh if the endpoint needs it.
fn start_transport(endpoint: Endpoint, ssh_options: &[String]) -> Result<(PendingStream, Option<Ssh>), LinkProblem> {
    let mut ssh = None;
    let daemon = match endpoint.transport().clone() {
        Transport::Unix => pending_stream(async move { dial::local(&endpoint).await }),
        Transport::Tcp { port } => pending_stream(async move { dial::tcp(endpoint.host(), port).await }),
        Transport::Tls { port, secret } => {
            let credentials = tls::load(&secret)?;
            pending_stream(async move {
                let socket = dial::tcp(endpoint.host(), port).await?;
                TlsStream::connect(socket, endpoint.host(), credentials).await
            })
        }
        Transport::Ssh(secret) => {
            let (process, stream) = Ssh::start(&endpoint, &secret, ssh_options)?;
            ssh = Some(process);
            pending_stream(async move { Ok(stream) })
        }
    };
    Ok((daemon, ssh))
}

/// Copies between libvirt's client and the daemon, and succeeds when either side closes.
async fn relay(
    listener: Listener,
    daemon: PendingStream,
    last_heard: Arc<Mutex<Instant>>,
    closer: CancellationToken,
) -> Result<(), LinkProblem> {
    let mut client = listener.accept_own_process().await.map_err(|error| problem::cannot("open a socket", error))?;
    let daemon = daemon.await?;
    let (from_daemon, to_daemon) = tokio::io::split(daemon);
    let (from_client, to_client) = client.split();
    let _ = tokio::select! {
        ended = copy(from_client, to_daemon, &closer, || ()) => ended,
        ended = copy(from_daemon, to_client, &closer, || *last_heard.lock() = Instant::now()) => ended,
    };
    closer.cancel();
    Ok(())
}

/// Nothing that is read after `closer` has been cancelled is passed on.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    closer: &CancellationToken,
    on_data: impl Fn(),
) -> io::Result<()> {
    let mut buffer = vec![0; FIRST_BUFFER];
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 || closer.is_cancelled() {
            return Ok(());
        }
        on_data();
        to.write_all(&buffer[..length]).await?;
        if length == buffer.len() {
            buffer.resize(LARGEST_BUFFER.min(2 * length), 0);
        }
    }
}
