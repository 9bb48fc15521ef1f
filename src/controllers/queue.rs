//! A work queue for each kind: no key is queued twice or worked on twice at once, and failures back off per key.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use super::{Context, Queues, Reconciled, write};
use crate::model::{Key, backoff};

/// A status that sums up many machines is written a few times a second at most, however fast they change.
const GATHER_FOR: Duration = Duration::from_millis(200);
/// More for each other object that waits, so that a large fleet's summaries take no more of the API server than a small one's.
const GATHER_FOR_EACH: Duration = Duration::from_millis(50);

pub struct Queue {
    sender: mpsc::UnboundedSender<ScheduleRequest<Key>>,
    receiver: Mutex<Option<mpsc::UnboundedReceiver<ScheduleRequest<Key>>>>,
    gathering: Mutex<HashSet<Key>>,
}

impl Default for Queue {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded();
        Self { sender, receiver: Mutex::new(Some(receiver)), gathering: Mutex::default() }
    }
}

impl Queue {
    pub fn wake(&self, key: Key) {
        self.wake_at(key, Instant::now());
    }

    pub fn wake_soon(&self, key: Key) {
        let mut gathering = self.gathering.lock();
        let others = u32::try_from(gathering.len()).unwrap_or(u32::MAX);
        if gathering.insert(key.clone()) {
            self.wake_at(key, Instant::now() + GATHER_FOR + GATHER_FOR_EACH * others);
        }
    }

    pub fn wake_all(&self, keys: Vec<Key>) {
        keys.into_iter().for_each(|key| self.wake_at(key, Instant::now() + GATHER_FOR));
    }

    fn wake_at(&self, key: Key, run_at: Instant) {
        let _ = self.sender.unbounded_send(ScheduleRequest { message: key, run_at });
    }
}

pub async fn serve<Pass: Future<Output = Reconciled> + Send + 'static>(
    context: Arc<Context>,
    controller: &'static str,
    queue: fn(&Queues) -> &Queue,
    reconcile: fn(Arc<Context>, Key) -> Pass,
) {
    let queue = queue(&context.queues);
    let Some(requests) = queue.receiver.lock().take() else { return };
    let mut due = pin!(scheduler(requests));
    let (mut running, mut failures, mut passes) = (HashSet::new(), HashMap::new(), JoinSet::new());
    loop {
        let has_room = running.len() < context.settings.max_concurrent_reconciles;
        let mut startable = due.as_mut().hold_unless(|key| !running.contains(key));
        tokio::select! {
            // Not asked when full, since it would search all the keys that it holds back, each time.
            Some(key) = startable.next(), if has_room => {
                running.insert(key.clone());
                queue.gathering.lock().remove(&key);
                let pass = reconcile(context.clone(), key.clone()).instrument(tracing::error_span!("reconcile", controller, object = %key));
                passes.spawn(async move { (key, Instant::now(), pass.await) });
            }
            Some(ended) = passes.join_next() => {
                let Ok((key, began, result)) = ended else { return };
                running.remove(&key);
                let is_fault = result.as_ref().is_err_and(|error| !write::is_stale(error));
                context.metrics.count_reconcile(controller, began.elapsed(), is_fault);
                match result {
                    Ok(recheck) => {
                        failures.remove(&key);
                        recheck.into_iter().for_each(|at| queue.wake_at(key.clone(), at.into()));
                    }
                    Err(error) => {
                        if is_fault {
                            tracing::warn!(controller, object = %key, "will try again: {error:#}");
                        }
                        let count = failures.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1);
                        queue.wake_at(key, Instant::now() + backoff(Duration::from_millis(100), Duration::from_secs(30), *count));
                    }
                }
            }
        }
    }
}
