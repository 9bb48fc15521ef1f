//! Reads what a machine's LibvirtMigrations mean for it.

use std::sync::Arc;

use kube::ResourceExt;

use crate::api::Object;
use crate::api::latest::LibvirtMachine;
use crate::controllers::services::Services;
use crate::lifecycle::{Migration, Migrations};
use crate::model::Link;

pub(super) fn observe(services: &Services, machine: &LibvirtMachine) -> Migrations {
    let mut migrations = Migrations::default();
    let is_down = |host: &str| matches!(services.hosts.link(host), Link::Down { .. });
    let holder = services.cache.migration_holding(&machine.key()).map(|holder| holder.name_any());
    for migration in services.cache.migrations_of(&machine.key()) {
        let record = migration.record();
        let Some(route) = record.route.as_ref().filter(|route| machine.vm() == Some(migration.vm(route))) else {
            continue;
        };
        if let Some(obsolete) = record.obsolete() {
            migrations.obsolete_on.push(obsolete.host.clone());
            migrations.is_at_work |= !is_down(&obsolete.host);
        } else if holder == migration.metadata.name {
            migrations.holder = Some(Migration {
                name: migration.name_any(),
                uid: migration.uid().unwrap_or_default(),
                stage: record.stage,
                target: Arc::new(route.to.clone()),
                is_cold: migration.spec.is_cold(),
                is_stuck: is_down(&route.from.host) || is_down(&route.to.host),
            });
        }
    }
    migrations
}
