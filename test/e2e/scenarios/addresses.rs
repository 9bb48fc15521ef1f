//! Addresses, from the real in-cluster IPAM provider and from libvirt.

use crate::harness::*;

fn from_pools(name: &str, pools: &[&str]) -> Value {
    json!({"name": name, "addressesFromPools": pools.iter().map(|pool| pool_ref(pool)).collect::<Vec<_>>()})
}

#[test]
fn interfaces_take_addresses_from_their_own_pools_or_their_hosts() {
    let lab = Lab::with_cluster();
    lab.add_ip_pool("v4", "198.51.100.210", 24, Some("198.51.100.1"));
    lab.add_ip_pool("v6", "2001:db8::210", 64, Some("2001:db8::1"));
    lab.add_ip_pool("rack", "203.0.113.5", 24, None);
    let routes = json!([{"to": "192.0.2.0/24", "via": "203.0.113.1", "metric": 7}]);
    let rack = merged(
        from_pools("rack", &["rack"]),
        json!({"bridge": "br0", "nameservers": ["203.0.113.53"], "searchDomains": ["rack.example"], "routes": routes, "mtu": 1400}),
    );
    let host = lab.add_host("a", 1, json!({"networks": [{"name": "default", "bridge": "br0"}, rack]}));
    let machine = lab.provision(
        "m",
        json!({"interfaces": [from_pools("eth0", &["v4", "v6"]), {"name": "storage", "network": "rack"}]}),
    );
    assert_eq!(ips_of(&machine), ["198.51.100.210", "2001:db8::210", "203.0.113.5"]);

    let ethernets = &host.seed_yaml(&machine, "network-config")["ethernets"];
    assert_eq!(ethernets["eth0"]["addresses"], json!(["198.51.100.210/24", "2001:db8::210/64"]));
    let storage = &ethernets["storage"];
    assert_eq!((&storage["routes"], &storage["mtu"]), (&routes, &json!(1400)));
    assert_eq!(storage["nameservers"], json!({"addresses": ["203.0.113.53"], "search": ["rack.example"]}));

    let claim = name_of(&lab.list(CLAIM)[0]);
    let owner = || lab.get(CLAIM, &claim)["metadata"]["ownerReferences"][0].clone();
    let original = owner();
    assert_eq!(
        (&original["uid"], &original["controller"], &original["blockOwnerDeletion"]),
        (&machine["metadata"]["uid"], &json!(true), &json!(true))
    );
    lab.patch(CLAIM, &claim, json!({"metadata": {"ownerReferences": null}}));
    wait_until_eq(owner, original);
    lab.delete_machine("m");
    wait_until_eq(|| lab.list(CLAIM).len(), 0);
}

#[test]
fn an_exhausted_pool_is_named_and_a_freed_address_is_taken() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 2, json!({}));
    lab.add_ip_pool("one", "2001:db8::210", 64, None);
    let spec = json!({"interfaces": [from_pools("eth0", &["one"])]});
    lab.provision("first", spec.clone());
    lab.add_machine("second", spec);
    lab.wait_reason(MACHINE, "second", "WaitingForIPAddress", "interface eth0: InClusterIPPool one ");
    assert_eq!(host.domains().len(), 1);
    lab.delete_machine("first");
    assert_eq!(ips_of(&lab.wait_ready(MACHINE, "second")), ["2001:db8::210"]);
}

#[test]
fn on_libvirts_nat_network_the_lease_is_found_by_mac() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    lab.add_silent_image(&host);
    lab.register("a", &host, 1, json!({"networks": null}));
    lab.wait_reason(HOST, "a", "NetworkUnavailable", "network default inactive");
    lab.add_machine("m", json!({"image": "silent"}));
    lab.wait_reason(MACHINE, "m", "NoEligibleHost", "1 with network default inactive");
    host.virsh("net-start default");
    lab.wait_reason(HOST, "a", "Ready", "network default is not set to autostart");
    assert_eq!(condition(&lab.get(HOST, "a"), "AutostartEnabled")["status"], "False");
    let mac = text(
        &host.seed_yaml(&lab.wait_ready(MACHINE, "m"), "network-config")["ethernets"]["eth0"]["match"]["macaddress"],
    );
    // The guest only halts, so a real DHCP client asks in the guest's place.
    host.sh(&format!("ip link add guest address {mac} type veth peer name port; ip link set port master virbr0 up; ip link set guest up"));
    host.sh("busybox udhcpc -i guest -s /bin/true -B -f -n -q -t 20 -T 1");
    let leased = host.wait_for_lease();
    wait_until_eq(|| ips_of(&lab.get(MACHINE, "m")), [leased]);
}

#[test]
fn a_vlan_or_a_network_that_the_host_lacks_is_named() {
    let lab = Lab::with_cluster();
    lab.add_host(
        "a",
        1,
        json!({"networks": [{"name": "default", "bridge": "br0"}, {"name": "tagged", "bridge": "br0", "vlan": 42}]}),
    );
    for (network, words) in
        [("tagged", "that needs Open vSwitch, or libvirt 11"), ("unknown", "1 without network unknown")]
    {
        lab.add_machine(network, json!({"interfaces": [{"name": "eth0", "network": network}]}));
        lab.wait_reason(MACHINE, network, "NoEligibleHost", words);
    }
}

#[test]
fn the_ipam_template_takes_its_endpoint_from_a_pool_and_hands_it_to_kube_vip() {
    let lab = Lab::start();
    let host = lab.add_host("a", 1, json!({}));
    lab.add_catalog();
    lab.add_ip_pool("vips", "198.51.100.222", 24, None);
    lab.add_ip_pool("nodes", "198.51.100.230", 24, Some("198.51.100.1"));
    let variables = "LIBVIRT_IMAGE=empty LIBVIRT_CONTROL_PLANE_INSTANCE_TYPE=tiny NODE_IP_POOL=nodes ENDPOINT_IP_POOL=vips NAMESERVER=198.51.100.1";
    lab.apply(&lab.generate(variables, "--flavor ipam"));
    wait_until_eq(|| lab.count_with_reason("Ready"), 1);
    assert_eq!(
        lab.get(CAPI_CLUSTER, "c")["spec"]["controlPlaneEndpoint"],
        json!({"host": "198.51.100.222", "port": 6443})
    );
    let machine = &lab.list(MACHINE)[0];
    assert_eq!(ips_of(machine), ["198.51.100.230"]);

    assert_has(&host.rendered_user_data(machine), "{name: address, value: \"198.51.100.222\"}");

    lab.delete(CAPI_CLUSTER, "c");
    lab.wait_gone(CAPI_CLUSTER, "c");
    wait_until_eq(|| lab.list(CLAIM).len(), 0);
}
