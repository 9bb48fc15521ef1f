//! A volume's data is never lost or shared. Guests write to their volumes all the while, so that an old copy shows.

use std::collections::{BTreeMap, BTreeSet};

use capi_libvirt::api::{Conditioned, LibvirtVolume, Object, Reason, VolumeLocation};
use capi_libvirt::model::{Power, Serial};
use capi_libvirt::testing::hypervisor::fake::{EMPTY_DISK, POOL, SHARED_POOL};

use super::api::CLUSTER;
use super::world::World;
use super::{HOSTS, host_index, shares_pool};

/// How often each volume has been written to. Its file holds that number.
#[derive(Default)]
pub struct VolumeData(BTreeMap<Serial, u64>);

impl VolumeData {
    fn content(&self, serial: &Serial) -> Vec<u8> {
        self.0.get(serial).map_or(EMPTY_DISK.to_vec(), |writes| writes.to_be_bytes().to_vec())
    }
}

pub fn path_at(location: &VolumeLocation, serial: &Serial) -> String {
    format!("/{}/{}", location.pool, serial.file_name())
}

impl World {
    pub fn check_volumes(&mut self) {
        self.let_guests_write_to_volumes();
        for volume in self.planes[self.home].api.volumes.values() {
            let (Some(binding), Some(serial)) = (&volume.spec.binding, volume.serial()) else { continue };
            let has_data = |location: &VolumeLocation| {
                self.content_at(location, &serial).is_some_and(|content| content == self.volume_data.content(&serial))
            };
            let is_kept = !volume.is_deleting() && self.volume_data.0.contains_key(&serial);
            // A migration by hand is ahead of the binding.
            let is_moved = binding.attachment.as_ref().is_some_and(|it| self.deeds.moved.contains(&it.uuid));
            assert!(!is_kept || is_moved || binding.locations().any(has_data), "{} has lost data", volume.key());
            self.check_that_its_users_are_recorded(volume, &serial);
        }
    }

    fn content_at(&self, location: &VolumeLocation, serial: &Serial) -> Option<Vec<u8>> {
        let mut host = self.hosts[host_index(&location.host)].0.lock();
        host.with_file(&path_at(location, serial), |(_, content)| content.clone())
    }

    fn let_guests_write_to_volumes(&mut self) {
        let mut written = BTreeSet::new();
        for host in &self.hosts {
            let mut host = host.0.lock();
            let running = host.domains.values().filter(|domain| domain.state.power == Power::Running);
            let volumes: Vec<_> = running.flat_map(|domain| &domain.volumes).filter(|it| it.is_live).cloned().collect();
            for volume in volumes {
                let serial = &volume.serial;
                assert!(written.insert(serial.clone()), "two guests write to {serial}");
                let expected = self.volume_data.content(serial);
                *self.volume_data.0.entry(serial.clone()).or_default() += 1;
                let next = self.volume_data.content(serial);
                let found = host.with_file(&volume.path, |(_, content)| std::mem::replace(content, next));
                assert_eq!(found, Some(expected), "a guest does not find its data in {serial}");
            }
        }
    }

    fn check_that_its_users_are_recorded(&self, volume: &LibvirtVolume, serial: &Serial) {
        let binding = volume.spec.binding.as_ref().unwrap();
        for machine in self.planes[self.home].api.machines.values() {
            let (Some(vm), Some(host)) = (machine.vm(), machine.host()) else { continue };
            let domain = self.hosts[host_index(host)].0.lock().read_domain(vm.uuid);
            if domain.is_some_and(|domain| domain.volume(serial).is_some()) {
                let is_recorded = binding.attachment.iter().chain(&binding.abandoned).any(|it| it.uuid == vm.uuid);
                assert!(is_recorded, "{} has {}, and nothing records that", machine.key(), volume.key());
                assert_eq!(volume.spec.cluster_name, CLUSTER, "a machine has the volume of another cluster");
            }
        }
    }

    pub fn check_volumes_at_rest(&self) {
        let api = &self.planes[self.home].api;
        let mut wanted_files = BTreeSet::new();
        for (key, volume) in &api.volumes {
            assert!(!volume.is_deleting(), "the deletion of {key} never ends");
            let binding = volume.spec.binding.as_ref().unwrap_or_else(|| panic!("{key} has no home"));
            let serial = volume.serial().unwrap();
            assert_eq!(binding.locations().count(), 1, "{key} is left with a second copy");
            assert!(binding.abandoned.is_empty() && binding.migration.is_none(), "{key} is left with {binding:?}");
            assert_eq!(self.content_at(&binding.location, &serial), Some(self.volume_data.content(&serial)));
            let host = host_index(&binding.location.host);
            let size = self.hosts[host].0.lock().with_file(&path_at(&binding.location, &serial), |it| it.0.capacity);
            assert_eq!(size, Some(volume.spec.size), "{key} has not grown");
            wanted_files.insert(file_at(host, &binding.location.pool, serial.file_name()));
            self.check_attachment_at_rest(volume, &serial);
        }
        let mut files = BTreeSet::new();
        for (host, pool) in (0..HOSTS.len()).flat_map(|host| [(host, POOL), (host, SHARED_POOL)]) {
            let names = self.hosts[host].0.lock().in_pool(pool, |files| Vec::from_iter(files.keys().cloned()));
            let names = names.into_iter().flatten().filter(|name| name.starts_with("capi-volume-"));
            files.extend(names.map(|name| file_at(host, pool, name)));
        }
        assert_eq!(files, wanted_files, "a volume's file has leaked");
    }

    fn check_attachment_at_rest(&self, volume: &LibvirtVolume, serial: &Serial) {
        let key = volume.key();
        let machines = &self.planes[self.home].api.machines;
        let wanted = volume.spec.machine.as_ref().and_then(|name| machines.get(&key.sibling(name)));
        let wanted = wanted.filter(|_| volume.spec.cluster_name == CLUSTER);
        let attached_to = volume.status.as_ref().and_then(|status| status.attached_to.as_ref());
        match wanted {
            None => assert_eq!((volume.attachment(), attached_to), (None, None), "{key} is never detached"),
            Some(machine) if machine.ready().is_some_and(|ready| ready.reason == Reason::Ready.as_str()) => {
                let host = self.hosts[host_index(machine.host().unwrap())].0.lock();
                let is_attached = host.domains[&machine.vm().unwrap().uuid].has_attached(serial);
                assert!(is_attached, "{key} is never attached: {:?}", volume.ready());
                assert_eq!(attached_to, volume.spec.machine.as_ref());
                assert_eq!(volume.ready().unwrap().reason, Reason::Ready.as_str());
            }
            Some(_) => {}
        }
    }
}

/// Names a file the same way from every host that has it.
fn file_at(host: usize, pool: &str, name: String) -> (Option<usize>, String, String) {
    let is_shared = pool == SHARED_POOL && shares_pool(host);
    ((!is_shared).then_some(host), pool.to_owned(), name)
}
