//! Domains that someone, or something, has changed.

use crate::harness::*;

#[test]
fn a_changed_size_a_lost_autostart_and_a_crash_are_reported_and_then_repaired() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 4, json!({}));
    let uuid = uuid_of(&lab.provision("m", json!({"driftPolicy": "Report"})));
    let definition = || host.virsh(&format!("dumpxml --inactive {uuid}"));
    let (original, boot) = (definition(), host.virsh("list --id"));
    let drifted = |words: &str| lab.wait_condition(MACHINE, "m", "Drifted", "Drifted", words);

    host.define(
        "define",
        &original.replace(">65536<", ">131072<").replace(">1</vcpu>", ">2</vcpu>").replace("cores='1'", "cores='2'"),
    );
    drifted("defined with 2 vCPU and 128Mi, not 1 vCPU and 64Mi");
    host.virsh(&format!("autostart --disable {uuid}"));
    assert_has(&ready_message(&drifted("autostart is off")), "128Mi");
    assert_ne!(definition(), original);
    lab.patch(MACHINE, "m", json!({"spec": {"driftPolicy": "Repair"}}));
    wait_until_eq(|| condition(&lab.get(MACHINE, "m"), "Drifted"), Value::Null);
    assert_eq!((definition(), host.virsh("list --id --autostart")), (original.clone(), boot));

    // libvirt sends no event for this one, so it takes an annotation to be seen.
    host.virsh(&format!("setmaxmem {uuid} 96M --config"));
    assert_ne!(definition(), original);
    lab.patch(MACHINE, "m", json!({"metadata": {"annotations": {"look": "now"}}}));
    wait_until_eq(definition, original);

    host.sh("kill -KILL $(cat /run/libvirt/qemu/*_m_*.pid)");
    lab.wait_reason(MACHINE, "m", "DomainNotRunning", "it crashed");
    lab.wait_ready(MACHINE, "m");
    assert_eq!(host.running(), [uuid]);
}

#[test]
fn a_domain_paused_on_a_full_pool_says_so_and_resumes_when_there_is_room() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    host.add_pool("small", "128M");
    let pools = json!([{"name": "default", "pool": "default"}, {"name": "small", "pool": "small", "overcommit": 100}]);
    lab.register("a", &host, 1, json!({"storagePools": pools}));
    // In the place of a boot loader: write the first sector to the disk, 64 KiB further on each time, for ever.
    let code = [
        &[0x31, 0xc0, 0x8e, 0xd8][..],                                 // xor ax, ax; mov ds, ax
        &[0xbe, 0x20, 0x7c, 0xb8, 0x00, 0x43, 0xb2, 0x80, 0xcd, 0x13], // mov si, packet; int 13h, extended write
        &[0x81, 0x06, 0x28, 0x7c, 0x80, 0x00],                         // add [the packet's sector], 128
        &[0xfb, 0xf4, 0xeb, 0xec, 0, 0, 0, 0, 0, 0, 0, 0],             // sti; hlt; and again
        &[0x10, 0, 1, 0, 0x00, 0x7c, 0, 0, 0x80, 0, 0, 0, 0, 0, 0, 0], // the packet
    ];
    lab.add_boot_sector_image(&host, "writer", &code.concat());
    let uuid =
        uuid_of(&lab.provision("m", json!({"image": "writer", "rootDisk": {"size": "1Gi", "storagePool": "small"}})));
    let boot = host.virsh("list --id");

    host.sh("cat /dev/zero >/run/small/filler || true");
    lab.wait_reason(MACHINE, "m", "DomainNotRunning", "pool small is full, and it resumes when there is room");
    assert_eq!(host.virsh(&format!("domstate --reason {uuid}")), "paused (I/O error)");
    host.sh("rm /run/small/filler");
    lab.wait_ready(MACHINE, "m");
    assert_eq!(host.virsh("list --id --state-running"), boot);
}
