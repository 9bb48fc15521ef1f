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
