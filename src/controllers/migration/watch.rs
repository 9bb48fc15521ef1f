//! What wakes a migration.

use kube::ResourceExt;

use super::pass::Shared;
use crate::api::Object;
use crate::cache::{Change, IndexKey};
use crate::controllers::controller::Wakeups;
use crate::controllers::owners::machines_affected_by;
use crate::controllers::trigger::Trigger;
use crate::fleet::Notice;
use crate::model::Key;

pub(super) fn watch(shared: &Shared, trigger: &Trigger, wakeups: &mut Wakeups) {
    let cache = &shared.services.cache;
    let of_machine = |machine: Key| cache.migrations.find_keys(&IndexKey::Unfinished(machine));
    match trigger {
        Trigger::MigrationJob(machine) => wakeups.now(of_machine(machine.clone())),
        Trigger::Silence(host) => wakeups.now(cache.migrations_on(host).iter().map(|each| each.key())),
        Trigger::Object(Change::LibvirtMigration(delta)) => {
            wakeups.now([delta.key()]);
            if delta.differs(|migration| migration.annotations()) {
                wakeups.now(delta.versions().flat_map(|migration| of_machine(migration.spec.machine())));
            }
        }
        Trigger::Object(Change::LibvirtVolume(delta)) if delta.differs(|volume| &volume.spec.binding) => {
            let machines =
                delta.versions().filter_map(|volume| Some(volume.key().sibling(&volume.attachment()?.machine)));
            wakeups.now(machines.flat_map(of_machine));
        }
        Trigger::Object(change) => wakeups.now(machines_affected_by(cache, change).into_iter().flat_map(of_machine)),
        _ => {}
    }
    if may_let_one_begin(trigger) {
        wakeups.soon(cache.migrations.find_keys(&IndexKey::Pending));
    }
    let Some((host, notice)) = trigger.host_notice() else { return };
    for migration in cache.migrations_on(&host) {
        if notice == Notice::Link {
            shared.memory.update(&migration.name_any(), None, |progress| progress.retry_at_once());
        }
        wakeups.now([migration.key()]);
    }
}

fn may_let_one_begin(trigger: &Trigger) -> bool {
    match trigger {
        Trigger::HostView { .. } | Trigger::Object(Change::OwnerMachine(_)) => true,
        Trigger::Object(Change::LibvirtMigration(delta)) => delta.differs(|migration| migration.annotations()),
        _ => trigger.changes_catalog(),
    }
}
