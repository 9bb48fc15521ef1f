//! What Cluster API asks of a provider.

use crate::harness::*;

#[test]
fn a_cluster_is_ready_once_its_endpoint_is_known_and_lists_its_zones() {
    let lab = Lab::start();
    lab.add_cluster(json!({"controlPlaneEndpoint": null, "controlPlaneZones": ["z1", "z3"], "hostSelector": {"matchExpressions": [{"key": "spare", "operator": "DoesNotExist"}]}}));
    assert_eq!(lab.wait_reason(CLUSTER, "c", "WaitingForEndpoint", "")["status"]["initialization"], Value::Null);
    lab.patch(CAPI_CLUSTER, "c", json!({"spec": {"controlPlaneEndpoint": {"host": "api.example", "port": 443}}}));
    assert_eq!(lab.wait_ready(CLUSTER, "c")["status"]["failureDomains"], Value::Null);
    wait_until_eq(|| lab.get(CAPI_CLUSTER, "c")["status"]["initialization"]["infrastructureProvisioned"].clone(), true);

    for (name, zone) in [("a", "z1"), ("b", "z2"), ("c", "z3")] {
        lab.add_host(name, 1, json!({"zone": zone}));
    }
    let offered = || {
        let domains = lab.get(CAPI_CLUSTER, "c")["status"]["failureDomains"].as_array().cloned().unwrap_or_default();
        domains
            .iter()
            .map(|domain| format!("{}={}", text(&domain["name"]), domain["controlPlane"]))
            .collect::<Vec<_>>()
            .join(" ")
    };
    wait_until_eq(offered, "z1=true z2=false z3=true");
    lab.patch(HOST, "a", json!({"spec": {"mode": "Cordoned"}}));
    wait_until_eq(offered, "z1=false z2=false z3=true");
    lab.patch(HOST, "c", json!({"metadata": {"labels": {"spare": "yes"}}}));
    wait_until_eq(offered, "z1=true z2=false");
}

#[test]
fn a_template_publishes_the_least_that_a_node_will_have() {
    let lab = Lab::start();
    let spec = json!({"instanceType": "gpu", "instanceTypePreference": ["wide"], "image": "arm"});
    lab.create(TEMPLATE, "t", json!({"spec": {"template": {"metadata": {"labels": {"a": "b"}}, "spec": spec}}}));
    lab.create(IMAGE, "arm", json!({"spec": {"source": {"volume": {"name": "x"}}, "architecture": "arm64"}}));
    lab.create(TYPE, "gpu", json!({"spec": {"cpu": 4, "memory": "16Gi", "devices": [{"name": "l4", "count": 2, "resourceName": "nvidia.com/gpu"}]}}));
    let status =
        |capacity| json!({"capacity": capacity, "nodeInfo": {"architecture": "arm64", "operatingSystem": "linux"}});
    wait_until_eq(
        || lab.get(TEMPLATE, "t")["status"].clone(),
        status(json!({"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": "2"})),
    );
    lab.create(TYPE, "wide", json!({"spec": {"cpu": 8, "memory": "8192Mi"}}));
    wait_until_eq(|| lab.get(TEMPLATE, "t")["status"].clone(), status(json!({"cpu": "4", "memory": "8Gi"})));
    assert_eq!(lab.get(TEMPLATE, "t")["spec"]["template"]["metadata"]["labels"]["a"], "b");
    lab.wait_ready(TYPE, "wide");
}

#[test]
fn nothing_changes_on_a_host_while_paused_deletion_included() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 3, json!({}));
    let doomed = uuid_of(&lab.provision("doomed", json!({})));
    let paused = |kind, name| condition(&lab.get(kind, name), "Paused")["reason"].clone();
    assert_eq!(paused(MACHINE, "doomed"), "NotPaused");
    lab.patch(MACHINE, "doomed", json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}));
    lab.begin_deleting("doomed");
    wait_until_eq(|| paused(MACHINE, "doomed"), "Paused");
    let moved = uuid_of(&lab.provision("moved", json!({})));
    lab.patch(
        MACHINE,
        "moved",
        json!({"metadata": {"annotations": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}}}),
    );
    lab.delete(MACHINE, "moved");
    // A whole life of another machine gives the two above every chance to be acted on.
    lab.provision("witness", json!({}));
    lab.delete_machine("witness");
    assert!(host.running().contains(&doomed) && host.running().contains(&moved));

    lab.patch(CAPI_CLUSTER, "c", json!({"spec": {"paused": true}}));
    wait_until_eq(|| paused(CLUSTER, "c"), "Paused");
    lab.patch(MACHINE, "doomed", json!({"metadata": {"annotations": null}}));
    lab.start_manager(&[]);
    lab.patch(HOST, "a", json!({"spec": {"zone": "seen-after-the-restart"}}));
    lab.wait_ready(HOST, "a");
    assert_eq!((paused(MACHINE, "doomed"), host.running().len()), (json!("Paused"), 2));
    lab.patch(CAPI_CLUSTER, "c", json!({"spec": {"paused": false}}));
    lab.wait_gone(MACHINE, "doomed");
    assert_eq!(host.running(), [moved]);
}

#[test]
fn an_externally_managed_cluster_is_left_alone_and_its_machines_are_made() {
    let lab = Lab::without_manager();
    lab.add_catalog();
    lab.add_cluster(json!({}));
    lab.patch(CLUSTER, "c", json!({"metadata": {"annotations": {"cluster.x-k8s.io/managed-by": "someone"}}}));
    lab.patch_status(CLUSTER, "c", json!({"initialization": {"provisioned": true}}));
    lab.start_manager(&[]);
    lab.add_host("a", 1, json!({}));
    lab.provision("m", json!({}));
    let cluster = lab.get(CLUSTER, "c");
    assert_eq!(
        (&cluster["metadata"]["finalizers"], &cluster["status"]),
        (&Value::Null, &json!({"initialization": {"provisioned": true}}))
    );
}

#[test]
fn the_namespace_and_watch_filter_flags_narrow_what_is_reconciled() {
    let lab = Lab::without_manager();
    let elsewhere = Lab::without_manager();
    let machine =
        |labels: Value| json!({"metadata": {"labels": labels}, "spec": {"instanceType": "tiny", "image": "empty"}});
    let ours = json!({"cluster.x-k8s.io/watch-filter": "ours"});
    elsewhere.create(MACHINE, "a", machine(ours.clone()));
    lab.create(MACHINE, "a", machine(json!({})));
    lab.create(MACHINE, "b", machine(ours));
    lab.start_manager(&["--namespace", &lab.namespace, "--watch-filter", "ours"]);
    lab.wait_reason(MACHINE, "b", "WaitingForClusterInfrastructure", "");
    for ignored in [lab.get(MACHINE, "a"), elsewhere.get(MACHINE, "a")] {
        assert_eq!((&ignored["metadata"]["finalizers"], &ignored["status"]), (&Value::Null, &Value::Null));
    }
}
