//! Keeps connections from using up the process's open files.
//!
//! libvirt's client aborts the process if it cannot get one, and the probes and the API server need some too.

use std::sync::atomic::{AtomicU64, Ordering};

use super::problem;
use crate::model::LinkProblem;
use crate::process::open_file_limit;

const KEPT_FREE: u64 = 32;
/// A connection has both ends of the tunnel's listener, the way to the daemon, and one that libvirt wakes itself with.
const PER_CONNECTION: u64 = 4;

static RESERVED: AtomicU64 = AtomicU64::new(0);

/// A reservation holds room for a connection whose files are not all open yet.
pub(super) struct Reservation(());

impl Reservation {
    pub(super) fn take() -> Result<Self, LinkProblem> {
        let reserved = RESERVED.fetch_add(PER_CONNECTION, Ordering::Relaxed) + PER_CONNECTION;
        // It is made before the check, so that a refusal drops it and gives the room back.
        let reservation = Self(());
        let limit = open_file_limit();
        if open_files(limit) + reserved + KEPT_FREE > limit {
            let cause = format!("it is near its limit of {limit} open files; raise the hard limit, as with ulimit -n");
            return Err(problem::cannot("open another connection", cause));
        }
        Ok(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.fetch_sub(PER_CONNECTION, Ordering::Relaxed);
    }
}

/// Counts the files that the process has open.
fn open_files(limit: u64) -> u64 {
    match std::fs::read_dir("/dev/fd") {
        Ok(entries) => entries.count() as u64,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => 0,
        // Not even the one for the listing could be had.
        Err(_) => limit,
    }
}
