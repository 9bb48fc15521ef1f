//! Keeps one host connected and its snapshot current.

use std::collections::BTreeSet;
use std::mem;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::images::Copies;
use super::snapshot::put_storage;
use super::survey::{Depth, Findings, Request, Storage, survey};
use super::{HostConfig, Lane, Notice, Session, logs, on_thread};
use crate::hypervisor::{Endpoint, EventSink, HostError, HostEvent, Hypervisor, Measured};
use crate::model::{HostFacts, Inventory, LOG_POOL, Link, LinkProblem, LinkProblemKind, StopCause, VolumeRef, backoff};

/// Opening a connection gives up sooner by itself. This is for a daemon that then does not say what it is.
const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
/// Keepalive catches a dead daemon sooner. This is for a live one that is stuck, as on a hung mount.
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
const RESYNC_EVERY: Duration = Duration::from_secs(5);
const REFRESH_EVERY: Duration = Duration::from_secs(30);
/// A host that is passed over gets no machine with which to show that it has been mended.
const FORGET_FAILURES_AFTER: Duration = Duration::from_secs(600);

type Configs = watch::Receiver<Option<Arc<HostConfig>>>;

fn unreachable(cause: impl ToString) -> LinkProblem {
    LinkProblem::new(LinkProblemKind::Unreachable, cause.to_string())
}

impl From<HostError> for LinkProblem {
    fn from(error: HostError) -> Self {
        LinkProblem { is_silence: matches!(error, HostError::Disconnected(_)), ..unreachable(error) }
    }
}

/// Why a connection that was well is no longer served.
enum End {
    SessionEnded,
    NeedsNewConnection,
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
        let problem = match connect_and_serve(session, endpoint, copies).await {
            Ok(End::SessionEnded) => return,
            Ok(End::NeedsNewConnection) => continue,
            Err(problem) => problem,
        };
        failures = if began.elapsed() > RESYNC_EVERY { 1 } else { failures + 1 };
        // Hosts ban a client that keeps offering a wrong key.
        let longest = Duration::from_secs(if problem.is_silence { 5 } else { 60 });
        session.go_down(problem);
        let _ = timeout(backoff(Duration::from_millis(200), longest, failures), session.nudged.notified()).await;
    }
}

/// A blocked thread cannot be cancelled. So once the host has given no answer for `deadline` it is reported, but the
/// same work is awaited still, and threads do not pile up.
async fn patiently<T>(session: &Session, deadline: Duration, answered: &Notify, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            output = &mut work => return output,
            () = answered.notified() => {}
            () = sleep(deadline) => break,
        }
    }
    session.go_down(unreachable(format!("libvirt has not answered for {} s", deadline.as_secs())));
    work.await
}

fn event_sink(session: Weak<Session>, closed: Arc<AtomicBool>) -> EventSink {
    Arc::new(move |event| {
        let Some(session) = session.upgrade() else { return };
        match event {
            HostEvent::Domain(uuid) => session.look_at_domain(uuid),
            HostEvent::Started(uuid) => session.note_departure(uuid, false),
            HostEvent::MigratedAway(uuid) => session.note_departure(uuid, true),
            HostEvent::Agent(uuid) => session.notify(Notice::Agent(uuid)),
            HostEvent::PoolsOrNetworks => session.look_at_storage(),
            HostEvent::Closed => closed.store(true, Ordering::Relaxed),
        }
        session.attention.notify_one();
    })
}

async fn connect_and_serve(
    session: &Arc<Session>,
    endpoint: &Endpoint,
    copies: &mut Copies,
) -> Result<End, LinkProblem> {
    let closed = Arc::new(AtomicBool::new(false));
    let events = event_sink(Arc::downgrade(session), closed.clone());
    let (facts, host) = connect(session, endpoint, events).await?;

    let mut configs = session.config.subscribe();
    let Some(mut config) = configs.borrow_and_update().clone() else { return Ok(End::SessionEnded) };
    let known = Arc::new(Inventory { facts, ..Inventory::default() });
    let first = request(session, Depth::Refresh, known.clone(), &config);
    let findings = look(session, &host, Request { reads_storage: true, ..first }).await?;
    let storage = go_up(session, &host, Arc::unwrap_or_clone(known), findings);
    copies.converge(&config, &storage.copies, true);

    let mut schedule = Schedule::starting_now();
    let mut stray_logs = BTreeSet::new();
    loop {
        let Some(depth) = schedule.next(session, &mut configs, &mut config).await else { return Ok(End::SessionEnded) };
        if closed.load(Ordering::Relaxed) {
            return Err(unreachable("the connection closed: libvirt stopped, or no longer answers"));
        }
        let request = begin_survey(session, depth, &config).ok_or_else(|| unreachable("libvirt answered too late"))?;
        if request.depth == Depth::Stale && request.stale.is_empty() && !request.reads_storage {
            continue;
        }
        let findings = look(session, &host, Request { turn: schedule.turn, ..request }).await?;
        let link = session.link();
        if findings.storage.as_ref().zip(link.inventory()).is_some_and(|(found, known)| found.is_newly_refused(known)) {
            return Ok(End::NeedsNewConnection);
        }
        drop(link);
        if let Some(storage) = merge(session, findings) {
            copies.converge(&config, &storage.copies, depth == Depth::Refresh);
            if depth == Depth::Refresh {
                stray_logs = remove_stray_logs(session, &storage.logs, &stray_logs);
            }
        }
        session.forget_failures(FORGET_FAILURES_AFTER);
    }
}

async fn connect(
    session: &Arc<Session>,
    endpoint: &Endpoint,
    events: EventSink,
) -> Result<(HostFacts, Arc<dyn Hypervisor>), LinkProblem> {
    // The thread holds the permit, since it outlives this task when the URI is edited.
    let permit = session.opening.clone().acquire_owned().await;
    let (this, endpoint) = (session.clone(), endpoint.clone());
    let open = on_thread(move || {
        let _permit = permit;
        let host = this.connect(&endpoint, Some(events))?;
        Ok((host.facts()?, host))
    });
    patiently(session, CONNECT_DEADLINE, &Notify::new(), open).await?
}

/// However long a survey takes, a host that goes on answering is not silent.
async fn look(session: &Session, host: &Arc<dyn Hypervisor>, request: Request) -> Result<Findings, LinkProblem> {
    let answered = Arc::new(Notify::new());
    let heard = answered.clone();
    let host = Measured(host.clone(), Arc::new(move |_, _, _| heard.notify_one()));
    Ok(patiently(session, ANSWER_DEADLINE, &answered, on_thread(move || survey(&host, &request))).await??)
}

fn go_up(session: &Session, host: &Arc<dyn Hypervisor>, mut inventory: Inventory, findings: Findings) -> Storage {
    tracing::info!(host = session.name, libvirt = inventory.facts.version_text(), "host is connected");
    let storage = findings.storage.unwrap_or_default();
    inventory.domains =
        findings.domains.into_iter().filter_map(|(uuid, found)| Some((uuid, Arc::new(found?)))).collect();
    put_storage(&mut inventory, &storage);
    let mut state = session.state.lock();
    // The host never went down, so what no survey reads still holds.
    if let Some(earlier) = state.link.inventory().filter(|earlier| earlier.facts.uuid == inventory.facts.uuid) {
        inventory.transfers.clone_from(&earlier.transfers);
        inventory.departed.clone_from(&earlier.departed);
    }
    // Jobs on the old connection may have overtaken the first survey.
    let overtaken = mem::take(&mut state.overtaken);
    state.stale.extend(overtaken);
    state.link = Link::Up(Arc::new(inventory));
    state.connection = Some(host.clone());
    drop(state);
    session.attention.notify_one();
    session.notify(Notice::Link);
    storage
}

struct Schedule {
    resync: Instant,
    refresh: Instant,
    turn: u128,
}

impl Schedule {
    fn starting_now() -> Self {
        Self { resync: Instant::now() + RESYNC_EVERY, refresh: Instant::now() + REFRESH_EVERY, turn: 0 }
    }

    /// Waits for a reason to look, and says how deep. `None` when the session ends.
    async fn next(&mut self, session: &Session, configs: &mut Configs, config: &mut Arc<HostConfig>) -> Option<Depth> {
        tokio::select! {
            () = session.attention.notified() => Some(Depth::Stale),
            () = session.nudged.notified() => {
                session.look_at_all_domains();
                Some(Depth::Refresh)
            }
            _ = configs.changed() => {
                let previous = mem::replace(config, configs.borrow_and_update().clone()?);
                session.state.lock().storage_is_stale = true;
                Some(if previous.images == config.images && previous.pools == config.pools { Depth::Stale } else { Depth::Refresh })
            }
            () = sleep_until(self.resync) => {
                self.resync = Instant::now() + RESYNC_EVERY;
                self.turn += 1;
                if self.refresh > Instant::now() && !awaits_a_pool(session) {
                    return Some(Depth::Resync);
                }
                self.refresh = Instant::now() + REFRESH_EVERY;
                Some(Depth::Refresh)
            }
        }
    }
}

/// Only a refresh shows that a full pool has room again, or starts one that a refresh stopped.
fn awaits_a_pool(session: &Session) -> bool {
    let link = session.link();
    let mut domains = link.inventory().into_iter().flat_map(|inventory| inventory.domains.values());
    domains.any(|domain| domain.cause == Some(StopCause::DiskError)) || !session.stopped_pools.lock().is_empty()
}

fn request(session: &Session, depth: Depth, known: Arc<Inventory>, config: &Arc<HostConfig>) -> Request {
    Request {
        depth,
        turn: 0,
        reads_storage: false,
        stale: BTreeSet::new(),
        known,
        config: config.clone(),
        stopped_pools: session.stopped_pools.clone(),
        is_leader: session.shared.is_leader.clone(),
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
    Some(Request { reads_storage, stale, ..request(session, depth, known, config) })
}

/// Gives what was found in the pools, if they were looked at.
fn merge(session: &Session, findings: Findings) -> Option<Storage> {
    let mut notices = Vec::new();
    let mut state = session.state.lock();
    for (uuid, domain) in findings.domains {
        if state.overtaken.contains(&uuid) {
            state.stale.insert(uuid);
        } else if state.record_domain(uuid, domain) {
            notices.push(Notice::Domain(uuid));
        }
    }
    let storage = findings.storage.filter(|_| state.link.inventory().is_some());
    if let Some(found) = &storage {
        notices.extend(state.record_storage(found));
    }
    if state.stale.iter().any(|uuid| !state.busy.contains_key(uuid)) {
        session.attention.notify_one();
    }
    drop(state);
    for notice in notices {
        session.notify(notice);
    }
    storage
}

/// Removes the logs that were stray at the last refresh too, and gives those that are now.
fn remove_stray_logs(session: &Arc<Session>, logs: &[String], stray_before: &BTreeSet<String>) -> BTreeSet<String> {
    let link = session.link();
    let Some(inventory) = link.inventory() else { return BTreeSet::new() };
    let stray = logs::strays(logs, inventory);
    for name in stray.intersection(stray_before) {
        let log = VolumeRef { pool: LOG_POOL.to_owned(), name: name.clone() };
        let (session, host_uuid) = (session.clone(), inventory.facts.uuid);
        let is_leader = session.shared.is_leader.clone();
        let delete = move |host: &dyn Hypervisor| is_leader().then(|| host.delete_volume(&log));
        tokio::spawn(async move { session.run(host_uuid, Lane::Storage, None, delete).await });
    }
    stray
}
