//! The main job: the shipped template becomes a Kubernetes cluster, on guests that really boot.

use std::time::Duration;

use crate::harness::*;

const BOOT: Duration = Duration::from_secs(1800);

#[test]
fn the_shipped_template_becomes_a_cluster_that_runs_a_pod_and_leaves_nothing() {
    let lab = Lab::without_manager();
    lab.start_manager(&["--leader-elect"]);
    let hosts = ["a", "b"].map(|name| {
        lab.add_ssh_host(name, json!({"zone": format!("zone-{name}"), "capacity": {"cpu": 2, "memory": "5Gi"}}))
    });
    let golden = sh("sha256sum <\"$LAB_GOLDEN_IMAGE\"");
    lab.add_shipped_instance_types();
    lab.create(IMAGE, "golden", json!({"spec": {"source": {"volume": {"name": "golden.qcow2"}}, "kubernetesVersion": env("LAB_KUBERNETES_VERSION")}}));
    let generated = lab
        .generate(&format!("CONTROL_PLANE_ENDPOINT_HOST={ENDPOINT} LIBVIRT_IMAGE=golden"), "--worker-machine-count 1");
    lab.apply(&pipe(&env("LAB"), &["overlay"], &generated));

    wait_up_to(BOOT, "two Machines with Ready Nodes", || {
        let ready =
            lab.list(CAPI_MACHINE).iter().filter(|machine| condition(machine, "NodeReady")["status"] == "True").count();
        if ready == 2 {
            Ok(())
        } else {
            Err(json!(lab.list(CAPI_MACHINE).iter().map(ready_message).collect::<Vec<_>>()).to_string())
        }
    });
    let kubeconfig = lab_path("workload.kubeconfig").display().to_string();
    sh(&format!("clusterctl get kubeconfig c --namespace {} >{kubeconfig}", lab.namespace));
    let kubectl = |command: &str| {
        wait_up_to(BOOT, command, || {
            try_run("bash", &["-c", &format!("kubectl --kubeconfig {kubeconfig} {command}")], "")
        })
    };

    let mut machines = lab.list(MACHINE);
    machines.sort_by_key(|machine| machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_null());
    let [control_plane, worker] = &machines[..] else { panic!("{machines:?}") };
    assert_ne!(host_of(control_plane), host_of(worker));
    let host = |machine: &Value| hosts.iter().find(|host| host.name == host_of(machine)).unwrap();
    for machine in &machines {
        let name = name_of(machine);
        assert_eq!(lab.get(CAPI_MACHINE, &name)["status"]["nodeRef"]["name"], name);
        let node: Value = serde_json::from_str(&kubectl(&format!("get node {name} -o json"))).unwrap();
        assert_eq!(node["spec"]["providerID"], machine["spec"]["providerID"]);
        assert_eq!(node["status"]["nodeInfo"]["systemUUID"], uuid_of(machine));
        assert_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], format!("zone-{}", host_of(machine)));
        let mac = text(&host(machine).seed_yaml(machine, "network-config")["ethernets"]["eth0"]["match"]["macaddress"]);
        let leased = sh(&format!("awk '$2 == \"{mac}\" {{print $3}}' \"$LAB_DIR/dhcp.leases\""));
        wait_until_eq(|| ips_of(&lab.get(MACHINE, &name)), [leased]);
        wait_until_eq(|| host(machine).seed_file(machine, "user-data").contains("kubeadm"), false);
    }
    let kube_vip = host(control_plane).in_guest(control_plane, "cat /etc/kubernetes/kube-vip.yaml").unwrap();
    assert_has(&kube_vip, &format!("{{name: address, value: \"{ENDPOINT}\"}}"));
    assert_has(&kube_vip, "path: /etc/kubernetes/super-admin.conf");

    kubectl("run probe --image lab.invalid/pause:3.10.1 --image-pull-policy Never");
    kubectl("wait --for=condition=Ready pod/probe --timeout=60s");
    assert_eq!(kubectl("get pod probe -o jsonpath={.spec.nodeName}"), name_of(worker));

    lab.delete(CAPI_CLUSTER, "c");
    wait_up_to(BOOT, "the Cluster to go", || {
        if lab.list(CAPI_CLUSTER).is_empty() { Ok(()) } else { Err(lab.list(CAPI_CLUSTER)[0]["status"].to_string()) }
    });
    wait_until_eq(|| [MACHINE, CLUSTER, TEMPLATE, CAPI_MACHINE, TOMBSTONE].map(|kind| lab.list(kind).len()), [0; 5]);
    for host in &hosts {
        host.assert_clean();
        assert_eq!(host.sh("sha256sum </var/lib/libvirt/images/golden.qcow2"), golden);
    }
}
