//! One pass over a LibvirtMachine.

use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::conflicts::Search;
use super::jobs::JobRunner;
use super::memory::MachineMemory;
use super::{addresses, migrations, steps, watch};
use crate::api::Verdict;
use crate::api::latest::{HostMode, LibvirtHost, LibvirtMachine};
use crate::controllers::api_server::is_stale;
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::host::Silences;
use crate::controllers::owners::owners_of;
use crate::controllers::scheduler::SchedulerHandle;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::lifecycle::{self, Elsewhere, HostPolicy, Observed, Owners, Progress};
use crate::model::{Claimant, Key, Link, Power, Transfer};

/// Reconciles LibvirtMachines.
pub struct MachineController {
    services: Arc<Services>,
    memory: Arc<MachineMemory>,
    jobs: Arc<JobRunner>,
    scheduler: Arc<SchedulerHandle>,
    silences: Arc<Silences>,
    leads_since: Timestamp,
}

impl Controller for MachineController {
    const NAME: &'static str = "machine";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        watch::watch(&self.services, &self.memory, trigger, wakeups);
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let services = &self.services;
        let cache = &services.cache;
        let Some(machine) = cache.machines.get(&key).filter(|machine| services.passes_filter(&**machine)) else {
            self.memory.forget(&key);
            return Ok(None);
        };
        let now = services.now();
        let host = cache.host_of(&machine);
        let policy = host.as_deref().map(|host| self.policy_of(host)).unwrap_or_default();
        let owners = owners_of(cache, &machine);
        let migrations = migrations::observe(services, &machine);
        // A cold migration stops the guest as Maintenance does, and its Node gets the same time to return.
        let is_moved_cold = migrations.holder.as_ref().is_some_and(|migration| migration.is_cold);
        let mode = if is_moved_cold { HostMode::Maintenance } else { policy.mode };
        // A job's result is recorded after its effect is in the snapshot, so the two are read under one lock.
        let (link, progress) = self.memory.update_or_create(&key, |progress| {
            let link = host.as_ref().map(|host| services.hosts.link(&host.name_any()));
            progress.observe(&machine, link.as_ref().and_then(Link::inventory), mode, now);
            self.time_provisioning(progress, &machine, &owners, now);
            (link, progress.clone())
        });
        let verdict = self.scheduler.verdict(&machine);
        let claims = addresses::observe(cache, &machine);
        let mut conflict = None;
        if machine.spec.provider_id.is_none() && matches!(verdict, Some(Verdict::Granted(_))) {
            let Self { scheduler, leads_since, .. } = self;
            let search = Search {
                services,
                scheduler,
                machine: &machine,
                owners: &owners,
                claims: &claims,
                leads_since: *leads_since,
            };
            conflict = search.run();
        }
        let seen = Observed {
            machine: &machine,
            owners: &owners,
            policy,
            verdict: verdict.as_ref(),
            link: link.as_ref(),
            elsewhere: &self.look_elsewhere(&machine, link.as_ref()).without_obsolete(&migrations.obsolete_on),
            migrations: &migrations,
            claims: &claims,
            conflict: conflict.as_ref(),
            image_is_offered: host.as_deref().is_some_and(|host| self.image_is_offered(&machine, host)),
            image_is_on_another_host: self.download_fails_only_here(&machine, link.as_ref()),
            has_tombstone: cache.tombstone_of(&machine).is_some(),
            has_forfeited_volume: machine.vm().is_some_and(|vm| cache.has_forfeited_volume(&vm)),
            progress: &progress,
            management_cluster: &services.settings.management_cluster,
            now,
        };
        self.act(&seen).await
    }
}

impl MachineController {
    pub fn new(
        services: Arc<Services>,
        memory: Arc<MachineMemory>,
        scheduler: Arc<SchedulerHandle>,
        silences: Arc<Silences>,
    ) -> Self {
        let jobs = Arc::new(JobRunner::new(Self::NAME, services.clone(), memory.clone(), scheduler.clone()));
        Self { services, memory, jobs, scheduler, silences, leads_since: Timestamp::now() }
    }

    /// Plans, takes the plan's step, and writes the status.
    async fn act(&self, seen: &Observed<'_>) -> Reconciled {
        let machine = seen.machine;
        let mut plan = lifecycle::plan(seen);
        tracing::trace!(step = ?plan.step, waits = ?plan.waits(), "planned");
        let recheck = plan.recheck();
        let mut result = Ok(());
        if let Some(step) = &plan.step {
            result = steps::take(&self.services, &self.memory, &self.jobs, seen, step).await;
            // The step's result brings another pass, which will have more to report.
            if result.is_ok() && plan.ready.is_none() {
                return Ok(recheck);
            }
        }
        if let Err(error) = &result
            && !is_stale(error)
        {
            plan = plan.with_failure(machine, format!("{error:#}"));
        }
        let status = lifecycle::status(seen, &plan, Timestamp::now());
        self.services.api.write_status(machine, &machine.status, status).await?;
        result?;
        Ok(recheck)
    }

    fn policy_of(&self, host: &LibvirtHost) -> HostPolicy {
        HostPolicy {
            mode: host.spec.mode(),
            is_lost: self.silences.is_lost(host),
            shutdown_grace: host.spec.shutdown_grace(),
        }
    }

    fn time_provisioning(&self, progress: &mut Progress, machine: &LibvirtMachine, owners: &Owners, now: Instant) {
        let wanted_since = &mut progress.milestones.wanted_since;
        if machine.is_provisioned() {
            if let Some(since) = wanted_since.take() {
                self.services.metrics.count_provisioned(now - since);
            }
        } else if machine.spec.provider_id.is_none() && owners.bootstrap_secret().is_ok() {
            wanted_since.get_or_insert(now);
        }
    }

    /// This is read after the machine's progress, so that it shows the effect of every job that has ended.
    fn look_elsewhere(&self, machine: &LibvirtMachine, link: Option<&Link>) -> Elsewhere {
        let (Some(id), Some(host), Some(_)) = (machine.vm(), machine.host(), &machine.spec.provider_id) else {
            return Elsewhere::default();
        };
        // Only a VM that is off waits for hosts which have not answered, so most passes need ask none.
        let own_domain = link.and_then(Link::inventory).and_then(|inventory| inventory.domains.get(&id.uuid));
        let is_active = own_domain.is_some_and(|domain| domain.state.power != Power::Off);
        if is_active && !self.services.hosts.is_on_several_hosts(id.uuid) {
            return Elsewhere::default();
        }
        let management_cluster = self.services.settings.management_cluster.clone();
        let claimant = Claimant { id, management_cluster, may_adopt: !machine.has_adopted() };
        let mut own_uuids = Vec::new();
        own_uuids.extend(machine.resolved().map(|resolved| resolved.host_uuid));
        own_uuids.extend(link.and_then(Link::inventory).map(|inventory| inventory.facts.uuid));
        Elsewhere::of(&claimant, &own_uuids, self.silences.hosts_other_than(&self.services, host))
    }

    fn image_is_offered(&self, machine: &LibvirtMachine, host: &LibvirtHost) -> bool {
        if machine.spec.provider_id.is_some() {
            return false;
        }
        let Some(resolved) = machine.resolved() else { return false };
        let Some(image) = self.services.cache.images.get(&Key::global(&machine.spec.image)) else { return false };
        image.spec.volume_on(&host.spec, &self.services.settings.management_cluster) == Ok(resolved.image.volume_ref())
    }

    fn download_fails_only_here(&self, machine: &LibvirtMachine, link: Option<&Link>) -> bool {
        let Some(resolved) = machine.resolved() else { return false };
        let volume = &resolved.image.volume;
        let transfer = link.and_then(Link::inventory).and_then(|inventory| inventory.transfers.get(volume));
        if !matches!(transfer, Some(Transfer::Failed(_))) {
            return false;
        }
        self.services.cache.hosts.keys().iter().any(|host| {
            let link = self.services.hosts.link(&host.name);
            link.inventory().is_some_and(|inventory| inventory.copy_lengths.contains_key(volume))
        })
    }
}
