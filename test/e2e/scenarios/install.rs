//! What is installed, and what others are given by it.

use crate::harness::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn manifests_prints_the_install() {
    let objects = |yaml: String| sorted(documents(&yaml).iter().map(Value::to_string));
    let printed = |flags: &[&str]| run(BINARY, &[&["manifests"], flags].concat());
    assert_eq!(objects(printed(&[])), objects(sh(&format!("kubectl kustomize {CHECKOUT}/config/default"))));
    let moved = printed(&["--provider-namespace", "infra"]);
    assert_has(&moved, "namespace: infra\n");
    assert!(!moved.contains(&format!(": {SYSTEM}\n")));
    assert_has(&printed(&["--image", "registry.example/mine:v1"]), "registry.example/mine:v1");
}

#[test]
fn the_managers_pod_meets_the_restricted_level() {
    let admit = |edit: &str| {
        let script = format!(
            "set -o pipefail; kubectl get -n {SYSTEM} deployment capi-libvirt-controller-manager -o json |
             jq '.spec.template | .apiVersion = \"v1\" | .kind = \"Pod\" | .metadata.name = \"p\" | {edit}' |
             kubectl create -n {SYSTEM} --dry-run=server -f -"
        );
        try_run("bash", &["-c", &script], "")
    };
    admit(".").unwrap();
    assert_has(&admit("del(.spec.securityContext)").unwrap_err(), "violates PodSecurity \"restricted");
}

#[test]
fn the_autoscaler_example_may_read_a_template_and_scale_from_zero_and_no_more() {
    let lab = Lab::with_cluster();
    lab.add_host("a", 1, json!({}));
    lab.add_deployment("workers", 0, json!({"instanceType": "big", "instanceTypePreference": ["tiny"]}));
    lab.apply(&sh(&format!("kubectl kustomize {CHECKOUT}/examples/autoscaler")).replace("team-a", &lab.namespace));
    let as_autoscaler = |arguments: &str| {
        let account = format!("system:serviceaccount:{}:demo-autoscaler", lab.namespace);
        try_run("bash", &["-c", &format!("kubectl --as {account} -n {} {arguments}", lab.namespace)], "")
    };
    wait_until_eq(
        || as_autoscaler("get libvirtmachinetemplates -o jsonpath={.items[0].status.capacity}"),
        Ok(json!({"cpu": "1", "memory": "64Mi"}).to_string()),
    );
    as_autoscaler("scale machinedeployment workers --replicas 1").unwrap();
    wait_until_eq(|| lab.count_with_reason("Ready"), 1);
    assert_has(&as_autoscaler("get secrets").unwrap_err(), "forbidden");
}
