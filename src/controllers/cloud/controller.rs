//! Starts a cluster's round when one is due, and publishes what is amiss.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Client;
use parking_lot::Mutex;
use tracing::Instrument;

use super::round::{Done, Outcome, REPAIR_EVERY, Round, Wanted};
use crate::api::Object;
use crate::api::capi;
use crate::api::latest::LibvirtMachine;
use crate::cache::{Change, IndexKey};
use crate::controllers::api_server::is_stale;
use crate::controllers::claims;
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::published::{Published, Publisher};
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::fleet::Notice;
use crate::model::{Key, backoff};

const POLL_EVERY: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A cluster that asks for no duty may have no API server that the manager can reach at all.
const LONGEST_RETRY_OF_MARKS: Duration = Duration::from_secs(120);
const MOST_FAULTS_NAMED: usize = 3;
const LONGEST_FAULT: usize = 400;

/// What is remembered of one cluster.
struct State {
    /// The last round was made for this.
    wanted: Option<Wanted>,
    /// A round that runs has taken this.
    done: Option<Done>,
    done_since: Instant,
    next_at: Option<Instant>,
    failures: usize,
}

struct Shared {
    services: Arc<Services>,
    states: Mutex<HashMap<Key, State>>,
    faults: Publisher<String>,
}

/// Does a cloud's duties for workload clusters. Its keys name Clusters.
pub(crate) struct CloudController {
    shared: Arc<Shared>,
    management: Client,
}

impl Controller for CloudController {
    const NAME: &'static str = "cloud";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        let cache = &self.shared.services.cache;
        let clusters_of =
            |machines: Vec<Arc<LibvirtMachine>>| machines.into_iter().filter_map(|machine| cache.cluster_of(&machine));
        match trigger {
            Trigger::Round(cluster) => wakeups.now([cluster.clone()]),
            Trigger::Object(Change::Cluster(delta)) => wakeups.soon([delta.key()]),
            Trigger::Object(Change::LibvirtCluster(delta)) => {
                wakeups.soon(delta.versions().filter_map(|object| object.capi_owner("Cluster")));
            }
            Trigger::Object(Change::OwnerMachine(delta)) if delta.differs(|owner| &owner.status.node_ref) => {
                wakeups.soon(delta.versions().map(|owner| owner.cluster()));
            }
            Trigger::Object(Change::LibvirtMachine(delta))
                if delta.differs(|machine| (&machine.spec, &machine.metadata.annotations)) =>
            {
                wakeups.soon(delta.versions().filter_map(|machine| cache.cluster_of(machine)));
            }
            Trigger::Object(change) => {
                let claimants = claims::claimants_affected_by(cache, change);
                wakeups.soon(claimants.iter().filter_map(|key| cache.clusters.get(key)?.capi_owner("Cluster")));
            }
            Trigger::Snapshot(_, Notice::Domain(uuid)) => {
                wakeups.soon(clusters_of(cache.machines.find(&IndexKey::Domain(*uuid))))
            }
            Trigger::Snapshot(host, Notice::Link) => wakeups.soon(clusters_of(cache.machines_on(host))),
            _ => {}
        }
    }

    async fn reconcile(&self, cluster: Key) -> Reconciled {
        let services = &self.shared.services;
        let owner = services.cache.capi_clusters.get(&cluster);
        let object = services.cache.infrastructure_of(&cluster).filter(|object| {
            services.passes_filter(&**object) && !object.is_deleting() && !capi::is_paused(&**object, owner.as_deref())
        });
        let wanted = object.as_ref().map(|object| Wanted::of(services, &cluster, object));
        let (Some(object), Some(wanted)) = (object, wanted.filter(|wanted| !wanted.is_nothing())) else {
            self.shared.forget(&cluster);
            return Ok(None);
        };

        let now = services.now();
        let mut states = self.shared.states.lock();
        let fresh = || State { wanted: None, done: Some(Done::default()), done_since: now, next_at: None, failures: 0 };
        let state = states.entry(cluster.clone()).or_insert_with(fresh);
        if state.wanted.as_ref() == Some(&wanted) && state.next_at.is_none_or(|due| now < due) {
            return Ok(state.next_at);
        }
        let Some(mut done) = state.done.take() else { return Ok(None) };
        if wanted.asks_for_any() && now >= state.done_since + REPAIR_EVERY {
            (done, state.done_since) = (Done::default(), now);
        }
        state.wanted = Some(wanted.clone());
        state.next_at = None;
        let round = Round { services: services.clone(), management: self.management.clone(), cluster, object, wanted };
        let shared = self.shared.clone();
        let run = async move {
            let outcome = round.run(&mut done).await;
            shared.finish(&round, done, &outcome);
        };
        tokio::spawn(run.in_current_span());
        Ok(None)
    }
}

impl CloudController {
    pub(crate) fn new(services: Arc<Services>, management: Client) -> Self {
        Self { shared: Arc::new(Shared { services, states: Mutex::default(), faults: Publisher::new() }), management }
    }

    /// Gives what is amiss with each Cluster's duties.
    pub(crate) fn faults(&self) -> Published<String> {
        self.shared.faults.reader()
    }
}

impl Shared {
    fn finish(&self, round: &Round, done: Done, outcome: &Outcome) {
        let wanted = &round.wanted;
        let now = self.services.now();
        let mut failures = 0;
        if let Some(state) = self.states.lock().get_mut(&round.cluster) {
            failures = if outcome.errors.is_empty() { 0 } else { state.failures + 1 };
            let wait = match failures {
                0 if wanted.needs_polling() => Some(POLL_EVERY),
                0 => wanted.asks_for_any().then_some(REPAIR_EVERY),
                _ => Some(backoff(
                    FIRST_RETRY,
                    if wanted.asks_for_any() { LONGEST_RETRY } else { LONGEST_RETRY_OF_MARKS },
                    failures,
                )),
            };
            state.failures = failures;
            state.next_at = wait.map(|wait| now + wait);
            state.done = Some(done);
        }
        let mut faults = outcome.faults.clone();
        for error in outcome.errors.iter().filter(|error| !is_stale(error) || failures > 1) {
            tracing::debug!("{error:#}");
            // A cluster does not answer before its first Node has joined.
            if wanted.asks_for_any() && wanted.has_nodes() {
                faults.push(format!("{error:#}"));
            }
        }
        self.publish(&round.cluster, summary(&faults));
        self.services.triggers.send(Trigger::Round(round.cluster.clone()));
    }

    /// A round that runs is waited for, so that there are never two. Its end brings another pass.
    fn forget(&self, cluster: &Key) {
        let mut states = self.states.lock();
        if states.get(cluster).is_some_and(|state| state.done.is_some()) {
            states.remove(cluster);
            self.publish(cluster, None);
        }
    }

    fn publish(&self, cluster: &Key, faults: Option<String>) {
        if self.faults.get(cluster) == faults {
            return;
        }
        match faults {
            Some(faults) => self.faults.set(cluster.clone(), faults),
            None => self.faults.remove(cluster),
        }
        self.services.triggers.send(Trigger::Workload(cluster.clone()));
    }
}

fn summary(faults: &[String]) -> Option<String> {
    let mut named: Vec<String> =
        faults.iter().take(MOST_FAULTS_NAMED).map(|fault| fault.chars().take(LONGEST_FAULT).collect()).collect();
    if faults.len() > MOST_FAULTS_NAMED {
        named.push(format!("and {} more", faults.len() - MOST_FAULTS_NAMED));
    }
    (!named.is_empty()).then(|| named.join("; "))
}
