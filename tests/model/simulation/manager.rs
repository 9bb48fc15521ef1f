//! A manager: the real scheduler, planner and jobs, with the controllers' I/O replaced by calls on the models.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use capi_libvirt::api::*;
use capi_libvirt::controllers::facts_of;
use capi_libvirt::fleet::job::{JobError, JobResult, Operator};
use capi_libvirt::hypervisor::{DomainCommand, Hypervisor};
use capi_libvirt::lifecycle::{self, *};
use capi_libvirt::model::*;
use capi_libvirt::placement::{Catalog, Scheduler};
use k8s_openapi::jiff::Timestamp;
use serde_json::{from_value, json};
use uuid::Uuid;

use super::api::{Api, Write};
use super::{HOSTS, host_index};
use crate::host::{BOOTED, GOLDEN, ModelHost, POOL};
use crate::jobs::{blueprint, pools};

thread_local! {
    pub static UUIDS: Cell<u128> = const { Cell::new(0) };
}

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let size = LibvirtInstanceType::new("small", from_value(json!({"cpu": 1, "memory": "1Gi"})).unwrap());
    let image = LibvirtImage::new("os", from_value(json!({"source": {"volume": {"name": GOLDEN}}})).unwrap());
    Catalog::new("", vec![Arc::new(size)], vec![Arc::new(image)], Vec::new())
});

/// Sends a write, and says whether it is known to have been accepted.
pub type Send<'a> = &'a mut dyn FnMut(&mut Api, Write) -> bool;

pub struct Manager {
    pub cluster: &'static str,
    pub cache: Api,
    pub links: [Link; HOSTS.len()],
    pub jobs: Vec<Job>,
    scheduler: Scheduler,
    scheduled: BTreeSet<Key>,
    progress: BTreeMap<Key, Progress>,
    removals: BTreeMap<Uuid, Removal>,
}

impl Manager {
    pub fn start(cluster: &'static str, api: &Api) -> Self {
        let mut scheduler = Scheduler::with_uuids(|| Uuid::from_u128(UUIDS.replace(UUIDS.get() + 1)));
        scheduler.set_catalog(CATALOG.clone());
        let (jobs, scheduled, progress, removals) = Default::default();
        Self {
            cluster,
            cache: api.clone(),
            links: HOSTS.map(|_| Link::Connecting),
            jobs,
            scheduler,
            scheduled,
            progress,
            removals,
        }
    }

    /// `None` if the host does not answer.
    pub fn survey(&mut self, index: usize, host: Option<&ModelHost>, now: Instant) {
        let Some(host) = host else {
            if !matches!(self.links[index], Link::Down { .. }) {
                self.links[index] =
                    Link::Down { problem: LinkProblem::new(LinkProblemKind::Unreachable, ""), since: now };
            }
            return;
        };
        let golden = VolumeRef { pool: POOL.into(), name: GOLDEN.into() };
        let domains = host.0.lock().domains.iter().map(|(uuid, domain)| (*uuid, Arc::new(domain.clone()))).collect();
        self.links[index] = Link::Up(Arc::new(Inventory {
            facts: host.facts().unwrap(),
            domains,
            pools: [(POOL.into(), host.pool(POOL).unwrap())].into(),
            images: [(golden, Some(Image { format: "qcow2".into(), size: Bytes::gib(1) }))].into(),
            sharing: [(POOL.into(), None)].into(),
            networks: host.networks().unwrap(),
            ..Inventory::default()
        }));
    }

    pub fn schedule(&mut self, now: Instant) {
        for (index, name) in HOSTS.into_iter().enumerate() {
            let (mode, link) = (self.cache.modes[index], &self.links[index]);
            if self.scheduler.host(name).is_none_or(|view| view.host.spec.mode() != mode || view.link != *link) {
                let host = LibvirtHost::new(name, LibvirtHostSpec { mode: Some(mode), ..LibvirtHostSpec::default() });
                self.scheduler.set_host(name, Some((Arc::new(host), link.clone())));
            }
        }
        let present: BTreeSet<_> = self.cache.machines.keys().cloned().collect();
        for key in present.union(&self.scheduled) {
            let shunned = self.progress.get(key).map(Progress::shunned).unwrap_or_default();
            let facts = self
                .cache
                .machines
                .get(key)
                .map(|machine| facts_of(machine, &self.cache.family(key), true, Tenant::default(), shunned));
            self.scheduler.set_machine(key, facts, now);
        }
        self.scheduled = present;
        self.scheduler.pass(now);
    }

    fn mode_of(&self, machine: &LibvirtMachine) -> HostMode {
        machine.host().map(|host| self.cache.modes[host_index(host)]).unwrap_or_default()
    }

    /// One pass over a machine. Gives its step.
    pub fn reconcile(&mut self, key: &Key, now: Instant, send: Send<'_>) -> Option<Step> {
        let machine = self.cache.machines.get(key)?.clone();
        let (binding, mode, uid) = (machine.spec.binding.as_ref(), self.mode_of(&machine), &machine.metadata.uid);
        let link = machine.host().map(|host| &self.links[host_index(host)]);
        let progress = self.progress.entry(key.clone()).or_default();
        progress.follow(uid.as_deref(), binding.map(|binding| binding.uuid));
        let domain = binding.and_then(|binding| link?.inventory()?.domains.get(&binding.uuid));
        progress.observe(domain.map(|domain| domain.state.power), mode, now);
        let seen = Observed {
            machine: &machine,
            family: &self.cache.family(key),
            verdict: self
                .scheduler
                .verdict(key)
                .filter(|(about, _)| Some(*about) == uid.as_deref())
                .map(|(_, verdict)| verdict),
            link,
            mode: Mode { mode, is_lost: mode == HostMode::Lost, shutdown_grace: Duration::from_secs(20) },
            claims: &Claims { addresses: vec![vec![[192, 0, 2, 1].into()]], ..Claims::default() },
            image_is_offered: true,
            has_tombstone: self.cache.has_tombstone(&machine),
            progress,
            management_cluster: self.cluster,
            now,
        };
        let plan = lifecycle::plan(&seen);
        let status = (plan.ready.is_some() || plan.step.is_none())
            .then(|| lifecycle::status(&seen, plan.ready.as_ref(), Timestamp::UNIX_EPOCH));
        match (&plan.step, binding) {
            (Some(Step::Run(task)), Some(binding)) => {
                progress.running = Some(now);
                self.jobs.push(Job { task: *task, vm: machine.vm()?, uid: uid.clone(), binding: binding.clone() });
            }
            (Some(Step::Shun), Some(binding)) => progress.shun(&binding.host, now),
            (Some(step), _) => drop(send(&mut self.cache, write_for(step, &machine))),
            (None, _) => {}
        }
        if let Some(status) = status.filter(|status| *status != machine.status.clone().unwrap_or_default()) {
            send(&mut self.cache, Write::Status(key.clone(), uid.clone(), status));
        }
        plan.step
    }

    /// `leads` is asked before each change.
    pub fn run(&mut self, job: &Job, host: Option<&ModelHost>, leads: &dyn Fn() -> bool, now: Instant) {
        let (key, index) = (&job.vm.machine, host_index(&job.binding.host));
        let machine = self.cache.machines.get(key);
        let is_wanted = machine.is_some_and(|machine| {
            job.is_wanted(machine, &self.cache.family(key), self.mode_of(machine), self.cache.has_tombstone(machine))
        });
        let claim = Claim {
            id: job.vm.clone(),
            management_cluster: self.cluster.into(),
            may_adopt: machine.is_some_and(|machine| !machine.has_adopted()),
        };
        let result = self.on_host(index, host, now, |host| {
            let (operator, size) =
                (Operator { host, claim: &claim, permit: &|| leads() && is_wanted }, Some((1, Bytes::gib(1))));
            match job.task {
                Task::Create => operator.create(&blueprint(false)),
                Task::Start => operator.start(size),
                Task::Adopt => operator.adopt(),
                Task::Mend => operator.mend(size),
                Task::ShutDown => operator.park(&DomainCommand::ShutDown),
                Task::PowerOff => operator.park(&DomainCommand::Destroy),
                Task::TearDown => operator.tear_down(&pools()),
                Task::Scrub | Task::WatchBoot | Task::FindAddresses => Ok(()),
            }
        });
        let outcome = match result {
            Ok(()) if job.task == Task::WatchBoot => Outcome::Glimpsed(booted_well()),
            Ok(()) => Outcome::Done,
            Err(JobError::Withdrawn) => Outcome::Withdrawn,
            Err(error) => Outcome::Failed { cause: error.to_string(), leaves_doubt: error.leaves_doubt() },
        };
        if let Some(progress) =
            self.progress.get_mut(key).filter(|progress| progress.is_about(job.uid.as_deref(), job.vm.uuid))
        {
            progress.finish(job.task, outcome, now);
        }
    }

    /// The snapshot shows the work's effect, or that the connection broke.
    fn on_host(
        &mut self,
        index: usize,
        host: Option<&ModelHost>,
        now: Instant,
        work: impl FnOnce(&ModelHost) -> JobResult,
    ) -> JobResult {
        let error = capi_libvirt::hypervisor::HostError::Disconnected(String::new());
        let host = host.filter(|_| self.links[index].inventory().is_some());
        let result = host.map_or(Err(JobError::Failed { step: "reaching the host", error }), work);
        self.survey(index, host.filter(|_| !result.as_ref().is_err_and(JobError::leaves_doubt)), now);
        result
    }

    /// One pass over a tombstone, with its job.
    pub fn remove(
        &mut self,
        tombstone: &LibvirtTombstoneSpec,
        host: Option<&ModelHost>,
        leads: &dyn Fn() -> bool,
        now: Instant,
        send: Send<'_>,
    ) {
        let (vm, index) = (tombstone.vm(), host_index(&tombstone.host));
        self.removals.retain(|uuid, _| self.cache.tombstones.contains_key(uuid));
        match self.removals.entry(vm.uuid).or_default().step(
            tombstone,
            self.cache.machines.get(&vm.machine).map(Arc::as_ref),
            now,
        ) {
            RemovalStep::Finish | RemovalStep::Discard => drop(send(&mut self.cache, Write::Unbury(vm.uuid))),
            RemovalStep::TearDown if self.links[index].inventory().is_some() => {
                let claim = tombstone.claim(self.cluster);
                let result = self.on_host(index, host, now, |host| {
                    Operator { host, claim: &claim, permit: leads }.tear_down(&pools())
                });
                let error = result.err().filter(|error| *error != JobError::NotOurs).map(|error| error.to_string());
                self.removals.entry(claim.id.uuid).or_default().record(error, now);
            }
            _ => {}
        }
    }
}

fn booted_well() -> Glimpse {
    static READER: LazyLock<capi_libvirt::guest::ConsoleReader> = LazyLock::new(|| {
        let mut reader = capi_libvirt::guest::ConsoleReader::default();
        reader.read(BOOTED);
        reader
    });
    Glimpse { reader: READER.clone(), offset: 1, has_more: false, agent_has_address: None }
}

fn write_for(step: &Step, machine: &LibvirtMachine) -> Write {
    let mut next = machine.clone();
    let adopted = machine.metadata.uid.clone().map(|uid| [(ADOPTED_ANNOTATION.to_owned(), uid)].into());
    match step {
        Step::AddFinalizer => next.metadata.finalizers = Some(vec![FINALIZER.into()]),
        Step::Release => next.metadata.finalizers = None,
        Step::Bind(binding) => {
            (next.spec.binding, next.metadata.annotations) = (Some(Binding::clone(binding)), adopted)
        }
        Step::Unbind => next.spec.binding = None,
        Step::Commit => next.spec.provider_id = machine.vm().map(|vm| vm.provider_id()),
        Step::MarkAdopted => next.metadata.annotations = adopted,
        Step::SkipRemediation(wanted) => return Write::SkipRemediation(machine.key(), *wanted),
        Step::Bury => return Write::Bury(LibvirtTombstoneSpec::of(machine).unwrap()),
        Step::ClaimAddresses | Step::OwnClaims | Step::Run(_) | Step::Shun => {
            unreachable!("{step:?} is no write to these objects")
        }
    }
    Write::Replace(Box::new(next))
}
