//! Sits between the manager and a real libvirtd, to count its calls and to strike at an exact one.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use super::*;

/// Numbers from libvirt's remote protocol.
const CHANGES: [(u32, &str); 10] = [
    (11, "define"),
    (12, "destroy"),
    (28, "resume"),
    (29, "autostart"),
    (93, "create volume"),
    (94, "delete volume"),
    (196, "start"),
    (208, "upload"),
    (231, "undefine"),
    (264, "set metadata"),
];
pub const LOOK_UP_DOMAIN: u32 = 24;
pub const READ_VOLUME_LENGTH: u32 = 378;
const LIST_DOMAINS: u32 = 273;
const REMOTE_PROGRAM: u32 = 0x2000_8086;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strike {
    /// Kills this process, and drops its call.
    KillBefore(u32),
    /// Kills this process, and lets its call land.
    KillAfter(u32),
    /// Cuts the manager off until [`Proxy::reopen`], and keeps the call for [`Proxy::land_held_call`].
    Hold,
}

#[derive(Default)]
struct State {
    calls: Vec<u32>,
    resyncs: usize,
    /// With the number of changes to let through first.
    armed: Option<(usize, Strike)>,
    struck: Option<&'static str>,
    held: Option<(UnixStream, Vec<u8>)>,
    is_closed: bool,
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
        let (path, target, state) = (host.path("proxy"), host.socket(), Arc::<Mutex<State>>::default());
        let (listener, shared) = (UnixListener::bind(&path).unwrap(), state.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !shared.lock().is_closed) {
                let (Ok(server), state) = (UnixStream::connect(&target), shared.clone()) else { continue };
                thread::spawn(move || relay(client, server, &state));
            }
        });
        Self { uri: format!("qemu+unix:///system?socket={}", path.display()), state }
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
        self.state.lock().is_closed = false;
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

fn relay(mut client: UnixStream, mut server: UnixStream, state: &Mutex<State>) -> io::Result<()> {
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
        let (procedure, is_call) = (word(3), word(1) == REMOTE_PROGRAM && word(4) == 0);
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
                        (state.held, state.is_closed) = (Some((server, message)), true);
                        return client.shutdown(Shutdown::Both);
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
