//! What earlier releases wrote, in `test/e2e/samples/`. Add a folder for a new format, and never edit one.

use std::fs;
use std::path::Path;

use crate::harness::*;

#[test]
fn the_objects_domains_and_volumes_of_every_release_are_adopted_and_can_be_moved_and_removed() {
    for release in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/test/e2e/samples")).unwrap() {
        adopt(&release.unwrap().path());
    }
}

/// A sample has the machine `kept`, and the tombstone of the machine `buried`, both of the namespace `stored`.
/// It may have a migration of `kept` to a host that is no longer registered, an uploaded image of zeros, and the
/// LibvirtVolume `data`.
fn adopt(sample: &Path) {
    let read = |name: &str| fs::read_to_string(sample.join(name)).unwrap();
    let mut lab = Lab::without_manager();
    lab.namespace = "stored".into();
    let _ = lab.try_create(NAMESPACE, "stored", json!({}));
    let host = lab.boot_host("a");
    let volumes = read("volumes.txt");
    for volume in volumes.lines() {
        let (size, format) = if volume.ends_with(".qcow2") { ("16M", "qcow2") } else { ("1M", "raw") };
        host.virsh(&format!("vol-create-as default {volume} {size} --format {format}"));
    }
    if sample.join("log-pool.xml").exists() {
        host.define("pool-define", &read("log-pool.xml"));
        host.virsh("pool-start --build capi-libvirt-logs");
        for log in read("logs.txt").lines() {
            host.virsh(&format!("vol-create-as capi-libvirt-logs {log} 0"));
        }
    }
    // As after an upgrade: the same management cluster, and the same host.
    let in_xml = |xml: &str, before: &str, length: usize| xml.split_once(before).unwrap().1[..length].to_owned();
    let own_cluster = text(&lab.get(NAMESPACE, "kube-system")["metadata"]["uid"]);
    for xml in ["kept.xml", "buried.xml"].map(read) {
        host.define("define", &xml.replace(&in_xml(&xml, "managementCluster=\"", 36), &own_cluster));
        host.virsh(&format!("start {0}; autostart {0}", in_xml(&xml, "<uuid>", 36)));
    }
    let mut objects = read("objects.yaml").replace("qemu+tcp://198.51.100.10/system", &host.uri("tcp"));
    let has_migration = sample.join("migration.yaml").exists();
    if has_migration {
        objects += &format!("---\n{}", read("migration.yaml"));
    }
    lab.apply(
        &objects.replace(&in_xml(&objects, "hostUUID: ", 36), &in_xml(&host.virsh("capabilities"), "<uuid>", 36)),
    );
    let kept = lab.get(MACHINE, "kept");
    let domain = || (host.virsh(&format!("domid {}", uuid_of(&kept))), host.xml(&kept));
    let before = domain();

    lab.start_manager(&[]);
    if has_migration {
        let failed = lab.wait_reason(MIGRATION, "interrupted", "Failed", "the manager restarted in the middle of it");
        assert_eq!((&failed["status"]["from"], &failed["status"]["to"]), (&json!("a"), &json!("gone")));
    }
    let adopted = lab.wait_ready(MACHINE, "kept");
    assert_eq!((&adopted["spec"], ready_message(&adopted)), (&kept["spec"], String::new()));
    wait_until_eq(|| lab.list(TOMBSTONE).len(), 0);
    assert_eq!((host.domains(), domain()), (vec![uuid_of(&kept)], before.clone()));
    let is_kept = |name: &&str| name.contains(&uuid_of(&kept)) || name.starts_with("capi-volume-");
    assert_eq!(host.volumes(), sorted(volumes.lines().filter(is_kept)));
    assert_eq!(lab.wait_ready(HOST, "a")["status"]["orphans"], Value::Null);

    lab.create(CAPI_CLUSTER, "c", json!({"spec": {"infrastructureRef": reference("LibvirtCluster", "c")}}));
    if lab.get(VOLUME, "data").is_null() {
        lab.add_volume("data", json!({"machine": "kept"}));
    }
    let volume = lab.wait_attached("data", "kept");
    host.write_volume(&kept, &volume, 1, 1);
    assert_eq!(domain().0, before.0, "the VM was restarted");

    let target = lab.boot_host("b");
    lab.register("b", &target, 8, json!({"uri": target.uri("tcp")}));
    lab.migrate("kept", json!({}));
    lab.wait_attached("data", "kept");
    host.assert_clean();
    assert_eq!(target.running(), [uuid_of(&kept)]);
    target.assert_volume(&volume, 1, 1);
    lab.delete_machine("kept");
    lab.delete(VOLUME, "data");
    lab.wait_gone(VOLUME, "data");
    target.assert_clean();

    if sample.join("uploaded.yaml").exists() {
        for volume in read("originals.txt").lines() {
            host.virsh(&format!("vol-create-as default {volume} 1M --format raw"));
        }
        lab.apply(&read("uploaded.yaml"));
        wait_until_eq(|| lab.get(IMAGE, "uploaded")["status"]["readyHosts"].clone(), "2/2");
    }
}
