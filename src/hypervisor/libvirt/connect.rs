//! Opening one connection to a daemon.

use std::io::Read;
use std::ops::Deref;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::sync::CancellationToken;
use virt::connect::Connect;
use virt::error::{Error, ErrorNumber};

use super::daemon::Daemon;
use super::descriptors::Reservation;
use super::pacing::Paced;
use super::pool::Pooled;
use super::tunnel::Opening;
use super::{ffi, problem};
use crate::hypervisor::{Endpoint, EventSink, HostResult, Hypervisor};
use crate::model::{LinkProblem, VolumeRef};

/// A frozen or partitioned host fails its calls after about interval × (count + 1) seconds.
const KEEPALIVE_INTERVAL: i32 = 3;
const KEEPALIVE_COUNT: u32 = 3;

/// A [`Daemon`] whose uploads leave room on a slow link.
pub struct Connection(Daemon);

impl Connection {
    /// Gives up on a host that is silent, and then leaves nothing behind. Cancelling `closer` ends the opening, or
    /// later every call.
    pub fn open(
        endpoint: &Endpoint,
        events: Option<EventSink>,
        closer: &CancellationToken,
    ) -> Result<Self, LinkProblem> {
        let _room = Reservation::take()?;
        ffi::start_event_loop();
        let opening = Opening::begin(endpoint, closer)?;
        let socket = opening.socket().to_owned();
        let uri =
            format!("qemu+unix://{}?socket={}", endpoint.url().path(), utf8_percent_encode(&socket, NON_ALPHANUMERIC));
        match greet(&uri, events) {
            Ok(connection) => Ok(Self(Daemon { connection, _tunnel: opening.succeed() })),
            Err(error) => Err(opening.fail().unwrap_or_else(|| explain(&error, &socket))),
        }
    }

    /// Takes the place of the daemon's own.
    pub fn write_volume(&self, volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> HostResult<()> {
        // If this call fails, so does the next piece of the upload.
        let round_trip = || drop(self.0.connection.connect.get_lib_version());
        self.0.write_volume(volume, offset, &mut Paced::new(data, round_trip))
    }
}

impl Deref for Connection {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.0
    }
}

impl Pooled for Connection {
    fn is_alive(&self) -> bool {
        self.0.connection.connect.is_alive().unwrap_or(false)
    }
}

fn greet(uri: &str, events: Option<EventSink>) -> Result<ffi::Connection, Error> {
    let mut connection = ffi::Connection::new(Connect::open(Some(uri))?);
    connection.connect.set_keep_alive(KEEPALIVE_INTERVAL, KEEPALIVE_COUNT)?;
    if let Some(events) = events {
        connection.subscribe(events)?;
    }
    Ok(connection)
}

fn explain(error: &Error, socket: &str) -> LinkProblem {
    // The socket's name is random, and would make every attempt a new status.
    let message = error.message().trim().replace(socket, "<tunnel>");
    match error.code() {
        ErrorNumber::AuthFailed
        | ErrorNumber::AuthUnavailable
        | ErrorNumber::AuthCancelled
        | ErrorNumber::AccessDenied => problem::refused(message),
        _ => problem::unreachable(message),
    }
}
