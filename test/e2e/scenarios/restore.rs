//! The two ways of docs/tasks/back-up-and-restore.md. Afterwards every VM is adopted or listed.

use crate::harness::*;

fn listed(lab: &Lab, list: &str) -> Vec<(String, String)> {
    let vms = lab.cli("orphans -o json").json()[list].take();
    sorted(vms.as_array().unwrap().iter().map(|vm| (text(&vm["uuid"]), text(&vm["addresses"][0]))))
}

fn with_address(machine: &Value) -> (String, String) {
    (uuid_of(machine), ips_of(machine).remove(0))
}

#[test]
fn after_a_restore_from_a_directory_a_later_vm_is_listed_and_keeps_its_address() {
    let source = Lab::start();
    let host = source.add_ssh_host("a", json!({}));
    source.add_catalog();
    source.add_ip_pool("pool", "198.51.100.220-198.51.100.229", 24, Some("198.51.100.1"));
    source.apply_on_stand_in(&source.generate(&format!("{TINY} LIBVIRT_IP_POOL=pool"), ""));
    let kept = source.settle(1, |_| true).remove(0);
    let directory = tempfile::tempdir().unwrap();
    let folder = directory.path().display();
    source.clusterctl(&format!("move --namespace {} --to-directory {folder}", source.namespace));

    source.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"replicas": 1}}));
    let later = source.settle(2, |_| true).into_iter().find(|machine| !is_control_plane(machine)).unwrap();
    source.kill_manager();
    let boot = host.virsh(&format!("domid {}", uuid_of(&kept)));
    let target = source.second_cluster();
    sh(&format!("clusterctl move --from-directory {folder} --to-kubeconfig {} 2>&1", target.kubeconfig("admin")));
    assert_eq!(with_address(&target.wait_ready(MACHINE, &name_of(&kept))), with_address(&kept));
    wait_until_eq(|| listed(&target, "foreign"), [with_address(&later)]);
    assert_has(&target.cli(&format!("orphans --delete --yes {}", uuid_of(&later))).exits(2), "give --from");

    target.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"replicas": 1}}));
    source.play_until(&target, "the new worker to wait", |machines| {
        machines
            .iter()
            .any(|machine| ready_message(machine).contains("198.51.100.221, which a VM on a that no machine claims"))
    });
    assert_eq!(host.domains().len(), 2);
    target.mend("ForeignVMs", "1 VM", |fix| fix.run());
    let machines = source.play_until(&target, "the new worker", |_| target.has_ready_machines(2));
    assert_domains_are(std::slice::from_ref(&host), &machines);
    assert_eq!(host.virsh(&format!("domid {}", uuid_of(&kept))), boot);
}

#[test]
fn after_a_restore_of_etcd_no_machine_gets_a_second_vm() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 8, json!({}));
    lab.add_silent_image(&host);
    lab.add_ip_pool("pool", "198.51.100.220-198.51.100.229", 24, None);
    lab.create(QUOTA, "q", json!({"spec": {"hard": {"machines": 1}}}));
    let kept = lab.provision("kept", addressed_from("pool"));
    lab.add_machine("waited", addressed_from("pool"));
    lab.wait_reason(MACHINE, "waited", "QuotaExceeded", "");
    sh("etcdctl snapshot save \"$LAB_DIR/snapshot.db\" 2>&1");

    let raise_the_quota = || lab.patch(QUOTA, "q", json!({"spec": {"hard": {"machines": 9}}}));
    raise_the_quota();
    let first_vm = lab.wait_ready(MACHINE, "waited");
    let later = lab.provision("later", addressed_from("pool"));
    let boots = host.virsh("list --all --id");
    // The other controllers restart, as the page asks. The manager is left running, which is harsher.
    sh("$LAB controllers stop; $LAB api-server stop; $LAB etcd stop; cd \"$LAB_DIR\"; rm -r etcd
        etcdutl snapshot restore snapshot.db --data-dir etcd --bump-revision 1000000000 --mark-compacted 2>&1
        rm snapshot.db; $LAB etcd start; $LAB api-server start; $LAB controllers start");

    wait_until_eq(|| listed(&lab, "orphans"), sorted([with_address(&first_vm), with_address(&later)]));
    assert_eq!(with_address(&lab.wait_ready(MACHINE, "kept")), with_address(&kept));
    raise_the_quota();
    lab.mend("DomainConflict", &format!("it already has the VM {}", uuid_of(&first_vm)), |fix| {
        assert_eq!(host.virsh("list --all --id"), boots);
        fix.run();
    });
    let replaced = lab.wait_ready(MACHINE, "waited");

    lab.add_machine("new", addressed_from("pool"));
    lab.wait_reason(MACHINE, "new", "WaitingForIPAddress", "198.51.100.222, which a VM on a that no machine claims");
    lab.mend("Orphans", "1 VM", |fix| fix.run());
    assert_domains_are(std::slice::from_ref(&host), &[kept, replaced, lab.wait_ready(MACHINE, "new")]);
}
