//! One guest that really boots, looked at from inside.

use std::time::Duration;

use crate::harness::web::WebServer;
use crate::harness::*;

const BOOT: Duration = Duration::from_secs(900);

const REPORT: &str = r#"
    test -e /run/cloud-init/result.json
    echo "hostname $(cat /proc/sys/kernel/hostname)"
    ip -brief address show scope global
    echo "mtu $(cat /sys/class/net/storage/mtu)"
    ip route; ip -6 route
    echo "root $(df -BG --output=size / | tail -n 1 | tr -d ' ')"
    echo "data $(blockdev --getsize64 /dev/disk/by-id/virtio-etcd)"
    if [ "$(cat /sys/block/vda/queue/discard_max_bytes)" != 0 ]; then echo discards; fi
    if [ -d /sys/firmware/efi ]; then echo uefi; fi
    cat /root/marker /etc/netplan/*.yaml"#;

#[test]
fn a_guest_from_a_url_has_its_addresses_disks_and_firmware_before_and_after_maintenance() {
    let (lab, web) = (Lab::with_stand_in(), WebServer::start());
    lab.start_manager(&["--leader-elect"]);
    let host = lab.boot_host("a");
    host.virsh("net-start default");
    host.add_pool("ssd", "10G");
    lab.register(
        "a",
        &host,
        16,
        json!({
            "shutdownGraceSeconds": 300,
            "storagePools": [{"name": "default", "pool": "default"}, {"name": "fast", "pool": "ssd"}],
            "networks": [{"name": "default", "bridge": "br0"}, {"name": "nat", "network": "default"}],
        }),
    );
    web.sh("ln -s \"$LAB_GOLDEN_IMAGE\" os.qcow2");
    lab.create(IMAGE, "os", json!({"spec": {"source": web.source("os.qcow2"), "firmware": "UEFI"}}));
    // A second emulated vCPU costs CPU time, and lets QEMU's threads race while the kernel patches itself.
    lab.create(TYPE, "guest", json!({"spec": {"cpu": 1, "memory": "1Gi"}}));
    lab.add_ip_pool("v4", "198.51.100.210", 24, Some("198.51.100.1"));
    lab.add_ip_pool("v6", "2001:db8::210", 64, Some("2001:db8::1"));
    lab.patch(
        SECRET,
        "bootstrap",
        json!({"stringData": {"value": format!("#cloud-config\nruncmd: [echo {MARKER} >>/root/marker, exit 1]\n")}}),
    );
    let routes = json!([{"to": "203.0.113.0/24", "via": "198.51.100.2"}]);
    let machine = lab.provision("guest", json!({
        "instanceType": "guest", "image": "os", "rootDisk": {"size": "40Gi"},
        "dataDisks": [{"name": "etcd", "size": "1Gi", "storagePool": "fast"}],
        "interfaces": [
            {"name": "eth0", "addressesFromPools": [pool_ref("v4"), pool_ref("v6")], "nameservers": ["198.51.100.1"], "routes": routes},
            {"name": "storage", "network": "nat", "mtu": 1400},
        ],
    }));

    let check = |boot: &str| {
        let report = wait_up_to(BOOT, "cloud-init to finish", || host.in_guest(&machine, &format!("{boot}; {REPORT}")));
        let leased = host.wait_for_lease();
        let line_of = |interface: &str| report.lines().find(|line| line.starts_with(interface)).unwrap_or_default();
        assert_has(line_of("eth0"), "198.51.100.210/24 2001:db8::210/64");
        assert_has(line_of("storage"), &leased);
        for fact in [
            "hostname guest\n",
            "mtu 1400\n",
            "default via 198.51.100.1 dev eth0",
            "default via 2001:db8::1 dev eth0",
            "203.0.113.0/24 via 198.51.100.2",
            "root 40G\n",
            "data 1073741824\n",
            "discards\n",
            "uefi\n",
            "nameservers:",
        ] {
            assert_has(&report, fact);
        }
        assert_eq!(report.matches(MARKER).count(), 1, "user-data must run once");
        wait_until_eq(|| ips_of(&lab.get(MACHINE, "guest")), ["198.51.100.210", "2001:db8::210", &leased]);
    };
    check("true");
    assert_eq!(lab.wait_for_boot_verdict("guest")["reason"], "CloudInitFailed");
    lab.wait_diagnosis("CloudInitFailed", "scripts-user");

    lab.join_node(&machine);
    wait_until_eq(|| host.seed_file(&machine, "user-data").contains(MARKER), false);
    let first_boot = host.in_guest(&machine, "cat /proc/sys/kernel/random/boot_id").unwrap();
    // The image masks it to boot faster, and without it neither the agent nor the power button shuts a guest down.
    host.in_guest(&machine, "systemctl unmask systemd-logind; systemctl start systemd-logind").unwrap();
    // Not synced, so that only a clean shutdown keeps it.
    host.in_guest(&machine, "echo unsynced >/root/last-words").unwrap();
    lab.cli("host maintain a --wait").exits(0);
    assert_eq!(host.virsh(&format!("domstate --reason {}", uuid_of(&machine))), "shut off (shutdown)");
    lab.cli("host activate a").exits(0);
    check(&format!("test $(cat /proc/sys/kernel/random/boot_id) != {}", first_boot.trim()));
    assert_eq!(host.in_guest(&machine, "cat /root/last-words").unwrap(), "unsynced\n");
}
