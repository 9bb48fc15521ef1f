//! One sick domain, pool or setting hurts only itself.

use std::fs;

use crate::harness::*;

/// With a disk whose chain is as deep as 125 external snapshots make it.
fn snapshotted_domain() -> String {
    let layer = |number| format!("<backingStore type='file'><format type='qcow2'/><source file='/srv/layer{number}'/>");
    let chain = (0..125).map(layer).collect::<String>() + &"</backingStore>".repeat(125);
    format!(
        "<domain type='qemu'><name>deep</name><memory unit='MiB'>64</memory><os><type>hvm</type></os><devices>
           <disk type='file'><driver type='qcow2'/><source file='/srv/top'/>{chain}<target dev='vda'/></disk>
         </devices></domain>"
    )
}

fn freeze_qemu(host: &Host, domain: &str) {
    host.sh(&format!("kill -STOP $(cat /run/libvirt/qemu/{domain}.pid)"));
}

/// Has libvirt wait for the frozen QEMU of `domain`, for as long as the result lives.
fn occupy(host: &Host, domain: &str) -> Daemon {
    let virsh = std::process::Command::new("virsh").args(["-q", "-c", &host.socket_uri(), "suspend", domain]).spawn();
    wait_until_eq(|| host.virsh(&format!("domcontrol {domain}")).starts_with("occupied"), true);
    Daemon(virsh.unwrap())
}

#[test]
fn a_foreign_domain_that_is_deep_or_hangs_is_counted_and_holds_nothing_up() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    host.define("define", &snapshotted_domain());
    host.add_foreign_domain("hung", 128);
    host.virsh("autostart deep; start hung");
    freeze_qemu(&host, "hung");
    let _call = occupy(&host, "hung");
    lab.register("a", &host, 4, json!({}));
    let reported = lab.wait_reason(HOST, "a", "Ready", "the domain hung cannot be read");
    assert_eq!(reported["status"]["allocated"]["memory"], "192Mi");
    lab.provision("m", json!({}));
    lab.delete_machine("m");
    host.virsh("destroy hung");
    wait_until_eq(|| ready_message(&lab.get(HOST, "a")), "");
}

#[test]
fn guests_whose_qemu_is_frozen_have_their_power_cut_and_hold_up_no_other() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 8, json!({"shutdownGraceSeconds": 5}));
    lab.add_silent_image(&host);
    let names = ["f0", "f1", "f2", "f3", "well"];
    names.iter().for_each(|name| lab.add_machine(name, json!({"image": "silent"})));
    wait_until_eq(|| lab.count_with_reason("Ready"), names.len());
    names[..4].iter().for_each(|name| freeze_qemu(&host, &format!("*_{name}_*")));

    lab.patch(HOST, "a", json!({"spec": {"mode": "Maintenance"}}));
    let uuid = uuid_of(&lab.get(MACHINE, "f0"));
    wait_until_eq(|| host.virsh(&format!("domcontrol {uuid}")).starts_with("occupied"), true);
    lab.delete_machine("f0");
    lab.wait_condition(HOST, "a", "Cleared", "Cleared", "");
    lab.wait_event("well", "Normal ShutdownRequested");
    lab.patch(HOST, "a", json!({"spec": {"mode": "Active"}}));
    wait_until_eq(|| host.running().len(), 4);
}

#[test]
fn a_pool_too_large_to_list_gives_the_real_cause_and_its_machines_can_still_be_deleted() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 4, json!({}));
    lab.provision("old", json!({"dataDisks": [{"name": "etcd", "size": "1Gi"}]}));
    host.sh("cd /var/lib/libvirt/images; seq -f 'filler%g' 17000 | xargs touch");
    wait_for("a refresh", || host.try_virsh(&["pool-refresh", "default"], ""));
    lab.wait_reason(HOST, "a", "StoragePoolUnavailable", "16384");
    lab.wait_reason(IMAGE, "empty", "ImageUnavailable", "16384");
    lab.add_machine("new", json!({}));
    lab.wait_reason(MACHINE, "new", "NoEligibleHost", "pool default unreadable");
    lab.delete_machine("old");
    host.sh("find /var/lib/libvirt/images -name 'filler*' -delete");
    assert_eq!(host.volumes(), [""; 0]);
    wait_for("a refresh", || host.try_virsh(&["pool-refresh", "default"], ""));
    lab.wait_ready(MACHINE, "new");
}

#[test]
fn a_host_that_keeps_failing_says_so_and_is_passed_over_until_it_is_edited() {
    let lab = Lab::with_cluster();
    let bridge = |name: &str| json!({"networks": [{"name": "default", "bridge": name}]});
    lab.add_host("typo", 8, bridge("bro"));
    ["m0", "m1"].iter().for_each(|name| lab.add_machine(name, json!({})));
    lab.wait_reason(HOST, "typo", "ProvisioningFailed", "bro");
    assert_has(&lab.cli("doctor").exits(1), "it keeps failing to make VMs");

    lab.add_host("small", 3, json!({}));
    wait_until_eq(|| lab.count_with_reason("Ready"), 2);
    assert_eq!(host_of(&lab.provision("m2", json!({}))), "small");
    assert!(!lab.events_of("m2").contains(&"Warning StepFailed".to_owned()), "the roomier host was tried first");
    lab.patch(HOST, "typo", json!({"spec": bridge("br0")}));
    lab.wait_ready(HOST, "typo");
    assert_eq!(host_of(&lab.provision("m3", json!({}))), "typo");
}

mod long {
    use super::*;

    /// Each has a disk in the pool and is set to autostart, so that all of it has to be read.
    #[test]
    fn a_distant_host_with_a_thousand_foreign_domains_is_ready_and_stays_so() {
        let lab = Lab::with_cluster();
        let host = lab.boot_host("a");
        let mut commands = String::new();
        for number in 0..998 {
            fs::write(host.path(&format!("pool/vm{number}.img")), [0; 512]).unwrap();
            let disk = format!(
                "<disk type='file'><source file='/var/lib/libvirt/images/vm{number}.img'/><target dev='vda'/></disk>"
            );
            let xml = format!(
                "<domain type='qemu'><name>vm{number}</name><memory unit='MiB'>1</memory><os><type>hvm</type></os><devices>{disk}</devices></domain>"
            );
            let file = host.path(&format!("vm{number}.xml"));
            fs::write(&file, xml).unwrap();
            commands += &format!("define {}\nautostart vm{number}\n", file.display());
        }
        host.try_virsh(&[], &commands).unwrap();
        host.define("define", &snapshotted_domain());
        host.add_foreign_domain("hung", 64);
        host.virsh("start hung");
        freeze_qemu(&host, "hung");
        let _call = occupy(&host, "hung");
        host.shape(30, None);

        lab.create(CREDENTIALS, "a", json!({"stringData": host.ssh_credentials()}));
        let capacity = json!({"cpu": 1000, "memory": "4Gi"});
        let spec = json!({"uri": host.uri("ssh"), "credentialsRef": {"name": "a"}, "capacity": capacity, "lostAfterSeconds": 1});
        let began = std::time::Instant::now();
        lab.register("a", &host, 0, spec);
        let ready = lab.wait_reason(HOST, "a", "Ready", "the domain hung cannot be read");
        println!("1,000 foreign domains, over SSH at a round trip of 30 ms: Ready after {:.1?}", began.elapsed());
        assert_eq!(ready["status"]["allocated"]["cpu"], "999");

        lab.provision("m", json!({}));
        lab.delete_machine("m");
        // This has no event, so it is seen only when that domain's turn comes.
        fs::write(host.path("pool/vm0.img"), vec![0; 512 + (1 << 20)]).unwrap();
        wait_until_eq(|| lab.get(HOST, "a")["status"]["allocated"]["storage/default"].clone(), "1523Ki");
        assert!(!lab.manager(|manager| manager.log()).contains("host is unreachable"));
    }
}
