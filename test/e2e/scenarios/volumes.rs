//! LibvirtVolumes in the pools of single hosts.

use crate::harness::*;

#[test]
fn a_volume_is_attached_grown_and_detached_while_its_machine_runs_and_outlives_it() {
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a"], |_| json!({}));
    let host = &hosts[0];
    let guest = lab.add_guest("m", host, 1, json!({}));
    lab.add_volume("v", json!({}));
    let volume = lab.wait_attached("v", "");
    assert_eq!((&volume["status"]["host"], &volume["status"]["size"]), (&json!("a"), &json!("1Gi")));
    assert_eq!(serial_of(&volume).len(), 20);

    lab.attach("v", "m");
    assert_eq!(host.has_attached(&guest.machine, &volume), [true, true]);
    assert_valid_domain(&host.xml(&guest.machine));
    host.write_volume(&guest.machine, &volume, 1, 2);
    for scope in ["--live", "--config"] {
        host.virsh(&format!("detach-disk {} sda {scope}", uuid_of(&guest.machine)));
        // An edit of the definition alone has no event, and would be noticed only within a minute.
        host.define("define", &host.virsh(&format!("dumpxml --inactive {}", uuid_of(&guest.machine))));
        wait_until_eq(|| host.has_attached(&guest.machine, &volume), [true, true]);
    }

    let size_on_host = || host.virsh(&format!("vol-info --bytes --pool default {}", file_of(&volume)));
    lab.patch(VOLUME, "v", json!({"spec": {"size": "2Gi"}}));
    assert_eq!(lab.wait_attached("v", "m")["status"]["size"], "2Gi");
    assert_has(&host.virsh(&format!("domblkinfo {} sda", uuid_of(&guest.machine))), "2147483648");
    for (spec, words) in [
        (json!({"size": "1Gi"}), "spec.size: Invalid value"),
        (json!({"storagePool": "other"}), "is immutable"),
        (json!({"clusterName": "other"}), "only while the volume is detached"),
        (json!({"binding": null}), "says where the data is"),
    ] {
        assert_has(&lab.try_patch(VOLUME, "v", json!({"spec": spec}), true).unwrap_err(), words);
    }
    lab.attach("v", "");
    assert_eq!(host.has_attached(&guest.machine, &volume), [false, false]);
    lab.patch(VOLUME, "v", json!({"spec": {"size": "3Gi"}}));
    lab.wait_attached("v", "");
    assert_has(&size_on_host(), "3221225472");
    guest.assert_intact(&lab, &hosts);

    lab.attach("v", "m");
    lab.delete_machine("m");
    wait_until_eq(|| lab.get(VOLUME, "v")["status"]["attachedTo"].clone(), Value::Null);
    lab.wait_reason(VOLUME, "v", "WaitingForMachine", "LibvirtMachine m does not exist");
    let successor = lab.provision("m", json!({}));
    lab.wait_attached("v", "m");
    host.assert_volume(&volume, 1, 2);

    lab.delete(VOLUME, "v");
    lab.wait_reason(VOLUME, "v", "Deleting", "remove spec.machine");
    assert_eq!(host.has_attached(&successor, &volume), [true, true]);
    lab.give_volume("v", "");
    lab.wait_gone(VOLUME, "v");

    lab.add_volume("goes", json!({"machine": "m"}));
    lab.add_volume("stays", json!({"machine": "m", "deletionPolicy": "Retain"}));
    let [_, retained] = ["goes", "stays"].map(|name| lab.wait_attached(name, "m"));
    lab.delete(CAPI_CLUSTER, "c");
    lab.wait_gone(VOLUME, "goes");
    assert_eq!((host.domains(), host.volumes()), (vec![], vec![file_of(&retained)]));
    lab.delete(VOLUME, "stays");
    lab.wait_gone(VOLUME, "stays");
    host.assert_clean();
}

#[test]
fn a_volume_follows_its_user_to_another_host_migrates_with_it_and_leaves_an_emptied_host() {
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a", "b"], plaintext);
    let [a, b] = &hosts;
    let guest = lab.add_guest("m", a, 1, json!({}));
    lab.edit_host("a", json!({"mode": "Cordoned"}));
    lab.activate("b");
    let other = lab.provision("other", json!({"image": "stamping"}));
    lab.activate("a");
    lab.add_volume("v", json!({"machine": "m"}));
    let volume = lab.wait_attached("v", "m");
    let assert_only_on = |host: &Host, byte: u8| {
        assert_eq!(lab.get(VOLUME, "v")["status"]["host"], host.name);
        assert_eq!((host.volume_files(), [a, b].map(Host::volume_files).concat().len()), (vec![file_of(&volume)], 1));
        host.assert_volume(&volume, byte, 2);
        let taken: u32 =
            sh(&format!("du -m {} | cut -f1", host.path("pool").join(file_of(&volume)).display())).parse().unwrap();
        assert!(taken <= 4, "the copy takes {taken} MiB");
    };

    // What the guest has written and then discarded leaves a hole in the middle of the file.
    a.write_volume(&guest.machine, &volume, 1, 40);
    a.monitor(&guest.machine, "qemu-io -d scsi0-0-0-0 \"discard 10M 37M\"");
    lab.attach("v", "other");
    assert_only_on(b, 1);
    b.write_volume(&other, &volume, 2, 2);
    lab.attach("v", "m");
    assert_only_on(a, 2);

    a.write_volume(&guest.machine, &volume, 3, 2);
    lab.migrate("m", json!({}));
    lab.wait_attached("v", "m");
    assert_only_on(guest.assert_intact(&lab, &hosts), 3);
    assert_eq!(b.has_attached(&guest.machine, &volume), [true, true]);
    b.write_volume(&guest.machine, &volume, 4, 2);
    lab.edit_host("b", json!({"shutdownGraceSeconds": 1}));
    lab.migrate("m", json!({"method": "Cold"}));
    lab.wait_attached("v", "m");
    assert_only_on(a, 4);

    lab.attach("v", "");
    lab.cli("host evacuate a --wait").exits(0);
    assert_only_on(b, 4);
    a.assert_clean();
    lab.delete_machine("m");
    lab.delete_machine("other");
    assert_has(&lab.cli("host remove b --yes").exits(1), "it has 1 volume");
}

#[test]
fn a_volume_takes_room_and_quota_and_no_tenant_can_point_it_elsewhere() {
    let lab = Lab::with_cluster();
    let team = lab.add_team("TEAM_STORAGE=30Gi");
    let host = lab.boot_host("a");
    host.add_pool("small", "4G");
    let pools = json!([{"name": "default", "pool": "default"}, {"name": "small", "pool": "small"}]);
    lab.register("a", &host, 2, json!({"storagePools": pools}));
    let machine = lab.provision("m", json!({}));
    lab.add_volume("v", json!({"size": "3Gi", "storagePool": "small"}));
    lab.wait_attached("v", "");
    wait_until_eq(|| lab.get(HOST, "a")["status"]["allocated"]["storage/small"].clone(), "3Gi");
    assert_eq!(lab.cli("usage -o json").json()["namespaces"][0]["used"]["storage"], 23u64 << 30);

    lab.add_volume("second", json!({"size": "2Gi", "storagePool": "small"}));
    lab.wait_reason(VOLUME, "second", "StorageUnavailable", "a volume of 2Gi");
    assert_has(&lab.cli("doctor").exits(1), "1 short of storage in pool small");
    lab.add_machine("crowded", json!({"rootDisk": {"size": "2Gi", "storagePool": "small"}}));
    lab.wait_reason(MACHINE, "crowded", "InstanceTypeUnavailable", "storage");
    lab.delete_machine("crowded");
    lab.delete(VOLUME, "v");
    lab.wait_attached("second", "");

    lab.add_volume("large", json!({"size": "9Gi"}));
    lab.wait_reason(VOLUME, "large", "QuotaExceeded", "storage");
    lab.patch(VOLUME, "large", json!({"spec": {"size": "8Gi"}}));
    let large = lab.wait_attached("large", "");
    lab.patch(VOLUME, "large", json!({"spec": {"size": "9Gi"}}));
    assert_eq!(lab.wait_reason(VOLUME, "large", "QuotaExceeded", "storage")["status"]["size"], "8Gi");

    lab.create(CAPI_CLUSTER, "other", json!({"spec": {"infrastructureRef": reference("LibvirtCluster", "other")}}));
    lab.patch(VOLUME, "second", json!({"spec": {"clusterName": "other"}}));
    lab.give_volume("second", "m");
    lab.wait_reason(VOLUME, "second", "InvalidConfiguration", "m is not a machine of the Cluster other");
    assert!(!host.xml(&machine).contains("capi-volume"));

    let refusal = |script: String| team.try_sh(&script).unwrap_err();
    let patch = |patch: Value| refusal(format!("kubectl patch libvirtvolume large --type merge -p '{patch}'"));
    assert_has(&patch(json!({"spec": {"binding": {"size": "1Gi"}}})), "the controller's to write");
    assert_has(&patch(json!({"metadata": {"finalizers": null}})), "must keep the provider's finalizer");
    let copy = merged(large, json!({"metadata": {"name": "copy"}, "status": null}));
    assert_has(&refusal(format!("echo '{copy}' | kubectl create -f -")), "the controller's to write");
}

#[test]
fn an_older_machine_whose_spare_port_is_taken_says_why_it_gets_no_volume() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 1, json!({}));
    let machine = lab.provision("m", json!({"driftPolicy": "Report"}));
    let uuid = uuid_of(&machine);
    host.virsh(&format!("destroy {uuid}"));
    host.try_virsh(&["detach-device", "--config", &uuid, "/dev/stdin"], "<controller type='scsi' index='0'/>").unwrap();
    host.virsh(&format!("start {uuid}"));
    let add_port_user = || host.try_virsh(&["attach-interface", &uuid, "bridge", "br0", "--model", "virtio"], "");
    while add_port_user().is_ok() {}
    lab.add_volume("v", json!({"machine": "m"}));
    lab.wait_reason(VOLUME, "v", "VolumeFailed", "detach the device that has taken its spare PCIe port");
}

mod long {
    use crate::harness::*;

    #[test]
    fn volumes_move_with_clusterctl_and_stay_attached() {
        let source = Lab::start();
        let host = source.add_host("a", 2, json!({}));
        source.add_catalog();
        source.apply_on_stand_in(&source.generate(TINY, ""));
        let machine = source.settle(1, |_| true).remove(0);
        let name = name_of(&machine);
        source.add_volume("attached", json!({"machine": name}));
        source.add_volume("retained", json!({"deletionPolicy": "Retain"}));
        let volumes = [source.wait_attached("attached", &name), source.wait_attached("retained", "")];
        host.write_volume(&machine, &volumes[0], 1, 2);
        let domain = host.xml(&machine);

        let target = source.second_cluster();
        source.move_to(&target);
        assert_eq!(target.wait_attached("attached", &name)["spec"], volumes[0]["spec"]);
        assert_eq!(target.wait_attached("retained", "")["spec"], volumes[1]["spec"]);
        assert_eq!((source.list(VOLUME), host.volume_files()), (vec![], sorted(volumes.iter().map(file_of))));
        assert_eq!(host.xml(&machine).split_once("<devices>").unwrap().1, domain.split_once("<devices>").unwrap().1);
        target.attach("attached", "");
        host.assert_volume(&volumes[0], 1, 2);
    }
}
