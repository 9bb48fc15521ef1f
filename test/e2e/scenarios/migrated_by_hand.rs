//! An administrator moves or saves a machine's domain with virsh.

use crate::harness::*;

const MIGRATED: &str = "libvirt.infrastructure.cluster.x-k8s.io/migrated";

fn provision_with_address(lab: &Lab, name: &str) -> Value {
    lab.provision(name, json!({"interfaces": [{"name": "eth0", "addressesFromPools": [pool_ref("nodes")]}]}))
}

/// libvirt makes no overlay on the target, and copies no read-only disk.
fn migrate(machine: &Value, source: &Host, target: &Host, flags: &str) {
    let files = format!("{}/capi-{}-*", source.path("pool").display(), uuid_of(machine));
    sh(&format!("cp {files} {}; mkdir -p {}", target.path("pool").display(), target.logs_folder().display()));
    let destination = format!("{} tcp://{}", target.uri("tcp"), target.address());
    source.virsh(&format!("migrate --live --persistent --copy-storage-inc {flags} {} {destination}", uuid_of(machine)));
}

#[test]
fn a_domain_that_was_migrated_to_a_host_of_its_zone_is_followed_there() {
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a", "b"], plaintext);
    let guests = ["left", "undefined"].map(|name| lab.add_guest(name, &hosts[0], 1, json!({})));
    for (guest, flags) in guests.iter().zip(["", "--undefinesource"]) {
        migrate(&guest.machine, &hosts[0], &hosts[1], flags);
    }
    let phases = || lab.list(MIGRATION).iter().map(|each| text(&each["status"]["phase"])).collect::<Vec<_>>();
    wait_until_eq(phases, ["Succeeded"; 2]);
    for guest in &guests {
        assert_eq!(guest.assert_intact(&lab, &hosts).name, "b");
    }
    lab.migrate("left", json!({"host": "a"}));
    assert_eq!(guests[0].assert_intact(&lab, &hosts).name, "a");
}

#[test]
fn a_domain_that_was_migrated_into_a_pool_that_is_not_offered_never_runs_twice_and_is_removed_from_both() {
    let lab = Lab::with_cluster();
    lab.add_ip_pool("nodes", "198.51.100.210-198.51.100.219", 24, None);
    let a = lab.add_host("a", 4, json!({}));
    let machines = ["left", "undefined"].map(|name| provision_with_address(&lab, name));
    let witness = uuid_of(&lab.provision("witness", json!({})));
    let b = lab.boot_host("b");
    b.add_pool("ssd", "10G");
    lab.register("b", &b, 4, json!({"storagePools": [{"name": "default", "pool": "ssd"}]}));
    lab.wait_ready(HOST, "b");
    migrate(&machines[0], &a, &b, "");
    migrate(&machines[1], &a, &b, "--undefinesource");
    for name in ["left", "undefined"] {
        lab.wait_reason(MACHINE, name, "DomainConflict", "to LibvirtHost b");
    }
    wait_until_eq(|| a.virsh("list --all --autostart --uuid"), witness.clone());
    assert_has(&lab.cli("doctor").exits(1), "migrated or copied to LibvirtHost b");
    lab.patch(HOST, "b", json!({"spec": {"mode": "Maintenance"}}));
    lab.wait_condition(HOST, "b", "Cleared", "ShuttingDown", "migrated here by hand");
    lab.patch(HOST, "b", json!({"spec": {"mode": "Active"}}));

    // With no word from libvirt or from the other host, only the annotation knows. The witness shows that repairs go on.
    lab.kill_manager();
    a.lab("restart-libvirtd");
    a.virsh(&format!("destroy {witness}"));
    b.lab("freeze");
    lab.start_manager(&[]);
    lab.wait_reason(MACHINE, "left", "DomainConflict", "may run there");
    wait_until_eq(|| a.running(), [witness.clone()]);
    lab.begin_deleting("undefined");
    lab.wait_reason(MACHINE, "undefined", "Deleting", "may run there");
    assert_eq!(lab.list(CLAIM).len(), 2);

    // Files are removed only from the pools that a host offers.
    lab.begin_deleting("left");
    lab.patch(HOST, "b", json!({"spec": {"storagePools": null}}));
    b.lab("thaw");
    for name in ["undefined", "left", "witness"] {
        lab.delete_machine(name);
    }
    a.assert_clean();
    assert_eq!((b.domains(), b.volumes()), (vec![], vec![]));
}

#[test]
fn a_domain_that_left_for_an_unknown_host_or_for_a_file_is_not_started_and_keeps_its_address() {
    let lab = Lab::with_cluster();
    lab.add_ip_pool("nodes", "198.51.100.210", 24, None);
    let a = lab.add_host("a", 4, json!({}));
    let outside = lab.boot_host("outside");
    let machine = provision_with_address(&lab, "m");
    let [saved, managed] = ["saved", "managed"].map(|name| uuid_of(&lab.provision(name, json!({}))));

    a.virsh(&format!("save {saved} /run/saved"));
    lab.wait_reason(MACHINE, "saved", "DomainNotRunning", "restore it or start it by hand");
    migrate(&machine, &a, &outside, "--undefinesource");
    lab.wait_reason(MACHINE, "m", "DomainConflict", "not registered");
    a.virsh(&format!("managedsave {managed}"));
    wait_until_eq(|| a.running(), [managed.clone()]);
    a.virsh("restore /run/saved");
    lab.wait_ready(MACHINE, "saved");

    lab.begin_deleting("m");
    lab.wait_reason(MACHINE, "m", "Deleting", &format!("set the annotation {MIGRATED} to gone"));
    assert_eq!((lab.list(CLAIM).len(), outside.running()), (1, vec![uuid_of(&machine)]));
    outside.virsh(&format!("destroy {}", uuid_of(&machine)));
    lab.patch(MACHINE, "m", json!({"metadata": {"annotations": {MIGRATED: "gone"}}}));
    lab.wait_gone(MACHINE, "m");
    wait_until_eq(|| lab.list(CLAIM).len(), 0);
}
