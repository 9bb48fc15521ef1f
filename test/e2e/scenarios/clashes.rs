//! Two VMs never start with one address on one network.

use crate::harness::*;

#[test]
fn a_second_machine_with_the_same_address_waits_unless_its_network_is_another() {
    let lab = Lab::with_cluster();
    let networks = json!([{"name": "default", "bridge": "br0"}, {"name": "apart", "bridge": "apart0"}]);
    let hosts = ["a", "b"].map(|name| lab.add_host(name, 4, json!({"zone": name, "networks": networks})));
    hosts[0].sh("ip link add apart0 up type bridge");
    lab.stage_boot_sector(&hosts, "silent", &[0xfa, 0xf4, 0xeb, 0xfd]);
    for pool in ["one", "two", "three"] {
        lab.add_ip_pool(pool, "198.51.100.100-198.51.100.101", 24, None);
    }
    let add = |name: &str, spec: Value, zone: &str| lab.add_machine_with(name, spec, json!({"failureDomain": zone}));
    add("first", addressed_from("one"), "a");
    assert_eq!(ips_of(&lab.wait_ready(MACHINE, "first")), ["198.51.100.100"]);

    let mut apart = addressed_from("three");
    apart["interfaces"][0]["network"] = json!("apart");
    add("apart", apart, "a");
    assert_eq!(ips_of(&lab.wait_ready(MACHINE, "apart")), ["198.51.100.100"]);

    add("second", addressed_from("two"), "b");
    lab.mend("WaitingForIPAddress", "198.51.100.100, which machine first already has", |fix| {
        assert_eq!(hosts[1].domains().len(), 0);
        fix.editing(r#".spec.excludedAddresses = ["198.51.100.100"]"#).run();
    });
    assert_eq!(ips_of(&lab.wait_ready(MACHINE, "second")), ["198.51.100.101"]);

    // Of a machine's two addresses, the fix is for the one that is in use on its own network.
    lab.add_ip_pool("free", "198.51.100.110-198.51.100.111", 24, None);
    lab.add_ip_pool("free-apart", "198.51.100.110-198.51.100.111", 24, None);
    let mut elsewhere = addressed_from("free-apart");
    elsewhere["interfaces"][0]["network"] = json!("apart");
    add("elsewhere", elsewhere, "a");
    assert_eq!(ips_of(&lab.wait_ready(MACHINE, "elsewhere")), ["198.51.100.110"]);
    lab.add_ip_pool("taken", "198.51.100.101-198.51.100.102", 24, None);
    let mut third = addressed_from("free");
    third["interfaces"][0]["addressesFromPools"] = json!([pool_ref("free"), pool_ref("taken")]);
    add("third", third, "b");
    lab.mend("WaitingForIPAddress", "198.51.100.101, which machine second already has", |fix| {
        fix.editing(r#".spec.excludedAddresses = ["198.51.100.101"]"#).run();
    });
    let third = lab.wait_ready(MACHINE, "third");
    assert_eq!(ips_of(&third), ["198.51.100.110", "198.51.100.102"]);
    assert_eq!(third["status"]["clash"], Value::Null);

    add("lost", json!({}), "rack2");
    lab.wait_reason(MACHINE, "lost", "NoEligibleHost", "no host has the zone rack2, only a, b");
}

#[test]
fn a_second_cluster_with_the_same_endpoint_is_named_by_plan_and_waits() {
    let (lab, other) = (Lab::start(), Lab::without_manager());
    let networks = json!([{"name": "default", "bridge": "br0"}, {"name": "apart", "bridge": "apart0"}]);
    let host = lab.add_host("a", 4, json!({"networks": networks}));
    host.sh("ip link add apart0 up type bridge");
    lab.add_catalog();
    other.apply(&other.generate(TINY, ""));
    wait_until_eq(|| other.count_with_reason("Ready"), 1);

    let plan = |variables: &str| lab.cli_with("plan -f -", &lab.generate(&format!("{TINY} {variables}"), ""));
    assert_has(&plan("").exits(1), &format!("{}/c has the endpoint {ENDPOINT}:6443 too", other.namespace));
    assert_has(&plan("CONTROL_PLANE_ENDPOINT_HOST=198.51.100.305").exits(1), "is no IPv4 address");
    assert_has(&plan("CONTROL_PLANE_ENDPOINT_HOST=198.51.100.205:6443").exits(1), "has a port");
    plan("LIBVIRT_NETWORK=apart").exits(0);

    lab.apply(&lab.generate_named("apart", &format!("{TINY} LIBVIRT_NETWORK=apart"), ""));
    lab.apply(&lab.generate(TINY, ""));
    let words = format!("a cluster of another namespace already has the endpoint {ENDPOINT}:6443");
    lab.wait_reason(CLUSTER, "c", "Ready", &words);
    wait_until_eq(|| lab.count_with_reason("Ready"), 1);
    lab.mend("WaitingForEndpoint", &words, |fix| {
        assert_eq!(host.domains().len(), 2);
        fix.run();
    });
}
