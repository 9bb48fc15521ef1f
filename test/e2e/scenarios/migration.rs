//! A machine moves to another host, with everything that it has.

use crate::harness::web::WebServer;
use crate::harness::*;

fn to(host: &str) -> Value {
    json!({"host": host})
}

#[test]
fn a_guest_moves_over_each_transport_and_keeps_its_memory_and_its_thin_disks() {
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a", "b"], |host| lab.by_ssh(host));
    let guest = lab.add_guest("m", &hosts[0], 4, json!({"dataDisks": [{"name": "data", "size": "5Gi"}]}));
    hosts[0].write_disk(&guest.machine, 1, 2);
    lab.activate("b");
    let assert_on = |name: &str| {
        let host = guest.assert_intact(&lab, &hosts);
        assert_eq!(host.name, name);
        host.assert_disk(&guest.machine, "data.qcow2", 2);
        assert_has(&host.seed_file(&guest.machine, "user-data"), MARKER);
    };

    // A relay needs no way from one host to the other.
    let route = |verb: &str| hosts[0].sh(&format!("ip route {verb} prohibit {}", hosts[1].address()));
    route("add");
    let moved = lab.cli("migrate m --wait -o json");
    moved.exits(0);
    assert_eq!((&moved.json()["from"], &moved.json()["to"]), (&json!("a"), &json!("b")));
    assert!(text(&moved.json()["downtime"]).ends_with("ms"), "{moved:?}");
    assert_on("b");
    route("delete");

    for (transport, target, is_encrypted) in [("TLS", "a", true), ("Plaintext", "b", false)] {
        for host in &hosts {
            lab.edit_host(&host.name, json!({"migration": {"transport": transport}}));
        }
        // Only TLS fails for want of a certificate.
        let source = hosts.iter().find(|host| host.name != target).unwrap();
        source.sh("mv /etc/pki/qemu/ca-cert.pem /run");
        if is_encrypted {
            lab.assert_refused("m", to(target), "ca-cert.pem");
            assert_on(&source.name);
            source.sh("mv /run/ca-cert.pem /etc/pki/qemu");
        }
        lab.migrate("m", to(target));
        assert_on(target);
    }

    lab.wait_event("m", "Normal Migrated");
    let metrics = lab.manager(|manager| manager.metrics());
    assert_has(&metrics, "capi_libvirt_migrations_finished_total{method=\"Live\",phase=\"Succeeded\"} 3");
    assert_has(&metrics, "capi_libvirt_migration_downtime_seconds_count 3");
    let rebinding = lab.try_patch(MACHINE, "m", json!({"spec": {"binding": {"host": "a"}}}), true);
    assert_has(&rebinding.unwrap_err(), "binding");

    // The definition that arrived is one that can be started.
    hosts[1].virsh(&format!("destroy {}", uuid_of(&guest.machine)));
    wait_until_eq(|| hosts[1].running().len(), 1);
    lab.delete_machine("m");
    hosts.iter().for_each(Host::assert_clean);
}

#[test]
fn a_full_clone_ignition_uefi_a_tpm_and_a_downloaded_image_all_move() {
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    let hosts = lab.add_migration_hosts(["a", "b"], plaintext);
    let [a, b] = &hosts;
    std::fs::write(web.sh("realpath disk.raw"), boot_sector_disk(&STAMPING)).unwrap();
    lab.create(IMAGE, "pulled", json!({"spec": {"source": web.source("disk.raw")}}));
    lab.create(IMAGE, "uefi", json!({"spec": {"source": {"volume": {"name": "stamping"}}, "firmware": "UEFI"}}));
    let ignition = json!({"ignition": {"version": "3.3.0"}}).to_string();
    lab.create(SECRET, "ignition", json!({"stringData": {"format": "ignition", "value": ignition}}));

    lab.add_machine_with("ignited", json!({"image": "stamping"}), json!({"bootstrap": {"dataSecretName": "ignition"}}));
    let guests = [
        Guest::on(a, lab.wait_ready(MACHINE, "ignited"), 1),
        lab.add_guest("full", a, 1, json!({"rootDisk": {"clone": "Full"}})),
        lab.add_guest("pulled", a, 1, json!({"image": "pulled"})),
    ];
    let trusted = lab.provision("trusted", json!({"image": "uefi", "instanceType": "big", "tpm": "Enabled"}));
    let state =
        |host: &Host| host.sh("find /var/lib/libvirt -type f '(' -path '*/nvram/*' -o -name '*.permall' ')' | sort");
    let (before, ignition_file) = (state(a), std::fs::read(a.volume(&guests[0].machine, "ignition.json")).unwrap());
    assert_eq!(before.lines().count(), 2);
    lab.activate("b");

    lab.assert_refused("trusted", json!({"method": "Cold"}), "TPM");
    lab.migrate("trusted", to("b"));
    assert_eq!(lab.only_host_of("trusted", &hosts).name, "b");
    assert_eq!((state(a), state(b)), (String::new(), before));
    assert_has(&b.xml(&trusted), "<backend type='emulator' version='2.0'");
    lab.delete_machine("trusted");

    for guest in &guests {
        lab.migrate(&name_of(&guest.machine), json!({}));
        assert_eq!(guest.assert_intact(&lab, &hosts).name, "b");
    }
    assert_eq!(std::fs::read(b.volume(&guests[0].machine, "ignition.json")).unwrap(), ignition_file);
    let backing = |guest: &Guest| b.sh(&format!("qemu-img info -U {}", b.volume(&guest.machine, "root.qcow2")));
    assert!(!backing(&guests[1]).contains("backing file"));
    assert_has(&backing(&guests[2]), "backing file: /var/lib/libvirt/images/capi-image-");
}

#[test]
fn a_migration_that_cannot_succeed_is_refused_with_its_cause_before_anything_is_copied() {
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a", "b"], plaintext);
    let [a, b] = &hosts;
    let guest = lab.add_guest("m", a, 1, json!({}));
    let uuid = uuid_of(&guest.machine);
    let waits_for = |words: &str| {
        let name = lab.add_migration("m", to("b"));
        wait_for(words, || {
            Some(ready_message(&lab.get(MIGRATION, &name))).filter(|said| !said.contains(words)).map_or(Ok(()), Err)
        });
        lab.delete(MIGRATION, &name);
    };
    waits_for("cordoned");
    lab.edit_host("b", json!({"mode": "Active", "capacity": {"memory": "1056Mi"}}));
    waits_for("short of memory");
    lab.edit_host("b", json!({"capacity": {"memory": "2Gi"}}));

    lab.assert_refused("nobody", json!({}), "spec.machine: there is no LibvirtMachine");
    lab.assert_refused("m", to("c"), "spec.host: there is no LibvirtHost c");
    lab.assert_refused("m", to("a"), "with the machine on it now");
    assert_has(&lab.cli("migrate m --to c").exits(2), "LibvirtHost");

    let edit_image = |byte: u8| {
        b.sh(&format!(
            "printf '\\{byte}' | dd of=/var/lib/libvirt/images/stamping seek=9999 bs=1 conv=notrunc status=none"
        ))
    };
    edit_image(1);
    lab.assert_refused("m", to("b"), "is not the same file");
    edit_image(0);

    a.virsh(&format!("snapshot-create-as {uuid} overlay --disk-only --no-metadata"));
    lab.assert_refused("m", to("b"), "root.overlay\", which is not its own");
    a.virsh(&format!("blockcommit {uuid} vda --shallow --pivot --delete"));

    a.virsh(&format!("snapshot-create-as {uuid} before"));
    lab.assert_refused("m", to("b"), "snapshots");
    a.virsh(&format!("snapshot-delete {uuid} before"));
    b.assert_clean();

    lab.migrate("m", to("b"));
    assert_eq!(lab.only_host_of("m", &hosts).name, "b");
}

#[test]
fn a_guest_keeps_its_cpu_model_and_one_that_no_other_host_can_give_is_named() {
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a", "b"], |host| {
        merged(plaintext(host), json!({"cpuModel": "kvm64", "shutdownGraceSeconds": 1}))
    });
    let guest = lab.add_guest("m", &hosts[0], 1, json!({}));
    lab.edit_host("b", json!({"mode": "Active", "cpuModel": null}));
    lab.migrate("m", to("b"));
    assert_has(&guest.assert_intact(&lab, &hosts).xml(&guest.machine), ">kvm64</model>");
    let capacity = lab.cli("capacity -o json").json();
    let shared = &capacity["migration"][0]["sharedCpuModel"];
    assert!(lab.get(HOST, "a")["status"]["cpu"]["usableModels"].as_array().unwrap().contains(shared), "{capacity}");
    assert_eq!(capacity["migration"][0]["immovable"], json!({}));

    // The lab's hosts have one CPU, so only the status can say that they differ.
    lab.kill_manager();
    lab.patch_status(HOST, "a", json!({"cpu": {"usableModels": ["qemu64"]}}));
    assert_has(&lab.cli("capacity").out, "/m could not move live: no other host can give its CPU model kvm64");
    lab.mend("CannotMoveLive", "kvm64", |fix| {
        lab.start_manager(&[]);
        fix.with("MACHINE", &format!("m --wait -n {}", lab.namespace)).run();
    });
    lab.patch(HOST, "a", json!({"spec": {"cpuModel": "Pentium-9"}}));
    lab.wait_reason(HOST, "a", "VirtualizationUnavailable", "spec.cpuModel: its CPU cannot give Pentium-9");
}

#[test]
fn a_cold_migration_drains_the_node_first_and_holds_off_remediation() {
    const SKIP: &str = "cluster.x-k8s.io/skip-remediation";
    let lab = Lab::with_stand_in();
    let hosts = lab.add_migration_hosts(["a", "b"], |_| json!({"shutdownGraceSeconds": 1}));
    let [a, b] = &hosts;
    lab.create(IMAGE, "uefi", json!({"spec": {"source": {"volume": {"name": "stamping"}}, "firmware": "UEFI"}}));
    let disks = json!([{"name": "data", "size": "5Gi"}]);
    let machine = lab.provision("m", json!({"image": "uefi", "instanceType": "big", "dataDisks": disks}));
    a.write_disk(&machine, 0, 3);
    a.write_disk(&machine, 1, 2);
    let variables = "/var/lib/libvirt/qemu/nvram/*";
    let mark_offset = "bs=1 seek=500000 conv=notrunc status=none";
    a.sh(&format!("printf kept | dd of=$(echo {variables}) {mark_offset}"));
    lab.join_node(&machine);
    let node = || lab.get(NODE, "node-m");
    let boot = |id: &str| {
        let status = json!({"nodeInfo": {"bootID": id}, "conditions": [{"type": "Ready", "status": "True"}]});
        lab.patch_status(NODE, "node-m", status);
    };
    boot("first");
    let pod = format!("{}-app", lab.namespace);
    lab.create(POD, &pod, json!({"spec": {"nodeName": "node-m", "containers": [{"name": "app", "image": "none"}]}}));
    lab.activate("b");

    let migration = lab.add_migration("m", json!({"method": "Cold"}));
    lab.wait_reason(MIGRATION, &migration, "Preparing", "draining its Node: 1 Pod left");
    let skips = || lab.get(CAPI_MACHINE, "m")["metadata"]["annotations"][SKIP].is_string();
    assert!(skips() && node()["spec"]["unschedulable"] == true && a.running().len() == 1);
    assert!(lab.get(POD, &pod)["metadata"]["deletionTimestamp"].is_string());
    run("kubectl", &["delete", "pod", "--namespace=kube-system", &pod, "--force"]);

    lab.wait_reason(MIGRATION, &migration, "Copying", "its Node is still cordoned");
    assert!(skips());
    boot("second");
    assert_eq!(lab.wait_for_end(&migration)["status"]["phase"], "Succeeded");
    assert_eq!((&*lab.only_host_of("m", &hosts).name, &node()["spec"]["unschedulable"]), ("b", &Value::Null));
    b.assert_disk(&machine, "root.qcow2", 3);
    b.assert_disk(&machine, "data.qcow2", 2);
    assert_eq!(b.sh(&format!("tail -c +500001 {variables} | head -c 4 || true")), "kept");
    assert_eq!(a.sh("ls /var/lib/libvirt/qemu/nvram"), "");
    // Without a control plane, Cluster API would never say that the Node is Ready.
    lab.patch(CAPI_MACHINE, "m", json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}));
    lab.wait_condition(CAPI_MACHINE, "m", "Paused", "Paused", "");
    let ready = json!({"type": "NodeReady", "status": "True", "reason": "Played", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    lab.patch_status(CAPI_MACHINE, "m", json!({"conditions": [ready]}));
    wait_until_eq(skips, false);
}

#[test]
fn a_guest_that_outruns_the_copy_is_slowed_down_and_then_stays_at_full_speed() {
    let scribbler = [
        &[0xb8, 0x00, 0x10][..],                     // mov ax, the first page's segment
        &[0x8e, 0xd8, 0x66, 0xff, 0x06, 0x00, 0x00], // mov ds, ax; inc dword [0]
        &[0x0f, 0x01, 0x3e, 0x00, 0x00],             // invlpg [0], or QEMU 7.2 would not see the next write
        &[0x05, 0x00, 0x01, 0x3d, 0x00, 0x90],       // add ax, a page; cmp ax, the last one
        &[0x75, 0xec, 0xeb, 0xe7],                   // on to the next page, or back to the first
    ];
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a", "b"], plaintext);
    lab.stage_boot_sector(&hosts, "scribbler", &scribbler.concat());
    let machine = lab.provision("m", json!({"image": "scribbler"}));
    wait_until_eq(|| hosts[0].monitor(&machine, "info registers").contains("EIP=00007c"), true);
    lab.edit_host("b", json!({"mode": "Active", "migration": {"bandwidth": "1Mi"}}));

    let migration = lab.add_migration("m", json!({}));
    lab.wait_reason(MIGRATION, &migration, "Copying", "the guest is slowed down");
    assert_has(&ready_message(&lab.wait_for_end(&migration)), "faster than that can be sent");
    assert_eq!(lab.only_host_of("m", &hosts).name, "a");
    assert!(!hosts[0].monitor(&machine, "info migrate").contains("throttle"));
    lab.wait_event("m", "Warning MigrationFailed");
}

mod long {
    use super::*;

    #[test]
    fn a_host_takes_more_relayed_migrations_than_there_are_ports_for_them() {
        const PAIRS_OF_PORTS: usize = 32;
        let lab = Lab::with_cluster();
        let hosts = lab.add_migration_hosts(["a", "b"], |host| lab.by_ssh(host));
        let guest = lab.add_guest("m", &hosts[0], 1, json!({}));
        lab.activate("b");
        for _ in 0..=PAIRS_OF_PORTS {
            lab.migrate("m", to("b"));
            lab.migrate("m", to("a"));
        }
        guest.assert_intact(&lab, &hosts);
    }
}
