//! Images that arrive by themselves.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::harness::web::{Registry, WebServer};
use crate::harness::*;

const MAKE_DISKS: &str = "head -c 4M /dev/urandom >disk.raw; qemu-img convert -O qcow2 disk.raw disk.qcow2";

fn copies(host: &Host) -> Vec<String> {
    host.volumes().into_iter().filter(|name| name.starts_with("capi-image-")).collect()
}

/// Checks through qemu-img that the machine's disk shows the guest what `raw` holds.
fn assert_disk_holds(host: &Host, machine: &Value, raw: &str) {
    let root = host.volume(machine, "root.qcow2");
    host.sh(&format!("qemu-img compare -U -F raw {root} {raw}"));
}

fn prefetch(lab: &Lab, name: &str, source: Value) {
    lab.create(IMAGE, name, json!({"spec": {"source": source, "distribution": "Prefetch"}}));
}

#[test]
fn every_format_and_compression_gives_the_same_disk() {
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    let host = lab.add_host("a", 1, json!({}));
    web.sh(&format!("{MAKE_DISKS}; gzip -k disk.raw disk.qcow2; xz -0 -k disk.qcow2; zstd -q disk.raw; cp disk.raw lies.qcow2.gz; truncate -s 5M lies.qcow2.gz"));
    let sha512 = web.sh("sha512sum <disk.qcow2 | cut -d' ' -f1 | tr a-f A-F");
    let mut sources =
        ["disk.raw", "disk.raw.gz", "moved/disk.qcow2.gz", "disk.qcow2.xz", "disk.raw.zst", "lies.qcow2.gz"]
            .map(|path| web.source(path))
            .to_vec();
    sources.push(json!({"http": {"url": format!("http://{}/disk.qcow2", web.address), "checksum": sha512}}));
    for (index, source) in sources.into_iter().enumerate() {
        let name = format!("i{index}");
        lab.create(IMAGE, &name, json!({"spec": {"source": source}}));
        let clone = if index % 2 == 0 { "Linked" } else { "Full" };
        let machine = lab.provision(&name, json!({"image": name, "rootDisk": {"size": "8Mi", "clone": clone}}));
        assert_disk_holds(&host, &machine, &web.sh("realpath disk.raw"));
        lab.delete_machine(&name);
    }
}

#[test]
fn fifty_waiting_machines_cause_one_transfer_to_each_host_and_see_its_progress() {
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    let _hosts = ["a", "b"].map(|name| lab.add_host(name, 25, json!({})));
    web.sh("head -c 24M /dev/urandom >disk.raw");
    // Without their bootstrap Secret they stop after the image, and the test starts no fifty guests.
    (0..50).for_each(|index| {
        lab.add_machine_with(
            &format!("m{index}"),
            json!({"image": "slow"}),
            json!({"bootstrap": {"dataSecretName": "none"}}),
        )
    });
    wait_until_eq(|| lab.count_with_reason("ImageNotFound"), 50);
    lab.create(IMAGE, "slow", json!({"spec": {"source": web.source("slow/disk.raw")}}));
    lab.wait_reason(MACHINE, "m0", "WaitingForImage", "% of 24Mi");
    wait_until_eq(|| lab.count_with_reason("WaitingForBootstrapData"), 50);
    wait_until_eq(|| lab.get(IMAGE, "slow")["status"]["readyHosts"].clone(), "2/2");
    // The hosts share a download only if each is given a machine within seconds of the other.
    assert!((1..=2).contains(&web.requests_for("slow/disk.raw")));
}

#[test]
fn four_hosts_share_one_download() {
    let (lab, web) = (Lab::start(), WebServer::start());
    let hosts = ["a", "b", "c", "d"].map(|name| lab.add_host(name, 1, json!({})));
    web.sh("head -c 24M /dev/urandom >disk.raw");
    prefetch(&lab, "shared", web.source("disk.raw"));
    wait_until_eq(|| lab.get(IMAGE, "shared")["status"]["readyHosts"].clone(), "4/4");
    assert_eq!(web.requests_for("disk.raw"), 1);
    for host in &hosts {
        let copy = host.volumes().into_iter().find(|name| !name.contains(".whole.")).unwrap();
        web.sh(&format!("cmp disk.raw {}", host.path("pool").join(copy).display()));
    }
}

#[test]
fn a_transfer_takes_neither_memory_nor_disk_in_the_manager() {
    let (lab, web) = (Lab::without_manager(), WebServer::start());
    lab.run_manager(&[], &[("TMPDIR", "/nonexistent")]);
    lab.add_host("a", 1, json!({}));
    web.sh("truncate -s 512M disk.raw");
    let before = lab.manager(|manager| manager.peak_memory());
    prefetch(&lab, "large", web.source("disk.raw"));
    assert_eq!(lab.wait_ready(IMAGE, "large")["status"]["readyHosts"], "1/1");
    let growth = lab.manager(|manager| manager.peak_memory()) - before;
    assert!(growth < 64 << 10, "the manager grew by {growth} KiB");
}

#[test]
fn a_bad_image_is_named_and_leaves_nothing() {
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    let host = lab.add_host("a", 1, json!({}));
    web.sh(&format!(
        "{MAKE_DISKS}; qemu-img create -q -f qcow2 -b disk.raw -F raw backed; qemu-img create -q -f qcow2 -o data_file=data split 1M
         qemu-img convert -O vmdk disk.raw vmdk; gzip <disk.raw >whole.gz; head -c 1M whole.gz >short.gz"
    ));
    let cutter = TcpListener::bind("127.0.0.1:0").unwrap();
    let cut_url = format!("http://{}/disk.raw", cutter.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in cutter.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ =
                client.write_all(&[&b"HTTP/1.1 200 OK\r\nContent-Length: 4194304\r\n\r\n"[..], &[7; 1 << 20]].concat());
        }
    });
    let from = |url: String| json!({"http": {"url": url, "checksum": web.checksum("disk.raw")}});
    let cases = [
        (from(format!("http://{}/disk.qcow2", web.address)), "wrong checksum"),
        (from(format!("http://{}/missing?signature={MARKER}", web.address)), "404"),
        (from(cut_url), "broke off"),
        (from(format!("https://{}/disk.raw", web.tls_address)), "certificate"),
        (web.source("short.gz"), ""),
        (web.source("backed"), "names a backing file"),
        (web.source("split"), "names a data file"),
        (web.source("vmdk"), "is a VMDK"),
    ];
    for (index, (source, cause)) in cases.into_iter().enumerate() {
        let name = format!("i{index}");
        lab.create(IMAGE, &name, json!({"spec": {"source": source}}));
        lab.add_machine(&name, json!({"image": name}));
        assert!(!ready_message(&lab.wait_reason(IMAGE, &name, "TransferFailed", cause)).contains(MARKER));
        assert_has(&ready_message(&lab.wait_reason(MACHINE, &name, "WaitingForImage", "failed")), cause);
        lab.delete_machine(&name);
        lab.delete(IMAGE, &name);
        wait_until_eq(|| host.volumes().len(), 0);
    }
}

#[test]
fn a_full_pool_and_a_killed_manager_leave_no_usable_half() {
    let (lab, web) = (Lab::start(), WebServer::start());
    let host = lab.boot_host("a");
    host.add_pool("small", "68M");
    lab.register("a", &host, 1, json!({"storagePools": [{"name": "default", "pool": "small"}]}));
    web.sh("head -c 8M /dev/urandom >disk.raw");
    prefetch(&lab, "os", web.source("slow/disk.raw"));
    lab.wait_reason(IMAGE, "os", "TransferFailed", "too full");
    lab.kill_manager();
    assert_eq!(host.sh("ls /run/small"), "");

    host.sh("mount -o remount,size=200M /run/small");
    lab.start_manager(&[]);
    wait_until_eq(|| host.sh("find /run/small -type f -size +0").lines().count(), 1);
    lab.kill_manager();
    assert_eq!(host.sh("ls /run/small").lines().count(), 1, "the half has a marker");
    lab.start_manager(&[]);
    lab.wait_ready(IMAGE, "os");
    assert_eq!(format!("sha256:{}", host.sh("cat /run/small/* | sha256sum | cut -d' ' -f1")), web.checksum("disk.raw"));
}

#[test]
fn a_proxy_and_a_private_ca_are_used() {
    let (lab, web) = (Lab::without_manager(), WebServer::start());
    lab.run_manager(&[], &[("HTTP_PROXY", &format!("http://{}", web.address))]);
    lab.add_host("a", 1, json!({}));
    web.sh(MAKE_DISKS);
    prefetch(
        &lab,
        "proxied",
        json!({"http": {"url": "http://images.invalid/disk.raw", "checksum": web.checksum("disk.raw")}}),
    );
    let url = format!("https://{}/moved/disk.qcow2", web.tls_address);
    prefetch(
        &lab,
        "private",
        json!({"http": {"url": url, "checksum": web.checksum("disk.qcow2"), "credentialsRef": {"name": "ca"}}}),
    );
    lab.wait_reason(IMAGE, "private", "TransferFailed", "Secret ca");
    lab.create(CREDENTIALS, "ca", json!({"stringData": {"ca.crt": web.sh("cat ca.crt")}}));
    for name in ["proxied", "private"] {
        assert_eq!(lab.wait_ready(IMAGE, name)["status"]["readyHosts"], "1/1");
    }
}

#[test]
fn a_container_disk_and_an_artifact_come_from_a_real_registry() {
    let (lab, open, private) = (Lab::with_cluster(), Registry::start(false), Registry::start(true));
    let host = lab.add_host("a", 2, json!({}));
    open.sh(&format!("{MAKE_DISKS}; mkdir disk; cp disk.qcow2 disk/os.img; tar czf disk.tgz ./disk; head -c 5M /dev/urandom >other; tar czf base.tgz other"));
    let for_platform = |layers, architecture| {
        merged(
            open.push(layers, "application/vnd.oci.image.layer.v1.tar+gzip"),
            json!({"platform": {"os": "linux", "architecture": architecture}}),
        )
    };
    let manifests = [for_platform(&["base.tgz"], "arm64"), for_platform(&["base.tgz", "disk.tgz"], "amd64")];
    let index = open.push_manifest(
        json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": manifests}),
    );
    lab.create(IMAGE, "container", json!({"spec": {"source": {"oci": {"reference": open.reference(&index)}}}}));
    assert_disk_holds(
        &host,
        &lab.provision("m1", json!({"image": "container", "rootDisk": {"size": "8Mi"}})),
        &open.sh("realpath disk.raw"),
    );

    private.sh(&format!("{MAKE_DISKS}; zstd -q disk.qcow2"));
    let artifact = private.push(&["disk.qcow2.zst"], "application/zstd");
    lab.create(CREDENTIALS, "pull", json!({"stringData": private.pull_secret("wrong")}));
    prefetch(
        &lab,
        "artifact",
        json!({"oci": {"reference": private.reference(&artifact), "credentialsRef": {"name": "pull"}}}),
    );
    lab.wait_reason(IMAGE, "artifact", "TransferFailed", "authorized");
    lab.patch(CREDENTIALS, "pull", json!({"stringData": private.pull_secret(Registry::PASSWORD)}));
    assert_disk_holds(
        &host,
        &lab.provision("m2", json!({"image": "artifact", "rootDisk": {"size": "8Mi"}})),
        &private.sh("realpath disk.raw"),
    );
    assert!(!lab.manager(|manager| manager.log()).contains(Registry::PASSWORD));
}

#[test]
fn a_copy_goes_once_no_image_wants_it_and_no_disk_is_backed_by_it() {
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    let host = lab.add_host("a", 1, json!({}));
    let anothers = "capi-image-00000000-made-by-another-management-cluster";
    host.virsh(&format!("vol-create-as default {anothers} 1M"));
    web.sh(&format!("{MAKE_DISKS}; head -c 1M /dev/urandom >witness"));
    lab.create(IMAGE, "os", json!({"spec": {"source": web.source("disk.qcow2")}}));
    lab.provision("m", json!({"image": "os"}));
    let with_copy = copies(&host);
    host.sh(&format!(
        "cd /var/lib/libvirt/images; qemu-img create -q -f qcow2 -b {} -F qcow2 theirs.qcow2",
        with_copy[1]
    ));
    lab.delete(IMAGE, "os");
    lab.delete_machine("m");
    // The clean-up that removes the witness has considered the other copy too.
    prefetch(&lab, "witness", web.source("witness"));
    wait_until_eq(|| copies(&host).len(), 5);
    lab.delete(IMAGE, "witness");
    wait_until_eq(|| copies(&host), with_copy);
    host.virsh("vol-delete theirs.qcow2 default");
    wait_until_eq(|| host.volumes(), [anothers]);
}

#[test]
fn the_images_size_and_version_are_held_against_the_machine() {
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    lab.add_host("a", 3, json!({}));
    web.sh("qemu-img create -q -f qcow2 large 30G");
    lab.create(IMAGE, "os", json!({"spec": {"source": web.source("large"), "kubernetesVersion": "v1.34.3"}}));
    lab.add_machine_with("old", json!({"image": "os"}), json!({"version": "v1.33.0"}));
    lab.wait_reason(
        MACHINE,
        "old",
        "InvalidConfiguration",
        "has Kubernetes v1.34.3, but the Machine's version is v1.33.0",
    );
    lab.add_machine("cramped", json!({"image": "os", "rootDisk": {"size": "10Gi"}}));
    lab.add_machine_with("default", json!({"image": "os"}), json!({"version": "v1.34.3"}));
    lab.wait_reason(
        MACHINE,
        "cramped",
        "InvalidConfiguration",
        "rootDisk.size is smaller than the image, which is 30Gi",
    );
    assert_eq!(lab.wait_ready(MACHINE, "default")["spec"]["binding"]["resolved"]["rootDisk"]["size"], "30Gi");
}

#[test]
fn an_undeclared_shared_pool_only_serves_staged_images_and_an_untested_type_is_refused() {
    let lab = Lab::with_cluster();
    let folder = tempfile::TempDir::new_in(env("LAB_DIR")).unwrap();
    let shared = folder.path().display();
    sh(&format!("qemu-img create -q -f qcow2 {shared}/staged 1G"));
    let hosts = ["a", "b"].map(|name| {
        let host = lab.boot_host(name);
        host.virsh(&format!(
            "pool-define-as nfs dir --target {shared}; pool-start nfs; pool-define-as scsi mpath --target /dev/mapper"
        ));
        let pools = ["default", "nfs", "scsi"].map(|pool| json!({"name": pool, "pool": pool}));
        lab.register(name, &host, 1, json!({"storagePools": pools}));
        lab.wait_ready(HOST, name);
        host
    });
    lab.wait_reason(HOST, "a", "Ready", "pool nfs shared with another host");
    lab.add_machine("shared", json!({"rootDisk": {"storagePool": "nfs"}}));
    lab.wait_reason(MACHINE, "shared", "NoEligibleHost", "2 with pool nfs shared with another host");
    lab.add_machine("untested", json!({"rootDisk": {"storagePool": "scsi"}}));
    lab.wait_reason(
        MACHINE,
        "untested",
        "NoEligibleHost",
        "2 with pool scsi of type mpath (only dir, netfs and logical pools are supported)",
    );
    hosts.iter().for_each(Host::assert_clean);
    lab.create(IMAGE, "staged", json!({"spec": {"source": {"volume": {"name": "staged", "storagePool": "nfs"}}}}));
    lab.provision("m", json!({"image": "staged"}));
    assert_eq!(sh(&format!("ls {shared}")), "staged");
}
