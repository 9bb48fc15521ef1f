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
        "QuotaExceeded: 6 machines: tiny (1 vCPU, 64Mi) would pass LibvirtQuota team's limit on machines (4)",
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
    assert_eq!((open.running(), open.volumes().len()), (vec![uuid_of(&victim)], 3));
}

#[test]
fn a_tenant_can_make_a_cluster_and_cannot_touch_the_fleet_or_its_quota() {
    let lab = Lab::without_manager();
    let namespace = &lab.namespace;
    sh(&format!(
        "kubectl create rolebinding tenant --namespace {namespace} --clusterrole capi-libvirt-system-tenant --user {namespace}
         kubectl create clusterrolebinding {namespace} --clusterrole capi-libvirt-system-catalog-reader --user {namespace}"
    ));
    let as_tenant = |command: &str, input: &str| {
        try_run("bash", &["-c", &format!("kubectl --as {namespace} --namespace {namespace} {command}")], input)
    };
    as_tenant("apply -f -", &lab.generate(&format!("CONTROL_PLANE_ENDPOINT_HOST={ENDPOINT} LIBVIRT_IMAGE=os"), ""))
        .unwrap();
    as_tenant("get libvirtimages,libvirtinstancetypes,libvirtquotas", "").unwrap();
    for forbidden in [
        "get libvirthosts",
        "patch libvirtquotas",
        "create libvirtimages",
        "patch libvirtmachines --subresource status",
        "delete libvirttombstones",
        "get secrets --namespace capi-libvirt-system",
    ] {
        assert!(
            as_tenant(&format!("auth can-i {forbidden}"), "").is_err_and(|answer| answer.starts_with("no")),
            "{forbidden}"
        );
    }
}
