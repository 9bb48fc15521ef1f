//! The way to a fake host: connections that a test can reject, break or hang, and the events that it sends on them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};

use super::host::FakeHost;
use crate::hypervisor::forward::forward_calls;
use crate::hypervisor::{Connector, Endpoint, EventSink, HostError, HostEvent, HostResult, Hypervisor, LiveMigration};
use crate::model::LinkProblem;

/// This connects every endpoint to one fake host. Its clones share the host, the connections and the faults.
#[derive(Clone)]
pub struct FakeConnector {
    pub host: Arc<FakeHost>,
    state: Arc<Mutex<State>>,
    resumed: Arc<Condvar>,
}

#[derive(Default)]
struct State {
    connections: Vec<Weak<Connection>>,
    rejection: Option<LinkProblem>,
    /// The faults and the counts are kept under the name of a method of `Hypervisor`, or under `connect`.
    faults: BTreeMap<&'static str, CallFault>,
    calls: BTreeMap<&'static str, usize>,
    hung_calls: usize,
    /// This counts the times that the faults were cleared, by which a hung call knows that it may go on.
    recoveries: usize,
}

/// This is what happens to each call of one name.
#[derive(Clone, Debug)]
pub enum CallFault {
    /// The call waits until [`FakeConnector::recover`], and is made then.
    Hang,
    /// The call is not made, and fails with this error.
    Fail(HostError),
}

impl FakeConnector {
    pub fn new(host: FakeHost) -> Self {
        Self { host: Arc::new(host), state: Arc::default(), resumed: Arc::default() }
    }

    /// Fails each new attempt to connect with `problem`.
    pub fn reject(&self, problem: LinkProblem) {
        self.state.lock().rejection = Some(problem);
    }

    /// Has `fault` strike each call of this name from now on.
    pub fn inject(&self, call: &'static str, fault: CallFault) {
        self.state.lock().faults.insert(call, fault);
    }

    /// Ends every fault, and lets the calls that hang go on.
    pub fn recover(&self) {
        let mut state = self.state.lock();
        state.rejection = None;
        state.faults.clear();
        state.hung_calls = 0;
        state.recoveries += 1;
        self.resumed.notify_all();
    }

    /// Sends an event on each open connection that asked for events. The host sends none by itself.
    pub fn send(&self, event: HostEvent) {
        for connection in self.connections() {
            if let Some(sink) = &connection.events {
                sink(event);
            }
        }
    }

    /// Returns how many calls of this name have begun.
    pub fn calls(&self, name: &str) -> usize {
        self.state.lock().calls.get(name).copied().unwrap_or(0)
    }

    pub fn hung_calls(&self) -> usize {
        self.state.lock().hung_calls
    }

    pub fn open_connections(&self) -> usize {
        self.connections().len()
    }

    fn connections(&self) -> Vec<Arc<Connection>> {
        self.state.lock().connections.iter().filter_map(Weak::upgrade).collect()
    }

    fn begin_call(&self, name: &'static str) -> HostResult<()> {
        let mut state = self.state.lock();
        *state.calls.entry(name).or_default() += 1;
        match state.faults.get(name).cloned() {
            None => Ok(()),
            Some(CallFault::Fail(error)) => Err(error),
            Some(CallFault::Hang) => {
                state.hung_calls += 1;
                let recoveries = state.recoveries;
                self.resumed.wait_while(&mut state, |state| state.recoveries == recoveries);
                Ok(())
            }
        }
    }
}

impl Connector for FakeConnector {
    fn connect(&self, _: &Endpoint, events: Option<EventSink>) -> Result<Arc<dyn Hypervisor>, LinkProblem> {
        self.begin_call("connect")?;
        let mut state = self.state.lock();
        if let Some(problem) = &state.rejection {
            return Err(problem.clone());
        }
        let connection = Arc::new(Connection { connector: self.clone(), events });
        state.connections.push(Arc::downgrade(&connection));
        Ok(connection)
    }

    fn migrate(
        &self,
        _: &Endpoint,
        _: &Endpoint,
        _: &LiveMigration<'_>,
        _: &mut dyn FnMut() -> bool,
    ) -> HostResult<()> {
        Err(HostError::Refused("every endpoint leads to the same host".into()))
    }
}

struct Connection {
    connector: FakeConnector,
    events: Option<EventSink>,
}

impl Connection {
    fn call<T>(&self, name: &'static str, call: impl FnOnce(&dyn Hypervisor) -> HostResult<T>) -> HostResult<T> {
        self.connector.begin_call(name)?;
        call(&*self.connector.host)
    }
}

forward_calls!(Connection);
