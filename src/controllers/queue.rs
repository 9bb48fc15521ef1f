//! A controller's work queue: no key is queued twice or worked on twice at once, and failures back off per key.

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

use super::api_server::is_stale;
use super::controller::{Controller, Urgency, Wakeups};
use super::metrics::Metrics;
use super::trigger::Trigger;
use crate::model::{Key, backoff};

/// A status that sums up many machines is written a few times a second at most, however fast they change.
const GATHER_FOR: Duration = Duration::from_millis(200);
/// This is added for each other summary that waits, so that a large fleet's take no more of the API server than a small one's.
const GATHER_FOR_EACH: Duration = Duration::from_millis(50);
/// The delay queue and its timer each round up to a millisecond, so only a time this long ago is due at once.
const TIMER_ROUNDING: Duration = Duration::from_millis(2);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

type Requests = mpsc::UnboundedReceiver<ScheduleRequest<Key>>;

/// A controller with the keys that are due for a pass.
pub(super) struct Queue<C> {
    controller: C,
    sender: mpsc::UnboundedSender<ScheduleRequest<Key>>,
    summaries: Mutex<HashSet<Key>>,
}

impl<C: Controller> Queue<C> {
    /// Gives the queue, and what [`Self::serve`] needs.
    pub(super) fn new(controller: C) -> (Arc<Self>, Requests) {
        let (sender, requests) = mpsc::unbounded();
        (Arc::new(Self { controller, sender, summaries: Mutex::default() }), requests)
    }

    /// Queues the keys that the controller wants to look at after `trigger`.
    pub(super) fn show(&self, trigger: &Trigger) {
        let mut wakeups = Wakeups::default();
        self.controller.watch(trigger, &mut wakeups);
        for (key, urgency) in wakeups.0 {
            match urgency {
                Urgency::Now => self.wake_at(key, Instant::now() - TIMER_ROUNDING),
                Urgency::Soon => self.wake_at(key, Instant::now() + GATHER_FOR),
                Urgency::Summary => self.wake_summary(key),
            }
        }
    }

    fn wake_summary(&self, key: Key) {
        let mut summaries = self.summaries.lock();
        let others = u32::try_from(summaries.len()).unwrap_or(u32::MAX);
        if summaries.insert(key.clone()) {
            self.wake_at(key, Instant::now() + GATHER_FOR + GATHER_FOR_EACH * others);
        }
    }

    fn wake_at(&self, key: Key, run_at: Instant) {
        let _ = self.sender.unbounded_send(ScheduleRequest { message: key, run_at });
    }

    /// Runs the passes that are due, up to `most_at_once` side by side. It returns only if one has panicked.
    pub(super) async fn serve(self: Arc<Self>, requests: Requests, most_at_once: usize, metrics: Metrics) {
        let controller = C::NAME;
        let mut due = pin!(scheduler(requests));
        let mut running = HashSet::new();
        let mut failures: HashMap<Key, usize> = HashMap::new();
        let mut passes = JoinSet::new();
        loop {
            let has_room = running.len() < most_at_once;
            let mut startable = due.as_mut().hold_unless(|key| !running.contains(key));
            tokio::select! {
                // It is not asked when there is no room, since it would search all the keys that it holds back.
                Some(key) = startable.next(), if has_room => {
                    running.insert(key.clone());
                    self.summaries.lock().remove(&key);
                    let span = tracing::error_span!("reconcile", controller, object = %key);
                    let queue = self.clone();
                    passes.spawn(async move {
                        let began = Instant::now();
                        let result = queue.controller.reconcile(key.clone()).instrument(span).await;
                        (key, began, result)
                    });
                }
                Some(ended) = passes.join_next() => {
                    let Ok((key, began, result)) = ended else { return };
                    running.remove(&key);
                    let is_fault = result.as_ref().is_err_and(|error| !is_stale(error));
                    metrics.count_reconcile(controller, began.elapsed(), is_fault);
                    match result {
                        Ok(recheck) => {
                            failures.remove(&key);
                            if let Some(due) = recheck {
                                self.wake_at(key, due.into());
                            }
                        }
                        Err(error) => {
                            if is_fault {
                                tracing::warn!(controller, object = %key, "will try again: {error:#}");
                            }
                            let count = failures.entry(key.clone()).or_default();
                            *count += 1;
                            self.wake_at(key, Instant::now() + backoff(FIRST_RETRY, LONGEST_RETRY, *count));
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::registry::Registry;
    use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::controllers::controller::Reconciled;

    const PASS: Duration = Duration::from_secs(1);

    /// Its passes take a second of paused time, and fail for the key `bad`.
    struct Recorder(UnboundedSender<(String, Instant)>);

    impl Controller for Recorder {
        const NAME: &'static str = "recorder";

        fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
            if let Trigger::Verdict(key) = trigger {
                wakeups.now([key.clone()]);
            }
        }

        async fn reconcile(&self, key: Key) -> Reconciled {
            self.0.send((key.name.clone(), Instant::now())).unwrap();
            sleep(PASS).await;
            anyhow::ensure!(key.name != "bad", "it is bad");
            Ok(None)
        }
    }

    fn start(most_at_once: usize) -> (impl Fn(&str), UnboundedReceiver<(String, Instant)>) {
        let (sender, passes) = unbounded_channel();
        let (queue, requests) = Queue::new(Recorder(sender));
        tokio::spawn(queue.clone().serve(requests, most_at_once, Metrics::register(&mut Registry::default())));
        (move |name: &str| queue.show(&Trigger::Verdict(Key::global(name))), passes)
    }

    #[tokio::test(start_paused = true)]
    async fn triggers_during_a_pass_bring_exactly_one_more_after_it() {
        let (wake, mut passes) = start(8);
        wake("a");
        let (_, first) = passes.recv().await.unwrap();
        wake("a");
        wake("a");
        let (_, second) = passes.recv().await.unwrap();
        assert!(second >= first + PASS);
        assert!(timeout(Duration::from_secs(3600), passes.recv()).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_fails_backs_off_and_leaves_room_for_others() {
        let (wake, mut passes) = start(1);
        wake("bad");
        let mut times = Vec::new();
        for _ in 0..12 {
            times.push(passes.recv().await.unwrap().1);
        }
        assert!(times[1] - times[0] < 2 * PASS);
        assert!(times[11] - times[10] >= LONGEST_RETRY);
        wake("good");
        assert_eq!(passes.recv().await.unwrap().0, "good");
    }
}
