//! How the scheduler keeps room for migrations.

use std::sync::Arc;

use super::Scheduler;
use crate::api::Binding;
use crate::model::Dedication;
use crate::placement::ledger::{BoundRoom, Holder};
use crate::placement::peer::Peer;
use crate::placement::target::{MoveRequest, NoTarget, Target, find_target};
use crate::safeguard::Safeguard;

impl Scheduler {
    pub fn find_target(&self, request: &MoveRequest) -> Result<Target, NoTarget> {
        find_target(&self.catalog, &self.hosts.views, request)
    }

    /// Finds a target for the migration of that name, and keeps the room there. What it kept before is free for it.
    pub fn reserve_target(&mut self, migration: &str, request: &MoveRequest) -> Result<Target, NoTarget> {
        let holder = Holder::migration(migration);
        let kept = self.hosts.replace_bound_room(&holder, None);
        let found = self.find_target(request);
        self.hosts.replace_bound_room(&holder, kept);
        let target = found.as_ref().ok();
        let dedication = target.and_then(|target| target.dedication.clone()).map(Arc::new);
        self.set_room_of_migration(
            &holder,
            target.map(|target| target.binding.clone()),
            request.demand.peer,
            dedication,
        );
        found
    }

    /// Sets or gives up the room that a migration holds, on the one of its two hosts that its machine is not bound to.
    pub fn set_migration(&mut self, name: &str, binding: Option<Binding>, peer: Option<Peer>) {
        let holder = Holder::migration(name);
        let earlier = self.hosts.ledger().bound_room(&holder).filter(|room| Some(&*room.binding) == binding.as_ref());
        self.set_room_of_migration(&holder, binding, peer, earlier.and_then(|room| room.dedication.clone()));
    }

    fn set_room_of_migration(
        &mut self,
        holder: &Holder,
        binding: Option<Binding>,
        peer: Option<Peer>,
        dedication: Option<Arc<Dedication>>,
    ) {
        let binding = binding.filter(|_| Safeguard::MigrationTakesRoom.is_on());
        let room = binding.map(|binding| BoundRoom { peer, dedication, ..BoundRoom::granted(Arc::new(binding)) });
        if self.hosts.ledger().bound_room(holder) != room.as_ref() {
            self.set_bound_room(holder, room);
        }
    }
}
