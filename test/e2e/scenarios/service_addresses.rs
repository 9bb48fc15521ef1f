//! Addresses for Services of type LoadBalancer. The management API server stands in for the workload cluster's.

use crate::harness::*;

const ANNOTATION: &str = "kube-vip.io/loadbalancerIPs";
const POOL: &str = "198.51.100.240-198.51.100.243";

fn add_service(lab: &Lab, name: &str, annotations: Value) {
    let spec = json!({"type": "LoadBalancer", "ports": [{"port": 80}]});
    lab.create(SERVICE, name, json!({"metadata": {"annotations": annotations}, "spec": spec}));
}

/// Waits until the Service reports an address of the pool, and has kube-vip announce just that.
#[track_caller]
fn address_of(lab: &Lab, name: &str) -> String {
    wait_for("the Service's address", || {
        let service = lab.get(SERVICE, name);
        let address = text(&service["status"]["loadBalancer"]["ingress"][0]["ip"]);
        let is_given =
            address.starts_with("198.51.100.24") && service["metadata"]["annotations"][ANNOTATION] == address;
        if is_given { Ok(address) } else { Err(service.to_string()) }
    })
}

#[test]
fn a_service_gets_its_own_address_keeps_it_and_gives_it_back() {
    let lab = Lab::with_stand_in();
    lab.add_ip_pool("services", POOL, 24, None);
    let balancer = json!({"addressesFromPools": [pool_ref("services")], "maxServices": 2});
    add_service(&lab, "web", json!({}));
    lab.patch(CLUSTER, "c", json!({"spec": {"loadBalancer": balancer}}));
    let web = address_of(&lab, "web");

    lab.kill_manager();
    add_service(&lab, "thief", json!({ANNOTATION: web}));
    add_service(&lab, "third", json!({ANNOTATION: ENDPOINT}));
    lab.start_manager(&[]);
    lab.wait_condition(CLUSTER, "c", "WorkloadServed", "InvalidConfiguration", "loadBalancer.maxServices is 2");
    assert_ne!(address_of(&lab, "thief"), web);
    assert_eq!((address_of(&lab, "web"), lab.list(CLAIM).len()), (web, 2));
    assert_eq!(lab.get(SERVICE, "third")["metadata"]["annotations"][ANNOTATION], Value::Null);

    lab.delete(SERVICE, "thief");
    lab.patch(SERVICE, "web", json!({"spec": {"type": "ClusterIP"}}));
    address_of(&lab, "third");
    wait_until_eq(|| lab.list(CLAIM).len(), 1);
    assert_eq!(lab.get(SERVICE, "web")["metadata"]["annotations"][ANNOTATION], Value::Null);
    lab.delete(CAPI_CLUSTER, "c");
    wait_until_eq(|| lab.list(CLAIM).len(), 0);
}

mod long {
    use super::*;

    #[test]
    fn a_service_keeps_its_address_across_a_clusterctl_move() {
        let source = Lab::start();
        source.add_host("a", 2, json!({}));
        source.add_catalog();
        source.add_ip_pool("services", POOL, 24, None);
        source.apply_on_stand_in(&source.generate(&format!("{TINY} LIBVIRT_SERVICE_IP_POOL=services"), ""));
        source.settle(1, |_| true);
        // With the pool's first address free, a new claim would not get the same one by chance.
        for name in ["first", "web"] {
            add_service(&source, name, json!({}));
            address_of(&source, name);
        }
        let web = address_of(&source, "web");
        source.delete(SERVICE, "first");
        wait_until_eq(|| source.list(CLAIM).len(), 1);

        let target = source.second_cluster();
        source.move_to(&target);
        source.patch(SERVICE, "web", json!({"metadata": {"annotations": {ANNOTATION: null}}}));
        assert_eq!(address_of(&source, "web"), web);
        assert_eq!((source.list(CLAIM).len(), target.list(CLAIM).len()), (0, 1));
        source.delete(SERVICE, "web");
        wait_until_eq(|| target.list(CLAIM).len(), 0);
    }
}
