//! Uses `capi_libvirt::api` as a program written against v0.1.0 does. A change that stops this compiling breaks them.
//!
//! The struct literals name every field and the matches name every variant, on purpose.

use capi_libvirt::api::capi::{Bootstrap, ConditionView, Machine, MachineSpec, MachineStatus, Reference};
use capi_libvirt::api::request::{FIELD_MANAGER, pruned};
use capi_libvirt::api::*;
use capi_libvirt::model::*;
use serde_json::json;
use uuid::Uuid;

fn bound_machine() -> LibvirtMachine {
    let resolved = Resolved {
        host_uuid: Uuid::from_u128(1),
        zone: DEFAULT.into(),
        cpu: 2,
        memory: Bytes::gib(4),
        image: BoundImage {
            pool: "images".into(),
            volume: "golden".into(),
            architecture: Architecture::Amd64,
            firmware: Firmware::Bios,
        },
        root_disk: BoundDisk { name: "root".into(), pool: "fast".into(), size: Bytes::gib(20) },
        data_disks: Vec::new(),
        interfaces: Vec::new(),
        devices: Vec::new(),
    };
    let binding =
        Binding { host: "a".into(), uuid: Uuid::from_u128(2), instance_type: "small".into(), resolved: Some(resolved) };
    let spec = LibvirtMachineSpec {
        instance_type: "small".into(),
        instance_type_preference: Vec::new(),
        image: "os".into(),
        root_disk: RootDisk { size: None, storage_pool: None, clone: None },
        data_disks: Vec::new(),
        interfaces: Vec::new(),
        placement: Placement { host_selector: None, anti_affinity: None },
        tpm: None,
        drift_policy: None,
        binding: Some(binding),
        provider_id: None,
    };
    let mut machine = LibvirtMachine::new("web", spec);
    machine.metadata.namespace = Some("team".into());
    machine
}

#[test]
fn a_view_of_a_machine_is_written_as_a_literal() {
    let machine = Machine {
        metadata: bound_machine().metadata,
        spec: MachineSpec {
            cluster_name: "shop".into(),
            infrastructure_ref: Reference { kind: "LibvirtMachine".into(), name: "web".into() },
            bootstrap: Bootstrap { data_secret_name: Some("data".into()) },
            version: None,
            failure_domain: None,
        },
        status: MachineStatus {
            node_ref: None,
            conditions: vec![ConditionView { kind: "UpToDate".into(), status: "False".into() }],
        },
    };
    assert_eq!(machine.cluster(), Key { namespace: "team".into(), name: "shop".into() });
    assert!(machine.is_outdated());
    assert_eq!(pruned(&machine)["spec"]["bootstrap"], json!({"dataSecretName": "data"}));
    assert_eq!(FIELD_MANAGER, "capi-libvirt");
}

#[test]
fn a_tombstone_gives_a_claim() {
    let tombstone = LibvirtTombstoneSpec::of(&bound_machine()).unwrap();
    let id = VmId { uuid: Uuid::from_u128(2), machine: Key::new("team", "web") };
    assert_eq!(tombstone.claim("here"), Claim { id, management_cluster: "here".into(), may_adopt: true });
}

#[test]
fn the_variants_of_standing_can_be_imported() {
    use Standing::{Adoptable, AdoptedAway, Foreign, Ours};
    let may_touch = |standing| match standing {
        Ours | Adoptable => true,
        AdoptedAway | Foreign => false,
    };
    assert_eq!([Ours, Adoptable, AdoptedAway, Foreign].map(may_touch), [true, true, false, false]);
}

#[test]
fn every_volume_role_has_its_name() {
    let vm = bound_machine().vm().unwrap();
    let ending = |role| match role {
        VolumeRole::Root => "root.qcow2".to_owned(),
        VolumeRole::Data(name) => format!("data-{name}.qcow2"),
        VolumeRole::Seed => "seed.iso".to_owned(),
        VolumeRole::Ignition => "ignition.json".to_owned(),
        VolumeRole::Console => "console.log".to_owned(),
    };
    for role in
        [VolumeRole::Root, VolumeRole::Data("etcd"), VolumeRole::Seed, VolumeRole::Ignition, VolumeRole::Console]
    {
        assert_eq!(vm.volume_name(role), format!("{}{}", vm.volume_prefix(), ending(role)));
    }
}

#[test]
fn every_link_problem_has_its_reason() {
    use LinkProblemKind::*;
    let reason = |kind| match kind {
        InvalidUri => Reason::InvalidConfiguration,
        CredentialsNotFound => Reason::CredentialsNotFound,
        InvalidCredentials => Reason::InvalidCredentials,
        AuthenticationFailed => Reason::AuthenticationFailed,
        HostIdentityRejected => Reason::HostIdentityRejected,
        Unreachable => Reason::HostUnreachable,
    };
    for kind in
        [InvalidUri, CredentialsNotFound, InvalidCredentials, AuthenticationFailed, HostIdentityRejected, Unreachable]
    {
        assert_eq!(Reason::from(kind), reason(kind));
    }
}

#[test]
fn an_image_is_found_on_a_host() {
    let staged = VolumeSource { name: "golden".into(), storage_pool: None };
    let image = LibvirtImageSpec {
        source: ImageSource { volume: Some(staged), http: None, oci: None },
        zones: Vec::new(),
        architecture: None,
        firmware: None,
        kubernetes_version: None,
        distribution: None,
    };
    let found = image.volume_on(&LibvirtHostSpec::default(), "here");
    assert_eq!(found, Ok(VolumeRef { pool: DEFAULT.into(), name: "golden".into() }));
}

#[test]
fn a_host_with_later_fields_and_a_later_mode_is_still_read() {
    let spec = json!({"uri": "qemu+tcp://a/system", "mode": "Evacuating", "cpuModel": "EPYC", "migration": {"maxConcurrent": 1}});
    let host: LibvirtHost = serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap();
    assert_eq!(host.spec.mode, Some(HostMode::Cordoned));
}
