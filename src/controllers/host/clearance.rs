//! The `Cleared` condition: whether a host that is being emptied or is in maintenance may be taken down.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use crate::api::latest::{self, HostMode, LibvirtHost, LibvirtMachine};
use crate::api::{CLEARED, Conditioned, Finding, Object, Reason, counted};
use crate::cache::IndexKey;
use crate::controllers::drain::Drain;
use crate::controllers::migration::evacuation_obstacle;
use crate::controllers::owners::owners_of;
use crate::controllers::published::Published;
use crate::controllers::services::{Services, Settings};
use crate::model::{Domain, Inventory, Key, Power};

/// The machines and volumes that keep a host from being cleared, by what holds each up.
#[derive(Default)]
struct Blockers(BTreeMap<String, Vec<Key>>);

impl Blockers {
    fn add(&mut self, machine: Key, cause: impl Into<String>) {
        self.0.entry(cause.into()).or_default().push(machine);
    }

    fn describe(&self) -> String {
        let mut lines = Vec::new();
        for (cause, machines) in &self.0 {
            match machines.as_slice() {
                [] => {}
                [only] => lines.push(format!("{only}: {cause}")),
                [first, others @ ..] => lines.push(format!("{first} and {} more: {cause}", others.len())),
            }
        }
        lines.join("; ")
    }

    fn describe_each(&self) -> String {
        let line = |(cause, machines): (&String, &Vec<Key>)| {
            let names: Vec<_> = machines.iter().map(Key::to_string).collect();
            format!("{}: {cause}", names.join(", "))
        };
        self.0.iter().map(line).collect::<Vec<_>>().join("; ")
    }
}

/// What the condition is derived from.
pub(super) struct Clearance<'a> {
    pub services: &'a Services,
    pub drains: &'a Published<Drain>,
    pub host: &'a LibvirtHost,
    /// This is `None` if the host does not answer.
    pub inventory: Option<&'a Inventory>,
}

impl Clearance<'_> {
    /// Gives `None` in the other modes, so that no one waits on an old answer.
    pub(super) fn finding(&self, machines: &[Arc<LibvirtMachine>]) -> Option<latest::Finding> {
        let mode = self.host.spec.mode();
        if !matches!(mode, HostMode::Evacuating | HostMode::Draining | HostMode::Maintenance) {
            return None;
        }
        let blockers = self.blockers(machines, mode);
        Some(match mode {
            _ if blockers.0.is_empty() => self.finding_without_blockers(machines, mode != HostMode::Maintenance).into(),
            HostMode::Evacuating => latest::Finding::not_ready("Evacuating", blockers.describe_each()),
            HostMode::Draining => Finding::not_ready(Reason::Draining, blockers.describe()).into(),
            _ => Finding::not_ready(Reason::ShuttingDown, blockers.describe()).into(),
        })
    }

    fn finding_without_blockers(&self, machines: &[Arc<LibvirtMachine>], is_emptied: bool) -> Finding {
        let Some(inventory) = self.inventory else { return self.finding_on_silent_host(machines, is_emptied) };
        let message = match inventory.domains.values().filter(|domain| domain.state.power != Power::Off).count() {
            0 => String::new(),
            others => format!("{} not managed from here may still run", counted(others, "domain")),
        };
        Finding::holding(Reason::Cleared, message)
    }

    fn finding_on_silent_host(&self, machines: &[Arc<LibvirtMachine>], is_emptied: bool) -> Finding {
        // A host that was cleared is expected to go down.
        let was_cleared = self.host.condition(CLEARED).is_some_and(|condition| condition.status == "True");
        let knows_all_machines = self.services.settings.namespace.is_none();
        if was_cleared || (machines.is_empty() && knows_all_machines) {
            Finding::holding(Reason::Cleared, "")
        } else if is_emptied {
            Finding::not_ready(Reason::HostUnreachable, "it may have machines of other namespaces")
        } else {
            Finding::not_ready(Reason::HostUnreachable, "its guests cannot be shut down")
        }
    }

    fn blockers(&self, machines: &[Arc<LibvirtMachine>], mode: HostMode) -> Blockers {
        let is_emptied = mode != HostMode::Maintenance;
        let mut blockers = Blockers::default();
        let migrations = self.services.cache.migrations_on(&self.host.key().name);
        let migrating: BTreeSet<_> = migrations.iter().map(|migration| migration.spec.machine()).collect();
        for key in migrating.iter().filter(|key| machines.iter().all(|machine| machine.key() != **key)) {
            blockers.add(key.clone(), "its migration has yet to clean up here");
        }
        for machine in machines {
            if mode == HostMode::Evacuating {
                blockers.add(machine.key(), evacuation_obstacle(self.services, machine));
            } else if self.services.cache.migration_holding(&machine.key()).is_some() {
                blockers.add(machine.key(), "it is being migrated");
            } else if mode == HostMode::Draining {
                blockers.add(machine.key(), self.drain_obstacle(machine));
            } else if let Some(inventory) = self.inventory
                && let Some(obstacle) = self.parking_obstacle(machine, inventory)
            {
                blockers.add(machine.key(), obstacle);
            }
        }
        if is_emptied {
            self.add_volumes(&mut blockers);
        }
        let Some(inventory) = self.inventory else { return blockers };
        // These machines have a domain here, though no binding that this manager sees says so.
        for (uuid, domain) in &inventory.domains {
            let Some(owner) = domain.owner.as_ref().filter(|owner| !migrating.contains(&owner.machine)) else {
                continue;
            };
            if is_of_another_namespace(&self.services.settings, domain) && (is_emptied || domain.takes_room()) {
                blockers.add(owner.machine.clone(), "another manager reconciles it");
            } else if domain.takes_room() && self.is_placed_elsewhere(&owner.machine, *uuid, inventory) {
                blockers.add(owner.machine.clone(), "it was migrated here by hand; migrate it back, or delete it");
            }
        }
        blockers
    }

    /// A volume in a shared pool does not need this host.
    fn add_volumes(&self, blockers: &mut Blockers) {
        let cache = &self.services.cache;
        let name = self.host.key().name;
        for volume in cache.volumes_on(&name) {
            let Some(binding) = &volume.spec.binding else { continue };
            if !binding.locations().any(|location| location.host == name && !cache.is_shared(location)) {
                continue;
            }
            let cause = match &binding.attachment {
                _ if binding.location.host != name => "a copy of this LibvirtVolume has yet to be removed",
                Some(_) => "this LibvirtVolume leaves with its machine, or once it is detached",
                None => "this LibvirtVolume has to be copied to another host; its Ready condition says how far that is",
            };
            blockers.add(volume.key(), cause);
        }
    }

    fn is_placed_elsewhere(&self, key: &Key, uuid: Uuid, inventory: &Inventory) -> bool {
        self.services.cache.machines.find(&IndexKey::Domain(uuid)).iter().any(|machine| {
            let placed_on = machine.resolved().map(|resolved| resolved.host_uuid);
            machine.key() == *key
                && machine.host() != self.host.metadata.name.as_deref()
                && placed_on != Some(inventory.facts.uuid)
        })
    }

    fn drain_obstacle(&self, machine: &LibvirtMachine) -> String {
        let cluster = self.services.cache.cluster_of(machine);
        if let Some(cluster) = &cluster
            && let Some(Some(obstacle)) =
                self.drains.read(cluster, |drain| drain.obstacles.get(&machine.key()).cloned())
        {
            return obstacle;
        }
        let words = match cluster {
            _ if !self.services.passes_filter(machine) => "another manager reconciles it",
            None => "it belongs to no cluster; delete it by hand",
            Some(_) => "it is on its way",
        };
        words.to_owned()
    }

    fn parking_obstacle(&self, machine: &LibvirtMachine, inventory: &Inventory) -> Option<&'static str> {
        let owners = owners_of(&self.services.cache, machine);
        let may_be_its = |domain: &&Arc<Domain>| domain.is_for(&machine.key()) || domain.unreadable.is_some();
        let domain = machine.vm().and_then(|vm| inventory.domains.get(&vm.uuid)).filter(may_be_its);
        let is_at_rest = domain.is_none_or(|domain| domain.state.power == Power::Off && !domain.state.autostart);
        let is_other_host = machine.resolved().is_some_and(|resolved| resolved.host_uuid != inventory.facts.uuid);
        let has_run = machine.spec.provider_id.is_some();
        if has_run && domain.is_none() && is_other_host {
            Some("spec.uri now leads to another host than it runs on")
        } else if has_run && is_at_rest {
            None
        } else if owners.have_paused(machine) {
            Some("it is paused, so it is left running")
        } else if !has_run {
            Some("it is being placed elsewhere")
        } else if !domain.is_some_and(|domain| self.is_ours_to_stop(domain)) {
            Some("its domain is not ours to stop; see its Ready condition")
        } else if owners.machine.is_some_and(|owner| owner.skips_remediation().is_none()) {
            Some("its Machine has yet to be annotated, to hold off remediation")
        } else {
            Some("its guest is shutting down")
        }
    }

    fn is_ours_to_stop(&self, domain: &Domain) -> bool {
        let ours = &self.services.settings.management_cluster;
        domain.state.persistent && domain.owner.as_ref().is_some_and(|owner| owner.management_cluster == *ours)
    }
}

/// Says whether the domain is this management cluster's, and outside the one namespace that this manager serves.
pub(super) fn is_of_another_namespace(settings: &Settings, domain: &Domain) -> bool {
    let (Some(owner), Some(only)) = (&domain.owner, &settings.namespace) else { return false };
    owner.management_cluster == settings.management_cluster && owner.machine.namespace != *only
}
