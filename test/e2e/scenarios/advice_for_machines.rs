//! Each fix that `doctor` gives for a cluster or a machine is followed as it is written, and the fault goes.

use crate::harness::*;

#[test]
fn a_mistyped_first_control_plane_machine_is_mended() {
    let lab = Lab::start();
    lab.add_host("a", 2, json!({}));
    lab.add_catalog();
    lab.apply(&lab.generate(&format!("{TINY} LIBVIRT_IMAGE=emtpy"), ""));
    let correct = |name: &'static str, spec: Value| {
        let lab = &lab;
        move |fix: Fix| {
            lab.create(TEMPLATE, name, json!({"spec": {"template": {"spec": machine_spec(spec)}}}));
            let template = json!({"spec": {"infrastructureRef": {"name": name}}});
            lab.patch(CONTROL_PLANE, "c-control-plane", json!({"spec": {"machineTemplate": template}}));
            fix.run_only("delete machine");
        }
    };
    lab.mend("ImageNotFound", "the nearest name is empty", correct("second", json!({"instanceType": "tini"})));
    lab.mend("InstanceTypeNotFound", "tiny", correct("third", json!({"rootDisk": {"size": "1Mi"}})));
    let on_br0 = json!({"interfaces": [{"name": "eth0", "network": "br0"}]});
    lab.mend("InvalidConfiguration", "rootDisk.size", correct("fourth", on_br0));
    lab.mend("NoEligibleHost", "no host has the network br0, only default", correct("fifth", json!({})));
    wait_until_eq(|| (lab.count_with_reason("Ready"), lab.list(MACHINE).len()), (1, 1));
}

#[test]
fn a_cluster_and_a_machine_that_wait_are_mended() {
    let lab = Lab::start();
    let host = lab.add_host("a", 1, json!({}));
    lab.add_catalog();
    lab.add_silent_image(&host);
    lab.create(CLUSTER, "c", json!({"spec": {}}));
    lab.mend("WaitingForCluster", "", |fix| {
        fix.run();
        lab.create(CAPI_CLUSTER, "c", json!({"spec": {"infrastructureRef": reference("LibvirtCluster", "c")}}));
    });
    let set_endpoint = |host: &'static str| {
        move |fix: Fix| fix.editing(&format!(r#".spec.controlPlaneEndpoint = {{host: "{host}", port: 6443}}"#)).run()
    };
    lab.add_machine("m", addressed_from("pool"));
    lab.mend("WaitingForEndpoint", "", set_endpoint("198.51.100.305"));
    lab.mend("InvalidConfiguration", "is no IPv4 address", set_endpoint("198.51.100.205:6443"));
    assert_eq!(host.domains().len(), 0);
    lab.mend("InvalidConfiguration", "has a port", set_endpoint(ENDPOINT));

    lab.create(QUOTA, "q", json!({"spec": {"hard": {"machines": 0}}}));
    lab.mend("WaitingForIPAddress", "InClusterIPPool pool", |fix| {
        lab.delete(QUOTA, "q");
        fix.run();
        lab.add_ip_pool("pool", "198.51.100.210-198.51.100.219", 24, None);
    });
    lab.mend("WaitingForBootstrapData", "Secret bootstrap does not exist", |fix| {
        fix.run();
        lab.create(SECRET, "bootstrap", json!({"stringData": {"value": "#cloud-config\n"}}));
    });
    lab.wait_ready(MACHINE, "m");

    lab.create(QUOTA, "team", json!({"spec": {"hard": {"machines": 1}}}));
    lab.wait_ready(QUOTA, "team");
    lab.add_machine("n", json!({"image": "silent"}));
    lab.mend("QuotaExceeded", "exceeds LibvirtQuota team's limit on machines (1) by asking for 1 more", |fix| {
        fix.editing(".spec.hard.machines = 2").run();
    });
    lab.mend("InstanceTypeUnavailable", "", |fix| {
        assert_has(&fix.run_only("capacity"), "64Mi/64Mi");
        lab.patch(HOST, "a", json!({"spec": {"overcommit": {"memory": 2}}}));
    });
    lab.patch(CAPI_CLUSTER, "c", json!({"spec": {"paused": true}}));
    lab.mend("Paused", "", |fix| fix.run());
    lab.wait_ready(MACHINE, "n");
}

#[test]
fn a_machine_that_has_run_is_mended_or_replaced() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    host.virsh("net-start default; net-autostart default");
    lab.register("a", &host, 12, json!({"networks": null}));
    lab.add_silent_image(&host);
    let machine = lab.provision("m", json!({"image": "silent", "driftPolicy": "Report"}));
    let uuid = uuid_of(&machine);

    host.virsh(&format!("autostart --disable {uuid}"));
    lab.mend("Drifted", "autostart", |fix| fix.run());
    host.virsh("net-destroy default");
    lab.mend("NetworkUnavailable", "default", |fix| {
        let start = fix.with("NETWORK", "default").text;
        host.sh(start.lines().next().unwrap().split("sudo ").last().unwrap());
        host.lab("restart-libvirtd");
    });
    let disk = host.volume(&machine, "root.qcow2");
    sh(&format!("mv {disk} {disk}.away"));
    host.virsh(&format!("destroy {uuid}"));
    lab.mend("DomainNotRunning", "", |fix| {
        sh(&format!("mv {disk}.away {disk}"));
        fix.run();
    });
    host.virsh(&format!("undefine {uuid}; destroy {uuid}"));
    lab.mend("DomainMissing", "", |fix| fix.run());

    let boots = [
        ("NoBootableDisk", "No bootable device"),
        ("KernelPanic", "Kernel panic - not syncing: no memory"),
        ("NoAddress", "Failed to start Wait for Network to be Configured"),
        ("CloudInitFailed", "Failed to run module write-files"),
        ("IgnitionFailed", "Ignition failed"),
        ("KubeadmFailed", "error execution phase preflight: no"),
        ("DNSFailed", "Could not resolve host: a.invalid\nerror execution phase preflight: no"),
        ("ImagePullFailed", "failed to pull image a.invalid/b\nerror execution phase preflight: no"),
    ];
    for (reason, words) in boots {
        host.say(&lab.provision(&reason.to_lowercase(), json!({"image": "silent"})), &format!("\n{words}\n"));
    }
    for (reason, words) in boots {
        lab.mend(reason, "", |fix| assert_has(&fix.run_only(""), words.lines().last().unwrap()));
    }
    wait_until_eq(|| host.domains().len(), 0);
}

#[test]
fn a_cluster_whose_machine_runs_gets_its_endpoint_and_its_node() {
    let lab = Lab::start();
    let host = lab.add_host("a", 1, json!({}));
    lab.add_catalog();
    lab.add_silent_image(&host);
    let address = free_address();
    let port = address.rsplit(':').next().unwrap();
    let variables =
        format!("{TINY} LIBVIRT_IMAGE=silent CONTROL_PLANE_ENDPOINT_HOST=127.0.0.1 CONTROL_PLANE_ENDPOINT_PORT={port}");
    lab.apply_on_stand_in(&lab.generate(&variables, "--flavor external-endpoint"));
    let mut _load_balancer = None;
    lab.mend("EndpointUnreachable", "", |fix| {
        fix.run();
        _load_balancer = Some(std::net::TcpListener::bind(&address).unwrap());
    });

    // It takes two minutes for a Node to be missed.
    let name = name_of(&lab.list(MACHINE)[0]);
    lab.kill_manager();
    let mut conditions = lab.get(MACHINE, &name)["status"]["conditions"].take();
    conditions
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|each| each["lastTransitionTime"] = json!("2020-01-01T00:00:00Z"));
    lab.patch_status(MACHINE, &name, json!({"conditions": conditions}));
    lab.start_manager(&[]);
    lab.mend("NodeNotJoined", "", |fix| {
        assert_has(&fix.run_only("console"), "SeaBIOS");
        lab.settle(1, |_| true);
    });
    let set_ready = |status: &str| {
        let mut conditions = lab.get(NODE, &name)["status"]["conditions"].take();
        conditions[0]["status"] = json!(status);
        lab.patch_status(NODE, &name, json!({"conditions": conditions}));
    };
    set_ready("False");
    lab.mend("NodeNotReady", "", |fix| {
        assert_has(&fix.run_only("describe"), &name);
        set_ready("True");
    });

    lab.delete(HOST, "a");
    lab.mend("Deleting", "waiting for 1 machine", |fix| {
        fix.run();
        lab.wait_condition(HOST, "a", "Cleared", "Draining", "fewer than three");
        lab.delete(CAPI_CLUSTER, "c");
    });
}

#[test]
fn unrelated_faults_are_kept_apart_and_a_consequence_goes_under_its_cause() {
    let lab = Lab::without_manager();
    lab.start_manager(&["--leader-elect"]);
    let other = Lab::without_manager();
    lab.add_catalog();
    let host = lab.add_host("a", 1, json!({}));
    lab.add_silent_image(&host);
    for team in [&lab, &other] {
        team.add_cluster(json!({}));
    }
    lab.provision("m", json!({"image": "silent"}));
    other.add_machine("m", json!({"image": "mistyped"}));
    host.lab("stop");
    lab.wait_reason(HOST, "a", "HostUnreachable", "");
    lab.wait_reason(MACHINE, "m", "HostUnreachable", "");
    other.wait_reason(MACHINE, "m", "ImageNotFound", "");

    let doctor = |flags: &str| try_run(BINARY, &["doctor", flags], "").unwrap_err();
    let findings: Value = serde_json::from_str(&doctor("-ojson")).unwrap();
    let faults = findings["findings"].as_array().unwrap().iter().filter(|each| each["severity"] == "fault");
    let causes: Vec<_> = faults.map(|each| format!("{} {}", each["cause"], text(&each["reason"]))).collect();
    assert_eq!(causes, ["1 HostUnreachable", "1 HostUnreachable", "2 ImageNotFound"]);
    assert_has(&doctor("-otable"), "\n    MAY FOLLOW HostUnreachable: LibvirtMachine");
    assert_has(&doctor("-otable"), "3 faults, with 2 root causes");

    assert_has(&doctor("-ndefualt"), "--namespace: there is no namespace defualt; the nearest names are default");
    assert_has(
        &doctor("--provider-namespace=capi-libvirt"),
        "--provider-namespace: there is no namespace capi-libvirt;",
    );
}
