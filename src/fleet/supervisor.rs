//! Keeps one host connected and its snapshot current.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::config::HostConfig;
use super::connection::{Connection, silence};
use super::images::copies::Copies;
use super::notice::Notice;
use super::schedule::{RESYNC_EVERY, Schedule};
use super::session::Session;
use super::sessions::Sessions;
use super::snapshot::put_storage;
use super::stray_logs::StrayLogs;
use super::survey::{Depth, Findings, Request, Storage};
use crate::hypervisor::Endpoint;
use crate::model::{Inventory, Link, LinkProblem, backoff};

const FIRST_RECONNECT_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY_AFTER_SILENCE: Duration = Duration::from_secs(5);
/// Hosts ban a client that keeps offering a wrong key.
const MAX_DELAY_AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// A host that is passed over gets no machine with which to show that it has been repaired.
const FORGET_FAILURES_AFTER: Duration = Duration::from_secs(600);

/// This says why a connection that had no problem is no longer served.
enum End {
    SessionEnded,
    NeedsNewConnection,
}

/// Serves the session until it ends, and begins anew whenever its endpoint changes.
pub(super) async fn supervise(session: Arc<Session>, sessions: Arc<Sessions>) {
    let mut configs = session.config.subscribe();
    let mut copies = Copies::new(session.clone(), sessions);
    loop {
        let Some(config) = configs.borrow_and_update().clone() else { break };
        let serve = async {
            match &config.endpoint {
                Ok(endpoint) => stay_connected(&session, endpoint, &mut copies).await,
                Err(problem) => session.go_down(problem.clone()),
            }
            pending::<()>().await;
        };
        let ends_this_endpoint = |next: &Option<Arc<HostConfig>>| match next {
            Some(next) => next.endpoint != config.endpoint,
            None => true,
        };
        tokio::select! {
            () = serve => {}
            _ = configs.wait_for(ends_this_endpoint) => {}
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
        // Only attempts that fail quickly lengthen the delay.
        if began.elapsed() > RESYNC_EVERY {
            failures = 0;
        }
        failures += 1;
        let max_delay = if problem.is_silence { MAX_DELAY_AFTER_SILENCE } else { MAX_DELAY_AFTER_REFUSAL };
        session.go_down(problem);
        let delay = backoff(FIRST_RECONNECT_DELAY, max_delay, failures);
        let _ = timeout(delay, session.nudged.notified()).await;
    }
}

async fn connect_and_serve(
    session: &Arc<Session>,
    endpoint: &Endpoint,
    copies: &mut Copies,
) -> Result<End, LinkProblem> {
    let connection = Connection::open(session, endpoint).await?;

    let mut configs = session.config.subscribe();
    let Some(config) = configs.borrow_and_update().clone() else { return Ok(End::SessionEnded) };
    let findings = connection.survey(session, first_request(session, &connection, config.clone())).await?;
    let storage = go_up(session, &connection, findings);
    copies.converge(&config, &storage.copies, Depth::Refresh);

    serve(session, &connection, Schedule::start(configs, config), copies).await
}

/// Surveys the host whenever the schedule says so, and acts on what is found.
async fn serve(
    session: &Arc<Session>,
    connection: &Connection,
    mut schedule: Schedule,
    copies: &mut Copies,
) -> Result<End, LinkProblem> {
    let mut stray_logs = StrayLogs::default();
    while let Some(depth) = schedule.next(session).await {
        if connection.is_closed() {
            return Err(silence("the connection closed: libvirt stopped, or no longer answers"));
        }
        let request = next_request(session, &schedule, depth)?;
        if request.is_empty() {
            continue;
        }
        let findings = connection.survey(session, request).await?;
        if needs_new_connection(session, &findings) {
            return Ok(End::NeedsNewConnection);
        }
        if let Some(storage) = record(session, findings) {
            copies.converge(&schedule.config, &storage.copies, depth);
            if depth == Depth::Refresh {
                stray_logs.sweep(session, &storage.logs);
            }
        }
        session.forget_failures(FORGET_FAILURES_AFTER);
    }
    Ok(End::SessionEnded)
}

fn first_request(session: &Session, connection: &Connection, config: Arc<HostConfig>) -> Request {
    Request {
        depth: Depth::Refresh,
        resyncs: 0,
        reads_storage: true,
        stale: BTreeSet::new(),
        known: Arc::new(Inventory { facts: connection.facts.clone(), ..Inventory::default() }),
        config,
        stopped_pools: session.stopped_pools.clone(),
        is_leader: session.shared.is_leader.clone(),
    }
}

/// Takes what is stale into a request. It fails if the host was reported as down while the last survey ran.
fn next_request(session: &Session, schedule: &Schedule, depth: Depth) -> Result<Request, LinkProblem> {
    let mut state = session.state.lock();
    let Link::Up(known) = state.link().clone() else { return Err(silence("libvirt answered too late")) };
    let stale = state.begin_survey(depth);
    Ok(Request {
        depth,
        resyncs: schedule.resyncs,
        reads_storage: stale.storage,
        stale: stale.domains,
        known,
        config: schedule.config.clone(),
        stopped_pools: session.stopped_pools.clone(),
        is_leader: session.shared.is_leader.clone(),
    })
}

/// Makes the first survey of a connection the host's snapshot, and returns what it found in the pools.
fn go_up(session: &Session, connection: &Connection, findings: Findings) -> Storage {
    tracing::info!(host = session.name(), libvirt = connection.facts.version_text(), "host is connected");
    let mut inventory = Inventory { facts: connection.facts.clone(), ..Inventory::default() };
    for (uuid, domain) in findings.domains {
        if let Some(domain) = domain {
            inventory.domains.insert(uuid, Arc::new(domain));
        }
    }
    let storage = findings.storage.unwrap_or_default();
    put_storage(&mut inventory, &storage);
    session.state.lock().go_up(connection.host.clone(), inventory);
    session.has_work.notify_one();
    session.notify(Notice::Link);
    storage
}

/// A modular daemon never reopens its link to another that has restarted, so only a new connection gets an answer.
fn needs_new_connection(session: &Session, findings: &Findings) -> bool {
    let Some(storage) = &findings.storage else { return false };
    session.link().inventory().is_some_and(|known| storage.is_newly_refused(known))
}

/// Puts a survey's findings in the snapshot. Returns what it found in the pools, if it read them and the host is up.
fn record(session: &Session, findings: Findings) -> Option<Storage> {
    let mut state = session.state.lock();
    let mut notices = state.record_surveyed_domains(findings.domains);
    if let Some(storage) = &findings.storage {
        notices.extend(state.record_storage(storage));
    }
    if state.has_idle_stale_domain() {
        session.has_work.notify_one();
    }
    let is_up = state.link().inventory().is_some();
    drop(state);
    for notice in notices {
        session.notify(notice);
    }
    if is_up { findings.storage } else { None }
}
