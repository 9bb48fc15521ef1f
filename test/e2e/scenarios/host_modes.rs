//! Hosts get patched, and die.

use crate::harness::*;

const SKIP: &str = "cluster.x-k8s.io/skip-remediation";

#[test]
fn maintenance_parks_the_guests_through_a_reboot_and_holds_off_remediation() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 3, json!({"shutdownGraceSeconds": 3, "lostAfterSeconds": 1}));
    lab.add_silent_image(&host);
    let specs = [("repaired", json!({})), ("reported", json!({"driftPolicy": "Report", "image": "silent"}))];
    let uuids = sorted(specs.map(|(name, spec)| uuid_of(&lab.provision(name, spec))));
    lab.patch(CAPI_MACHINE, "reported", json!({"metadata": {"annotations": {SKIP: "the user's own"}}}));
    let skips =
        || ["repaired", "reported"].map(|name| text(&lab.get(CAPI_MACHINE, name)["metadata"]["annotations"][SKIP]));
    let volumes = host.volumes();

    lab.cli("host maintain a").exits(0);
    run("kubectl", &["wait", "--for=condition=Cleared", "libvirthost/a", "--timeout=120s"]);
    assert_eq!(
        (host.running().len(), skips()),
        (0, ["capi-libvirt: host maintenance", "the user's own"].map(String::from))
    );
    lab.add_machine("new", json!({}));
    lab.wait_reason(MACHINE, "new", "NoEligibleHost", "1 in maintenance");

    host.lab("stop");
    let down = lab.wait_reason(HOST, "a", "HostUnreachable", "");
    assert_eq!(condition(&down, "Cleared")["status"], "True");
    host.lab("start");
    lab.start_manager(&[]);
    lab.wait_reason(MACHINE, "repaired", "DomainNotRunning", "shut off until that ends");
    lab.wait_reason(MACHINE, "reported", "DomainNotRunning", "shut off until that ends");
    assert_eq!((host.running().len(), host.volumes()), (0, volumes));

    lab.cli("host activate a").exits(0);
    wait_until_eq(|| lab.count_with_reason("Ready"), 3);
    let started = host.virsh("list --uuid --autostart --state-running");
    assert!(uuids.iter().all(|uuid| started.contains(uuid)));
    wait_until_eq(skips, ["", "the user's own"]);
    assert_eq!(condition(&lab.wait_ready(HOST, "a"), "Cleared"), Value::Null);
}

#[test]
fn draining_replaces_one_machine_at_a_time_and_only_when_that_is_safe() {
    let lab = Lab::start();
    let hosts = ["a", "b", "c"].map(|name| lab.add_host(name, 2, json!({"zone": name})));
    lab.add_catalog();
    lab.apply_on_stand_in(&lab.generate(TINY, ""));
    let only = host_of(&lab.settle(1, |_| true)[0]);
    let blocked = |host: &str, words: &str| lab.wait_condition(HOST, host, "Cleared", "Draining", words);
    assert_has(&lab.cli(&format!("host drain {only}")).exits(0), "would keep 0 of 1 machines, which is no quorum");
    blocked(&only, "fewer than three");
    lab.cli(&format!("host activate {only}")).exits(0);
    wait_until_eq(|| lab.get(CAPI_CLUSTER, "c")["status"]["failureDomains"].to_string().matches("true").count(), 3);
    lab.patch(CONTROL_PLANE, "c-control-plane", json!({"spec": {"replicas": 3}}));
    lab.settle(3, |_| true);
    lab.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"replicas": 3}}));
    let before = lab.settle(6, |_| true);
    let on = |host: &str, is_control: bool| {
        before.iter().find(|each| host_of(each) == host && is_control_plane(each) == is_control).unwrap()
    };

    assert_has(&lab.cli("host drain a --if-safe --wait --timeout 5s").exits(1), "its replacement would not fit");
    let set_ready = |status: &str| {
        let mut conditions = lab.get(NODE, &name_of(on("b", false)))["status"]["conditions"].take();
        conditions[0]["status"] = json!(status);
        lab.patch_status(NODE, &name_of(on("b", false)), json!({"conditions": conditions}));
    };
    set_ready("False");
    blocked("a", "not Ready");
    assert_has(&lab.cli("doctor").out, "WARNING NodeNotReady");
    let grow = |host: &str| lab.patch(HOST, host, json!({"spec": {"capacity": {"memory": "2Gi"}}}));
    grow("b");
    lab.wait_ready(HOST, "b");
    assert_eq!(hosts[0].running().len(), 2);
    set_ready("True");

    // The worker fits on b. The control plane could as well choose c, which is full.
    let one_at_a_time = |is_done: &dyn Fn() -> bool| {
        lab.play_until(&lab, "the drain", |_| {
            let owners = lab.list(CAPI_MACHINE);
            let serving = owners
                .iter()
                .filter(|each| each["metadata"]["deletionTimestamp"].is_null() && !each["status"]["nodeRef"].is_null());
            assert!(serving.count() >= 5, "two machines are out at once");
            is_done() && lab.has_ready_machines(6)
        })
    };
    one_at_a_time(&|| hosts[0].domains() == [uuid_of(on("a", true))]);
    blocked("a", "short of memory");
    grow("c");
    let after = one_at_a_time(&|| condition(&lab.get(HOST, "a"), "Cleared")["status"] == "True");
    hosts[0].assert_clean();
    assert_domains_are(&hosts, &after);
}

#[test]
fn maintenance_that_would_cost_a_cluster_its_workers_is_refused_asked_about_or_warned_of() {
    let lab = Lab::with_cluster();
    lab.add_host("a", 1, json!({}));
    lab.provision("m", json!({}));
    let cluster = format!("{}/c", lab.namespace);
    let warning = format!("{cluster} would keep none of its workers");
    let mode = || lab.get(HOST, "a")["spec"]["mode"].clone();

    let refused = lab.cli("host maintain a --if-safe -o json");
    assert_has(&refused.exits(1), &warning);
    assert_eq!(refused.json()["risks"], json!([{"cluster": cluster, "loses": "workers", "left": 0, "total": 1}]));
    assert_eq!(mode(), Value::Null);

    let on_a_terminal = |flags: &str, answer: &str| {
        try_run("script", &["-qec", &format!("{BINARY} host maintain a {flags}"), "/dev/null"], answer)
    };
    assert_has(&on_a_terminal("", "n\n").unwrap_err(), "nothing was changed");
    assert_eq!(mode(), Value::Null);
    for (flags, answer) in [("", "y\n"), ("--yes", "")] {
        let said = on_a_terminal(flags, answer).unwrap();
        assert_has(&said, &warning);
        assert_eq!(said.contains("[y/N]"), flags.is_empty(), "{said}");
        assert_eq!(mode(), "Maintenance");
        lab.cli("host activate a").exits(0);
    }

    assert_has(&lab.cli("host maintain a").exits(0), &warning);
    assert_eq!(mode(), "Maintenance");
}

#[test]
fn an_account_that_may_only_edit_hosts_can_still_set_their_mode() {
    let lab = Lab::start();
    lab.add_host("a", 1, json!({}));
    let name = &lab.namespace;
    let kubeconfig = lab_path(&format!("{name}.kubeconfig")).display().to_string();
    sh(&format!(
        "kubectl create clusterrole {name} --verb=get,patch --resource=libvirthosts
         kubectl create clusterrolebinding {name} --clusterrole={name} --user={name}
         kubectl config view --raw -o json | jq '.users[0].user.as = \"{name}\"' >{kubeconfig}"
    ));
    let maintain = |flags: &[&str]| {
        try_run(BINARY, &[&["--kubeconfig", &kubeconfig, "-o", "json", "host", "maintain", "a"], flags].concat(), "")
    };

    wait_until_eq(|| maintain(&["--if-safe"]).unwrap_err().contains("cannot tell whether"), true);
    assert_eq!(lab.get(HOST, "a")["spec"]["mode"], Value::Null);
    let answer: Value = serde_json::from_str(&maintain(&[]).unwrap()).unwrap();
    assert_eq!(answer, json!({"host": "a", "mode": "Maintenance", "risks": null}));
}

#[test]
fn a_lost_host_lets_deletions_finish_and_keeps_no_zombie_when_it_returns() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 3, json!({}));
    lab.add_ip_pool("nodes", "198.51.100.210-198.51.100.219", 24, None);
    let spec = json!({"interfaces": [{"name": "eth0", "addressesFromPools": [pool_ref("nodes")]}]});
    let [_, _, survivor] = ["by-mode", "by-time", "survivor"].map(|name| uuid_of(&lab.provision(name, spec.clone())));
    host.lab("stop");
    lab.begin_deleting("by-mode");
    lab.wait_reason(MACHINE, "by-mode", "Deleting", "waiting for the host");
    lab.cli("host lost a").exits(0);
    lab.wait_gone(MACHINE, "by-mode");

    lab.cli("host activate a").exits(0);
    lab.wait_reason(MACHINE, "by-time", "HostUnreachable", "does not answer");
    lab.begin_deleting("by-time");
    lab.wait_reason(MACHINE, "by-time", "Deleting", "waiting for the host");
    lab.patch(HOST, "a", json!({"spec": {"lostAfterSeconds": 2}}));
    lab.wait_gone(MACHINE, "by-time");
    lab.wait_reason(HOST, "a", "HostUnreachable", "counts as Lost");
    assert_eq!((lab.list(TOMBSTONE).len(), lab.list(CLAIM).len()), (2, 3));

    lab.kill_manager();
    host.lab("start");
    wait_until_eq(|| host.running().len(), 3);
    lab.start_manager(&[]);
    wait_until_eq(|| (lab.list(TOMBSTONE).len(), lab.list(CLAIM).len()), (0, 1));
    assert_eq!((host.domains(), host.volumes().len()), (vec![survivor], 2));
    lab.wait_ready(MACHINE, "survivor");
}

#[test]
fn orphans_are_reported_and_removed_only_on_confirmation() {
    let lab = Lab::with_cluster();
    let host = lab.add_ssh_host("a", json!({}));
    let names = ["whole", "only-volumes", "anothers"];
    let [whole, volumes, anothers] = names.map(|name| uuid_of(&lab.provision(name, json!({}))));
    let claimed = uuid_of(&lab.provision("claimed", json!({})));
    lab.kill_manager();
    for name in names {
        lab.patch(MACHINE, name, json!({"metadata": {"finalizers": null}}));
        lab.begin_deleting(name);
    }
    let stamp = "<machine namespace=\"n\" name=\"m\" managementCluster=\"elsewhere\"/>";
    host.virsh(&format!("metadata {anothers} https://infrastructure.cluster.x-k8s.io/libvirt/v1 --live --config --key capi --set '{stamp}'"));
    host.virsh(&format!("destroy {volumes}; undefine {volumes}"));
    lab.start_manager(&[]);
    let listed = || {
        sorted(lab.cli("orphans -o json").json()["orphans"].as_array().unwrap().iter().map(|each| text(&each["uuid"])))
    };
    wait_until_eq(|| listed().contains(&whole), true);
    host.virsh(&format!("destroy {anothers}; undefine {anothers}"));
    wait_until_eq(listed, sorted([whole.clone(), volumes]));
    assert_eq!(lab.get(HOST, "a")["status"]["handedOver"], json!([anothers]));

    for answer in ["", "n\n"] {
        assert_has(&lab.cli_with("orphans --delete", answer).exits(2), "nothing was changed");
    }
    assert_has(&lab.cli(&format!("orphans --delete --yes {claimed}")).exits(2), "is not an orphan");
    assert_eq!((host.running().len(), host.volumes().len()), (2, 8));
    lab.cli_with("orphans --delete", "y\n").exits(0);
    assert_eq!((host.domains(), host.volumes().len()), (vec![claimed], 4));
    wait_until_eq(|| listed().len(), 0);
}
