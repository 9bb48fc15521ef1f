//! The times from which a machine's shutdown and its return are measured.

use std::time::Instant;

use crate::api::latest::HostMode;

/// When the guest was asked to shut down.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShutdownRequests {
    pub first: Instant,
    pub last: Instant,
}

/// What this process has seen of the host's Maintenance. Exactly one of `began` and `ended` is set after a pass.
#[derive(Clone, Debug, Default)]
pub(crate) struct Maintenance {
    pub began: Option<Instant>,
    pub ended: Option<Instant>,
    pub shutdown_requests: Option<ShutdownRequests>,
}

impl Maintenance {
    pub(super) fn observe(&mut self, mode: HostMode, now: Instant) {
        if mode == HostMode::Maintenance {
            self.began.get_or_insert(now);
            self.ended = None;
        } else {
            self.ended.get_or_insert(now);
            self.began = None;
        }
    }

    pub(super) fn record_shutdown_request(&mut self, now: Instant) {
        let first = self.shutdown_requests.map_or(now, |requests| requests.first);
        self.shutdown_requests = Some(ShutdownRequests { first, last: now });
    }
}
