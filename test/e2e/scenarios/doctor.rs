//! The lab is broken in one way after another, and `doctor` names each cause first.
//! Missing CRDs are in `clusterctl.rs`, and a failing cloud-init in `booted_guest.rs`.

use std::net::TcpListener;

use crate::harness::*;

fn lab_with_a_leader() -> Lab {
    let lab = Lab::without_manager();
    lab.start_manager(&["--leader-elect"]);
    lab.add_catalog();
    lab
}

#[test]
fn faults_of_the_manager_and_of_a_host_come_before_the_machines_that_they_hold_up() {
    let lab = lab_with_a_leader();
    lab.add_cluster(json!({}));
    let host = lab.add_ssh_host("a", json!({}));
    lab.add_silent_image(&host);
    lab.provision("m", json!({"image": "silent"}));
    lab.wait_condition(CLUSTER, "c", "EndpointReachable", "WaitingForControlPlane", "");
    assert_has(&lab.cli("doctor c").exits(0), "No fault was found");
    assert_has(&lab.cli("doctor other").exits(2), "there is no Cluster");
    let elsewhere = lab.cli("doctor --provider-namespace default -o json").json();
    assert_eq!([0, 1].map(|index| text(&elsewhere["findings"][index]["reason"])), ["RBACIncomplete", "NoLeader"]);

    let stranger = std::fs::read_to_string(host.path("etc/ssh/ssh_host_ed25519_key")).unwrap();
    lab.patch(CREDENTIALS, "a", json!({"stringData": {"ssh-privatekey": stranger}}));
    assert_has(&lab.wait_diagnosis("AuthenticationFailed", "refused our credentials"), "authorized_keys");
    let old_key = format!("{} {}", host.address(), sh("cat \"$LAB_DIR/pki/authorized_keys\""));
    lab.patch(CREDENTIALS, "a", json!({"stringData": merged(host.ssh_credentials(), json!({"known_hosts": old_key}))}));
    let fix = lab.wait_diagnosis("HostIdentityRejected", "SSH key");
    let key = lab_path("credentials/ssh-privatekey").display().to_string();
    lab.cli_with(&fix.rsplit("capi-libvirt ").next().unwrap().replace('\'', "").replace("FILE", &key), "y\n").exits(0);
    lab.wait_healthy();

    host.sh("kill $(cat /run/libvirtd.pid)");
    lab.wait_condition(HOST, "a", "Ready", "HostUnreachable", "");
    assert_has(&lab.wait_diagnosis("HostUnreachable", ""), "restart libvirtd");
    lab.begin_deleting("m");
    let fix = lab.wait_diagnosis("HostUnreachable", "holds up the deletion of 1 machine");
    lab.cli(fix.rsplit("capi-libvirt ").next().unwrap()).exits(0);
    lab.wait_gone(MACHINE, "m");
    lab.wait_healthy();

    lab.kill_manager();
    lab.wait_diagnosis("NoLeader", "no longer renews");
    assert_eq!(lab.cli("capacity").err, "");
    let long_ago = json!({"spec": {"renewTime": "2020-01-02T03:04:05.000000Z"}});
    sh(&format!("kubectl -n {SYSTEM} patch lease capi-libvirt-manager --type merge -p '{long_ago}'"));
    for command in ["capacity", "host maintain a"] {
        assert_has(&lab.cli(command).err, "no manager has run since 2020-01-02T03:04:05Z");
    }
}

#[test]
fn faults_of_a_pool_a_network_an_image_and_kvm_are_named() {
    let lab = lab_with_a_leader();
    lab.add_cluster(json!({}));
    let host = lab.boot_host("a");
    host.add_pool("small", "32M");
    lab.register(
        "a",
        &host,
        1,
        json!({"storagePools": [{"name": "default", "pool": "default"}, {"name": "small", "pool": "small"}]}),
    );
    lab.wait_ready(HOST, "a");
    lab.wait_healthy();

    host.virsh("pool-destroy default");
    lab.add_machine("m", json!({"placement": {"hostSelector": {"matchLabels": {"never": "true"}}}}));
    sh(&lab.wait_diagnosis("PoolInactive", "pool default"));
    lab.wait_diagnosis("NoEligibleHost", "host selector");
    host.sh("fallocate -l 30M /run/small/filler && virsh pool-refresh small");
    lab.wait_diagnosis("PoolFull", "pool small");
    host.sh("rm /run/small/filler && virsh pool-refresh small");

    lab.patch(HOST, "a", json!({"spec": {"networks": [{"name": "default", "network": "absent"}]}}));
    lab.wait_diagnosis("NetworkMissing", "network absent");
    lab.patch(HOST, "a", json!({"spec": {"networks": [{"name": "default", "network": "default"}]}}));
    sh(&lab.wait_diagnosis("NetworkInactive", "network default"));
    host.virsh("vol-delete --pool default empty.qcow2; pool-refresh default");
    lab.wait_diagnosis("ImageUnavailable", "no volume empty.qcow2");

    host.hide_kvm();
    lab.patch(HOST, "a", json!({"spec": {"virtualization": "KVM"}}));
    lab.wait_diagnosis("VirtualizationUnavailable", "no KVM");
    assert_has(&lab.cli(&format!("host add {} --dry-run", host.uri("tcp"))).exits(2), "--emulated");
}

#[test]
fn faults_of_machines_and_of_the_endpoint_are_named() {
    let lab = lab_with_a_leader();
    let address = free_address();
    let port: u16 = address.rsplit(':').next().unwrap().parse().unwrap();
    lab.add_cluster(json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": port}}));
    let host = lab.add_host("a", 2, json!({}));
    lab.add_silent_image(&host);
    lab.add_ip_pool("one", "198.51.100.210", 24, None);
    let addressed =
        json!({"image": "silent", "interfaces": [{"name": "eth0", "addressesFromPools": [pool_ref("one")]}]});
    lab.provision("control", addressed.clone());
    lab.patch(CAPI_MACHINE, "control", json!({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}}));
    lab.wait_diagnosis("EndpointUnreachable", "refuses connections");
    assert_eq!(condition(&lab.get(CLUSTER, "c"), "Ready")["status"], "True");

    // With the endpoint still silent, which is what each of these would cause.
    let diagnose = |name: &str, spec: Value, reason: &str, words: &str| {
        lab.add_machine(name, spec);
        lab.wait_diagnosis(reason, words);
        lab.delete_machine(name);
    };
    diagnose("large", json!({"instanceType": "big"}), "InstanceTypeUnavailable", "short of memory");
    diagnose("unaddressed", addressed, "WaitingForIPAddress", "InClusterIPPool one");
    diagnose("unbootable", json!({}), "NoBootableDisk", "No bootable device");
    lab.create(QUOTA, "q", json!({"spec": {"hard": {"machines": 1}}}));
    lab.wait_ready(QUOTA, "q");
    diagnose("extra", json!({}), "QuotaExceeded", "limit on machines");

    lab.patch(MACHINE, "control", json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}));
    lab.begin_deleting("control");
    sh(&lab.wait_diagnosis("Paused", "it is paused"));
    lab.wait_gone(MACHINE, "control");

    let _api_server = TcpListener::bind(address).unwrap();
    lab.wait_condition(CLUSTER, "c", "EndpointReachable", "EndpointReachable", "");
    lab.wait_healthy();
}

fn finding(lab: &Lab, reason: &str) -> Value {
    let findings = lab.cli("doctor -o json").json()["findings"].take();
    findings.as_array().unwrap().iter().find(|each| each["reason"] == reason).cloned().unwrap_or_default()
}

#[test]
fn a_thin_reserve_is_a_warning_and_its_fix_ends_it() {
    let lab = lab_with_a_leader();
    lab.add_host("a", 1, json!({}));
    assert_eq!(finding(&lab, "ThinReserve"), Value::Null);
    lab.patch(HOST, "a", json!({"spec": {"capacity": null}}));
    let thin = finding(&lab, "ThinReserve");
    assert_eq!(thin["severity"], "warning");
    sh(&text(&thin["fix"]));
    assert_eq!(finding(&lab, "ThinReserve"), Value::Null);
}

#[test]
fn whatever_a_status_reports_is_shown_with_a_fix() {
    let lab = Lab::with_cluster();
    lab.add_host("a", 1, json!({}));
    lab.provision("m", json!({}));
    // The statuses are written by hand from here on.
    lab.kill_manager();
    for (kind, name, ready, reason, shown_as, fix) in [
        (HOST, "a", "True", "Ready", "HostWarning", "virsh -c"),
        (HOST, "a", "False", "ProvisioningFailed", "ProvisioningFailed", "annotate --overwrite libvirthost a"),
        (HOST, "a", "False", "DuplicateHost", "DuplicateHost", "host_uuid_source = \"machine-id\""),
        (HOST, "a", "False", "StoragePoolUnavailable", "StoragePoolUnavailable", "describe libvirthost a"),
        (MACHINE, "m", "False", "NetworkUnavailable", "NetworkUnavailable", "restart libvirtd"),
        (MACHINE, "m", "False", "DomainConflict", "DomainConflict", "no second copy"),
    ] {
        let condition = merged(
            condition(&lab.get(kind, name), "Ready"),
            json!({"status": ready, "reason": reason, "message": "the cause"}),
        );
        lab.patch_status(kind, name, json!({"conditions": [condition]}));
        let found = finding(&lab, shown_as);
        assert_eq!(found["message"], "the cause", "{reason}");
        assert_has(&text(&found["fix"]), fix);
    }
}
