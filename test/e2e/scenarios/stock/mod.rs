//! Hosts whose libvirt is as its distribution ships it.

mod host;

use std::fs;

use self::host::{PATIENCE, StockHost, boot_twins, kind_of_denial};
use crate::harness::web::WebServer;
use crate::harness::*;

const GREETING: &str = "Hello from the boot sector";

/// Prints the greeting on the serial port, and then waits for the power button, as a host's shutdown expects.
fn greeting_disk() -> Vec<u8> {
    let code = [
        &[0x31, 0xc0, 0x8e, 0xd8, 0xfc][..],               // xor ax, ax; mov ds, ax; cld
        &[0xbe, 0x2e, 0x7c, 0xba, 0xf8, 0x03],             // mov si, text; mov dx, the serial port
        &[0xac, 0x84, 0xc0, 0x74, 0x03, 0xee, 0xeb, 0xf8], // lodsb; out dx, al; and again, until a zero
        &[0xba, 0x02, 0x06, 0xb8, 0x00, 0x01, 0xef],       // enable the button in ACPI's PM1
        &[0xba, 0x00, 0x06],                               // mov dx, PM1's status
        &[0xfb, 0xf4, 0xed, 0xf6, 0xc4, 0x01, 0x74, 0xf8], // sti; hlt; in ax, dx; and again, until it is pressed
        &[0xba, 0x04, 0x06, 0xb8, 0x00, 0x20, 0xef],       // power off through PM1's control
        &[0xeb, 0xfe],                                     // and stay here meanwhile
    ];
    let mut disk = code.concat();
    disk.extend(format!("\r\n{GREETING}\r\n").bytes());
    disk.resize(510, 0);
    disk.extend([0x55, 0xaa]);
    disk.resize(1 << 20, 0);
    disk
}

/// Until the machine is ready, and its console shows the greeting of each of its boots.
#[track_caller]
fn wait_for_greetings(lab: &Lab, name: &str, boots: usize) -> Value {
    wait_up_to(PATIENCE, "the guest's greeting", || {
        let machine = lab.get(MACHINE, name);
        let ready = condition(&machine, "Ready");
        assert_ne!(ready["reason"], "ProvisioningFailed", "{ready}");
        if ready["status"] != "True" {
            return Err(ready.to_string());
        }
        let console = lab.cli(&format!("console {name}"));
        if console.out.matches(GREETING).count() >= boots { Ok(machine) } else { Err(format!("{console:?}")) }
    })
}

fn live_a_machines_life(module: &'static str) {
    let host = StockHost::boot(module);
    let usual_denials = if module == "selinux" { host.usual_denials() } else { Vec::new() };
    let settings = host.settings();
    let lab = Lab::with_cluster();
    lab.delete(IMAGE, "empty");

    host.register(&lab, "a");

    let web = WebServer::start();
    fs::write(web.sh("realpath disk.raw"), greeting_disk()).unwrap();
    lab.create(IMAGE, "greeter", json!({"spec": {"source": web.source("disk.raw")}}));
    let data_disks = json!([{"name": "data", "size": "1Gi"}]);
    lab.add_machine("m", json!({"image": "greeter", "rootDisk": {"size": "1Gi"}, "dataDisks": data_disks}));
    let uuid = uuid_of(&wait_for_greetings(&lab, "m", 1));
    assert_has(&host.sh(&format!("virsh dumpxml {uuid}")), "<serial>data</serial>");
    println!("the machine has greeted");

    // QEMU opens Ignition's data as a file that is no disk, which a module has to allow separately.
    let ignition = json!({"format": "ignition", "value": json!({"ignition": {"version": "3.3.0"}}).to_string()});
    lab.create(SECRET, "ignition", json!({"stringData": ignition}));
    let spec = json!({"image": "greeter", "rootDisk": {"size": "1Gi"}});
    lab.add_machine_with("ignited", spec, json!({"bootstrap": {"dataSecretName": "ignition"}}));
    wait_for_greetings(&lab, "ignited", 1);
    lab.delete_machine("ignited");

    host.reboot();
    assert_eq!(uuid_of(&wait_for_greetings(&lab, "m", 2)), uuid);
    assert_eq!(host.sh("virsh list --uuid --state-running"), uuid);
    println!("the machine is back after the host's reboot");
    host.assert_confined(&uuid);

    lab.delete_machine("m");
    lab.delete(IMAGE, "greeter");
    let mut folders = "/var/lib/libvirt /var/log/libvirt /etc";
    if module == "selinux" {
        // Debian's policy lets libvirt remove no log, and the host says so.
        assert_has(&ready_message(&lab.get(HOST, "a")), "console logs");
        folders = "/var/lib/libvirt /etc";
    }
    let leftovers =
        format!("virsh list --all --uuid; find {folders} -type f -name 'capi-*' ! -name capi-libvirt-logs.xml");
    wait_until_eq(|| host.sh(&leftovers), "");

    let (provoked, mut others): (Vec<_>, Vec<_>) =
        host.denials().into_iter().partition(|line| line.contains("forbidden"));
    assert!(!provoked.is_empty(), "the logs do not show a denial that took place");
    if module == "selinux" {
        // Debian's policy denies things to systemd and to libvirt all by itself. Only what it denies to libvirt
        // or to QEMU can be our doing.
        others.retain(|line| {
            let kind = kind_of_denial(line);
            let (subject, _) = kind.split_once(' ').unwrap();
            subject.contains("virt") && !usual_denials.contains(&kind)
        });
    }
    assert!(others.is_empty(), "{others:#?}");
    let now = host.settings();
    let lost = settings.iter().filter(|line| !now.contains(line));
    let gained = now.iter().filter(|line| !settings.contains(line));
    assert_eq!((sorted(lost), sorted(gained)), (vec![], vec![]), "settings were changed");
}

fn migrate_there_and_back() {
    let hosts = boot_twins();
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    hosts[0].register(&lab, "a");
    fs::write(web.sh("realpath disk.raw"), greeting_disk()).unwrap();
    lab.create(IMAGE, "greeter", json!({"spec": {"source": web.source("disk.raw")}}));
    let data_disks = json!([{"name": "data", "size": "1Gi"}]);
    lab.add_machine("m", json!({"image": "greeter", "rootDisk": {"size": "1Gi"}, "dataDisks": data_disks}));
    let uuid = uuid_of(&wait_for_greetings(&lab, "m", 1));
    hosts[0].on_data_disk(&uuid, "write -P 0xab 0 1M");
    hosts[1].register(&lab, "b");

    for (source, target) in [(&hosts[0], &hosts[1]), (&hosts[1], &hosts[0])] {
        println!("{}", lab.cli("migrate m --wait --timeout 600s").exits(0));
        assert_eq!(target.sh("virsh list --uuid --autostart --state-running"), uuid);
        target.on_data_disk(&uuid, "flush");
        target.sh("qemu-io -r -U -c 'read -P 0xab 0 1M' /var/lib/libvirt/images/*-data-data.qcow2");
        let leftovers = format!("virsh list --all --uuid; find /var/lib/libvirt /var/log/libvirt -name 'capi-{uuid}*'");
        assert_eq!(source.sh(&leftovers), "");
    }
    assert_eq!(lab.cli("console m").out.matches(GREETING).count(), 1, "the guest has booted again");
    assert_eq!(hosts.each_ref().map(StockHost::denials), [const { Vec::<String>::new() }; 2]);
    hosts[0].assert_confined(&uuid);
}

/// The volume groups are full of an earlier tenant's data, and the sizes are no whole number of extents.
fn live_on_logical_volumes() {
    let hosts = boot_twins();
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    lab.delete(IMAGE, "empty");
    let pools = json!([{"name": "default", "pool": "default"}, {"name": "fast", "pool": "vg", "overcommit": 10}]);
    let add = |host: &StockHost, name: &str| {
        host.sh("head -c 128M /dev/zero | tr '\\0' '\\252' >/srv/disk
                 vgcreate --quiet vg $(losetup --find --show /srv/disk)
                 lvcreate --quiet --name foreign --size 48M vg
                 qemu-io -f raw -r -c 'read -P 0xaa 1M 47M' /dev/vg/foreign
                 virsh 'pool-define-as vg logical --source-name vg --target /dev/vg; pool-start vg'");
        host.register(&lab, name);
        lab.edit_host(name, json!({"storagePools": pools}));
    };
    let volumes = |host: &StockHost| host.sh("lvs --noheadings --options name vg | tr -d ' '");
    add(&hosts[0], "a");
    fs::write(web.sh("realpath disk.raw"), greeting_disk()).unwrap();
    lab.create(IMAGE, "greeter", json!({"spec": {"source": web.source("disk.raw")}}));
    let spec = json!({
        "image": "greeter",
        "rootDisk": {"size": "30Mi", "storagePool": "fast"},
        "dataDisks": [{"name": "data", "size": "9Mi", "storagePool": "fast"}],
    });
    lab.add_machine("m", spec.clone());
    let uuid = uuid_of(&wait_for_greetings(&lab, "m", 1));
    let blank_root = "qemu-io -f raw -r -U -c 'read -P 0 1M 31M' /dev/vg/*-root.lv";
    hosts[0].sh(&format!("{blank_root}; qemu-io -f raw -r -U -c 'read -P 0 0 12M' /dev/vg/*-data-data.lv"));
    assert_eq!(hosts[0].sh("lvs --noheadings --options segtype vg | sort -u"), "linear");
    assert_eq!(hosts[0].sh(&format!("cd /var/lib/libvirt/images; ls capi-{uuid}-* | cut -d- -f8-")), "seed.iso");

    lab.add_machine("too-many", spec);
    lab.wait_reason(MACHINE, "too-many", "InstanceTypeUnavailable", "in pool fast");
    lab.delete_machine("too-many");
    lab.add_volume("v", json!({"storagePool": "fast", "size": "4Mi", "machine": "m"}));
    wait_until_eq(|| ready_message(&lab.get(VOLUME, "v")).contains("it takes no LibvirtVolume"), true);
    lab.delete(VOLUME, "v");

    hosts[0].on_data_disk(&uuid, "write -P 0xab 0 1M");
    add(&hosts[1], "b");
    println!("{}", lab.cli("migrate m --wait --timeout 600s").exits(0));
    hosts[1].on_data_disk(&uuid, "flush");
    hosts[1].sh(&format!(
        "{blank_root}; qemu-io -f raw -r -U -c 'read -P 0xab 0 1M' -c 'read -P 0 1M 11M' /dev/vg/*-data-data.lv"
    ));
    assert_eq!(lab.cli("console m").out.matches(GREETING).count(), 1, "the guest has booted again");

    lab.delete_machine("m");
    for host in &hosts {
        assert_eq!(volumes(host), "foreign");
        assert_eq!(host.sh(&format!("virsh list --all --uuid; find /var/lib/libvirt -name 'capi-{uuid}*'")), "");
        // QEMU asks sysfs about every block device, and does without the answer that libvirt's profile denies it.
        let mut denials = host.denials();
        denials.retain(|line| !line.contains("name=\"/sys/devices/virtual/block/"));
        assert_eq!(denials, Vec::<String>::new());
    }
}

mod long {
    #[test]
    fn a_machine_on_logical_volumes_sees_no_old_data_and_migrates() {
        super::live_on_logical_volumes();
    }

    #[test]
    fn a_machine_migrates_between_two_hosts_under_apparmor() {
        super::migrate_there_and_back();
    }

    #[test]
    fn a_machine_lives_its_life_under_apparmor() {
        super::live_a_machines_life("apparmor");
    }

    #[test]
    fn a_machine_lives_its_life_under_selinux() {
        super::live_a_machines_life("selinux");
    }
}
