//! Scaling, rolling and remediation by Cluster API's real controllers, on real domains and a stand-in workload cluster.

use crate::harness::*;

fn add_image(lab: &Lab, name: &str, hosts: &[Host]) {
    for host in hosts {
        host.virsh(&format!("vol-create-as default {name}.qcow2 8M --format qcow2; pool-refresh default"));
    }
    lab.create(IMAGE, name, json!({"spec": {"source": {"volume": {"name": format!("{name}.qcow2")}}}}));
}

fn add_template(lab: &Lab, name: &str, image: &str) -> Value {
    lab.create(TEMPLATE, name, json!({"spec": {"template": {"spec": {"instanceType": "tiny", "image": image}}}}));
    json!({"spec": {"infrastructureRef": {"name": name}}})
}

fn control_plane_zones(machines: &[Value]) -> Vec<String> {
    sorted(machines.iter().filter(|each| is_control_plane(each)).map(|each| text(&each["status"]["failureDomain"])))
}

#[test]
fn a_cluster_scales_over_three_zones_rolls_onto_a_new_image_and_is_remediated() {
    let lab = Lab::start();
    let hosts = ["a", "b", "c"].map(|name| lab.add_host(name, 4, json!({"zone": name})));
    lab.add_catalog();
    lab.apply_on_stand_in(&lab.generate(TINY, "--worker-machine-count 1"));
    lab.settle(2, |_| true);
    lab.patch(CONTROL_PLANE, "c-control-plane", json!({"spec": {"replicas": 3}}));
    lab.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"replicas": 2}}));
    assert_eq!(control_plane_zones(&lab.settle(5, |_| true)), ["a", "b", "c"]);

    add_image(&lab, "next", &hosts);
    let next = add_template(&lab, "next", "next");
    lab.patch(CONTROL_PLANE, "c-control-plane", json!({"spec": {"machineTemplate": next}}));
    lab.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"template": next}}));
    let rolled = lab.settle(5, |machine| machine["spec"]["image"] == "next");
    assert_eq!(control_plane_zones(&rolled), ["a", "b", "c"]);
    assert_domains_are(&hosts, &rolled);
    let victim = rolled.iter().find(|machine| !is_control_plane(machine)).unwrap();
    let host = hosts.iter().find(|host| host.name == host_of(victim)).unwrap();
    assert_has(&host.xml(victim), "next.qcow2");

    host.virsh(&format!("destroy {0}; undefine {0}", uuid_of(victim)));
    lab.wait_reason(MACHINE, &name_of(victim), "DomainMissing", "");
    // What the node controller would say, and long enough ago for the shipped health check.
    let silent =
        json!({"type": "Ready", "status": "Unknown", "reason": "Silent", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    lab.patch_status(NODE, &name_of(victim), json!({"conditions": [silent]}));
    assert_domains_are(&hosts, &lab.settle(5, |machine| uuid_of(machine) != uuid_of(victim)));
    assert!(host.volumes().iter().all(|volume| !volume.contains(&uuid_of(victim))));

    lab.patch(CONTROL_PLANE, "c-control-plane", json!({"spec": {"replicas": 1}}));
    lab.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"replicas": 0}}));
    assert_domains_are(&hosts, &lab.settle(1, |_| true));
}

#[test]
fn a_surge_that_cannot_fit_suggests_max_surge_0_which_finishes_while_others_wait() {
    let lab = Lab::start();
    let hosts = [lab.add_host("a", 3, json!({}))];
    lab.add_catalog();
    lab.apply_on_stand_in(&lab.generate(TINY, "--worker-machine-count 2"));
    lab.settle(3, |_| true);
    lab.create(SECRET, "bootstrap", json!({"stringData": {"value": "#cloud-config\n"}}));
    lab.add_machine("older", json!({}));
    let waiting = lab.wait_reason(MACHINE, "older", "InstanceTypeUnavailable", "");
    assert!(!ready_message(&waiting).contains("maxSurge"));

    add_image(&lab, "next", &hosts);
    lab.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"template": add_template(&lab, "next", "next")}}));
    lab.wait_reason(CLUSTER, "c", "Ready", "maxSurge: 0");
    let surge = lab.list(MACHINE).into_iter().find(|machine| machine["spec"]["image"] == "next").unwrap();
    assert_has(&ready_message(&surge), "maxSurge: 0");

    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    lab.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"rollout": {"strategy": strategy}}}));
    lab.play_until(&lab, "two new workers", |machines| {
        let is_new = |each: &&Value| each["spec"]["image"] == "next" && condition(each, "Ready")["status"] == "True";
        machines.len() == 4 && machines.iter().filter(is_new).count() == 2
    });
    assert_eq!(host_of(&lab.wait_reason(MACHINE, "older", "InstanceTypeUnavailable", "")), "");
    assert_eq!(hosts[0].domains().len(), 3);
}

#[test]
fn a_changed_variable_of_the_cluster_class_rolls_the_machines() {
    let lab = Lab::start();
    let other = json!({"networks": [{"name": "default", "bridge": "br0"}, {"name": "other", "bridge": "br0"}]});
    let hosts = ["a", "b"].map(|name| lab.add_host(name, 8, merged(other.clone(), json!({"zone": name}))));
    lab.add_catalog();
    lab.apply_on_stand_in(&lab.generate(TINY, "--flavor topology --worker-machine-count 1"));
    let first = lab.settle(2, |_| true);
    let set = |values: Value| {
        let variables = values.as_object().unwrap().iter().map(|(name, value)| json!({"name": name, "value": value}));
        lab.patch(CAPI_CLUSTER, "c", json!({"spec": {"topology": {"variables": variables.collect::<Vec<_>>()}}}));
    };

    let bigger = json!({"image": "empty", "controlPlaneInstanceType": "tiny", "workerInstanceType": "big"});
    set(bigger.clone());
    let kept = |machine: &Value| first.iter().any(|old| uuid_of(old) == uuid_of(machine));
    lab.settle(
        2,
        |machine| if is_control_plane(machine) { kept(machine) } else { machine["spec"]["instanceType"] == "big" },
    );

    let zone = if control_plane_zones(&first) == ["a"] { "b" } else { "a" };
    add_image(&lab, "next", &hosts);
    set(merged(bigger, json!({"image": "next", "network": "other", "controlPlaneZones": [zone]})));
    let last =
        lab.settle(2, |each| each["spec"]["image"] == "next" && each["spec"]["interfaces"][0]["network"] == "other");
    assert_eq!(control_plane_zones(&last), [zone]);
    assert_domains_are(&hosts, &last);

    let edit = json!({"spec": {"template": {"spec": {"image": "next"}}}});
    assert_has(&lab.try_patch(TEMPLATE, "libvirt", edit, false).unwrap_err(), "under a new name");
}
