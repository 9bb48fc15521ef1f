//! What wakes a volume.

use kube::ResourceExt;

use super::memory::VolumeMemory;
use crate::api::Object;
use crate::cache::{Change, IndexKey};
use crate::controllers::controller::Wakeups;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::fleet::Notice;

pub(super) fn watch(services: &Services, memory: &VolumeMemory, trigger: &Trigger, wakeups: &mut Wakeups) {
    let volumes = &services.cache.volumes;
    match trigger {
        Trigger::VolumeJob(key) => wakeups.now([key.clone()]),
        Trigger::Object(change) => watch_object(services, change, wakeups),
        Trigger::HostView { .. } | Trigger::Tally(_) => wakeups.soon(volumes.find_keys(&IndexKey::Pending)),
        Trigger::Silence(host) => wakeups.now(volumes.find_keys(&IndexKey::Host(host.clone()))),
        _ => {}
    }
    match trigger.host_notice() {
        Some((_, Notice::Domain(uuid))) => wakeups.now(volumes.find_keys(&IndexKey::Domain(uuid))),
        Some((host, Notice::Link)) => {
            for key in volumes.find_keys(&IndexKey::Host(host)) {
                memory.update(&key, |progress| progress.retry_at_once(services.now()));
                wakeups.now([key]);
            }
            // Those of a silent host's shared pool may go on through this one.
            for volume in volumes.all() {
                if volume.spec.binding.as_ref().is_some_and(|binding| services.cache.is_shared(&binding.location)) {
                    wakeups.soon([volume.key()]);
                }
            }
        }
        _ => {}
    }
}

fn watch_object(services: &Services, change: &Change, wakeups: &mut Wakeups) {
    let volumes = &services.cache.volumes;
    match change {
        Change::LibvirtVolume(delta) => {
            wakeups.now([delta.key()]);
            // A machine that had its most volumes may have room for another.
            if let Some(left) =
                delta.old.as_ref().and_then(|old| old.attachment()).filter(|_| delta.differs(|each| each.attachment()))
            {
                wakeups.soon(volumes.find_keys(&IndexKey::Machine(delta.key().sibling(&left.machine))));
            }
        }
        Change::LibvirtMachine(delta) => wakeups.now(volumes.find_keys(&IndexKey::Machine(delta.key()))),
        Change::LibvirtMigration(delta) if delta.differs(|migration| migration.annotations()) => {
            for migration in delta.versions() {
                wakeups.now(volumes.find_keys(&IndexKey::Machine(migration.spec.machine())));
            }
        }
        Change::Cluster(delta) if delta.differs(|cluster| (cluster.spec.paused, &cluster.metadata)) => {
            wakeups.now(volumes.find_keys(&IndexKey::Cluster(delta.key())));
        }
        Change::OwnerMachine(delta) if delta.differs(|owner| owner.cluster()) => {
            wakeups.soon(volumes.find_keys(&IndexKey::Pending));
        }
        Change::LibvirtQuota(_) | Change::Namespace(_) => wakeups.soon(volumes.find_keys(&IndexKey::Pending)),
        Change::LibvirtCluster(delta) if delta.differs(|cluster| &cluster.spec) => {
            wakeups.soon(volumes.find_keys(&IndexKey::Pending));
        }
        _ => {}
    }
}
