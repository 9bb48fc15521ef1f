//! How the scheduler keeps room for machines that Cluster API has yet to make.

use std::sync::Arc;
use std::time::Instant;

use super::Scheduler;
use crate::api::{Binding, Finding, Reason};
use crate::model::Key;
use crate::placement::choose::Choice;
use crate::placement::holds::{HOLD_AFTER_DELETION, HOLD_DURING_DELETION, Hold};
use crate::placement::ledger::{BoundRoom, Holder};
use crate::placement::request::Request;

impl Scheduler {
    /// Keeps room for all of `requests` or for none. Cluster API will make one of them when `machine` has gone.
    pub fn reserve_replacement(&mut self, machine: &Key, requests: &[Request], now: Instant) -> Result<(), Finding> {
        self.release_holds_for(machine);
        let holder = Holder::machine(machine);
        let emptied = self.hosts.ledger().bound_room(&holder).map(|room| BoundRoom::empty(&room.binding));
        let own_room = self.hosts.replace_bound_room(&holder, emptied);
        let bindings: Result<Vec<_>, _> = requests.iter().map(|request| self.find_room(request)).collect();
        self.hosts.replace_bound_room(&holder, own_room);

        for (request, binding) in requests.iter().zip(bindings?) {
            let hold = Hold {
                // It is in no namespace, since the machine itself still counts against its quota.
                successor: Holder::successor("", &binding),
                group: request.demand.peer.map_or(0, |peer| peer.group),
                replaces: machine.clone(),
                until: now + HOLD_DURING_DELETION,
            };
            let room = self.with_dedication(&hold.successor, BoundRoom::granted(binding));
            self.add_hold(hold, room);
        }
        Ok(())
    }

    /// Frees all the room that is kept for the successor of `machine`.
    pub fn release_holds_for(&mut self, machine: &Key) {
        for successor in self.holds.remove_for(machine) {
            self.set_bound_room(&successor, None);
        }
    }

    fn find_room(&self, request: &Request) -> Result<Arc<Binding>, Finding> {
        match self.search(request, None) {
            Choice::Bind(binding) => Ok(binding),
            Choice::Refuse(finding) => Err(finding),
            Choice::Undecided => Err(Finding::not_ready(Reason::Connecting, "a host is still connecting")),
        }
    }

    /// Keeps the room that `machine` has `freed` by going, if a rollout or a drain is replacing it.
    pub(super) fn keep_for_successor(&mut self, machine: &Key, freed: BoundRoom, is_being_rolled: bool, now: Instant) {
        let until = now + HOLD_AFTER_DELETION;
        let is_being_drained = self.holds.set_expiry(machine, until);
        if let Some(peer) = freed.peer
            && (is_being_rolled || is_being_drained)
        {
            let successor = Holder::successor(&machine.namespace, &freed.binding);
            let hold = Hold { successor, group: peer.group, replaces: machine.clone(), until };
            self.add_hold(hold, BoundRoom { peer: None, ..freed });
        }
    }

    fn add_hold(&mut self, hold: Hold, room: BoundRoom) {
        self.set_bound_room(&hold.successor, Some(room));
        self.holds.add(hold);
    }
}
