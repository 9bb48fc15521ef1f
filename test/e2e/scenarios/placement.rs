//! Where machines go, and what they say while they cannot.

use crate::harness::*;

fn hosts_of_machines(lab: &Lab) -> Vec<String> {
    let mut hosts: Vec<_> = lab.list(MACHINE).iter().map(host_of).filter(|host| !host.is_empty()).collect();
    hosts.sort();
    hosts
}

#[test]
fn clusterctl_describe_says_why_one_machine_waits_and_five_and_a_new_host_starts_them() {
    let lab = Lab::with_cluster();
    lab.add_host("a", 1, json!({}));
    lab.add_deployment("workers", 2, json!({}));
    for (replicas, summary) in [
        (2, "InstanceTypeUnavailable: 1 machine waits for tiny"),
        (6, "InstanceTypeUnavailable: 5 machines wait for tiny"),
    ] {
        lab.patch(DEPLOYMENT, "workers", json!({"spec": {"replicas": replicas}}));
        wait_for(summary, || {
            Some(lab.describe("c")).filter(|tree| tree.contains(summary)).ok_or_else(|| lab.describe("c"))
        });
        assert_eq!(condition(&lab.get(CLUSTER, "c"), "Ready")["status"], "True");
    }
    let second = lab.add_host("b", 5, json!({}));
    wait_until_eq(|| lab.count_with_reason("Ready"), 6);
    assert_eq!(second.running().len(), 5);
    wait_until_eq(|| ready_message(&lab.get(CLUSTER, "c")), "");
}

#[test]
fn twenty_machines_on_room_for_twelve_give_twelve_domains_and_deleting_the_cluster_leaves_nothing() {
    let lab = Lab::with_cluster();
    let hosts = [lab.add_host("a", 5, json!({})), lab.add_host("b", 7, json!({}))];
    let checksums = || hosts.each_ref().map(|host| host.sh("sha256sum /var/lib/libvirt/images/empty.qcow2"));
    let before = checksums();
    // With the manager away, so that all twenty reach the scheduler in the same moment.
    lab.wait_ready(CLUSTER, "c");
    lab.kill_manager();
    (0..20).for_each(|index| lab.add_machine(&format!("m{index}"), json!({})));
    wait_until_eq(
        || lab.list(MACHINE).iter().filter(|machine| machine["metadata"]["ownerReferences"].is_array()).count(),
        20,
    );
    lab.start_manager(&[]);
    wait_until_eq(|| (lab.count_with_reason("Ready"), lab.count_with_reason("InstanceTypeUnavailable")), (12, 8));
    assert_eq!(hosts.each_ref().map(|host| host.domains().len()), [5, 7]);
    wait_until_eq(
        || lab.get(HOST, "a")["status"]["allocated"].clone(),
        json!({"cpu": "5", "memory": "320Mi", "storage/default": "100Gi"}),
    );

    let running = lab.list(MACHINE).into_iter().find(|machine| !host_of(machine).is_empty()).unwrap();
    lab.delete_machine(&name_of(&running));
    wait_until_eq(|| (lab.count_with_reason("Ready"), lab.count_with_reason("InstanceTypeUnavailable")), (12, 7));

    lab.delete(CAPI_CLUSTER, "c");
    lab.wait_gone(CAPI_CLUSTER, "c");
    wait_until_eq(|| [MACHINE, CLUSTER, CAPI_MACHINE, TOMBSTONE].map(|kind| lab.list(kind).len()), [0; 4]);
    hosts.iter().for_each(Host::assert_clean);
    assert_eq!(checksums(), before);
}

#[test]
fn a_fallback_type_is_used_when_the_first_does_not_fit() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 5, json!({}));
    let flexible = json!({"instanceType": "big", "instanceTypePreference": ["tiny"]});
    assert_eq!(lab.provision("first", flexible.clone())["spec"]["binding"]["instanceType"], "big");
    let second = lab.provision("second", flexible);
    assert_eq!(second["spec"]["binding"]["instanceType"], "tiny");
    assert_has(&host.xml(&second), "<memory unit='KiB'>65536</memory>");
    lab.add_machine("third", json!({"instanceType": "big"}));
    let waiting = lab.wait_reason(MACHINE, "third", "InstanceTypeUnavailable", "");
    assert_eq!(
        ready_message(&waiting),
        "InstanceTypeUnavailable: big (2 vCPU, 256Mi) fits 0/1 hosts: 1 short of memory"
    );
}

#[test]
fn room_appears_when_a_foreign_vm_stops_or_a_host_is_edited() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 2, json!({}));
    let room = || lab.get(HOST, "a")["status"]["available"].clone();
    wait_until_eq(room, json!([{"instanceType": "big", "count": 0}, {"instanceType": "tiny", "count": 2}]));
    host.add_foreign_domain("stopped-template", 4096);
    host.add_foreign_domain("theirs", 128);
    host.virsh("start theirs");
    wait_until_eq(|| room()[1]["count"].clone(), 0);
    lab.add_machine("m1", json!({}));
    lab.wait_reason(MACHINE, "m1", "InstanceTypeUnavailable", "short of memory");
    host.virsh("destroy theirs");
    lab.wait_ready(MACHINE, "m1");

    lab.patch(HOST, "a", json!({"spec": {"mode": "Cordoned"}}));
    lab.wait_ready(HOST, "a");
    lab.add_machine("m2", json!({"instanceType": "big"}));
    lab.wait_reason(MACHINE, "m2", "NoEligibleHost", "1 cordoned");
    lab.patch(HOST, "a", json!({"spec": {"mode": "Active"}}));
    lab.wait_reason(MACHINE, "m2", "InstanceTypeUnavailable", "short of memory");
    lab.patch(HOST, "a", json!({"spec": {"overcommit": {"memory": "2.5"}}}));
    lab.wait_ready(MACHINE, "m2");
    assert_eq!(host.domains().len(), 4);
}

#[test]
fn zones_selectors_and_each_zones_image_are_honoured() {
    let lab = Lab::with_cluster();
    let (a, b) = (lab.add_host("a", 8, json!({"zone": "z1"})), lab.add_host("b", 4, json!({"zone": "z2"})));
    lab.patch(HOST, "b", json!({"metadata": {"labels": {"rack": "r2"}}}));
    lab.add_machine_with("zoned", json!({}), json!({"failureDomain": "z2"}));
    let zoned = lab.wait_ready(MACHINE, "zoned");
    assert_eq!((host_of(&zoned), &zoned["status"]["failureDomain"]), ("b".into(), &json!("z2")));
    assert_eq!(
        host_of(&lab.provision("selected", json!({"placement": {"hostSelector": {"matchLabels": {"rack": "r2"}}}}))),
        "b"
    );
    assert_eq!(host_of(&lab.provision("roomiest", json!({}))), "a");

    let zones = json!([{"zone": "z2", "source": {"volume": {"name": "other.img"}}}]);
    lab.create(IMAGE, "per-zone", json!({"spec": {"source": {"volume": {"name": "empty.qcow2"}}, "zones": zones}}));
    lab.add_machine_with("staged-late", json!({"image": "per-zone"}), json!({"failureDomain": "z2"}));
    lab.wait_reason(
        MACHINE,
        "staged-late",
        "NoEligibleHost",
        "1 in another zone, 1 without the staged image other.img",
    );
    assert_eq!(
        lab.wait_reason(IMAGE, "per-zone", "Ready", "on b: pool default has no volume other.img")["status"]["readyHosts"],
        "1/2"
    );
    b.virsh("vol-create-as default other.img 8M --format qcow2; pool-refresh default");
    let xml = b.xml(&lab.wait_ready(MACHINE, "staged-late"));
    assert_has(
        &xml.split_whitespace().collect::<String>(),
        "<formattype='qcow2'/><sourcefile='/var/lib/libvirt/images/other.img'/>",
    );
    assert_eq!(a.domains().len(), 1);
}

#[test]
fn a_deployment_spreads_over_hosts_and_required_anti_affinity_waits_for_one() {
    let lab = Lab::with_cluster();
    lab.add_host("a", 16, json!({}));
    lab.add_host("b", 3, json!({}));
    lab.add_deployment("spread", 2, json!({}));
    wait_until_eq(|| hosts_of_machines(&lab), ["a", "b"]);
    lab.add_deployment("apart", 3, json!({"placement": {"antiAffinity": "Required"}}));
    wait_until_eq(|| (lab.count_with_reason("Ready"), lab.count_with_reason("NoEligibleHost")), (4, 1));
    assert_eq!(hosts_of_machines(&lab), ["a", "a", "b", "b"]);
    lab.wait_reason(
        CLUSTER,
        "c",
        "Ready",
        "NoEligibleHost: 1 machine: tiny (1 vCPU, 64Mi) fits 0/2 hosts: 2 ruled out by anti-affinity",
    );
}

#[test]
fn one_libvirt_host_under_two_names_is_refused() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("first", 1, json!({}));
    lab.register("again", &host, 8, json!({"uri": host.uri("tcp")}));
    lab.wait_reason(HOST, "again", "DuplicateHost", "LibvirtHost first");
    assert_eq!(host_of(&lab.provision("m1", json!({}))), "first");
    lab.add_machine("m2", json!({}));
    lab.wait_reason(MACHINE, "m2", "InstanceTypeUnavailable", "1 short of memory, 1 a duplicate of another host");
}

#[test]
fn a_machine_that_keeps_failing_is_cleaned_up_and_placed_elsewhere() {
    let lab = Lab::with_cluster();
    let broken = lab.add_host("broken", 8, json!({"networks": [{"name": "default", "bridge": "nobr0"}]}));
    lab.add_machine("m", json!({}));
    let failing = lab.wait_reason(MACHINE, "m", "ProvisioningFailed", "attempts)");
    assert_has(&ready_message(&failing), "starting the domain: ");
    assert_has(&ready_message(&failing), "nobr0");
    lab.add_host("good", 1, json!({}));
    assert_eq!(host_of(&lab.wait_ready(MACHINE, "m")), "good");
    wait_until_eq(|| lab.list(TOMBSTONE).len(), 0);
    broken.assert_clean();
}
