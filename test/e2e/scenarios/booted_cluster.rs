//! The main job: the shipped template becomes a Kubernetes cluster, on guests that really boot.

use crate::harness::*;

#[test]
fn the_shipped_template_becomes_a_cluster_that_runs_a_pod_and_leaves_nothing() {
    let lab = Lab::without_manager();
    lab.start_manager(&["--leader-elect"]);
    let hosts = ["a", "b"].map(|name| {
        lab.add_ssh_host(name, json!({"zone": format!("zone-{name}"), "capacity": {"cpu": 2, "memory": "5Gi"}}))
    });
    let golden = sh("cksum <\"$LAB_GOLDEN_IMAGE\"");
    let workload = lab.boot_cluster();

    let mut machines = lab.list(MACHINE);
    machines.sort_by_key(|machine| machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_null());
    let [control_plane, worker] = &machines[..] else { panic!("{machines:?}") };
    assert_ne!(host_of(control_plane), host_of(worker));
    let host = |machine: &Value| hosts.iter().find(|host| host.name == host_of(machine)).unwrap();
    for machine in &machines {
        let name = name_of(machine);
        assert_eq!(lab.get(CAPI_MACHINE, &name)["status"]["nodeRef"]["name"], name);
        let node: Value = serde_json::from_str(&workload.kubectl(&format!("get node {name} -o json"))).unwrap();
        assert_eq!(node["spec"]["providerID"], machine["spec"]["providerID"]);
        assert_eq!(node["status"]["nodeInfo"]["systemUUID"], uuid_of(machine));
        assert_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], format!("zone-{}", host_of(machine)));
        let mac = text(&host(machine).seed_yaml(machine, "network-config")["ethernets"]["eth0"]["match"]["macaddress"]);
        let leased = sh(&format!("awk '$2 == \"{mac}\" {{print $3}}' \"$LAB_DIR/dhcp.leases\""));
        wait_until_eq(|| ips_of(&lab.get(MACHINE, &name)), [leased]);
        wait_until_eq(|| host(machine).seed_file(machine, "user-data").contains("kubeadm"), false);
    }
    for machine in &machines {
        let name = name_of(machine);
        lab.wait_event(&name, "Normal Bootstrapped");
        let events = lab.events_of(&name);
        assert!(!events.concat().contains("Warning"), "{events:?}");
    }
    lab.wait_healthy();
    let kube_vip = host(control_plane).in_guest(control_plane, "cat /etc/kubernetes/kube-vip.yaml").unwrap();
    assert_has(&kube_vip, &format!("{{name: address, value: \"{ENDPOINT}\"}}"));
    assert_has(&kube_vip, "path: /etc/kubernetes/super-admin.conf");

    workload.kubectl("run probe --image lab.invalid/pause:3.10.1 --image-pull-policy Never");
    workload.kubectl("wait --for=condition=Ready pod/probe --timeout=60s");
    assert_eq!(workload.kubectl("get pod probe -o jsonpath={.spec.nodeName}"), name_of(worker));

    lab.delete_booted_cluster();
    wait_until_eq(|| [MACHINE, CLUSTER, TEMPLATE, CAPI_MACHINE, TOMBSTONE].map(|kind| lab.list(kind).len()), [0; 5]);
    for host in &hosts {
        host.assert_clean();
        assert_eq!(host.sh("cksum </var/lib/libvirt/images/golden.qcow2"), golden);
    }
}
