//! Each fix that `doctor` gives for a volume is followed, and the fault goes.

use crate::harness::*;

#[test]
fn a_volume_without_room_without_its_file_or_in_a_strangers_hands_is_mended() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 1, json!({}));
    lab.provision("m", json!({}));
    lab.add_volume("v", json!({"size": "1010Gi"}));
    lab.mend("StorageUnavailable", "short of storage", |_| {
        lab.edit_host("a", json!({"storagePools": [{"name": "default", "pool": "default", "overcommit": 2}]}))
    });
    let file = format!("/var/lib/libvirt/images/{}", file_of(&lab.wait_attached("v", "")));

    host.sh(&format!("mv {file} /run/backup; virsh pool-refresh default"));
    lab.give_volume("v", "m");
    lab.mend("VolumeMissing", "never made a second time", |_| drop(host.sh(&format!("mv /run/backup {file}"))));
    let volume = lab.wait_attached("v", "m");

    lab.attach("v", "");
    host.add_foreign_domain("rescue", 16);
    host.virsh(&format!("attach-disk --config rescue {file} vda --subdriver qcow2 --serial {}", serial_of(&volume)));
    host.define("define", &host.virsh("dumpxml rescue"));
    lab.delete(VOLUME, "v");
    lab.mend("VolumeConflict", "has to detach it there", |_| drop(host.virsh("undefine rescue")));
    lab.wait_gone(VOLUME, "v");

    lab.add_volume("w", json!({}));
    let file = format!("/var/lib/libvirt/images/{}", file_of(&lab.wait_attached("w", "")));
    host.sh(&format!("mount --bind {file} {file}; mount -o remount,bind,ro {file}"));
    lab.give_volume("w", "m");
    lab.mend("VolumeFailed", "attaching the volume", |_| drop(host.sh(&format!("umount {file}"))));
}
