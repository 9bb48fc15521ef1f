//! `clusterctl move`, `upgrade` and `delete`.

use crate::harness::*;

fn fleet(lab: &Lab) -> Vec<Value> {
    let named = [(HOST, "a"), (TYPE, "tiny"), (IMAGE, "empty"), (IMAGE, "private")];
    let secrets = ["a", "pull"].map(|name| lab.get(CREDENTIALS, name)["data"].clone());
    named.iter().map(|(kind, name)| lab.get(*kind, name)["spec"].clone()).chain(secrets).collect()
}

fn identities(lab: &Lab) -> Vec<(String, String, Vec<String>)> {
    let ready = lab.list(MACHINE).into_iter().filter(|machine| condition(machine, "Ready")["status"] == "True");
    ready.map(|machine| (name_of(&machine), uuid_of(&machine), ips_of(&machine))).collect()
}

#[test]
fn a_cluster_moves_there_and_back_and_through_a_directory_and_no_domain_notices() {
    let (source, neighbour) = (Lab::start(), Lab::without_manager());
    let host = source.add_ssh_host("a", json!({"capacity": {"cpu": 16, "memory": "2Gi"}}));
    source.add_catalog();
    source.create(CREDENTIALS, "pull", json!({"stringData": {"username": "u", "password": "p"}}));
    let private =
        json!({"url": "https://127.0.0.1:1/os", "checksum": "0".repeat(64), "credentialsRef": {"name": "pull"}});
    source.create(IMAGE, "private", json!({"spec": {"source": {"http": private}}}));
    source.create(QUOTA, "q", json!({"spec": {"hard": {"machines": 9}}}));
    source.add_ip_pool("pool", "198.51.100.220-198.51.100.229", 24, Some("198.51.100.1"));
    let variables = format!("{TINY} NODE_IP_POOL=pool ENDPOINT_IP_POOL=pool NAMESERVER=198.51.100.1");
    source.apply_on_stand_in(&source.generate(&variables, "--flavor ipam --worker-machine-count 1"));
    neighbour.add_cluster(json!({}));
    neighbour.provision("stays", json!({}));
    source.settle(2, |_| true);
    let target = source.second_cluster();
    // A domain's ID changes whenever it starts.
    let (machines, catalog, boots) = (identities(&source), fleet(&source), host.virsh("list --all --id"));
    let arrive = |lab: &Lab| {
        wait_until_eq(|| identities(lab), machines.clone());
        source.play_until(lab, "Ready Machines", |_| lab.has_ready_machines(2));
        wait_until_eq(|| lab.get(QUOTA, "q")["status"]["used"]["machines"].clone(), "2");
        assert_eq!(
            (fleet(&source), fleet(&target), host.virsh("list --all --id")),
            (catalog.clone(), catalog.clone(), boots.clone())
        );
    };

    target.kill_manager();
    source.move_to(&target);
    // Until the target adopts them, the domains carry the source's name, and it has no machine for them.
    neighbour.provision("new", json!({}));
    neighbour.delete_machine("new");
    source.start_manager(&[]);
    source.patch(HOST, "a", json!({"spec": {"shutdownGraceSeconds": 1}}));
    let status = source.wait_ready(HOST, "a")["status"].take();
    source.patch(HOST, "a", json!({"spec": {"shutdownGraceSeconds": null}}));
    assert_eq!((source.list(MACHINE).len(), &status["orphans"]), (0, &Value::Null));
    assert_eq!(status["handedOver"], json!(sorted(machines.iter().map(|(_, uuid, _)| uuid))));
    target.start_manager(&[]);
    arrive(&target);
    target.move_to(&source);
    arrive(&source);

    let directory = tempfile::tempdir().unwrap();
    let folder = directory.path().display();
    source.clusterctl(&format!("move --namespace {} --to-directory {folder}", source.namespace));
    source.patch(CAPI_CLUSTER, "c", json!({"spec": {"paused": true}}));
    sh(&format!("clusterctl move --from-directory {folder} --to-kubeconfig {} 2>&1", target.kubeconfig("admin")));
    arrive(&target);

    target.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"replicas": 2}}));
    let scaled = source.play_until(&target, "another worker", |_| target.has_ready_machines(3));
    assert_eq!(scaled.iter().flat_map(ips_of).collect::<std::collections::BTreeSet<_>>().len(), 3);
    target.delete(CAPI_CLUSTER, "c");
    target.wait_gone(CAPI_CLUSTER, "c");
    assert_eq!((host.running(), host.volumes().len()), (vec![uuid_of(&neighbour.wait_ready(MACHINE, "stays"))], 2));
}

#[test]
fn deleting_a_host_in_any_way_leaves_its_secret() {
    let lab = Lab::start();
    let host = lab.boot_host("a");
    lab.create(CREDENTIALS, "key", json!({"stringData": host.ssh_credentials()}));
    let marks =
        || ["ownerReferences", "finalizers"].map(|field| !lab.get(CREDENTIALS, "key")["metadata"][field].is_null());
    for (cascade, has_manager) in [("background", true), ("foreground", true), ("foreground", false)] {
        lab.register("a", &host, 1, json!({"uri": host.uri("ssh"), "credentialsRef": {"name": "key"}}));
        let uid = lab.wait_ready(HOST, "a")["metadata"]["uid"].clone();
        wait_until_eq(marks, [true; 2]);
        // Owned by the host alone, so that its end shows that the garbage collector has been by.
        let owner = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "LibvirtHost", "name": "a", "uid": uid});
        lab.create(SECRET, "witness", json!({"metadata": {"ownerReferences": [owner]}}));
        if !has_manager {
            lab.kill_manager();
            lab.patch(HOST, "a", json!({"metadata": {"finalizers": null}}));
        }
        sh(&format!("kubectl delete libvirthost a --cascade={cascade}"));
        lab.wait_gone(SECRET, "witness");
        lab.start_manager(&[]);
        wait_until_eq(marks, [false; 2]);
        let metadata = lab.get(CREDENTIALS, "key")["metadata"].clone();
        assert_eq!((&metadata["name"], &metadata["deletionTimestamp"]), (&json!("key"), &Value::Null));
    }
}

#[test]
fn an_upgrade_and_a_delete_of_the_provider_disturb_no_vm() {
    let first = Lab::without_manager();
    let lab = first.second_cluster();
    lab.create(NAMESPACE, &lab.namespace, json!({}));
    lab.add_catalog();
    lab.add_cluster(json!({}));
    let host = lab.add_ssh_host("a", json!({}));
    lab.provision("m", json!({}));
    let state = || (host.virsh("list --all --id"), host.volumes(), lab.get(MACHINE, "m")["spec"].clone());
    let before = state();
    let kubectl = |arguments: &str| sh(&format!("kubectl --kubeconfig {} {arguments}", lab.kubeconfig("admin")));
    let works_again = |name: &str| {
        let token = kubectl(&format!("create token capi-libvirt-controller-manager --namespace {SYSTEM}"));
        run(
            "kubectl",
            &["--kubeconfig", &lab.kubeconfig("manager"), "config", "set-credentials", "lab", "--token", &token],
        );
        lab.start_manager(&[]);
        lab.provision(name, json!({}));
        lab.delete_machine(name);
        lab.wait_ready(MACHINE, "m");
        assert_eq!(state(), before);
    };

    // In a repository of its own, so that no other scenario meets the later version.
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().display();
    sh(&format!(
        "cp -r \"$LAB_DIR/repository\" {root} && cd {root}/repository/infrastructure-libvirt && cp -r v0.1.0 v0.1.99
         sed -i 's/capi-libvirt:v0.1.0/capi-libvirt:v0.1.99/' v0.1.99/infrastructure-components.yaml
         sed \"s|$LAB_DIR/repository|{root}/repository|\" \"$XDG_CONFIG_HOME/cluster-api/clusterctl.yaml\" >{root}/config.yaml"
    ));
    // clusterctl probes for cert-manager in this namespace, and takes it for missing while the last probe's still ends.
    let wait_for_last_probe = || lab.wait_gone(NAMESPACE, "cert-manager-test");
    let clusterctl = |arguments: &str| {
        wait_for_last_probe();
        lab.clusterctl(&format!("{arguments} --config {root}/config.yaml"))
    };
    let follow = |fix: Fix| {
        wait_for_last_probe();
        fix.run();
    };
    assert_has(&clusterctl("upgrade plan"), "v0.1.99");
    clusterctl("upgrade apply --infrastructure libvirt:v0.1.99");
    assert_has(&kubectl(&format!("get deployments --namespace {SYSTEM} -o wide")), "capi-libvirt:v0.1.99");
    works_again("after-the-upgrade");

    clusterctl("delete --infrastructure libvirt");
    let kinds = "deployments,roles,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings";
    assert_eq!(kubectl(&format!("get {kinds} -A -l cluster.x-k8s.io/provider=infrastructure-libvirt -o name")), "");
    assert_eq!(state(), before);
    clusterctl("init --infrastructure libvirt:v0.1.99");
    works_again("after-the-delete");

    kubectl("delete crd libvirtquotas.infrastructure.cluster.x-k8s.io");
    lab.mend("CRDsMissing", "LibvirtQuota", follow);
    kubectl("delete clusterrolebinding capi-libvirt-system-manager");
    lab.mend("RBACIncomplete", "", follow);
    works_again("after-the-fixes");
}
