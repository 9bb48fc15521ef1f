//! What the manager does in a workload cluster: marks on Nodes, serving certificates, and the CSI driver's objects.

use crate::harness::*;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

fn is_out_of_service(lab: &Lab, node: &str) -> bool {
    lab.get(NODE, node)["spec"]["taints"].to_string().contains(OUT_OF_SERVICE)
}

#[test]
fn a_node_has_its_labels_and_is_out_of_service_only_while_its_vm_is_known_to_be_off() {
    let lab = Lab::with_stand_in();
    let hosts = lab.add_migration_hosts(["a", "b"], plaintext);
    let machine = lab.provision("m", json!({"image": "stamping", "driftPolicy": "Report"}));
    lab.join_node(&machine);
    let label = |name: &str| lab.get(NODE, "node-m")["metadata"]["labels"][name].clone();
    wait_until_eq(|| label("libvirt.infrastructure.cluster.x-k8s.io/host"), "a");
    assert_eq!(label("node.kubernetes.io/instance-type"), "tiny");
    lab.activate("b");
    lab.migrate("m", json!({}));
    wait_until_eq(|| label("libvirt.infrastructure.cluster.x-k8s.io/host"), "b");
    assert!(!is_out_of_service(&lab, "node-m"));

    hosts[1].virsh(&format!("destroy {}", uuid_of(&machine)));
    wait_until_eq(|| is_out_of_service(&lab, "node-m"), true);
    hosts[1].virsh(&format!("start {}", uuid_of(&machine)));
    wait_until_eq(|| is_out_of_service(&lab, "node-m"), false);
}

/// Asks for a serving certificate as `user`, in the name of the Node `m`.
fn request_certificate(name: &str, user: &str, names: &str) {
    sh(&format!(
        "request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /dev/null \
             -subj /O=system:nodes/CN=system:node:m -addext subjectAltName={names} | base64 -w0)
         kubectl --as {user} --as-group system:nodes --as-group system:masters create -f - <<END
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {{name: {name}}}
spec: {{signerName: kubernetes.io/kubelet-serving, usages: [digital signature, server auth], request: $request}}
END"
    ));
}

#[test]
fn a_serving_certificate_is_approved_only_for_its_machines_own_name_and_addresses() {
    let lab = Lab::with_stand_in();
    let host = lab.add_host("a", 2, json!({}));
    lab.add_silent_image(&host);
    lab.add_ip_pool("pool", "198.51.100.220-198.51.100.221", 24, None);
    let [own, other] = ["m", "other"].map(|name| ips_of(&lab.provision(name, addressed_from("pool"))).remove(0));
    let refused = [
        ("a-neighbours-address", "system:node:m", format!("DNS:m,IP:{other}")),
        ("another-name", "system:node:m", format!("DNS:m,DNS:kubernetes.default,IP:{own}")),
        ("another-node", "system:node:other", format!("DNS:m,IP:{own}")),
        ("the-endpoint", "system:node:m", format!("DNS:m,IP:{own},IP:{ENDPOINT}")),
    ];
    for (name, user, names) in &refused {
        request_certificate(name, user, names);
    }
    request_certificate("truthful", "system:node:m", &format!("DNS:m,IP:{own}"));
    lab.patch(CLUSTER, "c", json!({"spec": {"kubeletCertificates": "Approve"}}));
    lab.wait_condition(
        CLUSTER,
        "c",
        "WorkloadServed",
        "InvalidConfiguration",
        &format!("{other} is not an address of m"),
    );
    let requests = lab.list(SIGNING_REQUEST);
    let approved = requests.iter().filter(|request| condition(request, "Approved")["status"] == "True");
    assert_eq!((approved.map(name_of).collect::<Vec<_>>(), requests.len()), (vec!["truthful".to_owned()], 5));
}

#[test]
fn one_switch_deploys_both_halves_of_the_driver_and_the_manager_can_deploy_nothing_else() {
    let lab = Lab::with_stand_in();
    lab.start_manager(&["--csi-image", "example.com/driver:1"]);
    lab.add_host("a", 1, json!({"zone": "z1"}));
    let machine = lab.provision("m", json!({}));
    let namespace = &lab.namespace;
    let parts = || {
        sh(&format!(
            "kubectl get --ignore-not-found -o name -n {namespace} {{deployment,serviceaccount,rolebinding}}/c-libvirt-csi
             kubectl get --ignore-not-found -o name -n kube-system daemonset/libvirt-csi-node configmap/libvirt-csi-zones \
                 storageclass/libvirt csidriver/csi.libvirt.infrastructure.cluster.x-k8s.io"
        ))
    };
    lab.patch(CLUSTER, "c", json!({"spec": {"csiDriver": "Enabled"}}));
    wait_until_eq(|| parts().lines().count(), 7);
    assert_eq!(lab.get(CONFIG_MAP, "libvirt-csi-zones")["data"], json!({uuid_of(&machine): "z1"}));
    assert_has(&sh("kubectl get storageclass"), "libvirt (default)");

    let as_manager = |script: &str| shell_with(&lab.kubeconfig("manager"), script, "").unwrap_err();
    let other = as_manager(&format!("kubectl -n {namespace} create deployment other --image none"));
    assert_has(&other, "only the objects of a CSI driver");
    let patch = json!({"spec": {"template": {"spec": {"serviceAccountName": "default"}}}});
    let deployment = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
    let mut changed = documents(&sh(&format!("kubectl get --raw {deployment}/c-libvirt-csi"))).remove(0);
    json_patch::merge(&mut changed, &merged(patch, json!({"metadata": null})));
    changed["metadata"] = json!({"name": "d-libvirt-csi"});
    assert_has(&as_manager(&format!("echo '{changed}' | kubectl create --raw {deployment} -f -")), "its own account");

    lab.patch(CLUSTER, "c", json!({"spec": {"csiDriver": "Disabled"}}));
    wait_until_eq(parts, "");
}
