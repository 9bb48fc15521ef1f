//! Each fix that `doctor` gives for a host or an image is followed as it is written, and the fault goes.

use crate::harness::*;

#[test]
fn a_host_is_added_and_its_credentials_and_its_daemon_are_mended() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    let key = lab_path("credentials/ssh-privatekey").display().to_string();
    lab.mend("NoLeader", "", |fix| {
        assert_has(&fix.text, "needs --leader-elect");
        lab.start_manager(&["--leader-elect"]);
    });
    sh(&format!("kubectl -n {SYSTEM} create secret generic theirs --from-literal token=1"));
    let over_theirs = format!("host add {} --name theirs --ssh-key {key} --emulated", host.uri("ssh"));
    assert_has(&lab.cli_with(&over_theirs, "y\n").exits(2), "theirs exists, and would be overwritten");
    lab.mend("NoHosts", "", |fix| {
        let login = format!("{ACCOUNT}@{}", host.address());
        fix.with("USER@HOST", &login).with("FILE", &format!("{key} --name a --emulated --bridge br0")).run();
    });

    let store_again = |fix: Fix| fix.with("FILE", &key).run();
    let spoil = |data: Value| lab.patch(CREDENTIALS, "a", json!({"stringData": data}));
    spoil(json!({"ssh-privatekey": "nonsense"}));
    lab.mend("InvalidCredentials", "ssh-privatekey", store_again);
    spoil(json!({"ssh-privatekey": host.sh("cat /etc/ssh/ssh_host_ed25519_key")}));
    lab.mend("AuthenticationFailed", "", store_again);
    spoil(json!({"known_hosts": format!("{} {}", host.address(), sh("cat \"$LAB_DIR/pki/authorized_keys\""))}));
    lab.mend("HostIdentityRejected", "SSH key has changed", store_again);
    lab.patch(HOST, "a", json!({"spec": {"credentialsRef": {"name": "absent"}}}));
    lab.mend("CredentialsNotFound", "", store_again);

    host.sh("kill $(cat /run/libvirtd.pid)");
    lab.mend("HostUnreachable", "", |fix| {
        assert_has(&fix.text, "systemctl restart libvirtd");
        host.lab("restart-libvirtd");
    });
    lab.register("twin", &host, 1, json!({}));
    lab.mend("DuplicateHost", "", |fix| fix.run());
    lab.cli("host cordon a").exits(0);
    lab.mend("Cordoned", "", |fix| fix.run());
    lab.patch(HOST, "a", json!({"spec": {"reserved": {"memory": 0}}}));
    lab.mend("ThinReserve", "", |fix| fix.run());
    host.hide_kvm();
    lab.patch(HOST, "a", json!({"spec": {"virtualization": "KVM"}}));
    lab.mend("VirtualizationUnavailable", "no KVM", |fix| fix.run());
    lab.wait_healthy();
}

#[test]
fn an_account_that_may_only_read_is_told_what_was_not_checked() {
    let lab = Lab::start();
    let team = lab.add_team("");
    let reader = &lab.namespace;
    sh(&format!(
        "kubectl create clusterrole {reader} --verb get --resource pods
         kubectl patch clusterrole {reader} --type merge -p '{{\"rules\": [{{\"apiGroups\": [\"*\"], \"resources\": [\"*\"], \"verbs\": [\"get\", \"list\"]}}]}}'
         kubectl create clusterrolebinding {reader} --clusterrole {reader} --serviceaccount {reader}:member
         kubectl -n {reader} delete rolebinding capi-libvirt-tenant"
    ));
    let found = team.sh("capi-libvirt doctor || true");
    assert!(found.contains("WARNING NotChecked") && found.contains("run doctor as an administrator"), "{found}");
    assert!(lab.findings().iter().all(|finding| finding["reason"] != "NotChecked"));

    lab.add_host("a", 1, json!({}));
    lab.add_catalog();
    wait_until_eq(|| lab.get(IMAGE, "empty")["status"]["readyHosts"].clone(), "1/1");
    let files = lab_path("read-only.yaml");
    std::fs::write(&files, lab.generate(TINY, "")).unwrap();
    let planned = team.sh(&format!("capi-libvirt plan -f {}", files.display()));
    assert!(planned.contains("It fits") && planned.contains("you may not write Cluster,"), "{planned}");
}

#[test]
fn pools_networks_and_images_are_mended() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 1, json!({}));
    let set = |spec: Value| lab.patch(HOST, "a", json!({"spec": spec}));
    let with_pool =
        |pool: &str| json!({"storagePools": [{"name": "default", "pool": "default"}, {"name": "more", "pool": pool}]});
    let drop_the_pool = |fix: Fix| fix.editing("del(.spec.storagePools[1])").run();

    host.virsh("pool-destroy default");
    lab.mend("PoolInactive", "pool default", |fix| fix.run());
    set(with_pool("new"));
    lab.mend("PoolMissing", "pool new", |fix| fix.with("FOLDER", "/var/lib/libvirt/new").run());
    host.virsh("pool-autostart --disable new");
    lab.patch(HOST, "a", json!({"metadata": {"annotations": {"look": "now"}}}));
    lab.mend("NoAutostart", "pool new", |fix| fix.run());
    host.add_pool("small", "32M");
    host.sh("fallocate -l 30M /run/small/filler && virsh pool-refresh small");
    set(with_pool("small"));
    lab.mend("HostWarning", "pool small is full", |_| {
        lab.mend("PoolFull", "pool small", |fix| {
            assert_has(&fix.run_only("vol-list"), "filler");
            host.virsh("vol-delete --pool small filler; pool-refresh small");
        });
    });
    host.virsh("pool-define-as scsi mpath --target /dev/mapper");
    set(with_pool("scsi"));
    lab.mend("PoolUnsupported", "", drop_the_pool);

    set(json!({"networks": [{"name": "default", "network": "absent"}]}));
    lab.mend("NetworkMissing", "", |fix| fix.editing(r#".spec.networks[0].network = "default""#).run());
    lab.mend("NetworkInactive", "network default", |fix| fix.run());
    set(json!({"networks": [{"name": "default", "network": "default", "vlan": 7}]}));
    lab.mend("NetworkUnsupported", "", |fix| fix.editing("del(.spec.networks[0].vlan)").run());

    lab.create(IMAGE, "staged", json!({"spec": {"source": {"volume": {"name": "late.qcow2"}}}}));
    lab.mend("ImageUnavailable", "late.qcow2", |fix| {
        host.sh("cd /var/lib/libvirt/images && cp empty.qcow2 late.qcow2");
        fix.run();
    });
    let source = json!({"http": {"url": "http://127.0.0.1:1/os", "checksum": "0".repeat(64)}});
    lab.create(IMAGE, "wrong", json!({"spec": {"source": source}}));
    lab.mend("TransferFailed", "", |fix| {
        assert_has(&fix.run_only("get libvirtimage"), "127.0.0.1:1");
        lab.delete(IMAGE, "wrong");
    });
    lab.wait_ready(HOST, "a");
}

#[test]
fn faults_between_hosts_are_mended() {
    let lab = Lab::with_cluster();
    let folder = tempfile::TempDir::new_in(env("LAB_DIR")).unwrap();
    let hosts = ["a", "b"].map(|name| lab.boot_host(name));
    for host in &hosts {
        host.virsh(&format!("pool-define-as nfs dir --target {}; pool-start nfs", folder.path().display()));
        let pools = json!([{"name": "default", "pool": "default"}, {"name": "nfs", "pool": "nfs"}]);
        lab.register(&host.name, host, 4, json!({"uri": host.uri("tcp"), "storagePools": pools}));
    }
    lab.mend("PoolShared", "", |fix| {
        let fix = fix.editing("del(.spec.storagePools[1])");
        fix.run();
        lab.patch(HOST, "b", json!({"spec": {"storagePools": null}}));
    });

    lab.cli("host cordon b").exits(0);
    lab.patch(HOST, "a", json!({"spec": {"networks": [{"name": "default", "bridge": "nobr0"}]}}));
    for name in ["m", "n"] {
        lab.add_machine(name, json!({}));
    }
    lab.mend("ProvisioningFailed", "it keeps failing", |fix| {
        hosts[0].sh("ip link add nobr0 up type bridge");
        fix.run_only("annotate");
    });
    lab.wait_ready(MACHINE, "m");
    lab.delete_machine("n");

    lab.create(MIGRATION, "waits", json!({"spec": {"machine": {"namespace": lab.namespace, "name": "m"}}}));
    lab.mend("NoEligibleHost", "cordoned", |fix| fix.run());

    // The host is reinstalled while a tombstone waits for it.
    let host = &hosts[0];
    host.lab("stop");
    lab.wait_reason(HOST, "a", "HostUnreachable", "");
    lab.cli("host lost a").exits(0);
    lab.delete_machine("m");
    assert_has(&lab.cli("host remove a --yes").exits(1), "1 VM may still be on it");
    host.lab("remove");
    let host = lab.boot_host("a");
    host.sh(&format!("sed -i '/^host_uuid/d; $a host_uuid = \"{}\"' /etc/libvirt/libvirtd.conf", uuid::Uuid::new_v4()));
    host.lab("restart-libvirtd");
    lab.patch(HOST, "a", json!({"spec": {"uri": host.uri("tcp"), "mode": "Active"}}));
    lab.mend("Tombstones", "another UUID, as after a reinstall", |fix| fix.run());
    assert_eq!(lab.list(TOMBSTONE).len(), 0);
}
