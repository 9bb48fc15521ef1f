//! What keeps one namespace from taking another's share.

use crate::harness::*;

#[test]
fn hosts_pools_networks_and_devices_admit_only_their_namespaces() {
    let lab = Lab::with_cluster();
    let only = |label: &str| json!({"names": ["someone-else"], "selector": {"matchLabels": {label: "yes"}}});
    lab.add_host(
        "a",
        1,
        json!({
            "allowedNamespaces": only("host"),
            "storagePools": [{"name": "default", "pool": "default", "allowedNamespaces": only("pool")}],
            "networks": [{"name": "default", "bridge": "br0", "allowedNamespaces": only("network")}],
            "devices": [{"name": "l4", "units": [{"pciAddresses": ["fff0:65:00.0"]}], "allowedNamespaces": {}}],
        }),
    );
    lab.create(TYPE, "gpu", json!({"spec": {"cpu": 1, "memory": "64Mi", "devices": [{"name": "l4"}]}}));
    lab.add_machine("m", json!({}));
    assert_eq!(lab.wait_ready(CLUSTER, "c")["status"]["failureDomains"], Value::Null);
    for (label, words) in
        [("host", "1 closed to this namespace"), ("pool", "pool default closed"), ("network", "network default closed")]
    {
        lab.wait_reason(MACHINE, "m", "NoEligibleHost", words);
        lab.patch(NAMESPACE, &lab.namespace, json!({"metadata": {"labels": {label: "yes"}}}));
    }
    lab.wait_ready(MACHINE, "m");
    lab.add_machine("gpu", json!({"instanceType": "gpu"}));
    lab.wait_reason(MACHINE, "gpu", "NoEligibleHost", "device l4 closed to this namespace");
}

#[test]
fn a_quota_is_exact_under_a_burst() {
    let lab = Lab::with_cluster();
    let hosts = ["a", "b"].map(|name| lab.add_host(name, 10, json!({})));
    lab.create(QUOTA, "team", json!({"spec": {"hard": {"memory": "200Mi", "machines": 4, "storage": "1Ti"}}}));
    lab.kill_manager();
    (0..10).for_each(|index| lab.add_machine(&format!("m{index}"), json!({})));
    lab.start_manager(&[]);
    let counts = || {
        (
            lab.count_with_reason("Ready"),
            lab.count_with_reason("QuotaExceeded"),
            hosts.iter().map(|host| host.domains().len()).sum::<usize>(),
        )
    };
    wait_until_eq(counts, (3, 7, 3));
    wait_until_eq(
        || lab.get(QUOTA, "team")["status"]["used"].clone(),
        json!({"memory": "192Mi", "machines": "3", "storage": "60Gi"}),
    );
    lab.patch(QUOTA, "team", json!({"spec": {"hard": {"memory": "1Gi"}}}));
    wait_until_eq(counts, (4, 6, 4));
    lab.wait_reason(
        CLUSTER,
        "c",
        "Ready",
        "QuotaExceeded: 6 machines: tiny (1 vCPU, 64Mi) exceeds LibvirtQuota team's limit on machines (4) by asking for 1 more",
    );
}

#[test]
fn a_forged_binding_gets_neither_a_closed_host_nor_anothers_vm() {
    let lab = Lab::with_cluster();
    let (open, closed) =
        (lab.add_host("open", 1, json!({})), lab.add_host("closed", 8, json!({"allowedNamespaces": {}})));
    let victim = lab.provision("victim", json!({}));
    lab.add_machine(
        "pinned",
        json!({"binding": {"host": "closed", "uuid": uuid::Uuid::new_v4(), "instanceType": "tiny"}}),
    );
    lab.wait_reason(MACHINE, "pinned", "NoEligibleHost", "closed to this namespace");
    let mut complete =
        merged(victim["spec"]["binding"].clone(), json!({"host": "closed", "uuid": uuid::Uuid::new_v4()}));
    complete["resolved"]["hostUUID"] = lab.get(HOST, "closed")["status"]["hostUUID"].clone();
    lab.add_machine("complete", json!({"binding": complete}));
    lab.wait_reason(MACHINE, "complete", "InstanceTypeUnavailable", "closed to this namespace");
    closed.assert_clean();

    lab.add_machine("thief", victim["spec"].clone());
    lab.wait_reason(MACHINE, "thief", "DomainConflict", "left alone");
    lab.delete_machine("thief");
    assert_eq!((open.running(), open.volumes().len()), (vec![uuid_of(&victim)], 2));
}

/// As a restore would write it: with its binding and its provider ID, and no status.
fn recreate(lab: &Lab, name: &str, metadata: &Value, binding: &Value) {
    let spec = json!({"binding": binding, "providerID": format!("libvirt://{}", text(&binding["uuid"]))});
    lab.create(MACHINE, name, json!({"metadata": metadata, "spec": machine_spec(spec)}));
}

#[test]
fn a_forged_provider_id_gets_no_room_past_a_quota_and_takes_none_from_others() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 8, json!({}));
    lab.create(QUOTA, "team", json!({"spec": {"hard": {"memory": "64Mi"}}}));
    let owner = lab.add_idle_owner("m", json!({}));
    lab.add_owned_machine("m", &owner, json!({}));
    let machine = lab.wait_ready(MACHINE, "m");
    let allocated = || lab.get(HOST, "a")["status"]["allocated"]["memory"].clone();
    let drop_the_object = || {
        lab.kill_manager();
        lab.patch(MACHINE, "m", json!({"metadata": {"finalizers": null}}));
        lab.delete(MACHINE, "m");
        lab.start_manager(&[]);
    };

    drop_the_object();
    lab.add_machine("second", json!({}));
    lab.wait_reason(MACHINE, "second", "QuotaExceeded", "memory");
    for memory in ["16Mi", "256Mi"] {
        let mut binding = machine["spec"]["binding"].clone();
        binding["resolved"]["memory"] = json!(memory);
        host.virsh(&format!("destroy {}", uuid_of(&machine)));
        recreate(&lab, "m", &owner, &binding);
        lab.wait_ready(MACHINE, "m");
        assert_has(&host.xml(&machine), "<memory unit='KiB'>65536</memory>");
        let used = if memory == "16Mi" { "64Mi" } else { memory };
        wait_until_eq(
            || (lab.get(QUOTA, "team")["status"]["used"]["memory"].clone(), allocated()),
            (json!(used), json!("64Mi")),
        );
        drop_the_object();
    }

    let mut hog = merged(machine["spec"]["binding"].clone(), json!({"uuid": uuid::Uuid::new_v4()}));
    hog["resolved"]["memory"] = json!("1Ti");
    recreate(&lab, "hog", &owner, &hog);
    lab.wait_reason(MACHINE, "hog", "DomainMissing", "");
    lab.wait_reason(QUOTA, "team", "QuotaExceeded", "memory");
    wait_until_eq(allocated, json!("64Mi"));
    assert_eq!(host.domains(), [uuid_of(&machine)]);
}

#[test]
fn bindings_to_made_up_hosts_leave_a_bounded_number_of_tombstones() {
    let lab = Lab::with_cluster();
    lab.add_host("a", 1, json!({}));
    let mut binding = lab.provision("real", json!({}))["spec"]["binding"].clone();
    for index in 0..99 {
        let (uuid, namespace) = (uuid::Uuid::new_v4(), &lab.namespace);
        let spec = json!({"host": "b", "hostUUID": uuid, "uuid": uuid, "machineNamespace": namespace, "machineName": "m", "pools": ["p"]});
        lab.create(TOMBSTONE, &format!("t{index}"), json!({"spec": spec}));
    }
    binding["resolved"]["hostUUID"] = json!(uuid::Uuid::new_v4());
    for (name, reason) in [("last", "InstanceTypeUnavailable"), ("over", "ProvisioningFailed")] {
        binding["uuid"] = json!(uuid::Uuid::new_v4());
        lab.add_machine(name, json!({"binding": binding}));
        lab.wait_reason(MACHINE, name, reason, "");
        assert_eq!(lab.list(TOMBSTONE).len(), 100);
    }
    assert_has(&ready_message(&lab.get(MACHINE, "over")), "for hosts that are not registered");
}

#[test]
fn no_name_or_field_changes_the_structure_of_a_definition_a_seed_or_a_path() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 2, json!({}));
    let interface = |extra| json!({"interfaces": [merged(json!({"name": "eth0"}), extra)]});
    for odd in ["a'/><x y='", "a\"\n- b: c", "../a", "$(a)", "a;b", "{{ a }}", "a\0"] {
        for spec in [
            json!({"image": odd}),
            json!({"instanceType": odd}),
            json!({"rootDisk": {"storagePool": odd}}),
            json!({"dataDisks": [{"name": odd, "size": "1Gi"}]}),
            interface(json!({"name": odd})),
            interface(json!({"network": odd})),
            interface(json!({"nameservers": [odd]})),
            interface(json!({"searchDomains": [odd]})),
            interface(json!({"routes": [{"to": odd, "via": "198.51.100.1"}]})),
            interface(json!({"routes": [{"to": "203.0.113.0/24", "via": odd}]})),
        ] {
            assert!(lab.try_create(MACHINE, "odd", json!({"spec": machine_spec(spec.clone())})).is_err(), "{spec}");
        }
    }

    // What admission cannot refuse: the longest name, a name that YAML reads as a number, and Cluster API's own fields.
    let endpoint = "a\"\n'<b>: {{ c }}";
    lab.patch(CAPI_CLUSTER, "c", json!({"spec": {"controlPlaneEndpoint": {"host": endpoint, "port": 1}}}));
    let owner = lab.add_idle_owner("o", json!({}));
    for name in ["1e3".to_owned(), format!("{}x", "a.".repeat(126))] {
        let metadata = merged(owner.clone(), json!({"annotations": {"note": endpoint}}));
        lab.add_owned_machine(&name, &metadata, json!({}));
        let machine = lab.wait_ready(MACHINE, &name);
        assert_valid_domain(&host.xml(&machine));
        let meta_data = host.seed_yaml(&machine, "meta-data");
        assert_eq!(meta_data["control_plane_endpoint_host"], endpoint);
        assert_eq!(meta_data["local-hostname"], machine["status"]["addresses"][0]["address"]);
    }
    assert_eq!(host.volumes().len(), 4);
}
