//! Room that is kept for a machine which Cluster API has yet to make.

use std::time::{Duration, Instant};

use super::{Choice, Holding, Request, Scheduler};
use crate::api::{Finding, Reason};
use crate::model::Key;

/// How long room is kept once the machine that it replaces has gone.
const HOLD_FOR: Duration = Duration::from_secs(30);
/// Until then: draining a Node can take long, and can also never end.
const HOLD_WHILE_LEAVING: Duration = Duration::from_secs(3600);

pub(super) struct Hold {
    pub key: Key,
    pub group: u64,
    pub until: Instant,
    replaces: Key,
}

impl Scheduler {
    fn keep(&mut self, key: Key, holding: Holding, group: u64, replaces: &Key, until: Instant) {
        self.hold(&key, Some(Holding { peer: None, is_machine: false, ..holding }));
        self.holds.push(Hold { key, group, until, replaces: replaces.clone() });
    }

    /// `machine` has gone, and `freed` was its room.
    pub(super) fn keep_for_successor(&mut self, machine: &Key, freed: Holding, is_being_rolled: bool, now: Instant) {
        let mut is_replaced = is_being_rolled;
        for hold in self.holds.iter_mut().filter(|hold| hold.replaces == *machine) {
            (hold.until, is_replaced) = (now + HOLD_FOR, true);
        }
        if let Some(peer) = freed.peer.filter(|_| is_replaced) {
            let key = machine.sibling(&format!("{}/held", freed.binding.uuid));
            self.keep(key, freed, peer.group, machine, now + HOLD_FOR);
        }
    }

    /// Ends every hold for the same machine as `used`.
    pub(super) fn use_hold(&mut self, used: &Key) {
        let machine = self.holds.iter().find(|hold| hold.key == *used).map(|hold| hold.replaces.clone());
        machine.into_iter().for_each(|machine| self.release_holds_for(&machine));
    }

    pub fn release_holds_for(&mut self, machine: &Key) {
        for hold in self.holds.extract_if(.., |hold| hold.replaces == *machine).collect::<Vec<_>>() {
            self.hold(&hold.key, None);
        }
    }

    /// Keeps room for each of `requests`, of which Cluster API will make one when `machine` has gone; or for none.
    pub fn reserve_replacement(&mut self, machine: &Key, requests: &[Request], now: Instant) -> Result<(), Finding> {
        self.release_holds_for(machine);
        let own = self.swap(machine, self.ledger.get(machine).map(|own| Holding::weightless(&own.binding)));
        let found = requests.iter().map(|request| match self.search(request, None) {
            Choice::Bind(binding) => Ok((binding, request.demand.peer)),
            Choice::Refuse(finding) => Err(finding),
            Choice::Undecided => Err(Finding::not_ready(Reason::Connecting, "a host is still connecting")),
        });
        let found: Result<Vec<_>, _> = found.collect();
        self.swap(machine, own);
        for (binding, peer) in found? {
            // In no namespace, since the machine itself still counts against its quota.
            let (key, group) = (Key::global(format!("{}/held", binding.uuid)), peer.map_or(0, |peer| peer.group));
            self.keep(key, Holding::kept(binding), group, machine, now + HOLD_WHILE_LEAVING);
        }
        Ok(())
    }
}
