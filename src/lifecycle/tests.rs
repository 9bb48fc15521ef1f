use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use serde_json::{from_value, json};
use uuid::Uuid;

use super::plan::Awaited;
use super::planner::{FLEETING, SLOW_JOB};
use super::*;
use crate::api::latest::{HostMode, LibvirtMachine};
use crate::api::{ADOPTED_ANNOTATION, DELETION_BLOCKED, DriftPolicy, FINALIZER, Initialization, Reason, Verdict, capi};
use crate::model::*;

const UUID: Uuid = Uuid::from_u128(7);

/// A placed machine on a healthy host, which each test then disturbs.
struct Case {
    machine: LibvirtMachine,
    owners: Owners,
    verdict: Option<Verdict>,
    link: Option<Link>,
    policy: HostPolicy,
    elsewhere: Elsewhere,
    claims: AddressClaims,
    has_tombstone: bool,
    progress: Progress,
    now: Instant,
}

impl Case {
    fn placed() -> Self {
        let resolved = json!({
            "hostUUID": Uuid::nil(), "zone": "z", "cpu": 1, "memory": "1Gi", "rootDisk": {"name": "root", "pool": "p", "size": "2Gi"},
            "image": {"pool": "p", "volume": "golden", "architecture": "amd64", "firmware": "BIOS"},
        });
        let machine: LibvirtMachine = from_value(json!({
            "metadata": {"namespace": "a", "name": "m", "uid": "u", "finalizers": [FINALIZER], "annotations": {ADOPTED_ANNOTATION: "u"}},
            "spec": {"instanceType": "t", "image": "i", "binding": {"host": "h", "uuid": UUID, "instanceType": "t", "resolved": resolved}},
        }))
        .unwrap();
        let owners = Owners {
            machine: from_value(json!({"spec": {"bootstrap": {"dataSecretName": "s"}}})).unwrap(),
            cluster: from_value(json!({"status": {"initialization": {"infrastructureProvisioned": true}}})).unwrap(),
            infrastructure: None,
        };
        let mut progress = Progress::default();
        let unplaced = LibvirtMachine { spec: machine.spec.as_templated().into(), ..machine.clone() };
        for each in [&unplaced, &machine] {
            progress.observe(each, None, HostMode::Active, Instant::now());
        }
        let verdict = machine.spec.binding.clone().map(|binding| Verdict::Granted(Arc::new(binding)));
        let link = Some(Link::Up(Arc::default()));
        Self {
            machine,
            owners,
            verdict,
            link,
            policy: HostPolicy::default(),
            elsewhere: Elsewhere::default(),
            claims: AddressClaims::default(),
            has_tombstone: false,
            progress,
            now: Instant::now(),
        }
    }

    fn running() -> Self {
        let mut case = Self::placed().with_domain(Power::Running, "here");
        case.machine.spec.provider_id = Some(format!("libvirt://{UUID}"));
        case.machine.status = Some(case.observe(|seen| status(seen, &plan(seen), Timestamp::UNIX_EPOCH)));
        case.progress.finish(Task::FindAddresses, Outcome::Found(vec![vec![[192, 0, 2, 1].into()]]), case.now);
        let mut reader = crate::guest::ConsoleReader::default();
        reader.read(b"Cloud-init v. 1 finished at noon\n");
        let sample = sample_by(reader);
        case.progress.finish(Task::WatchBoot, Outcome::Sampled(sample), case.now);
        case.verdict = None;
        case
    }

    fn with_domain(mut self, power: Power, management_cluster: &str) -> Self {
        let owner = Some(Owner::new(Key::new("a", "m"), management_cluster));
        let state = DomainState { power, autostart: power != Power::Paused, persistent: true };
        let cause = match power {
            Power::Running => None,
            Power::Paused => Some(StopCause::Suspended),
            Power::Off => Some(StopCause::ShutDown),
        };
        let defined_size @ Shape { vcpus: cpu, memory } = Shape { vcpus: 1, memory: Bytes::gib(1) };
        let console_log = Some("/log".to_owned());
        let domain = Domain { state, cause, owner, cpu, memory, defined_size, console_log, ..Domain::default() };
        self.link =
            Some(Link::Up(Arc::new(Inventory { domains: [(UUID, Arc::new(domain))].into(), ..Inventory::default() })));
        self.noticed()
    }

    fn with_host(mut self, change: impl FnOnce(&mut Inventory)) -> Self {
        let Some(Link::Up(inventory)) = &mut self.link else { panic!("the host is up") };
        change(Arc::make_mut(inventory));
        self.noticed()
    }

    fn with_changed_domain(self, change: impl FnOnce(&mut Domain)) -> Self {
        self.with_host(|host| change(Arc::make_mut(host.domains.get_mut(&UUID).unwrap())))
    }

    fn noticed(mut self) -> Self {
        self.progress.observe(&self.machine, self.link.as_ref().and_then(Link::inventory), self.policy.mode, self.now);
        self
    }

    fn deleting(mut self) -> Self {
        self.machine.metadata.deletion_timestamp = from_value(json!("2030-01-01T00:00:00Z")).unwrap();
        self
    }

    fn host_down(mut self) -> Self {
        self.link = Some(Link::Down { problem: LinkProblem::new(LinkProblemKind::Unreachable, "no"), since: self.now });
        self
    }

    fn after(mut self, task: Task, outcome: Outcome) -> Self {
        self.progress.finish(task, outcome, self.now);
        self
    }

    fn later(mut self, seconds: u64) -> Self {
        self.now += Duration::from_secs(seconds);
        self
    }

    fn observe<T>(&self, read: impl FnOnce(&Observed<'_>) -> T) -> T {
        let Self { machine, owners, verdict, link, policy, elsewhere, claims, has_tombstone, progress, now } = self;
        read(&Observed {
            machine,
            owners,
            verdict: verdict.as_ref(),
            link: link.as_ref(),
            policy: *policy,
            claims,
            conflict: None,
            elsewhere,
            migrations: &Default::default(),
            image_is_offered: true,
            image_is_on_another_host: false,
            has_tombstone: *has_tombstone,
            has_forfeited_volume: false,
            progress,
            management_cluster: "here",
            now: *now,
        })
    }

    fn step(&self) -> Option<Step> {
        self.observe(plan).step
    }

    fn outcome(&self) -> (Option<Step>, Option<Reason>) {
        (self.step(), self.observe(plan).ready.map(|ready| ready.reason))
    }
}

fn sample_by(reader: crate::guest::ConsoleReader) -> Box<ConsoleSample> {
    Box::new(ConsoleSample {
        reader,
        position: LogPosition::default(),
        bytes_read: 1,
        has_more: false,
        agent_has_address: None,
    })
}

fn failed(leaves_doubt: bool) -> Outcome {
    Outcome::Failed { cause: "starting the domain: no".into(), leaves_doubt }
}

#[test]
fn nothing_is_created_for_a_binding_that_the_scheduler_has_not_granted() {
    assert_eq!(Case::placed().step(), Some(Step::Run(Task::Create)));
    assert_eq!(Case { verdict: None, ..Case::placed() }.step(), None);
    let mut edited = Case::placed();
    edited.machine.spec.binding.as_mut().unwrap().host = "other".into();
    assert_eq!(edited.step(), None);
}

#[test]
fn the_guest_starts_only_after_the_provider_id_is_written() {
    let mut case = Case::placed().with_domain(Power::Paused, "here").after(Task::Create, Outcome::Done);
    assert_eq!(case.step(), Some(Step::SetProviderId));
    case.machine.spec.provider_id = Some(format!("libvirt://{UUID}"));
    assert_eq!(case.step(), Some(Step::Run(Task::Start)));
    assert_eq!(case.observe(|seen| status(seen, &plan(seen), Timestamp::UNIX_EPOCH)).initialization, None);
}

#[test]
fn a_binding_with_a_tombstone_never_gets_its_provider_id() {
    let case = Case {
        has_tombstone: true,
        ..Case::placed().with_domain(Power::Paused, "here").after(Task::Create, Outcome::Done)
    };
    assert_eq!(case.step(), Some(Step::Unbind));
}

#[test]
fn repeated_failures_back_off_and_then_ask_for_another_host() {
    let case = Case::placed().after(Task::Create, failed(false));
    assert_eq!(case.outcome(), (None, Some(Reason::ProvisioningFailed)));
    let case = case.later(1);
    assert_eq!(case.step(), Some(Step::Run(Task::Create)));
    let case = case.after(Task::Create, failed(false)).after(Task::Create, failed(false));
    assert_eq!(case.observe(plan).ready.unwrap().message, "ProvisioningFailed: starting the domain: no (3 attempts)");
    assert_eq!(case.step(), Some(Step::AvoidHost));
}

#[test]
fn a_job_that_does_not_end_is_told_of_and_not_doubled() {
    let mut case = Case::placed();
    case.progress.jobs.queue(Task::Create, case.now);
    let began = case.now;
    let early = case.observe(plan);
    assert_eq!(early.recheck(), Some(began + FLEETING));
    assert_eq!((early.step, early.ready), (None, None));
    let case = case.later(1);
    assert_eq!(case.observe(plan).ready.unwrap().reason, Reason::Provisioning);
    assert_eq!(case.observe(plan).recheck(), Some(began + SLOW_JOB));
    let late = case.later(120).observe(plan);
    assert!(late.step.is_none() && late.ready.unwrap().message.contains("over 2 minutes"));
}

#[test]
fn a_machine_that_ran_is_never_rebuilt() {
    let case = Case { link: Case::placed().link, verdict: Case::placed().verdict, ..Case::running() };
    assert_eq!(case.outcome(), (None, Some(Reason::DomainMissing)));
}

#[test]
fn unknown_is_not_gone() {
    let other_host =
        Inventory { facts: HostFacts { uuid: Uuid::max(), ..HostFacts::default() }, ..Inventory::default() };
    for link in [None, Case::running().host_down().link, Some(Link::Up(Arc::new(other_host)))] {
        let case = Case { link, ..Case::running() };
        assert_eq!(case.outcome(), (None, Some(Reason::HostUnreachable)));
        assert_eq!(case.deleting().later(86_400).outcome(), (None, Some(Reason::Deleting)));
    }
    assert_eq!(Case::running().deleting().after(Task::TearDown, failed(true)).step(), None);
}

#[test]
fn a_deletion_is_marked_as_blocked_only_while_something_is_in_its_way() {
    let derive = |case: &Case| case.observe(|seen| status(seen, &plan(seen), Timestamp::MAX));
    let is_blocked = |case: &Case| derive(case).conditions.iter().any(|each| each.type_ == DELETION_BLOCKED);
    let without_host = Case::running().deleting().host_down();
    assert!(is_blocked(&without_host));
    assert!(is_blocked(&Case::running().deleting().after(Task::TearDown, failed(true))));

    let mut host_is_back = Case::running().deleting();
    host_is_back.machine.status = Some(derive(&without_host));
    host_is_back.progress.jobs.queue(Task::TearDown, host_is_back.now);
    assert!(!is_blocked(&host_is_back.later(1)));
}

#[test]
fn a_machine_that_never_ran_leaves_a_tombstone_unless_it_is_proven_gone() {
    assert_eq!(Case::placed().deleting().after(Task::TearDown, Outcome::Done).step(), Some(Step::Release));
    assert_eq!(Case::placed().deleting().host_down().step(), Some(Step::WriteTombstone));
    assert_eq!(
        Case::placed().after(Task::Create, failed(true)).deleting().after(Task::TearDown, Outcome::Done).step(),
        Some(Step::WriteTombstone)
    );
    let after_restart = Case { progress: Progress::default(), ..Case::placed() };
    assert_eq!(after_restart.deleting().after(Task::TearDown, Outcome::Done).step(), Some(Step::WriteTombstone));
}

#[test]
fn a_pause_or_a_move_stops_deletion() {
    assert_eq!(Case::running().deleting().step(), Some(Step::Run(Task::TearDown)));
    for annotation in [capi::PAUSED_ANNOTATION, capi::DELETE_FOR_MOVE_ANNOTATION] {
        let mut case = Case::running().deleting();
        case.machine.metadata.annotations = Some([(annotation.into(), String::new())].into());
        assert_eq!(case.step(), None);
    }
}

#[test]
fn a_copy_adopts_the_domain_and_the_original_then_leaves_it_alone() {
    let mut case = Case::running().with_domain(Power::Running, "elsewhere");
    assert_eq!(case.outcome(), (None, Some(Reason::DomainConflict)));
    case.machine.metadata.uid = Some("copy".into());
    assert_eq!(case.step(), Some(Step::Run(Task::Adopt)));
    let case = case.with_domain(Power::Running, "here");
    assert_eq!(case.step(), Some(Step::Run(Task::Adopt)));
    assert_eq!(case.after(Task::Adopt, Outcome::Done).step(), Some(Step::MarkAdopted));
}

#[test]
fn a_stopped_domain_is_repaired_or_only_reported() {
    let mut case = Case::running().with_domain(Power::Off, "here");
    assert_eq!(case.outcome(), (None, Some(Reason::DomainNotRunning)));
    case = case.later(3);
    assert_eq!(case.step(), Some(Step::Run(Task::Start)));
    case.machine.spec.drift_policy = Some(DriftPolicy::Report);
    assert_eq!(case.step(), None);
}

#[test]
fn at_rest_there_is_no_step_and_a_restart_changes_no_status() {
    let mut case = Case::running();
    let derive = |case: &Case| case.observe(|seen| status(seen, &plan(seen), Timestamp::MAX));
    case.machine.status = Some(derive(&case));
    assert_eq!(case.outcome(), (None, Some(Reason::Ready)));
    assert_eq!((derive(&case).initialization.clone(), derive(&case).addresses.len()), (Initialization::DONE, 2));
    case.progress = Progress::default();
    assert_eq!(case.machine.status, Some(derive(&case)));
    case.link = Some(Link::Connecting);
    assert_eq!(case.machine.status, Some(derive(&case)));
}

#[test]
fn a_guest_that_did_not_boot_is_not_asked_for_addresses_until_its_node_joins() {
    let mut case = Case::running();
    let mut reader = crate::guest::ConsoleReader::default();
    reader.read(b"No bootable device.\n");
    let sample = sample_by(reader);
    case = case.after(Task::WatchBoot, Outcome::Sampled(sample)).later(3600);
    case.machine.status = Some(case.observe(|seen| status(seen, &plan(seen), Timestamp::MAX)));
    assert_eq!((case.step(), case.observe(plan).recheck()), (None, None));
    case.owners.machine = from_value(json!({"status": {"nodeRef": {"name": "n"}}})).unwrap();
    assert_eq!(case.step(), Some(Step::Run(Task::Scrub)));
    let Some(Link::Up(inventory)) = &mut case.link else { panic!("the host is up") };
    let domain = Arc::make_mut(Arc::make_mut(inventory).domains.get_mut(&UUID).unwrap());
    domain.owner.as_mut().unwrap().scrubbed = true;
    assert_eq!(case.step(), Some(Step::Run(Task::FindAddresses)));
}

#[test]
fn a_qemu_that_dies_after_each_start_is_a_failure() {
    let mut case = Case::placed();
    for attempts in 1..=3 {
        case = case.later(60).after(Task::Create, Outcome::Done).with_domain(Power::Off, "here");
        let plan = case.observe(plan);
        assert!(plan.ready.unwrap().message.contains(&format!("({attempts} attempt")));
        assert_eq!(plan.step, (attempts == 3).then_some(Step::AvoidHost));
    }
}

#[test]
fn a_wait_for_another_host_has_an_end() {
    let mut case = Case::placed().host_down().later(60);
    assert_eq!(case.step(), Some(Step::AvoidHost));
    case.progress.avoided_hosts.add("h", case.now);
    case.now = case.observe(plan).recheck().unwrap();
    assert_eq!(case.step(), Some(Step::AvoidHost));
}

#[test]
fn a_machine_leaves_a_host_whose_pool_cannot_hold_its_image() {
    let copy = copy_name("here", "content");
    for (transfer, step) in
        [(Transfer::NoRoom("full".into()), Some(Step::AvoidHost)), (Transfer::Failed("404".into()), None)]
    {
        let mut case = Case::placed().with_host(|host| drop(host.transfers.insert(copy.clone(), transfer)));
        let binding = case.machine.spec.binding.as_mut().unwrap();
        binding.resolved.as_mut().unwrap().image.volume = copy.clone();
        case.verdict = Some(Verdict::Granted(Arc::new(binding.clone())));
        assert_eq!(case.outcome(), (step, Some(Reason::WaitingForImage)));
    }
}

#[test]
fn a_stopped_machine_that_is_only_reported_stays_off_when_its_status_is_lost() {
    let mut case = Case::running().with_domain(Power::Off, "here").with_changed_domain(|it| it.state.autostart = false);
    case.machine.spec.drift_policy = Some(DriftPolicy::Report);
    case.machine.status = None;
    case.owners.machine = from_value(json!({"spec": {"providerID": case.machine.spec.provider_id}})).unwrap();
    assert_eq!(case.later(60).outcome(), (None, Some(Reason::DomainNotRunning)));
}

#[test]
fn a_look_delays_no_change_and_cutting_the_power_overtakes_one_that_hangs() {
    let mut case = Case::running().deleting();
    case.progress.jobs.queue(Task::FindAddresses, case.now);
    assert_eq!(case.step(), Some(Step::Run(Task::TearDown)));
    case.progress.jobs.queue(Task::ShutDown, case.now);
    case = case.later(3600);
    assert_eq!(case.step(), None, "a job that is only queued does not hang");
    case.progress.jobs.begin(Task::ShutDown, case.now);
    case = case.later(20);
    assert_eq!(case.step(), Some(Step::Run(Task::ForceStop)));

    case.machine.metadata.deletion_timestamp = None;
    case.owners.machine = None;
    case.policy = HostPolicy { mode: HostMode::Maintenance, is_lost: false, shutdown_grace: Duration::from_secs(20) };
    case = case.noticed();
    assert_eq!(case.step(), None);
    assert_eq!(case.later(20).step(), Some(Step::Run(Task::PowerOff)));
}

#[test]
fn a_guest_on_a_full_pool_is_resumed_only_when_it_can_write() {
    let with_free_space = |case: Case, mib| {
        let mut pool = Pool { capacity: Bytes::gib(100), available: Bytes::mib(mib), ..Pool::default() };
        pool.withhold_root_reserve();
        case.with_host(|host| drop(host.pools.insert("p".into(), Some(pool)))).later(60)
    };
    let paused = || {
        Case::running()
            .with_domain(Power::Paused, "here")
            .with_changed_domain(|it| it.cause = Some(StopCause::DiskError))
    };
    // ext4 is full with 5% left, and XFS with nothing.
    for full_at in [5120, 0] {
        let case = with_free_space(paused(), full_at);
        assert_eq!(case.step(), None);
        assert!(case.observe(plan).ready.unwrap().message.contains("pool p is full"));
        assert_eq!(with_free_space(case, full_at + 100).step(), Some(Step::Run(Task::Start)));
    }
}

#[test]
fn a_wait_names_what_ends_it() {
    let mut building = Case::placed();
    building.progress.jobs.queue(Task::Create, building.now);
    let claims = AddressClaims { waiting_for: Some("the pool is exhausted".into()), ..AddressClaims::default() };
    for (case, awaited) in [
        (Case { owners: Owners::default(), ..Case::placed() }, Awaited::Owners),
        (Case { verdict: None, ..Case::placed() }, Awaited::Verdict),
        (Case { claims, ..Case::placed() }, Awaited::Address),
        (building, Awaited::Job),
        (Case::running(), Awaited::Domain),
        (Case::running().host_down().deleting(), Awaited::Host),
        (Case { link: Case::placed().link, ..Case::running() }, Awaited::Edit),
    ] {
        let plan = case.observe(plan);
        assert_eq!((&plan.step, plan.waits()[0]), (&None, Wait::For(awaited)));
    }
}
