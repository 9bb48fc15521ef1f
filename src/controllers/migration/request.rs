//! What the scheduler is asked for a migration.

use std::collections::BTreeSet;

use anyhow::Result;
use kube::ResourceExt;

use super::pass::Pass;
use crate::api::capi::Machine;
use crate::api::latest::{HostPool, LibvirtMachine};
use crate::api::{Binding, LibvirtMigration, MigrationRoute, MigrationStage, Object, SharedPool};
use crate::cache::{Cache, IndexKey};
use crate::controllers::owners::owners_of;
use crate::controllers::services::Services;
use crate::model::{Domain, Key, VmId, file_name};
use crate::placement::{Demand, MoveRequest, NoTarget, Target};

pub(super) fn demand_of(services: &Services, machine: &LibvirtMachine) -> Demand {
    let owners = owners_of(&services.cache, machine);
    let owner = owners.machine.as_ref().map_or_else(Machine::default, |owner| owner.machine.clone());
    let cluster = owners.infrastructure.as_ref().map(|cluster| &cluster.spec);
    Demand::of(&machine.spec, &owner, cluster, services.cache.tenant(&machine.key().namespace))
}

/// Asks for a target, and has the room there kept. `domain` is the machine's, on the host of `from`.
pub(super) async fn reserve(
    pass: &Pass<'_>,
    machine: &LibvirtMachine,
    from: &Binding,
    domain: &Domain,
    host: Option<String>,
) -> Result<Result<Target, NoTarget>> {
    let cache = &pass.services.cache;
    let name = pass.migration.name_any();
    let image = from.resolved.as_ref().map(|resolved| &*resolved.image.volume);
    let mut request = MoveRequest {
        demand: demand_of(pass.services, machine),
        from: from.clone(),
        method: pass.migration.spec.method(),
        host,
        cpu_model: domain.cpu_model.clone(),
        machine_type: domain.machine_type.clone(),
        dedication: domain.dedication.as_deref().cloned(),
        stands_alone: domain.files.iter().all(|path| Some(file_name(path)) != image),
        avoided: BTreeSet::new(),
        busy: BTreeSet::new(),
        unclean: BTreeSet::new(),
    };
    for volume in cache.volumes_of(&VmId { uuid: from.uuid, machine: machine.key() }) {
        // One that has been handed over holds the room on the target itself.
        let binding = volume.spec.binding.as_ref().filter(|binding| binding.incoming.is_none());
        request
            .demand
            .volumes
            .push((volume.spec.pool().to_owned(), binding.map(|binding| binding.size).unwrap_or_default()));
    }
    for earlier in cache.migrations.find(&IndexKey::Machine(machine.key())) {
        let record = earlier.record();
        if let (Some(obsolete), Some(route)) = (record.obsolete(), &record.route) {
            request.unclean.extend(hosts_reached_by_cleaning(cache, route, obsolete));
        }
        if record.stage == MigrationStage::Failed {
            request.avoided.extend(record.route.map(|route| route.to.host));
        }
    }
    // One that has begun has its place already.
    if pass.record.stage == MigrationStage::Pending {
        request.busy.extend(cache.hosts.keys().into_iter().map(|key| key.name).filter(|host| is_busy(pass, host)));
    }
    pass.shared.scheduler.ask(move |scheduler| scheduler.reserve_target(&name, &request)).await
}

/// A clean-up that removes files from a shared pool removes them from each of its hosts.
fn hosts_reached_by_cleaning(cache: &Cache, route: &MigrationRoute, obsolete: &Binding) -> Vec<String> {
    let mut hosts = vec![obsolete.host.clone()];
    let (Some(own), Some(resolved)) = (cache.hosts.get(&Key::global(&obsolete.host)), &obsolete.resolved) else {
        return hosts;
    };
    let cleaned = &resolved.pools() - &route.shared_pools_on(&obsolete.host);
    for other in cache.hosts.all() {
        if cleaned.iter().any(|pool| other.spec.pool_shared_with(&own.spec, pool).is_some()) {
            hosts.push(other.name_any());
        }
    }
    hosts
}

/// Returns the pools that both hosts declare shared.
pub(super) fn shared_pools(cache: &Cache, from: &str, to: &str) -> Vec<SharedPool> {
    let (Some(from), Some(to)) = (cache.hosts.get(&Key::global(from)), cache.hosts.get(&Key::global(to))) else {
        return Vec::new();
    };
    let on_both = |pool: &HostPool| {
        Some(SharedPool { from: pool.pool.clone(), to: to.spec.pool_shared_with(&from.spec, &pool.pool)?.to_owned() })
    };
    from.spec.shared_pools().filter_map(on_both).collect()
}

pub(super) fn is_busy(pass: &Pass<'_>, host: &str) -> bool {
    let is_copying = |each: &LibvirtMigration| each.record().stage.holds_machine() && !each.is_following();
    let copying = pass.services.cache.migrations_on(host).iter().filter(|each| is_copying(each)).count();
    pass.host(host).is_some_and(|host| copying >= host.spec.most_migrations())
}
