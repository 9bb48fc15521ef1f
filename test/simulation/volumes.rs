//! What a user does with LibvirtVolumes, and their jobs.

use std::sync::Arc;

use capi_libvirt::api::capi::DELETE_FOR_MOVE_ANNOTATION;
use capi_libvirt::api::{LibvirtVolume, LibvirtVolumeSpec, Object};
use capi_libvirt::model::{Bytes, Key, file_name, folder_of};
use capi_libvirt::testing::controllers::parts::{VolumeJob, VolumeTask};
use capi_libvirt::testing::fleet::job::JobError;
use capi_libvirt::testing::hypervisor::Volume;
use capi_libvirt::testing::hypervisor::fake::{POOL, SHARED_POOL};

use super::api::{CLUSTER, NAMESPACE, OTHER_CLUSTER};
use super::host_index;
use super::manager::Kind;
use super::world::World;

const MOST_VOLUMES: usize = 4;

impl World {
    pub fn users_volume(&mut self) {
        let volumes = &self.planes[self.home].api.volumes;
        let has_room = volumes.len() < MOST_VOLUMES;
        let volume = self.random.choice(volumes.keys()).cloned();
        let machine = self.any_machine(self.home).map(|machine| machine.key().name);
        match (self.random.usize(..16), volume) {
            (0..4, _) | (_, None) if has_room => {
                let cluster = if self.one_in(8) { OTHER_CLUSTER } else { CLUSTER };
                let pool = self.random.choice([POOL, SHARED_POOL]).unwrap();
                self.create_volume(cluster, pool, machine);
            }
            (0..11, Some(key)) => self.give_volume(&key, machine),
            (11, Some(key)) => self.give_volume(&key, None),
            (12..14, Some(key)) => {
                self.tell(format!("the user grows {key}"));
                self.planes[self.home].api.edit_volume(&key, |volume| volume.spec.size.0 *= 2);
            }
            (14..16, Some(key)) => self.delete_volume(&key),
            _ => {}
        }
    }

    pub fn create_volume(&mut self, cluster: &str, pool: &str, machine: Option<String>) -> Key {
        let name = format!("v{}", self.story.len());
        self.tell(format!("the user creates {name} of {cluster} in the pool {pool}, for {machine:?}"));
        let mut volume = LibvirtVolume::new(&name, LibvirtVolumeSpec::new(cluster, Bytes::gib(1)));
        volume.metadata.namespace = Some(NAMESPACE.into());
        volume.spec.storage_pool = Some(pool.into());
        volume.spec.machine = machine;
        self.planes[self.home].api.store_volume(volume).key()
    }

    pub fn give_volume(&mut self, key: &Key, machine: Option<String>) {
        self.tell(format!("the user gives {key} to {machine:?}"));
        self.planes[self.home].api.edit_volume(key, |volume| volume.spec.machine = machine);
    }

    pub fn delete_volume(&mut self, key: &Key) {
        self.tell(format!("the user deletes {key}"));
        self.planes[self.home].api.delete_volume(key);
    }

    /// The user does as the condition of a volume that is being deleted says.
    pub fn detach_deleted_volumes(&mut self) {
        for (key, volume) in self.planes[self.home].api.volumes.clone() {
            if volume.is_deleting() && volume.spec.machine.is_some() {
                self.give_volume(&key, None);
            }
        }
    }

    /// Does what clusterctl does, up to the removal of the originals' finalizers.
    pub fn move_volumes(&mut self, source: usize, target: usize) {
        for (key, volume) in self.planes[source].api.volumes.clone() {
            let mut copy = Arc::unwrap_or_clone(volume);
            copy.metadata.uid = Some(format!("{key} at {}", self.story.len()));
            copy.status = None;
            self.planes[target].api.store_volume(copy);
            self.planes[source].api.edit_volume(&key, |volume| {
                let annotations = volume.metadata.annotations.get_or_insert_default();
                annotations.insert(DELETE_FOR_MOVE_ANNOTATION.into(), String::new());
            });
            self.planes[source].api.delete_volume(&key);
        }
    }

    pub fn run_volume_job(&mut self, plane: usize, position: usize) {
        let sessions = self.planes[plane].manager.sessions.clone();
        let VolumeJob { task, volume, first, second, work, finish, .. } = sessions.volume_jobs.lock().remove(position);
        let first = host_index(&first.host);
        let second = second.map_or(first, |party| host_index(&party.host));
        let deposed_at = self.arm(plane, second);
        self.actions += 1;
        self.tell(format!("plane {plane}: {volume}'s volume runs {task:?} on h{first} and h{second}"));

        let result = work(sessions.each[first].connection(), sessions.each[second].connection());
        // An attachment is reported while its domain is still being read back.
        if task == VolumeTask::Attach && result.is_ok() {
            self.reconcile(plane, &(Kind::Volume, volume));
        }
        self.survey(plane, first);
        self.survey(plane, second);
        if result.as_ref().is_err_and(JobError::leaves_doubt) {
            sessions.each[second].go_down();
        }
        if let Err(error) = &result {
            self.tell(format!("  ({error})"));
        }
        finish(result);
        self.disarm(plane, second, deposed_at);
    }

    /// Puts a file at `path` as an administrator would, or with `None` takes it away. Gives what was there.
    pub fn put_file(&self, host: usize, path: &str, file: Option<(Volume, Vec<u8>)>) -> Option<(Volume, Vec<u8>)> {
        let name = file_name(path).to_owned();
        let replaced = self.hosts[host].0.lock().in_pool(file_name(folder_of(path)), |files| match file {
            Some(file) => files.insert(name, file),
            None => files.remove(&name),
        });
        replaced.unwrap()
    }
}
