//! Pools that several hosts have, as they would one NFS export.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use tempfile::TempDir;

use crate::harness::web::WebServer;
use crate::harness::*;

fn new_folder() -> TempDir {
    let folder = TempDir::new_in(env("LAB_DIR")).unwrap();
    std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o711)).unwrap();
    folder
}

/// Registers a host whose only pool is `folder`, under a name of the host's own.
fn add_sharer(lab: &Lab, name: &str, folder: &TempDir, spec: Value) -> Host {
    let host = lab.boot_host(name);
    let pool = format!("nfs-{name}");
    let path = folder.path().display();
    host.virsh(&format!("pool-define-as {pool} dir --target {path}; pool-start {pool}; pool-autostart {pool}"));
    let pools = json!({"storagePools": [{"name": "default", "pool": pool, "shared": true}]});
    lab.register(name, &host, 4, merged(merged(plaintext(&host), pools), spec));
    host
}

/// The names and the inodes of the files.
fn files_in(folder: &TempDir) -> Vec<(String, u64)> {
    let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    sorted(entries.map(|entry| (entry.file_name().into_string().unwrap(), entry.metadata().unwrap().ino())))
}

fn add_image(lab: &Lab, web: &WebServer) {
    let disk = lab_path("stamping.raw");
    std::fs::write(&disk, boot_sector_disk(&STAMPING)).unwrap();
    web.sh(&format!("mv {} os.raw", disk.display()));
    lab.create(IMAGE, "os", json!({"spec": {"source": web.source("os.raw")}}));
}

fn provision_on(lab: &Lab, name: &str, zone: &str) -> Value {
    lab.add_machine_with(name, json!({"image": "os"}), json!({"failureDomain": zone}));
    lab.wait_ready(MACHINE, name)
}

#[test]
fn a_shared_pool_is_verified_and_counted_once_and_nothing_in_it_is_copied() {
    let (lab, web, folder) = (Lab::with_cluster(), WebServer::start(), new_folder());
    let [a, b] = ["a", "b"].map(|name| add_sharer(&lab, name, &folder, json!({"zone": name})));
    for name in ["a", "b"] {
        lab.wait_ready(HOST, name);
    }
    let unmounted = new_folder();
    add_sharer(&lab, "c", &unmounted, json!({"zone": "c"}));
    lab.wait_reason(HOST, "c", "StoragePoolUnavailable", "is it mounted?");
    add_image(&lab, &web);
    let (first, second) = (provision_on(&lab, "first", "a"), provision_on(&lab, "second", "b"));
    assert_eq!(web.requests_for("os.raw"), 1);

    lab.add_volume("v", json!({"machine": "first"}));
    let volume = lab.wait_attached("v", "first");
    a.write_volume(&first, &volume, 1, 2);
    let files = files_in(&folder);
    assert_eq!(lab.attach("v", "second")["status"]["host"], "b");
    b.write_volume(&second, &volume, 2, 1);

    let room = text(&lab.get(HOST, "a")["status"]["allocatable"]["storage/default"]);
    let room_mib = sh(&format!("echo $(($(numfmt --from auto {room}) >> 20))")).parse::<u64>().unwrap();
    lab.add_volume("rest", json!({"size": format!("{}Mi", room_mib - (40 << 10))}));
    lab.wait_reason(VOLUME, "rest", "StorageUnavailable", "2 short of storage");
    lab.delete(VOLUME, "rest");

    lab.edit_host("a", json!({"zone": "b"}));
    let stamp = b.boot_stamp(&second);
    lab.migrate("second", json!({}));
    assert_eq!(lab.wait_attached("v", "second")["status"]["host"], "a");
    assert_eq!((a.boot_stamp(&second), b.domains()), (stamp, vec![]));
    assert_eq!(files_in(&folder), files);
    a.write_volume(&second, &volume, 3, 2);
    lab.edit_host("a", json!({"shutdownGraceSeconds": 1}));
    lab.migrate("second", json!({"method": "Cold"}));
    assert_eq!(lab.wait_attached("v", "second")["status"]["host"], "b");
    assert_eq!(files_in(&folder), files);
    b.assert_volume_in(&folder.path().display().to_string(), &volume, 3, 2);

    lab.delete(CAPI_CLUSTER, "c");
    lab.wait_gone(VOLUME, "v");
    let left = files_in(&folder);
    assert!(left.iter().all(|(name, _)| name.starts_with("capi-image-")), "{left:?}");
}

#[test]
fn a_silent_hosts_volume_goes_elsewhere_only_once_that_host_is_lost() {
    let (lab, web, folder) = (Lab::with_cluster(), WebServer::start(), new_folder());
    let [a, b] = ["a", "b"].map(|name| add_sharer(&lab, name, &folder, json!({"zone": name})));
    add_image(&lab, &web);
    let (first, second) = (provision_on(&lab, "first", "a"), provision_on(&lab, "second", "b"));
    lab.add_volume("v", json!({"machine": "first"}));
    let volume = lab.wait_attached("v", "first");
    a.write_volume(&first, &volume, 1, 2);

    a.lab("stop");
    lab.give_volume("v", "second");
    let waiting = lab.wait_reason(VOLUME, "v", "HostUnreachable", "set its mode to Lost");
    assert_eq!((&waiting["status"]["attachedTo"], b.has_attached(&second, &volume)), (&json!("first"), [false, false]));
    lab.cli("host lost a --yes").exits(0);
    lab.wait_attached("v", "second");
    b.assert_volume_in(&folder.path().display().to_string(), &volume, 1, 2);

    // QEMU's own lock on the file stops the autostart, as it does on NFS with working locks.
    a.lab("start");
    lab.cli("host activate a").exits(0);
    wait_until_eq(|| a.running(), [uuid_of(&first)]);
    assert_eq!(a.has_attached(&first, &volume), [false, false]);
    b.write_volume(&second, &volume, 2, 2);
    b.assert_volume_in(&folder.path().display().to_string(), &volume, 2, 2);
}
