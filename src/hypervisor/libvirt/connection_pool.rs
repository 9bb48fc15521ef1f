//! Connections to one daemon, each carrying one call at a time.
//!
//! A call may hang for as long as a guest is frozen, and a daemon serves only a few calls of one client
//! at once. So a caller that finds no connection free gets a new one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::{Condvar, Mutex};
use tokio_util::sync::CancellationToken;

use crate::hypervisor::error::{HostError, HostResult};
use crate::hypervisor::event::{EventSink, HostEvent};
use crate::model::{LinkProblem, LinkProblemKind, backoff};

/// sshd turns clients away when ten are logging in.
const MAX_OPENING: usize = 3;
const MIN_CONNECTIONS: usize = 3;
/// This is longer than the pause between two surveys, so that a host at rest sees no logins.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// A connection that a pool can hold.
pub(super) trait Pooled: Send + 'static {
    /// Returns whether the connection is still open, without asking the host.
    fn is_alive(&self) -> bool;
}

/// An opener makes a connection that ends when the token is cancelled.
type Opener<C> = dyn Fn(Option<EventSink>, &CancellationToken) -> Result<C, LinkProblem> + Send + Sync;

/// A pool holds the connections to one daemon.
///
/// One broken connection ends them all, and every call on them, since events may have been lost.
pub(super) struct ConnectionPool<C: Pooled>(Arc<Shared<C>>);

/// What the pool shares with the threads that open connections, and with the sink of its events.
struct Shared<C> {
    open: Box<Opener<C>>,
    events: Option<EventSink>,
    closer: CancellationToken,
    state: Mutex<State<C>>,
    changed: Condvar,
}

/// A connection in the pool.
struct Member<C> {
    connection: C,
    /// The first connection carries the events, and is kept to the end.
    is_first: bool,
    last_used: Instant,
}

struct State<C> {
    /// The one that was used last is at the end and is taken first, so that the others can grow old.
    idle: Vec<Member<C>>,
    busy: usize,
    opening: usize,
    /// These callers wait, in the order in which they came.
    queue: VecDeque<thread::ThreadId>,
    /// A daemon that takes no more clients is served through those that it has, and asked again later.
    refusals: usize,
    next_opening: Instant,
    /// Once the pool has ended, every call fails with this error.
    broken: Option<HostError>,
}

impl<C: Pooled> ConnectionPool<C> {
    /// Opens the first connection. Others are opened as calls need them.
    pub(super) fn open(
        events: Option<EventSink>,
        open: impl Fn(Option<EventSink>, &CancellationToken) -> Result<C, LinkProblem> + Send + Sync + 'static,
    ) -> Result<Self, LinkProblem> {
        let state = State {
            idle: Vec::new(),
            busy: 0,
            opening: 0,
            queue: VecDeque::new(),
            refusals: 0,
            next_opening: Instant::now(),
            broken: None,
        };
        let shared = Arc::new(Shared {
            open: Box::new(open),
            events,
            closer: CancellationToken::new(),
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        let connection = (shared.open)(shared.sink(), &shared.closer)?;
        shared.state.lock().idle.push(Member { connection, is_first: true, last_used: Instant::now() });
        Ok(Self(shared))
    }

    /// Runs `call` on a connection that no other call is using.
    pub(super) fn call<T>(&self, _name: &str, call: impl FnOnce(&C) -> HostResult<T>) -> HostResult<T> {
        let member = self.0.take()?;
        let result = call(&member.connection);
        if let Err(error @ HostError::Disconnected(_)) = result {
            return Err(self.0.end(error));
        }
        self.0.give_back(member);
        result
    }
}

impl<C: Pooled> Drop for ConnectionPool<C> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.broken = Some(HostError::Disconnected("the connection was closed".into()));
        // No call is in flight, so the connections may say goodbye, unless one is still being opened.
        if state.opening > 0 {
            self.0.closer.cancel();
        }
        let idle = mem::take(&mut state.idle);
        drop(state);
        drop(idle);
    }
}

impl<C: Pooled> Shared<C> {
    /// Passes the first connection's events on, and ends the pool when that one closes.
    fn sink(self: &Arc<Self>) -> Option<EventSink> {
        let events = self.events.clone()?;
        let pool = Arc::downgrade(self);
        Some(Arc::new(move |event| {
            if event != HostEvent::Closed {
                events(event);
            } else if let Some(pool) = pool.upgrade() {
                let cause = "the connection closed: libvirt stopped, or no longer answers";
                pool.end(HostError::Disconnected(cause.into()));
            }
        }))
    }

    /// Ends the pool, and returns the first cause, since all later ones follow from it.
    fn end(&self, cause: HostError) -> HostError {
        let mut state = self.state.lock();
        if let Some(first_cause) = &state.broken {
            return first_cause.clone();
        }
        state.broken = Some(cause.clone());
        let idle = mem::take(&mut state.idle);
        drop(state);
        self.closer.cancel();
        drop(idle);
        self.changed.notify_all();
        if let Some(events) = &self.events {
            events(HostEvent::Closed);
        }
        cause
    }

    /// Waits for the caller's turn and for an idle connection, and has more opened meanwhile.
    fn take(self: &Arc<Self>) -> HostResult<Member<C>> {
        let caller = thread::current().id();
        let mut state = self.state.lock();
        state.queue.push_back(caller);
        loop {
            if let Some(error) = &state.broken {
                return Err(error.clone());
            }
            if state.queue.front() == Some(&caller)
                && let Some(member) = state.idle.pop()
            {
                // A spare connection that died unused has lost nothing.
                if !member.is_first && !member.connection.is_alive() {
                    continue;
                }
                state.queue.pop_front();
                state.busy += 1;
                self.changed.notify_all();
                return Ok(member);
            }
            let shortfall = state.queue.len().saturating_sub(state.idle.len());
            let next_opening = state.next_opening;
            if next_opening > Instant::now() {
                self.changed.wait_until(&mut state, next_opening);
            } else if state.opening < shortfall.min(MAX_OPENING) {
                self.begin_opening(&mut state);
            } else {
                self.changed.wait(&mut state);
            }
        }
    }

    /// Opens a connection on a thread of its own, since one that comes free may serve the caller sooner.
    fn begin_opening(self: &Arc<Self>, state: &mut State<C>) {
        let pool = self.clone();
        match thread::Builder::new().name("libvirt-open".into()).spawn(move || pool.open_another()) {
            Ok(_) => state.opening += 1,
            Err(_) => state.note_refusal(LinkProblemKind::Unreachable),
        }
    }

    fn open_another(&self) {
        let opened = (self.open)(None, &self.closer);
        let mut state = self.state.lock();
        state.opening -= 1;
        match opened {
            _ if state.broken.is_some() => {}
            Ok(connection) => {
                state.refusals = 0;
                state.idle.push(Member { connection, is_first: false, last_used: Instant::now() });
            }
            Err(problem) => {
                tracing::debug!("cannot open a further connection to a host: {}", problem.message);
                state.note_refusal(problem.kind);
            }
        }
        self.changed.notify_all();
    }

    fn give_back(&self, mut member: Member<C>) {
        let now = Instant::now();
        member.last_used = now;
        let mut state = self.state.lock();
        state.busy -= 1;
        if state.broken.is_none() {
            state.idle.push(member);
        }
        let surplus = state.remove_surplus(now);
        drop(state);
        self.changed.notify_all();
        drop(surplus);
    }
}

impl<C> State<C> {
    fn note_refusal(&mut self, kind: LinkProblemKind) {
        // Hosts ban a client that keeps offering a wrong key.
        let max_seconds = if kind == LinkProblemKind::Unreachable { 10 } else { 60 };
        self.refusals += 1;
        let delay = backoff(Duration::from_millis(500), Duration::from_secs(max_seconds), self.refusals);
        self.next_opening = Instant::now() + delay;
    }

    /// Takes out the connections that have long been idle, for the caller to drop outside the lock.
    fn remove_surplus(&mut self, now: Instant) -> Vec<Member<C>> {
        let surplus = (self.idle.len() + self.busy).saturating_sub(MIN_CONNECTIONS);
        let is_unused = |member: &mut Member<C>| !member.is_first && now - member.last_used >= IDLE_TIMEOUT;
        self.idle.extract_if(.., is_unused).take(surplus).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::{Barrier, mpsc};

    use super::*;

    struct Fake {
        number: usize,
        closer: CancellationToken,
    }

    impl Pooled for Fake {
        fn is_alive(&self) -> bool {
            !self.closer.is_cancelled()
        }
    }

    impl Fake {
        fn hang(&self) -> HostResult<()> {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(self.closer.cancelled());
            Err(HostError::Disconnected("end of file".into()))
        }
    }

    /// `admit` is given each opening's number, from 0.
    fn pool(events: Option<EventSink>, admit: impl Fn(usize) -> bool + Send + Sync + 'static) -> ConnectionPool<Fake> {
        let count = AtomicUsize::new(0);
        let open = move |_, closer: &CancellationToken| {
            let number = count.fetch_add(1, Ordering::Relaxed);
            if admit(number) {
                Ok(Fake { number, closer: closer.child_token() })
            } else {
                Err(LinkProblem::new(LinkProblemKind::Unreachable, "too many clients"))
            }
        };
        ConnectionPool::open(events, open).unwrap()
    }

    /// Returns only if all the calls were in flight together.
    fn call_at_once(pool: &ConnectionPool<Fake>, calls: usize) {
        let together = Barrier::new(calls);
        thread::scope(|scope| {
            for _ in 0..calls {
                scope.spawn(|| pool.call("", |_| Ok(together.wait())).unwrap());
            }
        });
    }

    #[test]
    fn twelve_calls_get_a_connection_each_and_three_are_opened_at_once() {
        let first_three = Barrier::new(3);
        let opening = AtomicUsize::new(0);
        let most_opening = Arc::new(AtomicUsize::new(0));
        let most = most_opening.clone();
        let pool = pool(None, move |number| {
            most.fetch_max(opening.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            if (1..=3).contains(&number) {
                first_three.wait();
            }
            opening.fetch_sub(1, Ordering::SeqCst);
            true
        });
        call_at_once(&pool, 12);
        assert_eq!(most_opening.load(Ordering::SeqCst), 3);
        assert_eq!(pool.0.state.lock().idle.len(), 12);
    }

    #[test]
    fn a_call_that_waits_behind_a_hung_one_outlasts_a_refusal() {
        call_at_once(&pool(None, |number| number != 1), 2);
    }

    #[test]
    fn unused_connections_are_closed_down_to_three_and_the_first_stays() {
        let pool = pool(None, |_| true);
        call_at_once(&pool, 8);
        let mut state = pool.0.state.lock();
        state.idle.sort_by_key(|member| member.connection.number);
        assert_eq!(state.remove_surplus(Instant::now()).len(), 0);
        assert_eq!(state.remove_surplus(Instant::now() + IDLE_TIMEOUT).len(), 5);
        assert_eq!(state.idle.iter().map(|member| member.connection.number).collect::<Vec<_>>(), [0, 6, 7]);
    }

    #[test]
    fn a_spare_connection_that_died_unused_is_passed_over() {
        let pool = pool(None, |_| true);
        call_at_once(&pool, 2);
        let mut state = pool.0.state.lock();
        state.idle.sort_by_key(|member| member.connection.number);
        state.idle[1].connection.closer.cancel();
        drop(state);
        assert_eq!(pool.call("", |fake| Ok(fake.number)), Ok(0));
    }

    #[test]
    fn one_broken_connection_ends_every_call_and_is_reported_once() {
        let (sender, events) = mpsc::channel();
        let pool = pool(Some(Arc::new(move |event| sender.send(event).unwrap())), |_| true);
        let broken = Err(HostError::Disconnected("no keepalive".into()));
        let in_flight = Barrier::new(5);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let hang = |fake: &Fake| {
                        in_flight.wait();
                        fake.hang()
                    };
                    assert_eq!(pool.call("", hang), broken);
                });
            }
            in_flight.wait();
            assert_eq!(pool.call("", |_| broken.clone()), broken);
        });
        assert_eq!(pool.call("", |_| Ok(())), broken);
        assert_eq!(events.try_iter().collect::<Vec<_>>(), [HostEvent::Closed]);
    }
}
