//! The supervisor's connection to a host. It passes events on, and reports a host that does not answer in time.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::notice::Notice;
use super::session::Session;
use super::survey::{self, Findings, Request};
use super::threads::on_thread;
use crate::hypervisor::{Endpoint, EventSink, HostError, HostEvent, Hypervisor, Measured};
use crate::model::{HostFacts, LinkProblem, LinkProblemKind};

/// Opening a connection gives up sooner by itself. This is for a daemon that then does not say what it is.
const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
/// Keepalive catches a dead daemon sooner. This is for a live one that is stuck, as on a hung mount.
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);

/// Returns the problem of a host from which nothing comes back.
pub(super) fn silence(message: impl Into<String>) -> LinkProblem {
    LinkProblem::new(LinkProblemKind::Unreachable, message)
}

impl From<HostError> for LinkProblem {
    fn from(error: HostError) -> Self {
        LinkProblem {
            kind: LinkProblemKind::Unreachable,
            message: error.to_string(),
            is_silence: matches!(error, HostError::Disconnected(_)),
        }
    }
}

/// A connection is open, and the host's events reach the session through it.
pub(super) struct Connection {
    pub host: Arc<dyn Hypervisor>,
    pub facts: HostFacts,
    is_closed: Arc<AtomicBool>,
}

impl Connection {
    pub(super) async fn open(session: &Arc<Session>, endpoint: &Endpoint) -> Result<Self, LinkProblem> {
        let is_closed = Arc::new(AtomicBool::new(false));
        let events = event_sink(Arc::downgrade(session), is_closed.clone());
        let permit = session.connect_attempts.clone().acquire_owned().await;
        let open = on_thread({
            let session = session.clone();
            let endpoint = endpoint.clone();
            move || {
                // The thread holds the permit, since it outlives this task when the URI is edited.
                let _permit = permit;
                let host = session.connect(&endpoint, Some(events))?;
                let facts = host.facts()?;
                Ok(Self { host, facts, is_closed })
            }
        });
        report_if_silent(session, CONNECT_DEADLINE, &Notify::new(), open).await
    }

    /// Returns whether libvirt has said that the connection closed.
    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    /// Surveys the host. However long that takes, a host that goes on answering is not silent.
    pub(super) async fn survey(&self, session: &Session, request: Request) -> Result<Findings, LinkProblem> {
        let answered = Arc::new(Notify::new());
        let host = {
            let answered = answered.clone();
            Measured(self.host.clone(), Arc::new(move |_, _, _| answered.notify_one()))
        };
        let survey = on_thread(move || survey::run(&host, &request));
        Ok(report_if_silent(session, ANSWER_DEADLINE, &answered, survey).await?)
    }
}

/// Awaits `work`, and reports the host as down once it has given no answer for `deadline`.
///
/// A blocked thread cannot be cancelled. So the same work is still awaited after that, and threads do not pile up.
async fn report_if_silent<T>(
    session: &Session,
    deadline: Duration,
    answered: &Notify,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            output = &mut work => return output,
            () = answered.notified() => {}
            () = sleep(deadline) => break,
        }
    }
    session.go_down(silence(format!("libvirt has not answered for {} s", deadline.as_secs())));
    work.await
}

fn event_sink(session: Weak<Session>, is_closed: Arc<AtomicBool>) -> EventSink {
    Arc::new(move |event| {
        let Some(session) = session.upgrade() else { return };
        match event {
            HostEvent::Domain(uuid) => session.look_at_domain(uuid),
            HostEvent::Started(uuid) => session.set_departed(uuid, false),
            HostEvent::MigratedAway(uuid) => session.set_departed(uuid, true),
            HostEvent::Agent(uuid) => session.notify(Notice::Agent(uuid)),
            HostEvent::PoolsOrNetworks => session.look_at_storage(),
            HostEvent::Closed => is_closed.store(true, Ordering::Relaxed),
        }
        session.has_work.notify_one();
    })
}
