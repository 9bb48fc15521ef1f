//! Opening one connection to a daemon.

use std::io::Read;
use std::ops::Deref;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::sync::CancellationToken;
use virt::connect::Connect;
use virt::error::{Error, ErrorNumber};

use super::client::Client;
use super::connection_pool::Pooled;
use super::descriptors::Reservation;
use super::pacing::Paced;
use super::tunnel::Opening;
use super::{ffi, problem};
use crate::hypervisor::endpoint::Endpoint;
use crate::hypervisor::error::HostResult;
use crate::hypervisor::event::EventSink;
use crate::hypervisor::traits::Hypervisor;
use crate::hypervisor::types::Extent;
use crate::model::{LinkProblem, VolumeRef};

/// A frozen or partitioned host fails its calls after about interval × (count + 1) seconds.
const KEEPALIVE_INTERVAL: i32 = 3;
const KEEPALIVE_COUNT: u32 = 3;

/// A connection is a [`Client`] that a pool can hold, and whose uploads leave room on a slow link.
pub(super) struct Connection(Client);

impl Connection {
    /// Opens a connection. It gives up on a host that is silent, and then leaves nothing behind.
    ///
    /// Cancelling `closer` ends the opening, or later every call.
    pub(super) fn open(
        endpoint: &Endpoint,
        events: Option<EventSink>,
        closer: &CancellationToken,
    ) -> Result<Self, LinkProblem> {
        open_client(endpoint, &[], closer.child_token(), |connection| {
            connection.connect.set_keep_alive(KEEPALIVE_INTERVAL, KEEPALIVE_COUNT)?;
            events.map_or(Ok(()), |events| connection.subscribe(events))
        })
        .map(Self)
    }

    /// Paces an upload. The pool calls this method, since it hides the [`Client`]'s of the same name.
    pub(super) fn write_volume(&self, volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> HostResult<()> {
        // If a round trip fails, so does the next piece of the upload.
        let round_trip = || self.0.round_trip();
        self.0.write_volume(volume, offset, &mut Paced::new(data, round_trip))
    }

    /// Paces an upload, as [`Self::write_volume`] does.
    pub(super) fn append_extents(
        &self,
        volume: &VolumeRef,
        offset: u64,
        extents: &mut dyn Iterator<Item = Extent>,
    ) -> HostResult<()> {
        self.0.append_extents(volume, offset, &mut Paced::new(extents, || self.0.round_trip()))
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl Pooled for Connection {
    fn is_alive(&self) -> bool {
        self.0.is_alive()
    }
}

/// Opens a connection with no keepalive. Its end cancels `tie`, and so ends every other that was opened with it.
pub(super) fn open_tied(
    endpoint: &Endpoint,
    ssh_options: &[String],
    tie: &CancellationToken,
) -> Result<Client, LinkProblem> {
    open_client(endpoint, ssh_options, tie.clone(), |_| Ok(()))
}

fn open_client(
    endpoint: &Endpoint,
    ssh_options: &[String],
    closer: CancellationToken,
    set_up: impl FnOnce(&mut ffi::Connection) -> Result<(), Error>,
) -> Result<Client, LinkProblem> {
    let _reservation = Reservation::take()?;
    ffi::start_event_loop();
    let opening = Opening::begin(endpoint, ssh_options, closer)?;
    let socket = opening.socket().to_owned();
    let encoded_socket = utf8_percent_encode(&socket, NON_ALPHANUMERIC);
    let uri = format!("qemu+unix://{}?socket={encoded_socket}", endpoint.url().path());
    let open = || {
        let mut connection = ffi::Connection::new(Connect::open(Some(&uri))?);
        set_up(&mut connection)?;
        Ok(connection)
    };
    match open() {
        Ok(connection) => Ok(Client::new(connection, opening.succeed())),
        Err(error) => Err(opening.fail().unwrap_or_else(|| explain(&error, &socket))),
    }
}

/// Sorts a failure to open by libvirt's error code.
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
