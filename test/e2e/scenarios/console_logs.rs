//! Console logs under virtlogd, and pools that a QEMU which is not root writes to.

use std::fs;
use std::process::Command;

use crate::harness::*;

/// In the place of a boot loader: `rep outsb` of its second half to the serial port, `times` times, and then of `last`.
fn chatter(times: u16, last: &str) -> Vec<u8> {
    let [low, high] = times.to_le_bytes();
    let mut code = [
        &[0xfa, 0xfc, 0x31, 0xc0, 0x8e, 0xd8, 0xba, 0xf8, 0x03][..], // cli; cld; xor ax, ax; mov ds, ax; mov dx, 3f8h
        &[0xbb, low, high],                                          // mov bx, times
        &[0xbe, 0x00, 0x7d, 0xb9, 0xfa, 0x00, 0xf3, 0x6e],           // mov si, line; mov cx, 250; rep outsb
        &[0x4b, 0x75, 0xf5],                                         // dec bx; jnz
        &[0xbe, 0x40, 0x7c, 0xb9, last.len() as u8, 0x00, 0xf3, 0x6e], // mov si, last; mov cx, its length; rep outsb
        &[0xf4, 0xeb, 0xfd],                                         // hlt, for ever
    ]
    .concat();
    code.resize(0x40, 0);
    code.extend(last.as_bytes());
    code.resize(0x100, 0);
    code.extend(format!("{:249}\n", "chatter").as_bytes());
    code
}

#[test]
fn the_boot_watch_and_console_follow_a_log_that_rolls_over_and_nothing_is_left() {
    const PANIC: &str = "Kernel panic - not syncing: after the rollover\n";
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    // The default of 2 MiB takes an emulated guest minutes.
    host.sh("echo 'max_size = 32768' >>/etc/libvirt/virtlogd.conf");
    host.lab("stop");
    host.lab("start");
    lab.register("a", &host, 4, json!({}));
    lab.add_boot_sector_image(&host, "chatter", &chatter(300, PANIC));
    let machine = lab.provision("m", json!({"image": "chatter"}));
    let followed = lab_path("followed");
    let mut follow = Command::new(BINARY);
    follow.args(["-n", &lab.namespace, "console", "-f", "m"]).stdout(fs::File::create(&followed).unwrap());
    let _follow = Daemon(follow.spawn().unwrap());

    lab.wait_condition(MACHINE, "m", "Bootstrapped", "KernelPanic", "after the rollover");
    assert!(fs::metadata(host.log(&machine) + ".1").unwrap().len() > 0, "the log has not rolled over twice");
    let shown = lab.cli("console m").exits(0);
    assert!(shown.contains("SeaBIOS") && shown.ends_with(PANIC) && shown.matches("chatter").count() == 300, "{shown}");
    wait_until_eq(|| fs::read_to_string(&followed).unwrap().ends_with(PANIC), true);
    assert_eq!(fs::read_to_string(&followed).unwrap().matches("chatter").count(), 300);
    lab.delete_machine("m");
    assert_eq!(host.logs(), [""; 0]);
}

#[test]
fn a_log_that_stops_its_pool_holds_up_no_creation_and_no_deletion() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 4, json!({}));
    lab.add_silent_image(&host);
    let hostile = lab.provision("hostile", json!({"image": "silent", "driftPolicy": "Report"}));
    host.virsh(&format!("destroy {}", uuid_of(&hostile)));
    let poison = host.log(&hostile);
    fs::write(&poison, [&b"QFI\xfb\0\0\0\x03"[..], &[0; 60]].concat()).unwrap();
    lab.patch(HOST, "a", json!({"metadata": {"annotations": {"look": "now"}}}));
    assert_eq!(ready_message(&lab.provision("before", json!({}))), "");

    // The daemon reads every pool's files when it starts.
    host.lab("restart-libvirtd");
    lab.wait_reason(HOST, "a", "Ready", "new machines get no console log");
    assert_has(&ready_message(&lab.provision("during", json!({}))), "has no console log");
    assert_has(&lab.cli("console during").exits(2), "has no console log");
    for name in ["hostile", "before", "during"] {
        lab.delete_machine(name);
    }

    fs::remove_file(poison).unwrap();
    wait_for("the stray logs to go", || {
        lab.patch(HOST, "a", json!({"metadata": {"annotations": {"look": uuid::Uuid::new_v4()}}}));
        if host.logs().is_empty() { Ok(()) } else { Err(host.logs().join(" ")) }
    });

    // As when someone cleans out /var/log.
    fs::remove_dir(host.logs_folder()).unwrap();
    let after = lab.provision("after", json!({}));
    lab.wait_condition(MACHINE, "after", "Bootstrapped", "NoBootableDisk", "");
    fs::remove_dir_all(host.logs_folder()).unwrap();
    host.virsh(&format!("destroy {}", uuid_of(&after)));
    wait_until_eq(|| host.running(), [uuid_of(&after)]);
}

#[test]
fn an_ext4_pool_is_full_when_qemu_cannot_write_to_it() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    host.add_ext4_pool("small", "1G");
    host.sh("install -o libvirt-qemu /dev/null /run/small/filler
         setpriv --reuid libvirt-qemu --regid libvirt-qemu --clear-groups fallocate -l 1G /run/small/filler || true");
    let pools = json!([{"name": "default", "pool": "default"}, {"name": "small", "pool": "small", "overcommit": 100}]);
    lab.register("a", &host, 1, json!({"storagePools": pools}));
    lab.wait_reason(HOST, "a", "Ready", "pool small is full");
    let reported = host.virsh("pool-info --bytes small");
    let free: u64 = reported.split_whitespace().last().unwrap().parse().unwrap();
    assert!(free > 50 << 20, "libvirt no longer counts the reserve as free: {reported}");
    lab.add_machine("m", json!({"rootDisk": {"size": "1Gi", "storagePool": "small"}}));
    lab.wait_reason(MACHINE, "m", "InstanceTypeUnavailable", "short of free space in pool small");
    host.sh("rm /run/small/filler");
    host.virsh("pool-refresh small");
    lab.wait_ready(MACHINE, "m");
}
