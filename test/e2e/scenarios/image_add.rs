//! `image add`, and images that travel between hosts.

use crate::harness::web::{Registry, WebServer};
use crate::harness::*;

const MAKE_DISKS: &str = "head -c 9M /dev/urandom >disk.raw; qemu-img convert -O qcow2 disk.raw disk.qcow2";

/// Makes a machine from the image `os` on the one host that takes machines, and checks what its guest sees.
fn assert_image_reaches(lab: &Lab, host: &Host, web: &WebServer) {
    let machine = lab.provision("m", json!({"image": "os", "rootDisk": {"size": "16Mi"}}));
    let (root, raw) = (host.volume(&machine, "root.qcow2"), web.sh("realpath disk.raw"));
    host.sh(&format!("qemu-img compare -U -F raw {root} {raw}"));
    lab.delete_machine("m");
}

fn originals(host: &Host) -> Vec<String> {
    host.volumes().into_iter().filter(|name| name.starts_with("capi-image-original-")).collect()
}

#[test]
fn a_url_is_pinned_by_the_list_beside_it_and_a_tag_by_its_registry() {
    let (lab, web, registry) = (Lab::with_cluster(), WebServer::start(), Registry::start(true));
    let host = lab.add_host("a", 1, json!({}));
    web.sh(&format!("{MAKE_DISKS}; xz -0 -k disk.qcow2"));
    let url = format!("http://{}/disk.qcow2.xz", web.address);
    let add = format!("image add os {url}");
    assert_has(&lab.cli(&add).exits(2), "give --checksum");
    web.sh("sha256sum disk.raw >SHA256SUMS; sha512sum disk.* >SHA512SUMS");
    assert_has(&lab.cli(&format!("{add} --dry-run")).exits(0), "sha512:");
    assert_has(&lab.cli(&format!("{add} --kubernetes-version 1.34")).exits(2), "spec.kubernetesVersion");
    assert!(lab.get(IMAGE, "os").is_null());
    for _ in 0..2 {
        assert_has(&lab.cli(&format!("{add} --kubernetes-version v1.34.3 --prefetch")).exits(0), "os is ready");
    }
    assert_eq!(lab.get(IMAGE, "os")["status"]["readyHosts"], "1/1");
    assert_has(&lab.cli(&format!("{add} --firmware UEFI")).exits(2), "another spec.firmware");
    assert_has(&lab.cli(&format!("image add os http://{}/disk.raw", web.address)).exits(2), "give a new name");
    let absent = format!("image add absent {url}.absent --checksum {}", web.checksum("disk.raw"));
    assert_has(&lab.cli(&absent).exits(1), "404");
    lab.delete(IMAGE, "os");

    registry.sh(&format!("cp {} .", web.sh("realpath disk.qcow2")));
    let pushed = registry.push(&["disk.qcow2"], "application/octet-stream");
    registry.sh(&format!(
        "curl -X PUT -H 'Content-Type: {}' --data-binary @manifest $repository/manifests/v1",
        text(&pushed["mediaType"])
    ));
    lab.create(CREDENTIALS, "puller", json!({"stringData": registry.pull_secret(Registry::PASSWORD)}));
    let tag = registry.reference(&pushed).split('@').next().unwrap().to_owned() + ":v1";
    assert_has(&lab.cli(&format!("image add os {tag}")).exits(2), "oci://");
    assert_has(&lab.cli(&format!("image add os oci://{tag}x --credentials puller")).exits(2), "404");
    let added = lab.cli(&format!("image add os oci://{tag} --credentials puller -o json")).json();
    assert_eq!(added["spec"]["source"]["oci"]["reference"], format!("{tag}@{}", text(&pushed["digest"])));
    assert_image_reaches(&lab, &host, &web);
}

#[test]
fn a_file_on_one_host_reaches_the_others_and_outlives_that_host() {
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    let first = lab.add_ssh_host("a", json!({}));
    let second = lab.add_host("b", 1, json!({}));
    web.sh(&format!("{MAKE_DISKS}; zstd -q disk.qcow2; qemu-img create -q -f qcow2 -b disk.raw -F raw backed"));
    let file = |name: &str| web.sh(&format!("realpath {name}"));
    assert_has(&lab.cli(&format!("image add os {}", file("backed"))).exits(2), "names a backing file");
    assert_has(&lab.cli(&format!("image add os {} --host c", file("disk.raw"))).exits(2), "there is no LibvirtHost c");
    assert_has(&lab.cli(&format!("image add Bad_Name {}", file("disk.raw"))).exits(2), "metadata.name");
    assert_eq!([first.volumes().len(), second.volumes().len()], [0, 0]);

    lab.cli(&format!("image add os {} --host a", file("disk.qcow2.zst"))).exits(0);
    assert_eq!(lab.get(IMAGE, "os")["spec"]["volumeChecksum"], web.checksum("disk.qcow2"));
    let other = json!({"spec": {"volumeChecksum": web.checksum("disk.raw")}});
    assert_has(&lab.try_patch(IMAGE, "os", other, true).unwrap_err(), "cannot change");
    lab.cli("host cordon a").exits(0);
    assert_image_reaches(&lab, &second, &web);

    first.lab("stop");
    lab.wait_reason(HOST, "a", "HostUnreachable", "");
    lab.cli("host cordon b").exits(0);
    let third = lab.add_host("c", 1, json!({}));
    assert_image_reaches(&lab, &third, &web);

    first.lab("start");
    lab.wait_ready(HOST, "a");
    lab.delete(IMAGE, "os");
    wait_until_eq(|| second.volumes().len() + third.volumes().len(), 0);
    assert_eq!(originals(&first).len(), 2, "the original and its marker stay");
}

#[test]
fn a_damaged_or_missing_original_is_never_used_and_can_be_given_again() {
    let (lab, web) = (Lab::without_manager(), WebServer::start());
    lab.start_manager(&["--leader-elect"]);
    let host = lab.add_host("a", 1, json!({}));
    web.sh(MAKE_DISKS);
    let file = web.sh("realpath disk.qcow2");
    lab.cli(&format!("image add os {file}")).exits(0);
    let original = sorted(originals(&host)).remove(0);

    host.virsh(&format!("vol-delete --pool default {original}"));
    lab.mend("ImageUnavailable", "no host that answers has", |fix| fix.with("FILE", &file).run());

    let path = host.virsh(&format!("vol-path --pool default {original}"));
    host.sh(&format!("printf damage | dd of={} bs=1 seek=5000000 conv=notrunc status=none", path.trim()));
    lab.patch(IMAGE, "os", json!({"spec": {"distribution": "Prefetch"}}));
    lab.mend("TransferFailed", "wrong checksum", |fix| {
        assert_eq!(lab.get(IMAGE, "os")["status"]["readyHosts"], "0/1");
        fix.with("FILE", &file).run();
    });
    wait_until_eq(|| lab.get(IMAGE, "os")["status"]["readyHosts"].clone(), "1/1");
}
