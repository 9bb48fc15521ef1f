//! What the jobs rely on a host to do. The model and a real libvirtd both have to pass this.

use crate::hypervisor::{Detail, DomainCommand::*, HostError, HostResult, Hypervisor, Scope, VolumeSpec};
use crate::model::*;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: HostResult<T>) {
    assert!(matches!(result, Err(HostError::Refused(_))), "{result:?}");
}

fn volume(name: &str) -> VolumeRef {
    VolumeRef { pool: "default".into(), name: name.into() }
}

/// The host's pool `default` has the qcow2 volume `golden`.
pub fn check(host: &dyn Hypervisor, golden: &str, virtualization: Virtualization) {
    check_volumes(host, golden);
    check_domains(host, virtualization);
}

fn check_volumes(host: &dyn Hypervisor, golden: &str) {
    let (file, missing) = (volume("file"), volume("missing"));
    assert_eq!(
        (host.volume(&missing), host.pool("missing"), host.delete_volume(&missing)),
        (Ok(None), Ok(None), Ok(()))
    );
    assert_refused(host.volume_names("missing"));
    assert_refused(host.volume_length(&missing));
    assert_refused(host.read_volume(&missing, 0, 1));
    assert_refused(host.write_volume(&missing, 0, &mut &b"x"[..]));

    host.create_volume(&file, &VolumeSpec::File).unwrap();
    assert_refused(host.create_volume(&file, &VolumeSpec::File));
    assert_eq!(host.volume_length(&file), Ok(0));
    host.write_volume(&file, 0, &mut &b"abcdef"[..]).unwrap();
    host.write_volume(&file, 1, &mut &b"XY"[..]).unwrap();
    assert_eq!((host.volume_length(&file), host.read_volume(&file, 1, 3)), (Ok(6), Ok(b"XYd".to_vec())));

    let (base, size) = (host.volume(&volume(golden)).unwrap().unwrap().file, Bytes::gib(2));
    host.create_volume(&volume("overlay"), &VolumeSpec::Qcow2 { size, backing: Some(base.clone()) }).unwrap();
    host.create_volume(&volume("copy"), &VolumeSpec::CopyOf { source: volume(golden), size }).unwrap();
    for (name, backing) in [("overlay", vec![base]), ("copy", vec![])] {
        let found = host.volume(&volume(name)).unwrap().unwrap();
        assert_eq!((found.file.format, found.capacity, found.backing), (DiskFormat::Qcow2, size, backing));
        assert!(host.volume_names("default").unwrap().contains(&name.to_owned()));
    }
    let path = host.volume(&volume("copy")).unwrap().unwrap().file.path;
    assert_eq!(
        (host.volume_at(&path), folder_of(&path)),
        (Ok(Some(volume("copy"))), &*host.pool("default").unwrap().unwrap().path)
    );
    assert_refused(host.start_pool("default"));
    host.delete_volume(&volume("copy")).unwrap();
    assert_eq!(host.volume_at(&path), Ok(None));
    assert_eq!(host.volume(&volume("copy")), Ok(None));
}

fn check_domains(host: &dyn Hypervisor, virtualization: Virtualization) {
    let file = |name: &str| host.volume(&volume(name)).unwrap().unwrap().file;
    let (uuid, machine, memory) = (uuid::Uuid::from_u128(7), Key::new("a", "m"), Bytes::mib(64));
    host.create_volume(&volume("console"), &VolumeSpec::File).unwrap();
    let (architecture, firmware, tpm, nics, pci_addresses) = Default::default();
    let spec = DomainSpec {
        id: VmId { uuid, machine: machine.clone() },
        management_cluster: "here".into(),
        provenance: Default::default(),
        hardware: Hardware {
            virtualization,
            architecture,
            firmware,
            cpu: 1,
            cpu_model: None,
            memory,
            tpm,
            nics,
            pci_addresses,
            tuning: Tuning::default(),
        },
        disks: vec![Disk { serial: None, chain: vec![file("overlay")], is_open_ended: false }],
        seed_path: file("file").path,
        ignition_path: None,
        console_path: Some(file("console").path),
    };
    let (command, domain) = (|command| host.command(uuid, &command), || host.domain(uuid, Detail::Full).unwrap());
    let expect = |power, autostart, persistent| {
        let state = DomainState { power, autostart, persistent };
        assert_eq!((domain().unwrap().state, host.domain_states().unwrap()[&uuid]), (state, state));
        assert_eq!(
            host.domains(&[uuid, uuid::Uuid::from_u128(8)], Detail::Full),
            Ok([(uuid, domain().unwrap())].into())
        );
    };
    assert_eq!(domain(), None);
    assert_refused(command(StartPaused));

    host.define(&spec).unwrap();
    expect(Power::Off, false, true);
    [Resume, Destroy, ShutDown, AbortMigration].into_iter().for_each(|each| assert_refused(command(each)));
    command(StartPaused).unwrap();
    assert_refused(command(StartPaused));
    // A define that lands late disturbs nothing.
    command(SetAutostart(true)).and_then(|()| host.define(&spec)).unwrap();
    expect(Power::Paused, true, true);
    assert_eq!(
        (domain().unwrap().cause, domain().unwrap().console_log),
        (Some(StopCause::Suspended), spec.console_path.clone())
    );
    command(Resume).unwrap();
    assert_refused(command(Resume));
    assert_eq!(host.outgoing(uuid), Ok(None));
    assert_refused(command(AbortMigration));
    // A guest need not listen.
    command(ShutDown).unwrap();
    expect(Power::Running, true, true);
    check_attachments(host, uuid);

    assert_eq!(
        domain().unwrap().owner,
        Some(Owner { size: Some(Shape { vcpus: 1, memory }), ..Owner::new(machine.clone(), "here") })
    );
    let owner = Owner { scrubbed: true, parked: true, ..Owner::new(machine, "there") };
    command(WriteMetadata(owner.clone()))
        .and_then(|()| command(Resize(Shape { vcpus: 2, memory: Bytes::mib(96) })))
        .unwrap();
    let sizes = || {
        domain()
            .map(|domain| ((domain.cpu, domain.memory), (domain.defined_size.vcpus, domain.defined_size.memory)))
            .unwrap()
    };
    assert_eq!(sizes(), ((1, memory), (2, Bytes::mib(96))));
    command(Destroy).unwrap();
    assert_eq!(domain().unwrap().cause, Some(StopCause::ForcedOff));
    command(StartPaused).unwrap();
    assert_eq!((sizes().0, domain().unwrap().owner), ((2, Bytes::mib(96)), Some(owner)));

    command(Undefine).unwrap();
    expect(Power::Paused, false, false);
    command(Persist).unwrap();
    expect(Power::Paused, false, true);
    command(Undefine).unwrap();
    [Undefine, SetAutostart(true)].into_iter().for_each(|each| assert_refused(command(each)));
    command(Destroy).unwrap();
    assert_eq!(domain(), None);

    host.define(&spec).and_then(|()| host.delete_volume(&volume("overlay"))).unwrap();
    assert_refused(command(StartPaused));
    command(Undefine).unwrap();
    assert_eq!(domain(), None);
}

/// The domain runs, and does so again afterwards.
fn check_attachments(host: &dyn Hypervisor, uuid: uuid::Uuid) {
    let serial = Serial::of(uuid, &Key::new("a", "v"));
    let file = volume(&serial.file_name());
    let path = format!("{}/{}", host.pool("default").unwrap().unwrap().path, file.name);
    let attach = |scope| {
        host.command(uuid, &AttachVolume { serial: serial.clone(), path: path.clone(), cache: DiskCache::None, scope })
    };
    let detach = |scope| host.command(uuid, &DetachVolume { serial: serial.clone(), scope });
    let attached = || {
        host.domain(uuid, Detail::Full).unwrap().unwrap().volume(&serial).map(|each| (each.is_live, each.is_defined))
    };
    let capacity = || host.volume(&file).unwrap().unwrap().capacity;
    assert_refused(attach(Scope::Live));
    host.create_volume(&file, &VolumeSpec::Qcow2 { size: Bytes::gib(1), backing: None }).unwrap();
    host.resize_volume(&file, Bytes::gib(2)).unwrap();
    assert_eq!(capacity(), Bytes::gib(2));

    attach(Scope::Live).unwrap();
    assert_eq!(attached(), Some((true, false)));
    attach(Scope::Definition).unwrap();
    assert_eq!(attached(), Some((true, true)));
    host.command(uuid, &GrowDisk { path: path.clone(), size: Bytes::gib(3) }).unwrap();
    assert_eq!(capacity(), Bytes::gib(3));
    detach(Scope::Live).unwrap();
    assert_eq!(attached(), Some((false, true)));
    for command in [Destroy, StartPaused, Resume] {
        host.command(uuid, &command).unwrap();
    }
    assert_eq!(attached(), Some((true, true)));
    for scope in [Scope::Definition, Scope::Live, Scope::Live] {
        detach(scope).unwrap();
    }
    assert_eq!(attached(), None);

    attach(Scope::Both).unwrap();
    assert_eq!(attached(), Some((true, true)));
    detach(Scope::Both).unwrap();
    assert_eq!(attached(), None);
    host.delete_volume(&file).unwrap();
    assert_refused(attach(Scope::Both));
    assert_eq!(attached(), None);
}
