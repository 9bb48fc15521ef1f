//! Keeps one host connected and its snapshot current.

use std::collections::BTreeSet;
use std::mem;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::images::Copies;
use super::survey::{Depth, Findings, Request, Storage, survey};
use super::{HostConfig, Notice, Session, on_thread};
use crate::hypervisor::{Endpoint, EventSink, HostError, HostEvent, Hypervisor};
use crate::model::{DISK_ERROR, HostFacts, Inventory, Link, LinkProblem, LinkProblemKind, VolumeRef, backoff};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Keepalive catches a dead daemon sooner. This is for a live one that is stuck, as on a hung mount.
const SURVEY_DEADLINE: Duration = Duration::from_secs(60);
const RESYNC_EVERY: Duration = Duration::from_secs(5);
const REFRESH_EVERY: Duration = Duration::from_secs(30);

type Configs = watch::Receiver<Option<Arc<HostConfig>>>;

fn unreachable(cause: impl ToString) -> LinkProblem {
    LinkProblem::new(LinkProblemKind::Unreachable, cause.to_string())
}

impl From<HostError> for LinkProblem {
    fn from(error: HostError) -> Self {
        unreachable(error)
    }
}

pub async fn supervise(session: Arc<Session>) {
    let mut configs = session.config.subscribe();
    let mut copies = Copies::new(session.clone());
    loop {
        let Some(config) = configs.borrow_and_update().clone() else { break };
        let serve = async {
            match &config.endpoint {
                Ok(endpoint) => stay_connected(&session, endpoint, &mut copies).await,
                Err(problem) => session.go_down(problem.clone()),
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = serve => {}
            _ = configs.wait_for(|next| next.as_ref().is_none_or(|next| next.endpoint != config.endpoint)) => {}
        }
    }
    session.state.lock().connection = None;
}

async fn stay_connected(session: &Arc<Session>, endpoint: &Endpoint, copies: &mut Copies) {
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let Err(problem) = connect_and_serve(session, endpoint, copies).await else { return };
        failures = if began.elapsed() > CONNECT_DEADLINE { 1 } else { failures + 1 };
        // Hosts ban a client that keeps offering a wrong key.
        let longest = Duration::from_secs(if problem.kind == LinkProblemKind::Unreachable { 5 } else { 60 });
        session.go_down(problem);
        let _ = timeout(backoff(Duration::from_millis(200), longest, failures), session.nudged.notified()).await;
    }
}

/// A blocked thread cannot be cancelled. So past the deadline the host is reported, but the same call
/// is awaited still, and threads do not pile up.
async fn patiently<T>(session: &Session, deadline: Duration, call: impl Future<Output = T>) -> T {
    let mut call = pin!(call);
    if let Ok(output) = timeout(deadline, &mut call).await {
        return output;
    }
    session.go_down(silent_for(deadline));
    call.await
}

fn event_sink(session: Weak<Session>, closed: Arc<AtomicBool>) -> EventSink {
    Arc::new(move |event| {
        let Some(session) = session.upgrade() else { return };
        match event {
            HostEvent::Domain(uuid) => drop(session.state.lock().stale.insert(uuid)),
            HostEvent::Agent(uuid) => session.notify(Notice::Agent(uuid)),
            HostEvent::PoolsOrNetworks => session.state.lock().storage_is_stale = true,
            HostEvent::Closed => closed.store(true, Ordering::Relaxed),
        }
        session.attention.notify_one();
    })
}

/// Ends well only when the session does.
async fn connect_and_serve(
    session: &Arc<Session>,
    endpoint: &Endpoint,
    copies: &mut Copies,
) -> Result<(), LinkProblem> {
    let closed = Arc::new(AtomicBool::new(false));
    let events = event_sink(Arc::downgrade(session), closed.clone());
    let (facts, host) = connect(session, endpoint, events).await?;

    let mut configs = session.config.subscribe();
    let Some(mut config) = configs.borrow_and_update().clone() else { return Ok(()) };
    let mut inventory = Inventory { facts, ..Inventory::default() };
    let (stale, known) = Default::default();
    let request = Request { depth: Depth::Refresh, reads_storage: true, stale, known, config: config.clone() };
    let Findings { domains, storage } = look(session, &host, request).await?;
    let storage = storage.unwrap_or_default();
    inventory.domains = domains.into_iter().filter_map(|(uuid, domain)| Some((uuid, Arc::new(domain?)))).collect();
    (inventory.pools, inventory.images, inventory.networks) = (storage.pools, storage.images, storage.networks);
    inventory.volume_owners = storage.volume_owners;
    go_up(session, &host, inventory);
    copies.converge(&config, &storage.copies, true);

    let mut schedule = Schedule { resync: Instant::now() + RESYNC_EVERY, refresh: Instant::now() + REFRESH_EVERY };
    loop {
        let Some(depth) = schedule.next(session, &mut configs, &mut config).await else { return Ok(()) };
        if closed.load(Ordering::Relaxed) {
            return Err(unreachable("the connection closed: libvirt stopped, or no longer answers"));
        }
        let request = begin_survey(session, depth, &config).ok_or_else(|| unreachable("libvirt answered too late"))?;
        if request.depth == Depth::Stale && request.stale.is_empty() && !request.reads_storage {
            continue;
        }
        let findings = look(session, &host, request).await?;
        if let Some(found) = merge(session, findings) {
            copies.converge(&config, &found, depth == Depth::Refresh);
        }
    }
}

/// An open has no keepalive, and never ends if its host hangs and is then reset. So it is given up, each
/// time after twice as long as the last, which keeps the threads that are left behind few.
async fn connect(
    session: &Arc<Session>,
    endpoint: &Endpoint,
    events: EventSink,
) -> Result<(HostFacts, Arc<dyn Hypervisor>), LinkProblem> {
    let (this, endpoint) = (session.clone(), endpoint.clone());
    let unfinished = session.opening.fetch_add(1, Ordering::Relaxed);
    let open = on_thread(move || {
        let opened = this.shared.connector.connect(&endpoint, Some(events));
        this.opening.fetch_sub(1, Ordering::Relaxed);
        opened.and_then(|host| Ok((host.facts()?, host)))
    });
    let give_up_after = CONNECT_DEADLINE * (2 << unfinished.min(12));
    timeout(give_up_after, patiently(session, CONNECT_DEADLINE, open))
        .await
        .map_err(|_| silent_for(CONNECT_DEADLINE))??
}

fn silent_for(deadline: Duration) -> LinkProblem {
    unreachable(format!("libvirt has not answered for {} s", deadline.as_secs()))
}

async fn look(session: &Session, host: &Arc<dyn Hypervisor>, request: Request) -> Result<Findings, LinkProblem> {
    let host = host.clone();
    Ok(patiently(session, SURVEY_DEADLINE, on_thread(move || survey(&*host, &request))).await??)
}

fn go_up(session: &Session, host: &Arc<dyn Hypervisor>, inventory: Inventory) {
    tracing::info!(host = session.name, libvirt = inventory.facts.version_text(), "host is connected");
    let mut state = session.state.lock();
    // Jobs on the old connection may have overtaken the first survey.
    let overtaken = mem::take(&mut state.overtaken);
    state.stale.extend(overtaken);
    (state.link, state.connection) = (Link::Up(Arc::new(inventory)), Some(host.clone()));
    drop(state);
    session.attention.notify_one();
    session.notify(Notice::Link);
}

struct Schedule {
    resync: Instant,
    refresh: Instant,
}

impl Schedule {
    /// Waits for a reason to look, and says how deep. `None` when the session ends.
    async fn next(&mut self, session: &Session, configs: &mut Configs, config: &mut Arc<HostConfig>) -> Option<Depth> {
        tokio::select! {
            () = session.attention.notified() => Some(Depth::Stale),
            () = session.nudged.notified() => Some(Depth::Refresh),
            _ = configs.changed() => {
                let previous = mem::replace(config, configs.borrow_and_update().clone()?);
                session.state.lock().storage_is_stale = true;
                Some(if previous.images == config.images && previous.pools == config.pools { Depth::Stale } else { Depth::Refresh })
            }
            () = sleep_until(self.resync) => {
                self.resync = Instant::now() + RESYNC_EVERY;
                // Only a refresh shows that a full pool has room again.
                let awaits_room = |inventory: &Inventory| inventory.domains.values().any(|domain| domain.cause == Some(DISK_ERROR));
                if self.refresh > Instant::now() && !session.link().inventory().is_some_and(awaits_room) {
                    return Some(Depth::Resync);
                }
                self.refresh = Instant::now() + REFRESH_EVERY;
                Some(Depth::Refresh)
            }
        }
    }
}

fn begin_survey(session: &Session, depth: Depth, config: &Arc<HostConfig>) -> Option<Request> {
    let mut state = session.state.lock();
    let Link::Up(known) = state.link.clone() else { return None };
    state.volumes_may_differ |= !state.stale.is_empty();
    let is_due = depth == Depth::Refresh || (depth == Depth::Resync && state.volumes_may_differ);
    let reads_storage = mem::take(&mut state.storage_is_stale) || is_due;
    state.volumes_may_differ &= !is_due;
    state.overtaken = state.busy.keys().copied().collect();
    let (later, stale) = mem::take(&mut state.stale).into_iter().partition(|uuid| state.busy.contains_key(uuid));
    state.stale = later;
    Some(Request { depth, reads_storage, stale, known, config: config.clone() })
}

/// Gives the image copies that were found, if storage was looked at.
fn merge(session: &Session, findings: Findings) -> Option<BTreeSet<VolumeRef>> {
    let mut notices = Vec::new();
    let mut state = session.state.lock();
    for (uuid, domain) in findings.domains {
        if state.overtaken.contains(&uuid) {
            state.stale.insert(uuid);
            session.attention.notify_one();
        } else if state.record_domain(uuid, domain) {
            notices.push(Notice::Domain(uuid));
        }
    }
    let copies = findings.storage.filter(|_| state.link.inventory().is_some()).map(|found| {
        let Storage { pools, networks, images, volume_owners, copies } = found;
        let has_changed = [
            state.amend(
                |known| (&known.pools, &known.networks) != (&pools, &networks),
                |known| (known.pools, known.networks) = (pools.clone(), networks.clone()),
            ),
            state.amend(|known| known.images != images, |known| known.images.clone_from(&images)),
            state.amend(
                |known| known.volume_owners != volume_owners,
                |known| known.volume_owners.clone_from(&volume_owners),
            ),
        ];
        let parts = [Notice::PoolsOrNetworks, Notice::Images, Notice::Volumes].into_iter().zip(has_changed);
        notices.extend(parts.filter_map(|(notice, has_changed)| has_changed.then_some(notice)));
        copies
    });
    drop(state);
    notices.into_iter().for_each(|notice| session.notify(notice));
    copies
}
