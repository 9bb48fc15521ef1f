//! `capacity`, `host drain`, `plan` and `host add` never say yes wrongly.

use std::fs;

use crate::harness::*;

#[test]
fn only_members_that_run_count_and_a_drain_waits_for_the_replacement() {
    let lab = Lab::start();
    for name in ["a", "b", "c"] {
        lab.add_host(name, 4, json!({"zone": name, "shutdownGraceSeconds": 1}));
    }
    lab.add_catalog();
    lab.apply_on_stand_in(&lab.generate(TINY, "--control-plane-machine-count 3 --worker-machine-count 1"));
    lab.settle(4, |_| true);
    let capacity = lab.cli("capacity -o json").json();
    assert_eq!((&capacity["survivesAnyHostLoss"], &capacity["survivesAnyZoneLoss"]), (&json!(true), &json!(true)));

    lab.cli("host maintain a --wait").exits(0);
    let text = lab.cli("capacity").exits(0);
    assert_has(&text, "does not survive the loss of every host");
    assert_has(&text, "/c keeps 1 of 3 machines, which is no quorum (not counting 1 that cannot serve now)");
    assert_has(&lab.cli("host maintain b --wait").exits(0), "no quorum");
    lab.mend("QuorumLost", "only 1 of its 3", |fix| fix.run());
    lab.settle(4, |machine| condition(machine, "Ready")["status"] == "True");

    lab.add_host("d", 4, json!({"zone": "d"}));
    lab.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"template": {"spec": {"failureDomain": "d"}}}}));
    lab.settle(4, |machine| is_control_plane(machine) || host_of(machine) == "d");
    lab.add_host("e", 4, json!({"zone": "d"}));
    // No one plays the new kubelet yet.
    let drained = lab.cli("host drain d --wait --timeout 20s").exits(1);
    assert_has(&drained, "would keep none of its workers");
    assert_has(&drained, "and clear, but the MachineDeployment c-md-0 of");
}

#[test]
fn every_cluster_that_a_host_or_a_zone_would_take_with_it_is_named() {
    let lab = Lab::start();
    lab.add_host("a", 2, json!({"zone": "z1"}));
    lab.add_catalog();
    for (name, endpoint) in [("one", "198.51.100.201"), ("two", "198.51.100.202")] {
        lab.apply(&lab.generate_named(name, &format!("{TINY} CONTROL_PLANE_ENDPOINT_HOST={endpoint}"), ""));
    }
    wait_until_eq(|| lab.count_with_reason("Ready"), 2);
    lab.add_host("b", 2, json!({"zone": "z2"}));
    let text = lab.cli("capacity").exits(0);
    for (lost, cluster) in [("a", "one"), ("a", "two"), ("z1", "one"), ("z1", "two")] {
        assert_has(&text, &format!("without {lost}, the control plane of {}/{cluster} keeps 0 of 1", lab.namespace));
    }
}

#[test]
fn plan_refuses_what_the_api_server_would_and_says_what_it_has_not_understood() {
    let lab = Lab::start();
    lab.add_host("a", 4, json!({}));
    lab.add_catalog();
    wait_until_eq(|| lab.get(IMAGE, "empty")["status"]["readyHosts"].clone(), "1/1");
    let good = lab.generate(TINY, "--worker-machine-count 1");
    let plan = |from: &str, to: &str| {
        assert_has(&good, from);
        lab.cli_with("plan -f -", &good.replace(from, to))
    };
    for (from, to, words) in [
        (
            "      image: empty",
            "      rootdisk: {size: 9Ti}\n      image: empty",
            "no field rootdisk; the nearest names are rootDisk",
        ),
        ("kind: MachineDeployment", "kind: Machinedeployment", "no such kind; the nearest names are MachineDeployment"),
        ("        kind: LibvirtMachineTemplate", "        kind: LibvirtMachinetemplate", "infrastructureRef.kind"),
        ("apiVersion: cluster.x-k8s.io/v1beta2", "apiVersion: cluster.x-k8s.io/v1", "has no apiVersion"),
        ("  replicas: 1", "  replica: 9", "spec.replica"),
        ("network: default", "network: Default", "interfaces[0].network"),
        (&lab.namespace, "defualt", "there is no namespace defualt; the nearest names are default"),
    ] {
        assert_has(&plan(from, to).exits(2), words);
    }
    let in_new_namespace = format!("{{kind: Namespace, apiVersion: v1, metadata: {{name: new}}}}\n---\n{good}")
        .replace(&lab.namespace, "new");
    lab.cli_with("plan -f -", &in_new_namespace).exits(0);
    assert_has(
        &lab.cli_with("plan -f -", &in_new_namespace.replace("  replicas: 1", "  replica: 1")).exits(2),
        "spec.replica",
    );
    let elsewhere = plan("        kind: LibvirtMachineTemplate", "        kind: OtherMachineTemplate");
    assert_has(&elsewhere.exits(0), "names no LibvirtMachineTemplate, so it is not counted");
    assert_eq!((lab.list(TEMPLATE).len(), lab.get(NAMESPACE, "new")), (0, Value::Null));

    lab.apply(&good);
    assert_has(&plan("instanceType: tiny", "instanceType: big").exits(2), "spec.template.spec is immutable");

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cluster.yaml"), &good).unwrap();
    fs::create_dir(folder.path().join("more")).unwrap();
    let plan_folder = || lab.cli(&format!("plan -f {}", folder.path().display()));
    assert_has(&plan_folder().exits(0), "more is read only if it has its own -f");
    fs::write(folder.path().join("kustomization.yaml"), "resources: [cluster.yaml]\n").unwrap();
    assert_has(&plan_folder().exits(2), "this is a kustomization");
}

#[test]
fn host_add_keeps_what_it_was_not_told_to_change_and_names_each_mistake() {
    let lab = Lab::start();
    let host = lab.boot_host("a");
    host.add_pool("fast", "1G");
    let key = lab_path("credentials/ssh-privatekey").display().to_string();
    let add = |flags: &str| lab.cli(&format!("host add {} --name a --emulated {flags}", host.uri("ssh")));
    let first = add(&format!("-i {key} --yes --bridge br0 --pool default")).exits(0);
    assert!(!first.contains("has not reported"), "{first}");

    let only_us = json!({"names": [lab.namespace]});
    let networks = |bridge: &str| {
        json!([
            {"name": "default", "bridge": bridge, "allowedNamespaces": only_us, "addressesFromPools": [pool_ref("lan")]},
            {"name": "dmz", "bridge": "dmz0", "allowedNamespaces": {}},
        ])
    };
    let pool = json!({"name": "default", "pool": "default", "reserved": "10Gi", "allowedNamespaces": only_us});
    lab.patch(HOST, "a", json!({"spec": {"networks": networks("br0"), "storagePools": [pool]}}));
    // An unchanged key is not asked about, so this needs no --yes.
    let again = add(&format!("-i {key} --bridge br1 --bridge dmz0 --pool default --pool fast")).exits(0);
    assert!(!again.contains("Trust it"), "{again}");
    let spec = lab.get(HOST, "a")["spec"].take();
    assert_eq!(spec["networks"], networks("br1"));
    assert_eq!(spec["storagePools"], json!([pool, {"name": "fast", "pool": "fast"}]));

    let old_key = format!("{} {}", host.address(), sh("cat \"$LAB_DIR/pki/authorized_keys\""));
    lab.patch(CREDENTIALS, "a", json!({"stringData": {"known_hosts": old_key}}));
    assert_has(&add(&format!("-i {key}")).exits(2), "IS NOT THE ONE THAT WAS TRUSTED BEFORE");
    assert_has(&add(&format!("-i {key} --yes")).exits(0), "IS NOT THE ONE THAT WAS TRUSTED BEFORE");

    let folder = tempfile::tempdir().unwrap();
    let locked = folder.path().join("locked").display().to_string();
    run("ssh-keygen", &["-q", "-t", "ed25519", "-N", "a passphrase", "-f", &locked]);
    assert_has(&add(&format!("-i {locked}")).exits(2), "--ssh-key: this key has a passphrase");
    assert_has(&add(&format!("-i {locked}.pub")).exits(2), "--ssh-key: this is a public key");
    let address = host.address();
    assert_has(&lab.cli(&format!("host add me@{address}")).exits(2), &format!("qemu+ssh://me@{address}/system"));
    host.lab("stop");
    let known_hosts = host.path("known_hosts").display().to_string();
    assert_has(&add(&format!("-i {key} --known-hosts {known_hosts}")).exits(2), "the host is off");
}
