//! Connections to one daemon, each carrying one call at a time.
//!
//! When a keepalive fails, libvirt's client wakes only one of the calls in flight on that connection.
//! The others sleep until the socket stirs, which after a power cut is never.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use uuid::Uuid;

use super::connect::connect;
use super::daemon::Daemon;
use crate::hypervisor::*;
use crate::model::{Domain, DomainSpec, DomainState, HostFacts, LinkProblem, Network, Pool, VolumeRef};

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

    fn call<T>(&self, call: impl FnOnce(&Daemon) -> HostResult<T>) -> HostResult<T> {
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

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        impl Hypervisor for Lines {
            $(fn $name(&self, $($argument: $type),*) -> HostResult<$output> {
                self.call(|daemon| daemon.$name($($argument),*))
            })*
        }
    };
}

forward! {
    fn facts() -> HostFacts;
    fn domain_states() -> BTreeMap<Uuid, DomainState>;
    fn domain(uuid: Uuid) -> Option<Domain>;
    fn define(spec: &DomainSpec) -> ();
    fn command(uuid: Uuid, command: &DomainCommand) -> ();
    fn addresses(uuid: Uuid, source: AddressSource) -> Vec<SeenAddress>;
    fn networks() -> BTreeMap<String, Network>;
    fn pool_names() -> Vec<String>;
    fn pool(name: &str) -> Option<Pool>;
    fn refresh_pool(name: &str) -> ();
    fn volume_names(pool: &str) -> Vec<String>;
    fn volume(volume: &VolumeRef) -> Option<Volume>;
    fn create_volume(volume: &VolumeRef, spec: &VolumeSpec) -> ();
    fn write_volume(volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> ();
    fn read_volume(volume: &VolumeRef, offset: u64, limit: u64) -> Vec<u8>;
    fn volume_length(volume: &VolumeRef) -> u64;
    fn delete_volume(volume: &VolumeRef) -> ();
}
