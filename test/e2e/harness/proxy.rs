//! Sits between the manager and a real libvirtd, to count its calls and to strike at an exact one.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use super::*;

/// Numbers from libvirt's remote protocol.
const CHANGES: [(u32, &str); 21] = [
    (11, "define"),
    (12, "destroy"),
    (28, "resume"),
    (29, "autostart"),
    (93, "create volume"),
    (94, "delete volume"),
    (160, "attach"),
    (161, "detach"),
    (164, "abort"),
    (196, "start"),
    (208, "upload"),
    (231, "undefine"),
    (251, "grow disk"),
    (258, "shut down"),
    (260, "resize volume"),
    (264, "set metadata"),
    (302, "begin migration"),
    (303, "prepare migration"),
    (305, "perform migration"),
    (306, "finish migration"),
    (307, "confirm migration"),
];
pub const LOOK_UP_DOMAIN: u32 = 24;
pub const REGISTER_FOR_EVENTS: u32 = 316;
pub const DEREGISTER_FOR_EVENTS: u32 = 317;
pub const READ_VOLUME_LENGTH: u32 = 378;
const LIST_DOMAINS: u32 = 273;
const PROBE: &[u8] = b"capi-probe-";
const REMOTE_PROGRAM: u32 = 0x2000_8086;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strike {
    /// Kills this process, and drops its call.
    KillBefore(u32),
    /// Kills this process, and lets its call land.
    KillAfter(u32),
    /// Cuts the manager off until [`Proxy::reopen`], and keeps the call for [`Proxy::land_held_call`].
    Hold,
    /// Ends every connection to the host of that name until [`Proxy::reopen`]. The call lands, and gets no answer.
    Sever(&'static str),
}

#[derive(Default)]
struct State {
    calls: Vec<u32>,
    resyncs: usize,
    /// With the number of changes to let through first.
    armed: Option<(usize, Strike)>,
    struck: Option<&'static str>,
    held: Option<(UnixStream, Vec<u8>)>,
    /// The hosts that take no connection.
    closed: BTreeSet<String>,
    /// The manager's end of each connection, with its host.
    clients: Vec<(String, UnixStream)>,
}

pub struct Proxy {
    pub uri: String,
    state: Arc<Mutex<State>>,
}

fn change_name(procedure: u32) -> Option<&'static str> {
    CHANGES.iter().find(|(number, _)| *number == procedure).map(|(_, name)| *name)
}

impl Proxy {
    pub fn before(host: &Host) -> Self {
        let state = Arc::default();
        Self { uri: listen(host, &state), state }
    }

    /// Gives a URI for another host, whose calls are counted together with the first one's.
    pub fn also_before(&self, host: &Host) -> String {
        listen(host, &self.state)
    }

    pub fn arm(&self, changes_to_pass: usize, strike: Strike) {
        let mut state = self.state.lock();
        (state.armed, state.struck) = (Some((changes_to_pass, strike)), None);
    }

    /// The change at which it struck.
    pub fn wait_for_strike(&self) -> &'static str {
        wait_for("the strike", || self.state.lock().struck.ok_or_else(String::new))
    }

    pub fn reopen(&self) {
        self.state.lock().closed.clear();
    }

    pub fn land_held_call(&self) {
        let mut state = self.state.lock();
        let (server, call) = state.held.as_mut().unwrap();
        server.write_all(call).unwrap();
    }

    pub fn count(&self, procedure: u32) -> usize {
        self.state.lock().calls.iter().filter(|call| **call == procedure).count()
    }

    /// Until the manager asks for every domain's state again.
    pub fn wait_for_resync(&self) {
        let before = self.state.lock().resyncs;
        wait_until_eq(|| self.state.lock().resyncs > before, true);
    }

    pub fn changes(&self) -> Vec<&'static str> {
        self.state.lock().calls.iter().copied().filter_map(change_name).collect()
    }
}

fn listen(host: &Host, state: &Arc<Mutex<State>>) -> String {
    let (name, path, target) = (host.name.clone(), host.path("proxy"), host.socket());
    let (listener, shared) = (UnixListener::bind(&path).unwrap(), state.clone());
    thread::spawn(move || {
        for client in listener.incoming().flatten().filter(|_| !shared.lock().closed.contains(&name)) {
            let (Ok(server), state, name) = (UnixStream::connect(&target), shared.clone(), name.clone()) else {
                continue;
            };
            state.lock().clients.push((name.clone(), client.try_clone().unwrap()));
            thread::spawn(move || relay(&name, client, server, &state));
        }
    });
    format!("qemu+unix:///system?socket={}", path.display())
}

fn relay(host: &str, mut client: UnixStream, mut server: UnixStream, state: &Mutex<State>) -> io::Result<()> {
    let (mut answers, mut to_client) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || {
        let mut buffer = [0; 65536];
        while let Ok(length @ 1..) = answers.read(&mut buffer) {
            let _ = to_client.write_all(&buffer[..length]);
        }
        to_client.shutdown(Shutdown::Both)
    });
    while let Ok(message) = read_message(&mut client) {
        let word = |index: usize| u32::from_be_bytes(message[index * 4..][..4].try_into().unwrap());
        // The check for shared pools comes whenever a host connects, and is no step of any machine's.
        let is_probe = message.windows(PROBE.len()).any(|window| window == PROBE);
        let (procedure, is_call) = (word(3), word(1) == REMOTE_PROGRAM && word(4) == 0 && !is_probe);
        let mut state = state.lock();
        state.calls.extend(is_call.then_some(procedure));
        // Only a resync's first list has no flags.
        state.resyncs += usize::from(is_call && procedure == LIST_DOMAINS && word(8) == 0);
        match state.armed.filter(|_| is_call && change_name(procedure).is_some()) {
            None => {}
            Some((left @ 1.., strike)) => state.armed = Some((left - 1, strike)),
            Some((0, strike)) => {
                (state.armed, state.struck) = (None, change_name(procedure));
                match strike {
                    Strike::Hold => {
                        state.held = Some((server, message));
                        state.closed.insert(host.to_owned());
                        return client.shutdown(Shutdown::Both);
                    }
                    Strike::Sever(severed) => {
                        state.closed.insert(severed.to_owned());
                        for (_, client) in state.clients.extract_if(.., |(host, _)| host == severed) {
                            let _ = client.shutdown(Shutdown::Both);
                        }
                    }
                    Strike::KillBefore(pid) | Strike::KillAfter(pid) => signal(pid, "KILL"),
                }
                if matches!(strike, Strike::KillBefore(_)) {
                    break;
                }
            }
        }
        drop(state);
        server.write_all(&message)?;
    }
    server.shutdown(Shutdown::Write)
}

/// Each message begins with its own length.
fn read_message(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; 4];
    stream.read_exact(&mut message)?;
    message.resize(u32::from_be_bytes(message[..4].try_into().unwrap()) as usize, 0);
    stream.read_exact(&mut message[4..]).map(|()| message)
}
