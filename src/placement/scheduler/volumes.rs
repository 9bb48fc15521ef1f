//! How the scheduler keeps room for volumes.

use uuid::Uuid;

use super::Scheduler;
use crate::api::{VolumeBinding, latest};
use crate::model::Key;
use crate::placement::volume::{VolumeRequest, VolumeRoom, VolumeSearch};

impl Scheduler {
    /// Sets or forgets a volume's binding. A new one takes the place of whatever was granted before it.
    pub fn set_volume(&mut self, key: &Key, binding: Option<VolumeBinding>) {
        let known = self.volumes.get(key).and_then(|room| room.written.as_ref());
        if known != binding.as_ref() {
            self.replace_volume_room(key, VolumeRoom { written: binding, granted: None });
        }
    }

    /// Finds room for a volume and keeps it, until its binding changes or [`Self::release_volume_grant`] is called.
    pub fn reserve_volume(&mut self, key: &Key, request: &VolumeRequest) -> Result<VolumeBinding, latest::Finding> {
        let written = request.binding.clone();
        // A request that is repeated must not look like news, so its earlier grant is set aside unseen.
        let before = self.swap_volume_room(key, VolumeRoom { written: written.clone(), granted: None });
        let search = VolumeSearch {
            catalog: &self.catalog,
            hosts: &self.hosts.views,
            request,
            tally: self.tally_for_quota(&key.namespace).unwrap_or_default(),
            new_uuid: self.uuids.unwrap_or(Uuid::new_v4),
        };
        let found = search.run();
        self.swap_volume_room(key, before);
        self.replace_volume_room(key, VolumeRoom { written, granted: found.as_ref().ok().cloned() });
        found
    }

    pub fn release_volume_grant(&mut self, key: &Key, written: Option<VolumeBinding>) {
        self.replace_volume_room(key, VolumeRoom { written, granted: None });
    }

    fn replace_volume_room(&mut self, key: &Key, room: VolumeRoom) {
        let new = room.entries(key);
        let old = self.swap_volume_room(key, room).entries(key);
        if new != old {
            for (holder, host) in old.keys().chain(new.keys()) {
                self.note_change_of_room(holder, host);
            }
        }
    }

    fn swap_volume_room(&mut self, key: &Key, room: VolumeRoom) -> VolumeRoom {
        let before = self.volumes.remove(key).unwrap_or_default();
        let (old, new) = (before.entries(key), room.entries(key));
        if old != new {
            for (holder, host) in old.into_keys() {
                self.hosts.set_reservation(&holder, &host, None);
            }
            for ((holder, host), resources) in new {
                self.hosts.set_reservation(&holder, &host, Some(resources));
            }
        }
        if room.written.is_some() || room.granted.is_some() {
            self.volumes.insert(key.clone(), room);
        }
        before
    }
}
