//! Other people work on the host too: with the machines' disks, its pools and networks, and their own VMs.

use crate::harness::web::WebServer;
use crate::harness::*;

const POOL_FOLDER: &str = "/var/lib/libvirt/images";

fn name_in_pool(host: &Host, machine: &Value, ending: &str) -> String {
    host.volume(machine, ending).rsplit('/').next().unwrap().to_owned()
}

fn attach_to_new_domain(host: &Host, name: &str, path: &str) {
    host.add_foreign_domain(name, 64);
    host.virsh(&format!("attach-disk {name} {path} vda --subdriver qcow2 --config"));
}

#[test]
fn a_deletion_removes_all_that_is_the_machines_and_nothing_that_is_anothers_or_in_use() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 4, json!({}));
    let disks = ["etcd", "lent", "base"].map(|name| json!({"name": name, "size": "1Gi"}));
    let machine = lab.provision("m", json!({"driftPolicy": "Report", "dataDisks": disks}));
    let uuid = uuid_of(&machine);
    let [root, etcd, lent, base, seed] = ["root.qcow2", "etcd.qcow2", "lent.qcow2", "base.qcow2", "seed.iso"]
        .map(|ending| name_in_pool(&host, &machine, ending));
    let ours = host.volumes();

    host.virsh(&format!("destroy {uuid}"));
    run(
        "virt-clone",
        &[
            "--connect",
            &host.socket_uri(),
            "--original",
            &host.virsh(&format!("domname {uuid}")),
            "--name",
            "copy",
            "--auto-clone",
        ],
    );
    host.sh(&format!(
        "cd {POOL_FOLDER}; cp {root} {root}.bak; cp {etcd} {}
         qemu-img create -q -f qcow2 -F qcow2 -b $PWD/{base} linked.qcow2",
        etcd.replace("etcd", "etcd-backup")
    ));
    let theirs = host.volumes().into_iter().filter(|name| !ours.contains(name));
    let kept = sorted(theirs.chain([lent.clone(), base, seed]));
    attach_to_new_domain(&host, "linked", &format!("{POOL_FOLDER}/linked.qcow2"));
    host.virsh(&format!("detach-disk {uuid} vdc --config; domrename {uuid} renamed; start {uuid}"));
    attach_to_new_domain(&host, "rescue", &format!("{POOL_FOLDER}/{lent}"));
    host.virsh("start rescue");
    for snapshot in ["first", "second"] {
        host.virsh(&format!("snapshot-create-as {uuid} {snapshot} --disk-only"));
    }
    lab.wait_ready(MACHINE, "m");

    lab.delete_machine("m");
    assert_eq!(host.volumes(), kept);
    assert_eq!((host.domains().len(), host.virsh("domstate rescue")), (3, "running".to_owned()));
    lab.wait_event("m", "Warning VolumesKept");
    wait_until_eq(|| lab.get(HOST, "a")["status"]["machines"].clone(), 0);
    assert_eq!(lab.get(HOST, "a")["status"]["orphans"], Value::Null, "the clone is not ours to offer for deletion");
    host.virsh("start copy");
}

#[test]
fn an_image_copy_stays_while_a_stopped_vm_may_be_backed_by_it_and_no_foreign_pool_is_refreshed() {
    let (lab, web) = (Lab::start(), WebServer::start());
    let host = lab.add_ssh_host("a", json!({}));
    web.sh("qemu-img create -q -f qcow2 disk.qcow2 1G");
    lab.create(IMAGE, "os", json!({"spec": {"source": web.source("disk.qcow2"), "distribution": "Prefetch"}}));
    wait_until_eq(|| host.volumes().len(), 2);
    let copy = host.volumes().remove(0);
    host.sh(&format!("qemu-img create -q -f qcow2 -F qcow2 -b {POOL_FOLDER}/{copy} /run/theirs.qcow2"));
    attach_to_new_domain(&host, "theirs", "/run/theirs.qcow2");
    // A refresh would stop their pool now, which the audit of the neighbours would see.
    host.sh("mv /var/lib/libvirt/neighbour /var/lib/libvirt/away");

    let logins = || std::fs::read_to_string(lab_path("logs/hosts/a/sshd.log")).unwrap().matches("Accepted").count();
    let attempts = || lab.manager(|manager| manager.log()).matches("the stopped domain theirs").count();
    lab.delete(IMAGE, "os");
    wait_until_eq(|| lab.manager(|manager| manager.log()).contains("its folder may be away"), true);
    host.sh("mv /var/lib/libvirt/away /var/lib/libvirt/neighbour");
    let (logins_before, attempts_before) = (logins(), attempts());
    wait_for("another attempt", || {
        lab.patch(HOST, "a", json!({"metadata": {"annotations": {"look": uuid::Uuid::new_v4()}}}));
        if attempts() > attempts_before { Ok(()) } else { Err(String::new()) }
    });
    assert_eq!(host.volumes().len(), 2);
    assert!(logins() <= logins_before + 1, "each attempt logs in");

    // libvirt still lists a file that was removed by hand.
    host.add_pool("other", "1G");
    host.virsh("vol-create-as other stays 1M; vol-create-as other removed 1M");
    host.sh("rm /run/other/removed");
    host.virsh("undefine theirs");
    wait_until_eq(|| host.volumes().len(), 0);
}

#[test]
fn what_is_plugged_into_a_running_vm_is_counted() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 16, json!({}));
    let uuid = uuid_of(&lab.provision("m", json!({"rootDisk": {"size": "1Gi"}})));
    host.define(
        "create",
        "<domain type='qemu'><name>theirs</name><os><type machine='pc'>hvm</type></os><features><acpi/></features>
           <maxMemory slots='2' unit='GiB'>4</maxMemory><vcpu current='1'>4</vcpu>
           <cpu><numa><cell cpus='0-3' memory='128' unit='MiB'/></numa></cpu></domain>",
    );
    let allocated = || lab.get(HOST, "a")["status"]["allocated"].clone();
    wait_until_eq(allocated, json!({"cpu": "2", "memory": "192Mi", "storage/default": "1Gi"}));

    host.virsh(&format!(
        "setvcpus theirs 3 --live; blockresize {uuid} vda 3G; vol-create-as default more.img 4G --allocation 0"
    ));
    host.virsh(&format!("attach-disk theirs {POOL_FOLDER}/more.img vda --live"));
    let dimm = "<memory model='dimm'><target><size unit='MiB'>128</size><node>0</node></target></memory>";
    host.try_virsh(&["attach-device", "theirs", "/dev/stdin", "--live"], dimm).unwrap();
    wait_until_eq(allocated, json!({"cpu": "4", "memory": "320Mi", "storage/default": "7Gi"}));
}

#[test]
fn a_pool_that_is_renamed_moved_or_away_for_a_moment_loses_nothing_and_hides_nothing() {
    let lab = Lab::with_stand_in();
    let host = lab.add_host("a", 4, json!({}));
    let define_pool = |name: &str, folder: &str| {
        host.virsh(&format!(
            "pool-define-as {name} dir --target {folder}; pool-start {name} --build; pool-autostart {name}"
        ));
    };
    let name_pool = |name: &str| {
        let pools = json!([{"name": "default", "pool": "default"}, {"name": "disks", "pool": name}]);
        lab.patch(HOST, "a", json!({"spec": {"storagePools": pools}}));
    };
    let files = || host.sh("ls /run/disks").lines().count();
    define_pool("disks", "/run/disks");
    name_pool("disks");
    let spec = json!({"rootDisk": {"size": "1Gi", "storagePool": "disks"}});
    lab.provision("renamed", spec.clone());
    let moved = lab.provision("moved", spec);

    host.sh("mv /run/disks /run/away");
    lab.patch(HOST, "a", json!({"metadata": {"annotations": {"look": "now"}}}));
    lab.wait_reason(HOST, "a", "Ready", "a refresh stopped it");
    host.sh("mv /run/away /run/disks");
    wait_until_eq(|| ready_message(&lab.get(HOST, "a")), "");

    host.virsh("pool-destroy disks; pool-undefine disks");
    define_pool("vms", "/run/disks");
    name_pool("vms");
    lab.delete_machine("renamed");
    assert_eq!(files(), 2);
    wait_until_eq(|| lab.get(HOST, "a")["status"]["allocated"]["storage/disks"].clone(), "1Gi");

    host.virsh("pool-destroy vms; pool-undefine vms");
    define_pool("vms", "/run/elsewhere");
    lab.join_node(&moved);
    lab.wait_reason(MACHINE, "moved", "Ready", "is in no active storage pool");
    lab.begin_deleting("moved");
    lab.wait_reason(MACHINE, "moved", "Deleting", "define a pool on its folder");
    let events = lab.events_of("moved");
    assert!(!events.iter().any(|event| event.ends_with("Scrubbed") || event.ends_with("Removed")), "{events:?}");
    define_pool("rescued", "/run/disks");
    lab.wait_gone(MACHINE, "moved");
    assert_eq!(files(), 0);
}

#[test]
fn one_file_system_is_promised_once_and_two_that_look_alike_are_not_taken_for_one() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    host.add_pool("one", "4G");
    host.add_pool("twin", "4G");
    host.virsh("pool-define-as same dir --target /run/one/same; pool-start same --build; pool-autostart same");
    let pools = ["default", "one", "same", "twin"].map(|name| json!({"name": name, "pool": name}));
    lab.register("a", &host, 4, json!({"storagePools": pools}));
    let in_pool = |pool: &str| json!({"rootDisk": {"size": "3Gi", "storagePool": pool}});
    lab.provision("first", in_pool("one"));
    lab.add_machine("second", in_pool("same"));
    lab.wait_reason(MACHINE, "second", "InstanceTypeUnavailable", "short of storage in pool same");
    lab.provision("third", in_pool("twin"));
    assert_eq!(host.sh("find /run/one /run/twin -name 'capi-probe*'"), "");
}

#[test]
fn a_machines_mtu_leaves_the_bridge_alone_and_a_network_that_was_stopped_is_named() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    host.virsh("net-start default; net-autostart default");
    let networks = json!([{"name": "default", "bridge": "br0"}, {"name": "nat", "network": "default"}]);
    lab.register("a", &host, 4, json!({"networks": networks}));
    lab.provision(
        "m",
        json!({"interfaces": [{"name": "eth0", "mtu": 1200}, {"name": "eth1", "network": "nat", "mtu": 1200}]}),
    );
    assert_eq!(host.sh("cat /sys/class/net/{br0,virbr0}/mtu"), "1500\n1500");

    host.virsh("net-destroy default; net-start default");
    lab.wait_reason(MACHINE, "m", "NetworkUnavailable", "network default was stopped");
    host.lab("restart-libvirtd");
    lab.wait_ready(MACHINE, "m");
    assert_has(&host.sh("ls /sys/class/net/virbr0/brif"), "vnet");
}

#[test]
fn a_staged_image_keeps_its_whole_chain_outside_the_pools() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 4, json!({}));
    host.sh(&format!(
        "cd /run; qemu-img create -q -f qcow2 bottom.qcow2 1G; qemu-img create -q -f qcow2 -F qcow2 -b /run/bottom.qcow2 middle.qcow2
         qemu-img create -q -f qcow2 -F qcow2 -b /run/middle.qcow2 {POOL_FOLDER}/top.qcow2"
    ));
    lab.create(IMAGE, "layered", json!({"spec": {"source": {"volume": {"name": "top.qcow2"}}}}));
    let machine = lab.provision("m", json!({"image": "layered"}));
    assert_has(&host.xml(&machine), "/run/bottom.qcow2");
}
