//! Why a migration that has begun is to be given up.

use crate::api::{LibvirtMigration, MigrationRoute, Object};
use crate::controllers::owners::owners_of;
use crate::controllers::services::Services;
use crate::model::{Key, Link};

/// A job asks this too, before each change and all through the copy.
pub(super) fn objection(services: &Services, migration: &LibvirtMigration, route: &MigrationRoute) -> Option<String> {
    let cache = &services.cache;
    if migration.is_deleting() {
        return Some("it was aborted".to_owned());
    }
    let machine = cache.machines.get(&migration.spec.machine()).filter(|each| each.vm() == Some(migration.vm(route)));
    let Some(machine) = machine.filter(|machine| !machine.is_deleting()) else {
        return Some("the machine was deleted".to_owned());
    };
    if owners_of(cache, &machine).have_paused(&machine) {
        return Some("the machine or its cluster was paused".to_owned());
    }
    if machine.host() != Some(&route.from.host) {
        return Some(format!("the machine is no longer on {}", route.from.host));
    }
    for name in [&route.from.host, &route.to.host] {
        if cache.hosts.get(&Key::global(name)).is_none() || matches!(services.hosts.link(name), Link::Down { .. }) {
            return Some(format!("LibvirtHost {name} stopped answering"));
        }
    }
    if migration.is_following() {
        return None;
    }
    if services.settings.own_vm == Some(route.from.uuid) {
        return Some("the manager that runs in this VM has become the leader".to_owned());
    }
    let target = cache.hosts.get(&Key::global(&route.to.host))?;
    if target.is_deleting() {
        return Some(format!("LibvirtHost {} is being deleted", route.to.host));
    }
    let mode = target.spec.mode();
    mode.turns_machines_away().then(|| format!("LibvirtHost {} was set to {mode:?}", route.to.host))
}
