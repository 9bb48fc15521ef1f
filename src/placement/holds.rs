//! For whom, and for how long, room is kept for a machine that Cluster API has yet to make.

use std::time::{Duration, Instant};

use super::ledger::Holder;
use crate::model::Key;

/// Room is kept for this long once the machine that it replaces has gone.
pub(super) const HOLD_AFTER_DELETION: Duration = Duration::from_secs(30);
/// Until then it is kept for this long, since draining a Node can take long and can also never end.
pub(super) const HOLD_DURING_DELETION: Duration = Duration::from_secs(3600);

/// The terms on which one successor holds room. The room itself is in the ledger.
pub(super) struct Hold {
    pub successor: Holder,
    /// Only a machine of this [`super::Peer::group`] may use the room.
    pub group: u64,
    pub replaces: Key,
    pub until: Instant,
}

/// Every [`Hold`], from the oldest to the newest.
#[derive(Default)]
pub(super) struct Holds(Vec<Hold>);

impl Holds {
    pub(super) fn add(&mut self, hold: Hold) {
        self.0.push(hold);
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.0.iter().map(|hold| hold.until).min()
    }

    /// Returns the successors whose room a machine of that group may use.
    pub(super) fn open_to(&self, group: u64) -> Vec<Holder> {
        self.0.iter().filter(|hold| hold.group == group).map(|hold| hold.successor.clone()).collect()
    }

    pub(super) fn machine_replaced_by(&self, successor: &Holder) -> Option<Key> {
        self.0.iter().find(|hold| hold.successor == *successor).map(|hold| hold.replaces.clone())
    }

    /// Makes the holds that replace `machine` end at `until`, and returns whether there are any.
    pub(super) fn set_expiry(&mut self, machine: &Key, until: Instant) -> bool {
        let mut has_any = false;
        for hold in self.0.iter_mut().filter(|hold| hold.replaces == *machine) {
            hold.until = until;
            has_any = true;
        }
        has_any
    }

    /// Removes the holds that replace `machine`, and returns their successors.
    pub(super) fn remove_for(&mut self, machine: &Key) -> Vec<Holder> {
        self.0.extract_if(.., |hold| hold.replaces == *machine).map(|hold| hold.successor).collect()
    }

    /// Removes the holds whose time is up, and returns their successors.
    pub(super) fn remove_expired(&mut self, now: Instant) -> Vec<Holder> {
        self.0.extract_if(.., |hold| hold.until <= now).map(|hold| hold.successor).collect()
    }
}
