//! Connections to one daemon, each carrying one call at a time.
//!
//! When a keepalive fails, libvirt's client wakes only one of the calls in flight on that connection.
//! The others sleep until the socket stirs, which after a power cut is never.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::connect::connect;
use super::daemon::Daemon;
use crate::hypervisor::*;

/// A daemon that takes no more clients is served through those that it has.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(60);

/// There are never more than the callers that have waited at once.
pub struct Lines(Arc<Shared>);

struct Shared {
    endpoint: Endpoint,
    events: Option<EventSink>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<Daemon>,
    is_opening: bool,
    refused_at: Option<Instant>,
    /// One broken connection ends them all, since events may have been lost.
    broken: Option<HostError>,
}

impl Lines {
    pub fn open(endpoint: &Endpoint, events: Option<EventSink>) -> Result<Self, LinkProblem> {
        let state = State { idle: vec![connect(endpoint, events.clone())?], ..State::default() };
        Ok(Self(Arc::new(Shared {
            endpoint: endpoint.clone(),
            events,
            state: Mutex::new(state),
            changed: Condvar::new(),
        })))
    }

    fn take(&self) -> HostResult<Daemon> {
        let mut state = self.0.state.lock();
        loop {
            if let Some(error) = &state.broken {
                return Err(error.clone());
            }
            if let Some(daemon) = state.idle.pop() {
                return Ok(daemon);
            }
            if !state.is_opening && state.refused_at.is_none_or(|at| at.elapsed() > WAIT_AFTER_REFUSAL) {
                // Opening has no keepalive, so no caller may wait for that alone.
                let shared = self.0.clone();
                state.is_opening =
                    thread::Builder::new().name("libvirt-open".into()).spawn(move || shared.add_line()).is_ok();
            }
            self.0.changed.wait(&mut state);
        }
    }

    fn call<T>(&self, _name: &str, call: impl FnOnce(&Daemon) -> HostResult<T>) -> HostResult<T> {
        let daemon = self.take()?;
        let result = call(&daemon);
        if let Err(error @ HostError::Disconnected(_)) = &result {
            self.0.state.lock().broken = Some(error.clone());
            self.0.events.iter().for_each(|events| events(HostEvent::Closed));
        } else {
            self.0.state.lock().idle.push(daemon);
        }
        self.0.changed.notify_all();
        result
    }
}

impl Shared {
    fn add_line(&self) {
        let opened = connect(&self.endpoint, None);
        let mut state = self.state.lock();
        (state.is_opening, state.refused_at) = (false, opened.is_err().then(Instant::now));
        state.idle.extend(opened);
        self.changed.notify_all();
    }
}

forward_calls!(Lines);
