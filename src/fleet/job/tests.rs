//! One VM's jobs, with a fault at each of their changes.

use crate::fleet::job::*;
use crate::hypervisor::fake::{FakeHost, Fault, GOLDEN, POOL, Volumes};
use crate::hypervisor::{Detail, Hypervisor};
use crate::model::*;

fn claimant(namespace: &str, management_cluster: &str) -> Claimant {
    let id = VmId { uuid: uuid::Uuid::from_u128(7), machine: Key::new(namespace, "web") };
    Claimant { id, management_cluster: management_cluster.into(), may_adopt: false }
}

fn blueprint(full_clone: bool) -> Blueprint {
    let disk = |name: &str| DiskPlan { name: name.into(), pool: POOL.into(), size: Bytes::gib(2) };
    Blueprint {
        log_access: LogAccess::Full,
        provenance: Default::default(),
        hardware: Hardware {
            tuning: Default::default(),
            virtualization: Virtualization::Kvm,
            architecture: Architecture::Amd64,
            firmware: Firmware::Bios,
            cpu: 1,
            memory: Bytes::gib(1),
            cpu_model: None,
            tpm: false,
            nics: Vec::new(),
            pci_addresses: Vec::new(),
        },
        image: VolumeRef { pool: POOL.into(), name: GOLDEN.into() },
        full_clone,
        root_disk: disk("root"),
        data_disks: vec![disk("etcd")],
        file_pool: POOL.into(),
        payload: Payload { seed: Sensitive(b"seed".to_vec()), ignition: None },
    }
}

fn ops<'a>(host: &'a FakeHost, claimant: &'a Claimant) -> VmOps<'a> {
    VmOps { host, claimant, permit: &|| true }
}

fn belongings() -> Belongings {
    Belongings {
        bound_pools: [POOL.into()].into(),
        host_pools: [POOL.into()].into(),
        data_disks: vec!["etcd".into()],
        ..Belongings::default()
    }
}

fn tear_down(ops: &VmOps<'_>) -> JobResult {
    ops.tear_down(&belongings(), IfMigrated::Refuse).map(drop)
}

fn running_vm(claimant: &Claimant) -> FakeHost {
    let host = FakeHost::with_golden_image();
    ops(&host, claimant).create(&blueprint(false)).unwrap();
    ops(&host, claimant).start(None).unwrap();
    host
}

#[test]
fn a_fault_at_any_change_is_mended_by_repeating_the_job() {
    let claimant = claimant("a", "here");
    for (full_clone, fault) in
        [(false, Fault::Refused), (false, Fault::TimedOut), (true, Fault::Refused), (true, Fault::TimedOut)]
    {
        for at in 0.. {
            let host = FakeHost::with_golden_image();
            host.create_pool(LOG_POOL, "").unwrap();
            host.0.lock().fault = Some((at, fault));
            let ops = ops(&host, &claimant);
            let twice = |job: &dyn Fn() -> JobResult| {
                let _ = job();
                job().unwrap_or_else(|error| panic!("after {fault:?} at {at}: {error}"));
            };

            twice(&|| ops.create(&blueprint(full_clone)));
            assert!(host.0.lock().booted.is_empty(), "a guest ran before its commit");
            assert_eq!(host.0.lock().volumes.len(), 4);
            assert_eq!(host.0.lock().volumes[&claimant.id.volume_name(VolumeRole::Seed)].1, b"seed");
            twice(&|| ops.start(None));
            let states: Vec<_> = host.domain_states().unwrap().into_values().collect();
            assert_eq!(states, [DomainState { power: Power::Running, autostart: true, persistent: true }]);
            twice(&|| tear_down(&ops));
            assert!(host.0.lock().domains.is_empty());
            assert_eq!(host.volume_names(POOL).unwrap(), [GOLDEN]);
            if host.0.lock().changes <= at {
                assert!(at > 20, "only {at} changes were tried");
                break;
            }
        }
    }
}

#[test]
fn where_libvirt_may_only_read_logs_it_is_not_asked_to_make_or_remove_one() {
    let claimant = claimant("a", "here");
    let host = FakeHost::with_golden_image();
    host.create_pool(LOG_POOL, "").unwrap();
    let ops = ops(&host, &claimant);
    ops.create(&Blueprint { log_access: LogAccess::ReadOnly, ..blueprint(false) }).unwrap();
    let log = VolumeRef { pool: LOG_POOL.into(), name: claimant.id.volume_name(VolumeRole::Console) };
    let path = host.domain(claimant.id.uuid, Detail::Brief).unwrap().unwrap().console_log;
    assert_eq!(path, Some(format!("/{LOG_POOL}/{}", log.name)));
    assert_eq!(host.volume_names(LOG_POOL).unwrap(), [""; 0]);

    // This stands for virtlogd.
    host.create_volume(&log, &crate::hypervisor::VolumeSpec::File).unwrap();
    ops.tear_down(&Belongings { log_access: LogAccess::ReadOnly, ..belongings() }, IfMigrated::Refuse).unwrap();
    assert_eq!(host.volume_names(POOL).unwrap(), [GOLDEN]);
    assert_eq!(host.volume_names(LOG_POOL).unwrap(), [log.name]);
}

#[test]
fn no_change_is_begun_once_the_permit_is_withdrawn() {
    let claimant = claimant("a", "here");
    for allowed in 0..10 {
        let host = FakeHost::with_golden_image();
        host.create_pool(LOG_POOL, "").unwrap();
        let permit = || host.0.lock().changes < allowed;
        assert_eq!(
            VmOps { host: &host, claimant: &claimant, permit: &permit }.create(&blueprint(false)),
            Err(JobError::Withdrawn)
        );
        assert_eq!(host.0.lock().changes, allowed);
    }
}

#[test]
fn anothers_domain_is_left_alone() {
    let host = running_vm(&claimant("a", "here"));
    let before = host.0.lock().changes;
    for intruder in
        [claimant("b", "here"), claimant("a", "elsewhere"), Claimant { may_adopt: true, ..claimant("b", "elsewhere") }]
    {
        let ops = ops(&host, &intruder);
        for result in [ops.create(&blueprint(false)), ops.start(None), ops.adopt(), tear_down(&ops)] {
            assert_eq!(result, Err(JobError::NotOurs));
        }
    }
    assert_eq!(host.0.lock().changes, before);
}

#[test]
fn a_copied_uuid_deletes_no_volumes_even_without_a_domain_to_say_whose_they_are() {
    let host = running_vm(&claimant("a", "here"));
    host.0.lock().domains.clear();
    tear_down(&ops(&host, &claimant("b", "here"))).unwrap();
    assert_eq!(host.0.lock().volumes.len(), 4);
}

#[test]
fn an_inactive_pool_is_not_an_empty_one() {
    let claimant = claimant("a", "here");
    let host = running_vm(&claimant);
    host.0.lock().pool_inactive = true;
    assert!(tear_down(&ops(&host, &claimant)).is_err());
}

#[test]
fn a_retried_creation_leaves_exactly_the_new_ignition_file() {
    let host = FakeHost::with_golden_image();
    let claimant = claimant("a", "here");
    for config in ["a longer configuration", "shorter"] {
        let mut blueprint = blueprint(false);
        blueprint.payload.ignition = Some(Sensitive(config.into()));
        host.0.lock().domains.clear();
        ops(&host, &claimant).create(&blueprint).unwrap();
        assert_eq!(host.0.lock().volumes[&claimant.id.volume_name(VolumeRole::Ignition)].1, config.as_bytes());
    }
}

#[test]
fn a_fault_in_the_logs_pool_fails_no_creation_and_no_deletion() {
    let claimant = claimant("a", "here");
    for has_log_pool in [false, true] {
        let host = FakeHost::with_golden_image();
        host.0.lock().logs = if has_log_pool { Some(Volumes::new()) } else { None };
        ops(&host, &claimant).create(&blueprint(false)).unwrap();
        assert_eq!(host.domain(claimant.id.uuid, Detail::Brief).unwrap().unwrap().console_log.is_some(), has_log_pool);
        host.0.lock().logs = None;
        tear_down(&ops(&host, &claimant)).unwrap();
    }
}

#[test]
fn nothing_is_deleted_while_a_neighbours_files_are_unknown() {
    let claimant = claimant("a", "here");
    let host = running_vm(&claimant);
    let unreadable = Unreadable { cause: "no".into(), has_size: true, has_files: false };
    let state = DomainState { persistent: true, ..DomainState::default() };
    let sick = Domain { state, name: "sick".into(), unreadable: Some(Box::new(unreadable)), ..Domain::default() };
    host.0.lock().domains.insert(uuid::Uuid::max(), sick);
    assert!(tear_down(&ops(&host, &claimant)).unwrap_err().to_string().contains("the domain sick"));
    assert_eq!(host.0.lock().volumes.len(), 4);
}
