//! A manager: the real scheduler, planner and jobs, with the controllers' I/O replaced by calls on the models.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use capi_libvirt::api::*;
use capi_libvirt::model::*;
use capi_libvirt::testing::controllers::facts_of;
use capi_libvirt::testing::controllers::work::{Work, done, host_for, outcome_of, work_for};
use capi_libvirt::testing::fleet::job::{Belongings, IfMigrated, JobError, JobResult, VmOps};
use capi_libvirt::testing::hypervisor::Hypervisor;
use capi_libvirt::testing::lifecycle::{self, *};
use capi_libvirt::testing::placement::{Catalog, Scheduler};
use k8s_openapi::jiff::Timestamp;
use serde_json::{from_value, json};
use uuid::Uuid;

use super::api::{Api, Write};
use super::{HOSTS, host_index};
use capi_libvirt::testing::fleet::job::{Blueprint, DiskPlan};
use capi_libvirt::testing::hypervisor::fake::{BOOTED, FakeHost, GOLDEN, POOL};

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
    pub jobs: Vec<(Job, Claimant, Work)>,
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
    pub fn survey(&mut self, index: usize, host: Option<&FakeHost>, now: Instant) {
        let Some(host) = host else {
            if !matches!(self.links[index], Link::Down { .. }) {
                self.links[index] =
                    Link::Down { problem: LinkProblem::new(LinkProblemKind::Unreachable, ""), since: now };
            }
            return;
        };
        let golden = VolumeRef { pool: POOL.into(), name: GOLDEN.into() };
        let uuids = host.domain_states().unwrap().into_keys();
        let domains = uuids.map(|uuid| (uuid, Arc::new(host.domain(uuid).unwrap().unwrap()))).collect();
        let volume_owners = host.0.lock().volumes.keys().filter_map(|name| volume_owner(name)).collect();
        self.links[index] = Link::Up(Arc::new(Inventory {
            facts: host.facts().unwrap(),
            domains,
            volume_owners,
            departed: self.links[index].inventory().map(|known| known.departed.clone()).unwrap_or_default(),
            pools: [(POOL.into(), host.pool(POOL).unwrap())].into(),
            images: [(golden, Some(Image { format: DiskFormat::Qcow2, size: Bytes::gib(1) }))].into(),
            sharing: [(POOL.into(), Sharing::Alone)].into(),
            networks: host.networks().unwrap(),
            ..Inventory::default()
        }));
    }

    /// An event of a host, if that is connected.
    pub fn hears_of(&mut self, uuid: Uuid, index: usize, has_left: bool) {
        if let Link::Up(inventory) = &mut self.links[index] {
            let departed = &mut Arc::make_mut(inventory).departed;
            departed.remove(&uuid);
            departed.extend(has_left.then_some(uuid));
        }
    }

    fn elsewhere(&self, claim: &Claimant, own_host: &str) -> Elsewhere {
        let others = HOSTS.iter().enumerate().filter(|(_, name)| **name != own_host).map(|(index, name)| OtherHost {
            name: (*name).to_owned(),
            link: self.links[index].clone(),
            is_expected_back: self.cache.modes[index] != HostMode::Lost,
        });
        Elsewhere::of(claim, &[], others)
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
            let avoided = self.progress.get(key).map(Progress::avoided).unwrap_or_default();
            let facts = self
                .cache
                .machines
                .get(key)
                .map(|machine| facts_of(machine, &self.cache.family(key), true, Tenant::default(), avoided));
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
        let claim = machine.vm().map(|id| Claimant {
            id,
            management_cluster: self.cluster.into(),
            may_adopt: !machine.has_adopted(),
        });
        let has_run = claim.as_ref().zip(machine.host()).filter(|_| machine.spec.provider_id.is_some());
        let elsewhere = has_run.map(|(claim, host)| self.elsewhere(claim, host)).unwrap_or_default();
        let progress = self.progress.entry(key.clone()).or_default();
        progress.observe(&machine, link.and_then(Link::inventory), mode, now);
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
            elsewhere: &elsewhere,
            image_is_offered: true,
            image_is_on_another_host: false,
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
                let (claim, host) = (claim?, host_for(*task, &seen)?.to_owned());
                let work = match task {
                    // Reading a console is slow, and the model's guests have nothing to say.
                    Task::WatchBoot => Box::new(|_: &VmOps<'_>| Ok(Outcome::Sampled(booted_well()))),
                    _ => work_for(*task, &seen, &claim.id, binding, self.links[host_index(&host)].inventory()?)
                        .unwrap_or_else(|| done(|ops| ops.create(&blueprint(false)))),
                };
                progress.jobs.queue(*task, now);
                let job = Job { task: *task, vm: claim.id.clone(), uid: uid.clone(), binding: binding.clone(), host };
                self.jobs.push((job, claim, work));
            }
            (Some(Step::AvoidHost), Some(binding)) => progress.shun(&binding.host, now),
            (Some(step), _) => drop(send(&mut self.cache, write_for(step, &machine))),
            (None, _) => {}
        }
        if let Some(status) = status.filter(|status| *status != machine.status.clone().unwrap_or_default()) {
            send(&mut self.cache, Write::Status(key.clone(), uid.clone(), status));
        }
        plan.step
    }

    /// `leads` is asked before each change.
    pub fn run(
        &mut self,
        (job, claim, work): (Job, Claimant, Work),
        host: Option<&FakeHost>,
        leads: &dyn Fn() -> bool,
        now: Instant,
    ) {
        let (key, index) = (&job.vm.machine, host_index(&job.host));
        let machine = self.cache.machines.get(key);
        let is_wanted = machine.is_some_and(|machine| {
            job.is_wanted(machine, &self.cache.family(key), self.mode_of(machine), self.cache.has_tombstone(machine))
        });
        let permit = || leads() && is_wanted;
        let outcome =
            outcome_of(self.on_host(index, host, now, |host| work(&VmOps { host, claimant: &claim, permit: &permit })));
        if let Some(progress) =
            self.progress.get_mut(key).filter(|progress| progress.is_about(job.uid.as_deref(), job.vm.uuid))
        {
            progress.finish(job.task, outcome, now);
        }
    }

    /// The snapshot shows the work's effect, or that the connection broke.
    fn on_host<T>(
        &mut self,
        index: usize,
        host: Option<&FakeHost>,
        now: Instant,
        work: impl FnOnce(&FakeHost) -> JobResult<T>,
    ) -> JobResult<T> {
        let error = capi_libvirt::testing::hypervisor::HostError::Disconnected(String::new());
        let host = host.filter(|_| self.links[index].inventory().is_some());
        let result = host.map_or(Err(JobError::Failed { step: "reaching the host", error }), work);
        self.survey(index, host.filter(|_| !result.as_ref().is_err_and(JobError::leaves_doubt)), now);
        result
    }

    pub fn next_removal_step(&mut self, tombstone: &LibvirtTombstoneSpec, now: Instant) -> RemovalStep {
        self.removals.retain(|uuid, _| self.cache.tombstones.contains_key(uuid));
        let elsewhere = self.elsewhere(&tombstone.claim(self.cluster), &tombstone.host);
        let machine = self.cache.machines.get(&tombstone.vm().machine).map(Arc::as_ref);
        self.removals.entry(tombstone.uuid).or_default().step(tombstone, machine, &elsewhere, now)
    }

    /// A tombstone's job, on the host with that index.
    pub fn remove(
        &mut self,
        tombstone: &LibvirtTombstone,
        step: &RemovalStep,
        (index, host): (usize, Option<&FakeHost>),
        leads: &dyn Fn() -> bool,
        now: Instant,
    ) {
        let claim = tombstone.spec.claim(self.cluster);
        let is_own_host = *step == RemovalStep::TearDown;
        let is_gone =
            self.removals[&claim.id.uuid].has_removed_moved_domain || Migrated::of(tombstone) == Some(Migrated::Gone);
        let belongings = Belongings { data_disks: tombstone.data_disks(), ..belongings() };
        let result = self.on_host(index, host, now, |host| {
            let ops = VmOps { host, claimant: &claim, permit: leads };
            match (is_own_host, is_gone) {
                (true, true) => ops.tear_down(&belongings, IfMigrated::Remove),
                (true, false) => ops.tear_down(&belongings, IfMigrated::Refuse),
                (false, _) => ops.tear_down_moved(&belongings, IfMigrated::Refuse),
            }
        });
        let error = result.err().filter(|error| !(is_own_host && *error == JobError::NotOurs));
        self.removals.entry(claim.id.uuid).or_default().record(step, error.map(|error| error.to_string()), now);
    }
}

fn booted_well() -> Box<ConsoleSample> {
    static READER: LazyLock<capi_libvirt::testing::guest::ConsoleReader> = LazyLock::new(|| {
        let mut reader = capi_libvirt::testing::guest::ConsoleReader::default();
        reader.read(BOOTED);
        reader
    });
    let position = LogPosition::default();
    Box::new(ConsoleSample { reader: READER.clone(), position, length: 1, has_more: false, agent_has_address: None })
}

fn write_for(step: &Step, machine: &LibvirtMachine) -> Write {
    let mut next = machine.clone();
    let mut annotate = |name: &str, value: Option<&str>| {
        let annotations = next.metadata.annotations.get_or_insert_default();
        annotations.remove(name);
        annotations.extend(value.map(|value| (name.to_owned(), value.to_owned())));
    };
    match step {
        Step::AddFinalizer => next.metadata.finalizers = Some(vec![FINALIZER.into()]),
        Step::Release => next.metadata.finalizers = None,
        Step::Bind(binding) => {
            annotate(ADOPTED_ANNOTATION, machine.metadata.uid.as_deref());
            next.spec.binding = Some(Binding::clone(binding));
        }
        Step::Unbind => next.spec.binding = None,
        Step::SetProviderId => next.spec.provider_id = machine.vm().map(|vm| vm.provider_id()),
        Step::MarkAdopted => annotate(ADOPTED_ANNOTATION, machine.metadata.uid.as_deref()),
        Step::RecordMigration(migrated) => annotate(MIGRATED_ANNOTATION, migrated.map(Migrated::as_str)),
        Step::SkipRemediation(wanted) => return Write::SkipRemediation(machine.key(), *wanted),
        Step::WriteTombstone => return Write::Tombstone(Arc::new(LibvirtTombstone::of(machine).unwrap())),
        Step::ClaimAddresses | Step::OwnClaims | Step::Run(_) | Step::AvoidHost => {
            unreachable!("{step:?} is no write to these objects")
        }
    }
    Write::Replace(Box::new(next))
}

fn blueprint(full_clone: bool) -> Blueprint {
    let disk = |name: &str| DiskPlan { name: name.into(), pool: POOL.into(), size: Bytes::gib(2) };
    Blueprint {
        hardware: Hardware {
            virtualization: Virtualization::Kvm,
            architecture: Architecture::Amd64,
            firmware: Firmware::Bios,
            cpu: 1,
            memory: Bytes::gib(1),
            tpm: false,
            nics: Vec::new(),
            pci_addresses: Vec::new(),
        },
        image: VolumeRef { pool: POOL.into(), name: GOLDEN.into() },
        full_clone,
        root_disk: disk("root"),
        data_disks: vec![disk("etcd")],
        payload: Payload { seed: Sensitive(b"seed".to_vec()), ignition: None },
    }
}

fn belongings() -> Belongings {
    Belongings { bound_pools: [POOL.into()].into(), host_pools: [POOL.into()].into(), data_disks: vec!["etcd".into()] }
}
