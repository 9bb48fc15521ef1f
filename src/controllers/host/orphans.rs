//! This management cluster's domains and volumes that no machine claims. They are only reported.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use crate::api::{LibvirtHostStatus, MOST_ORPHANS, Object, Orphan};
use crate::cache::IndexKey;
use crate::controllers::Context;
use crate::model::{Inventory, Power, file_name, volume_owner};

/// Volumes are listed only every few seconds, and are made before their domain.
const VOLUME_GRACE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Watch {
    /// VMs that were moved away, or were seen under another management cluster. A volume's name does not tell.
    pub elsewhere: BTreeSet<Uuid>,
    unclaimed_since: BTreeMap<Uuid, Instant>,
    has_read_status: bool,
}

impl Watch {
    /// Gives when to look again.
    pub fn report(
        &mut self,
        context: &Context,
        inventory: &Inventory,
        status: &mut LibvirtHostStatus,
        now: Instant,
    ) -> Option<Instant> {
        let (cache, settings) = (&context.cache, &context.settings);
        if !std::mem::replace(&mut self.has_read_status, true) {
            self.elsewhere.extend(&status.handed_over);
            self.unclaimed_since
                .extend(status.orphans.iter().filter_map(|orphan| Some((orphan.uuid, now.checked_sub(VOLUME_GRACE)?))));
        }
        let owner_of = |uuid: &Uuid| inventory.domains.get(uuid)?.owner.as_ref();
        let is_anothers =
            |uuid: &Uuid| owner_of(uuid).is_some_and(|owner| owner.management_cluster != settings.management_cluster);
        let is_claimed = |uuid: &Uuid| {
            let machines = cache.machines.find(&IndexKey::Domain(*uuid));
            machines.iter().any(|machine| !machine.is_annotated(DELETE_FOR_MOVE_ANNOTATION))
                || !cache.tombstones.find(&IndexKey::Domain(*uuid)).is_empty()
        };
        let present = inventory.domains.keys().filter(|uuid| owner_of(uuid).is_some()).chain(&inventory.volume_owners);
        // A clone's disks are named for its original, and a disk that was lent outlives its machine.
        let is_borrowed = |uuid: &Uuid| {
            let mut files = inventory.domains.values().flat_map(|domain| &domain.files);
            !inventory.domains.contains_key(uuid) && files.any(|path| volume_owner(file_name(path)) == Some(*uuid))
        };
        let unclaimed: BTreeSet<_> = present.filter(|uuid| !is_claimed(uuid) && !is_borrowed(uuid)).copied().collect();
        self.elsewhere =
            unclaimed.iter().filter(|uuid| is_anothers(uuid) || self.elsewhere.contains(uuid)).copied().collect();
        status.handed_over =
            self.elsewhere.iter().filter(|uuid| !is_anothers(uuid)).copied().take(MOST_ORPHANS).collect();

        // A manager of one namespace does not know the machines of the others.
        let is_in_scope = |uuid: &Uuid| {
            settings
                .namespace
                .as_ref()
                .is_none_or(|only| owner_of(uuid).is_some_and(|owner| owner.machine.namespace == *only))
        };
        let since = |uuid: &Uuid| (*uuid, self.unclaimed_since.get(uuid).copied().unwrap_or(now));
        self.unclaimed_since =
            unclaimed.difference(&self.elsewhere).filter(|uuid| is_in_scope(uuid)).map(since).collect();
        let orphan = |(uuid, since): (&Uuid, &Instant)| match (inventory.domains.get(uuid), owner_of(uuid)) {
            (Some(domain), Some(owner)) => Some(Orphan {
                uuid: *uuid,
                domain: Some(domain.name.clone()),
                machine: Some(owner.machine.to_string()),
                running: domain.state.power != Power::Off,
            }),
            // Someone has made a domain of their own over these volumes.
            (Some(_), None) => None,
            (None, _) => (*since + VOLUME_GRACE <= now).then(|| Orphan { uuid: *uuid, ..Orphan::default() }),
        };
        status.orphans = self.unclaimed_since.iter().filter_map(orphan).take(MOST_ORPHANS).collect();
        self.unclaimed_since.values().map(|since| *since + VOLUME_GRACE).filter(|due| *due > now).min()
    }
}
