//! Two replicas and one Lease.

use crate::harness::proxy::Proxy;
use crate::harness::*;

fn replica(lab: &Lab, name: &str) -> Manager {
    let manager = Manager::start(&format!("{}-{name}", lab.namespace), &["--leader-elect"], &[("POD_NAME", name)]);
    wait_until_eq(|| manager.is_ready(), true);
    manager
}

#[test]
fn a_clean_stop_releases_the_lease_and_a_leader_that_wakes_late_changes_nothing() {
    let lab = Lab::without_manager();
    let mut first = replica(&lab, "first");
    wait_until_eq(|| first.leads(), true);
    assert_eq!(lab.list(LEASE)[0]["spec"]["leaseDurationSeconds"], 15);
    signal(first.pid(), "TERM");
    wait_until_eq(|| first.exit_code(), Some(0));
    assert_eq!(lab.list(LEASE)[0]["spec"]["holderIdentity"], Value::Null);

    let mut second = replica(&lab, "second");
    wait_until_eq(|| second.leads(), true);
    let third = replica(&lab, "third");
    lab.add_catalog();
    lab.add_cluster(json!({}));
    let host = lab.boot_host("a");
    let proxy = Proxy::before(&host);
    lab.register("a", &host, 1, json!({"uri": proxy.uri}));
    lab.provision("m", json!({}));
    assert!(!third.leads() && !third.log().contains("starting the controllers"));

    signal(second.pid(), "STOP");
    lab.begin_deleting("m");
    wait_until_eq(|| third.leads(), true);
    lab.wait_gone(MACHINE, "m");
    lab.provision("n", json!({}));
    let changes = proxy.changes();
    signal(second.pid(), "CONT");
    wait_until_eq(|| second.exit_code(), Some(1));
    assert_has(&second.log(), "lost the Lease");
    assert_eq!((proxy.changes(), host.running().len()), (changes, 1));
}

#[test]
fn a_deleted_lease_gives_no_two_leaders_even_to_a_replica_that_never_saw_it() {
    let lab = Lab::without_manager();
    let mut first = replica(&lab, "first");
    lab.add_host("a", 1, json!({}));
    lab.delete(LEASE, "capi-libvirt-manager");
    wait_until_eq(|| lab.list(LEASE).len(), 1);
    assert!(first.leads());

    signal(first.pid(), "STOP");
    lab.delete(LEASE, "capi-libvirt-manager");
    let second = replica(&lab, "second");
    wait_until_eq(
        || text(&lab.get(LEASE, "capi-libvirt-manager")["spec"]["holderIdentity"]).starts_with("second"),
        true,
    );
    signal(first.pid(), "CONT");
    wait_until_eq(|| first.exit_code(), Some(1));
    wait_until_eq(|| second.leads(), true);
    // Each line begins with its time, and the two share a clock.
    let time_of = |manager: &Manager, words: &str| {
        manager.log().lines().find(|line| line.contains(words)).unwrap()[..27].to_owned()
    };
    assert!(time_of(&first, "giving up") < time_of(&second, "starting the controllers"));
}

#[test]
fn a_lease_that_is_forbidden_or_refused_by_a_webhook_is_logged_with_the_cause() {
    let lab = Lab::without_manager();
    let manager = Manager::start(&lab.namespace, &["--leader-elect"], &[("POD_NAMESPACE", &lab.namespace)]);
    let logs =
        |words: &str| wait_for(words, || Some(manager.log()).filter(|log| !log.contains(words)).map_or(Ok(()), Err));
    logs("cannot get resource \"leases\"");
    assert!(manager.is_ready() && !manager.leads());

    let webhook = json!({
        "name": "policy.example.com", "clientConfig": {"url": "https://127.0.0.1:1/"}, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
        "rules": [{"apiGroups": ["coordination.k8s.io"], "apiVersions": ["*"], "resources": ["leases"], "operations": ["*"]}],
    });
    lab.create(WEBHOOK, &lab.namespace, json!({"webhooks": [webhook]}));
    let account = format!("{SYSTEM}:capi-libvirt-controller-manager");
    run(
        "kubectl",
        &[
            "-n",
            &lab.namespace,
            "create",
            "rolebinding",
            "all",
            "--clusterrole=cluster-admin",
            "--serviceaccount",
            &account,
        ],
    );
    logs("failed calling webhook \"policy.example.com\"");
    lab.delete(WEBHOOK, &lab.namespace);
    wait_until_eq(|| manager.leads(), true);
}
