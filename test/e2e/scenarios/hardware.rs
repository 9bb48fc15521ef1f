//! Disks, firmware, architectures and devices.

use capi_libvirt::model::*;
use capi_libvirt::testing::hypervisor::xml;

use crate::harness::*;

fn image(lab: &Lab, name: &str, spec: Value) {
    lab.create(IMAGE, name, json!({"spec": merged(json!({"source": {"volume": {"name": "empty.qcow2"}}}), spec)}));
}

#[test]
fn a_full_clone_stands_alone_and_data_disks_go_in_their_own_pools() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    host.add_pool("ssd", "10G");
    lab.register("a", &host, 3, json!({"storagePools": [{"name": "default", "pool": "default"}, {"name": "fast", "pool": "ssd", "reserved": "1Gi"}]}));
    let etcd = json!([{"name": "etcd", "size": "5Gi", "storagePool": "fast"}]);
    let machine = lab.provision("m", json!({"rootDisk": {"size": "2Gi", "clone": "Full"}, "dataDisks": etcd}));
    let info = |path: &str| {
        serde_json::from_str::<Value>(&host.sh(&format!("qemu-img info -U --output=json {path}"))).unwrap()
    };
    let root = info(&host.volume(&machine, "root.qcow2"));
    assert_eq!((&root["virtual-size"], &root["backing-filename"]), (&json!(2u64 << 30), &Value::Null));
    assert_eq!(info("/run/ssd/*")["virtual-size"], 5u64 << 30);
    let xml = host.xml(&machine);
    assert_has(&xml, "<serial>etcd</serial>");
    assert_eq!(xml.matches("discard='unmap'").count(), 2);

    lab.add_machine("thin-but-counted", json!({"dataDisks": etcd}));
    lab.wait_reason(MACHINE, "thin-but-counted", "InstanceTypeUnavailable", "1 short of storage in pool fast");
    lab.add_machine("lost", json!({"rootDisk": {"storagePool": "slow"}}));
    lab.wait_reason(MACHINE, "lost", "NoEligibleHost", "1 without pool slow");
    ["thin-but-counted", "m"].into_iter().for_each(|name| lab.delete_machine(name));
    assert_eq!(host.sh("ls /run/ssd"), "");
    host.assert_clean();
}

#[test]
fn uefi_secure_boot_and_a_tpm_start_and_leave_no_state() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 8, json!({}));
    image(&lab, "uefi", json!({"firmware": "UEFI"}));
    image(&lab, "secure", json!({"firmware": "UEFISecureBoot"}));
    let plain = host.xml(&lab.provision("uefi", json!({"image": "uefi", "instanceType": "big"})));
    assert!(plain.contains("type='pflash'") && !plain.contains("secure='yes'") && !plain.contains("<tpm"), "{plain}");
    let secure =
        host.xml(&lab.provision("secure", json!({"image": "secure", "instanceType": "big", "tpm": "Enabled"})));
    for part in ["secure='yes'", "VARS_4M.ms.fd", "<smm state='on'/>", "<backend type='emulator' version='2.0'"] {
        assert_has(&secure, part);
    }
    let state = || host.sh("find /var/lib/libvirt/{qemu/nvram,swtpm} -mindepth 1 -maxdepth 1");
    assert_eq!(state().lines().count(), 3);
    ["uefi", "secure"].into_iter().for_each(|name| lab.delete_machine(name));
    assert_eq!(state(), "");
}

#[test]
fn an_arm64_machine_runs_its_firmware() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 4, json!({"virtualization": "Emulated"}));
    image(&lab, "arm", json!({"architecture": "arm64"}));
    let machine = lab.provision("m", json!({"image": "arm", "instanceType": "big", "tpm": "Enabled"}));
    assert_has(&host.xml(&machine), "arch='aarch64'");
    let console = || String::from_utf8_lossy(&std::fs::read(host.log(&machine)).unwrap()).into_owned();
    wait_for("the firmware to speak", || Some(console()).filter(|text| text.contains("UEFI")).ok_or_else(console));
    lab.delete_machine("m");
    host.assert_clean();
}

/// There is no real device, so libvirt accepts the definition and refuses the start.
#[test]
fn a_pci_device_is_counted_and_written_into_one_machine() {
    let lab = Lab::with_cluster();
    let devices = json!([{"name": "l4", "units": [{"pciAddresses": ["fff0:65:00.0", "fff0:65:00.1"]}]}]);
    let host = lab.add_host("a", 8, json!({"devices": devices}));
    lab.create(TYPE, "gpu", json!({"spec": {"cpu": 1, "memory": "128Mi", "devices": [{"name": "l4"}]}}));
    image(&lab, "uefi", json!({"firmware": "UEFI"}));
    let spec = json!({"instanceType": "gpu", "image": "uefi"});
    lab.add_machine("first", spec.clone());
    let xml = host.xml(&lab.wait_reason(MACHINE, "first", "ProvisioningFailed", "starting the domain"));
    assert_has(&xml, "<address domain='0xfff0' bus='0x65' slot='0x00' function='0x1'/>");
    assert_has(&xml, "name=opt/ovmf/X-PciMmio64Mb,string=262144");
    lab.add_machine("second", spec);
    lab.wait_reason(MACHINE, "second", "InstanceTypeUnavailable", "1 short of device l4");
    wait_until_eq(|| lab.get(HOST, "a")["status"]["allocated"]["devices/l4"].clone(), "1");
    lab.delete_machine("first");
    lab.wait_reason(MACHINE, "second", "ProvisioningFailed", "starting the domain");
}

/// Also covers what this machine cannot start: KVM, VLANs and passthrough.
#[test]
fn every_kind_of_definition_is_valid_by_libvirts_schema() {
    let file = |path: &str| DiskFile { path: path.into(), format: DiskFormat::Qcow2 };
    let nic = |attachment| Nic { mac: "52:00:00:00:00:01".into(), attachment, vlan: Some(42) };
    let mut dedication = Dedication::default();
    (dedication.cpus, dedication.page_size) = (vec![2, 6], Some(Bytes::gib(1)));
    let limits = Limits {
        disk_iops: Some(1),
        disk_bandwidth: Some(Bytes::mib(1)),
        network_bandwidth: Some(Bytes::gib(1 << 20)),
    };
    let shared_cpus = CpuSet::parse("0-1,4");
    let tuning =
        Tuning { dedication: Some(dedication), shared_cpus, limits, has_io_threads: true, ..Tuning::default() };
    let platforms =
        [Firmware::Bios, Firmware::Uefi, Firmware::UefiSecureBoot].map(|firmware| (Architecture::Amd64, firmware));
    for (architecture, firmware) in platforms.into_iter().chain([(Architecture::Arm64, Firmware::Uefi)]) {
        for virtualization in [Virtualization::Kvm, Virtualization::Emulated] {
            let nics = vec![nic(Attachment::Bridge("br0".into())), nic(Attachment::Network("ovs".into()))];
            let pci_addresses = vec!["0000:65:00.0".into(), "0000:b3:1f.7".into()];
            let xml = xml::domain(&DomainSpec {
                id: VmId { uuid: uuid::Uuid::max(), machine: Key::new("a", "b") },
                management_cluster: "c".into(),
                provenance: Default::default(),
                hardware: Hardware {
                    virtualization,
                    architecture,
                    firmware,
                    cpu: 2,
                    memory: Bytes::gib(1),
                    cpu_model: None,
                    tpm: true,
                    nics,
                    pci_addresses,
                    tuning: tuning.clone(),
                },
                disks: vec![
                    Disk {
                        serial: None,
                        chain: vec![file("/p/root"), file("/p/base"), file("/p/<&'>")],
                        is_open_ended: true,
                    },
                    Disk { serial: Some("etcd".into()), chain: vec![file("/p/data")], is_open_ended: false },
                ],
                seed_path: "/p/seed".into(),
                ignition_path: Some("/p/ignition".into()),
                console_path: Some("/p/console".into()),
            });
            assert_valid_domain(&xml);
            assert_eq!(["1", "2"].map(|thread| xml.matches(&format!("iothread=\"{thread}\"")).count()), [1, 2]);
            assert_has(&xml, "<vlan><tag id=\"42\"/></vlan>");
            assert_eq!(xml.contains("host-passthrough"), virtualization == Virtualization::Kvm);
            let is_amd64 = architecture == Architecture::Amd64;
            assert_eq!(xml.contains(">Nehalem<"), is_amd64 && virtualization == Virtualization::Emulated);
            assert_has(&xml, if is_amd64 { "<acpi/><apic/>" } else { "<acpi/><gic " });
            // AppArmor allows only the files that are spelled out.
            assert_has(&xml, "<source file=\"/p/base\"/>");
        }
    }
}
