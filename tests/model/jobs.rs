//! One VM's jobs, with a fault at each of their changes.

use std::cell::Cell;
use std::collections::BTreeSet;

use capi_libvirt::fleet::job::*;
use capi_libvirt::hypervisor::Hypervisor;
use capi_libvirt::model::*;

use crate::host::{Fault, GOLDEN, ModelHost, POOL};

fn claim(namespace: &str, management_cluster: &str) -> Claim {
    let id = VmId { uuid: uuid::Uuid::from_u128(7), machine: Key::new(namespace, "web") };
    Claim { id, management_cluster: management_cluster.into(), may_adopt: false }
}

pub fn blueprint(full_clone: bool) -> Blueprint {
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

fn operator<'a>(host: &'a ModelHost, claim: &'a Claim) -> Operator<'a> {
    Operator { host, claim, permit: &|| true }
}

pub fn pools() -> BTreeSet<String> {
    [POOL.to_owned()].into()
}

fn running_vm(claim: &Claim) -> ModelHost {
    let host = ModelHost::with_golden_image();
    operator(&host, claim).create(&blueprint(false)).and_then(|()| operator(&host, claim).start(None)).unwrap();
    host
}

#[test]
fn a_fault_at_any_change_is_mended_by_repeating_the_job() {
    let claim = claim("a", "here");
    for (full_clone, fault) in
        [(false, Fault::Refused), (false, Fault::TimedOut), (true, Fault::Refused), (true, Fault::TimedOut)]
    {
        for at in 0.. {
            let host = ModelHost::with_golden_image();
            host.0.lock().fault = Some((at, fault));
            let (operator, struck) = (operator(&host, &claim), Cell::new(false));
            let twice = |job: &dyn Fn() -> JobResult| {
                struck.set(job().is_err() | struck.get());
                job().unwrap_or_else(|error| panic!("after {fault:?} at {at}: {error}"));
            };

            twice(&|| operator.create(&blueprint(full_clone)));
            assert!(host.0.lock().booted.is_empty(), "a guest ran before its commit");
            assert_eq!(host.0.lock().volumes.len(), 5);
            assert_eq!(host.0.lock().volumes[&claim.id.volume_name(VolumeRole::Seed)].1, b"seed");
            twice(&|| operator.start(None));
            let states: Vec<_> = host.domain_states().unwrap().into_values().collect();
            assert_eq!(states, [DomainState { power: Power::Running, autostart: true, persistent: true }]);
            twice(&|| operator.tear_down(&pools()));
            assert!(host.0.lock().domains.is_empty());
            assert_eq!(host.volume_names(POOL).unwrap(), [GOLDEN]);
            if !struck.get() {
                assert!(at > 12, "only {at} changes were tried");
                break;
            }
        }
    }
}

#[test]
fn no_change_is_begun_once_the_permit_is_withdrawn() {
    let claim = claim("a", "here");
    for allowed in 0..7 {
        let host = ModelHost::with_golden_image();
        let permit = || host.0.lock().changes < allowed;
        assert_eq!(
            Operator { host: &host, claim: &claim, permit: &permit }.create(&blueprint(false)),
            Err(JobError::Withdrawn)
        );
        assert_eq!(host.0.lock().changes, allowed);
    }
}

#[test]
fn anothers_domain_is_left_alone() {
    let host = running_vm(&claim("a", "here"));
    let before = host.0.lock().changes;
    for intruder in [claim("b", "here"), claim("a", "elsewhere"), Claim { may_adopt: true, ..claim("b", "elsewhere") }]
    {
        let operator = operator(&host, &intruder);
        for result in
            [operator.create(&blueprint(false)), operator.start(None), operator.adopt(), operator.tear_down(&pools())]
        {
            assert_eq!(result, Err(JobError::NotOurs));
        }
    }
    assert_eq!(host.0.lock().changes, before);
}

#[test]
fn a_copied_uuid_deletes_no_volumes_even_without_a_domain_to_say_whose_they_are() {
    let host = running_vm(&claim("a", "here"));
    host.0.lock().domains.clear();
    operator(&host, &claim("b", "here")).tear_down(&pools()).unwrap();
    assert_eq!(host.0.lock().volumes.len(), 5);
}

#[test]
fn an_inactive_pool_is_not_an_empty_one() {
    let claim = claim("a", "here");
    let host = running_vm(&claim);
    host.0.lock().pool_inactive = true;
    assert!(operator(&host, &claim).tear_down(&pools()).is_err());
}
