//! What is not known is not taken for gone.

use crate::harness::*;

fn host_uuid(lab: &Lab, name: &str) -> String {
    text(&lab.get(HOST, name)["status"]["hostUUID"])
}

#[test]
fn a_tombstone_is_not_settled_on_another_host_with_the_same_uuid() {
    let lab = Lab::with_cluster();
    let a = lab.add_host("a", 4, json!({}));
    let machine = lab.provision("m", json!({}));
    let twin = lab.boot_host("twin");
    twin.sh(&format!(
        "sed -i 's/^host_uuid = .*/host_uuid = \"{}\"/' /etc/libvirt/libvirtd.conf",
        host_uuid(&lab, "a")
    ));
    twin.lab("restart-libvirtd");
    lab.register("twin", &twin, 4, json!({}));
    lab.wait_reason(HOST, "twin", "DuplicateHost", "host_uuid_source = \"machine-id\"");

    a.lab("stop");
    lab.patch(HOST, "a", json!({"spec": {"mode": "Lost"}}));
    lab.wait_reason(HOST, "a", "HostUnreachable", "");
    lab.delete_machine("m");
    let tombstone = name_of(&lab.list(TOMBSTONE)[0]);
    lab.wait_reason(TOMBSTONE, &tombstone, "HostUnreachable", "when its host answers");
    lab.kill_manager();
    a.lab("start");
    wait_until_eq(|| a.running(), [uuid_of(&machine)]);
    lab.start_manager(&[]);
    lab.wait_gone(TOMBSTONE, &tombstone);
    a.assert_clean();
}

#[test]
fn a_host_is_not_cleared_or_released_over_machines_that_its_manager_cannot_see() {
    let lab = Lab::with_cluster();
    let a = lab.add_host("a", 4, json!({}));
    let other = lab.boot_host("other");
    let machine = lab.provision("m", json!({}));
    lab.patch(HOST, "a", json!({"spec": {"uri": other.socket_uri()}}));
    lab.wait_reason(MACHINE, "m", "HostUnreachable", "another UUID");
    lab.patch(HOST, "a", json!({"spec": {"mode": "Maintenance"}}));
    lab.wait_condition(HOST, "a", "Cleared", "ShuttingDown", "leads to another host");

    lab.kill_manager();
    lab.patch(HOST, "a", json!({"spec": {"uri": a.socket_uri()}}));
    lab.start_manager(&["--namespace", "default"]);
    lab.wait_condition(HOST, "a", "Cleared", "ShuttingDown", "another manager reconciles it");
    lab.patch(HOST, "a", json!({"spec": {"mode": "Draining"}}));
    lab.wait_condition(HOST, "a", "Cleared", "Draining", "another manager reconciles it");
    lab.delete(HOST, "a");
    lab.wait_reason(HOST, "a", "Deleting", "");
    a.virsh(&format!("destroy {0}; undefine {0}", uuid_of(&machine)));
    lab.wait_gone(HOST, "a");
}

#[test]
fn a_pool_that_could_not_be_checked_for_being_shared_is_not_used_until_it_has_been() {
    let lab = Lab::with_cluster();
    let hosts = ["a", "b"].map(|name| lab.boot_host(name));
    let pools = json!({"storagePools": [{"name": "default", "pool": "disks"}]});
    for host in &hosts {
        host.add_pool("disks", "1G");
    }
    lab.register("a", &hosts[0], 4, pools.clone());
    lab.wait_ready(HOST, "a");
    hosts[1].sh("mount -o remount,ro /run/disks");
    lab.register("b", &hosts[1], 4, pools);
    lab.wait_reason(HOST, "b", "StoragePoolUnavailable", "not yet checked for being shared: pool disks of b");
    lab.wait_ready(HOST, "a");
    hosts[1].sh("mount -o remount,rw /run/disks");
    lab.wait_ready(HOST, "b");
}

#[test]
fn a_second_name_of_a_host_in_another_zone_removes_none_of_its_image_copies() {
    let (lab, web) = (Lab::start(), web::WebServer::start());
    let host = lab.add_host("a", 4, json!({}));
    web.sh("qemu-img create -q -f qcow2 here.qcow2 1G; qemu-img create -q -f qcow2 there.qcow2 2G");
    let zones = json!([{"zone": "there", "source": web.source("there.qcow2")}]);
    lab.create(
        IMAGE,
        "os",
        json!({"spec": {"source": web.source("here.qcow2"), "zones": zones, "distribution": "Prefetch"}}),
    );
    wait_until_eq(|| host.volumes().len(), 2);
    let copy = || host.sh("stat -c '%n %i %y' /var/lib/libvirt/images/capi-image-*");
    let before = copy();
    lab.register("again", &host, 4, json!({"zone": "there"}));
    lab.wait_reason(HOST, "again", "DuplicateHost", "");
    // It shows that this name's session has looked at the pool since.
    host.sh("qemu-img create -q -f qcow2 /var/lib/libvirt/images/later.qcow2 1G");
    lab.create(IMAGE, "later", json!({"spec": {"source": {"volume": {"name": "later.qcow2"}}}}));
    wait_until_eq(|| lab.get(IMAGE, "later")["status"]["readyHosts"].clone(), "2/2");
    assert_eq!(copy(), before);
}
