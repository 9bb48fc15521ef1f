//! The lab's hosts are as `docs/lab.md` says. Without that, the other scenarios would pass too easily.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::harness::*;

#[test]
fn guests_run_unprivileged_beside_neighbours_whose_audit_sees_harm() {
    let lab = Lab::with_cluster();
    let host = lab.add_ssh_host("a", json!({}));
    lab.create(IMAGE, "golden", json!({"spec": {"source": {"volume": {"name": "golden.qcow2"}}}}));
    let machine = lab.provision("m", json!({"image": "golden", "tpm": "Enabled"}));
    host.virsh(&format!("suspend {}", uuid_of(&machine)));

    assert_eq!(host.sh("ps -C qemu-system-x86_64 -o user:20="), "libvirt-qemu");
    assert_eq!(host.sh("ps -C swtpm -o user:20="), "tss");
    assert_eq!(host.sh("stat -c %U /var/lib/libvirt/images/{golden,*-root}.qcow2"), "libvirt-qemu\nlibvirt-qemu");
    let copied = fs::metadata(host.path("layers/upper/golden.qcow2")).unwrap().blocks();
    assert_eq!(copied, 0, "the golden image was copied");

    let virtlogd = host.sh("pgrep -x virtlogd");
    host.lab("restart-libvirtd");
    assert_has(&host.sh(&format!("ls -l /proc/{virtlogd}/fd")), "-console.log");

    let log_in = |user: &str| {
        let key = lab_path("credentials/ssh-privatekey").display().to_string();
        let known_hosts = format!("-oUserKnownHostsFile={}", host.path("known_hosts").display());
        try_run(
            "ssh",
            &["-Fnone", "-oBatchMode=yes", "-i", &key, &known_hosts, "-l", user, &host.address(), "id -Gn"],
            "",
        )
    };
    assert_eq!(log_in(ACCOUNT).unwrap(), "capi libvirt\n");
    assert_has(&log_in("root").unwrap_err(), "Permission denied");

    assert_eq!(host.harm_to_neighbours(), [""; 0]);
    host.virsh("vol-wipe --pool default neighbour-db.img; undefine neighbour-web; pool-destroy neighbour");
    host.virsh("autostart neighbour-db");
    let harm = host.harm_to_neighbours().join("\n");
    for part in ["neighbour-db.img has", "neighbour-web.xml is gone", "neighbour was stopped", "start with its host"] {
        assert_has(&harm, part);
    }
    host.lab("remove");
}

#[test]
fn a_shaped_link_carries_every_transport_and_an_ext4_pool_has_a_root_reserve() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    host.shape(30, Some(2000));
    lab.create(CREDENTIALS, "ssh", json!({"stringData": host.ssh_credentials()}));
    lab.create(CREDENTIALS, "tls", json!({"stringData": tls_credentials()}));
    lab.register("a", &host, 1, json!({"uri": host.uri("tcp")}));
    lab.wait_ready(HOST, "a");
    for (transport, port) in [("tls", 16514), ("ssh", 22)] {
        lab.patch(HOST, "a", json!({"spec": {"uri": host.uri(transport), "credentialsRef": {"name": transport}}}));
        // The old connection keeps the host Ready meanwhile. No load can shorten the least round trip of the new one.
        let least_round_trip: f64 = wait_for("a connection that has carried a survey", || {
            let sockets = sh(&format!("ss --tcp --info --no-header state established dst {}:{port}", host.address()));
            let value = |name: &str| sockets.split_whitespace().find_map(|word| word.strip_prefix(name)?.parse().ok());
            match (value("bytes_received:"), value("minrtt:")) {
                (Some(received), Some(least)) if received > 20_000.0 => Ok(least),
                _ => Err(sockets.clone()),
            }
        });
        assert!(least_round_trip >= 30.0, "{least_round_trip}");
        lab.wait_ready(HOST, "a");
    }

    host.shape(0, None);
    lab.provision("m", json!({}));

    host.add_ext4_pool("small", "64M");
    let blocks = host.sh("stat --file-system --format '%f %a' /run/small");
    let (free, available) = blocks.split_once(' ').unwrap();
    assert!(free.parse::<u64>().unwrap() > available.parse().unwrap(), "{blocks}");
}
