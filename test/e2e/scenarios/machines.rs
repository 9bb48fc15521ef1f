//! One machine's life on a real host.

use crate::harness::proxy::{LOOK_UP_DOMAIN, Proxy};
use crate::harness::*;

#[test]
fn a_machine_is_a_linked_clone_with_a_seed_and_cluster_api_sees_it() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 1, json!({"zone": "12"}));
    let machine = lab.provision("web", json!({"rootDisk": {"size": "1.5Gi"}}));
    let (uuid, xml) = (uuid_of(&machine), host.xml(&machine));
    let provider_id = format!("libvirt://{uuid}");
    wait_until_eq(|| lab.get(CAPI_MACHINE, "web")["spec"]["providerID"].clone(), json!(provider_id));
    assert_eq!(machine["status"]["addresses"], json!([{"type": "Hostname", "address": "web"}]));
    assert_eq!(host.virsh("list --name --autostart --state-running"), format!("{}_web_{}", lab.namespace, &uuid[..8]));
    assert_has(
        &xml,
        &format!(
            "namespace=\"{}\" name=\"web\" managementCluster=\"{}\"",
            lab.namespace,
            text(&lab.get(NAMESPACE, "kube-system")["metadata"]["uid"])
        ),
    );
    assert_valid_domain(&xml);

    let disk: Value =
        serde_json::from_str(&run("qemu-img", &["info", "-U", "--output=json", &host.volume(&machine, "root.qcow2")]))
            .unwrap();
    assert_eq!(disk["virtual-size"], 1536 << 20);
    assert_eq!(
        (&disk["backing-filename"], &disk["backing-filename-format"]),
        (&json!("/var/lib/libvirt/images/empty.qcow2"), &json!("qcow2"))
    );

    assert_has(&run("isoinfo", &["-d", "-i", &host.volume(&machine, "seed.iso")]), "Volume id: cidata");
    assert_eq!(host.seed_file(&machine, "user-data"), format!("#cloud-config\nruncmd: [echo {MARKER}]\n"));
    let meta_data = json!({
        "instance-id": uuid, "local-hostname": "web", "local_hostname": "web", "provider_id": provider_id,
        "zone": "12", "host": "a", "instance_type": "tiny", "control_plane_endpoint_host": ENDPOINT,
        "provider-id": provider_id, "instance-type": "tiny",
    });
    assert_eq!(host.seed_yaml(&machine, "meta-data"), meta_data);
    let eth0 = &host.seed_yaml(&machine, "network-config")["ethernets"]["eth0"];
    assert_has(&xml, &format!("<mac address='{}'/>", text(&eth0["match"]["macaddress"])));
    assert_eq!(eth0["dhcp4"], true);
    assert!(!lab.manager(|manager| manager.log() + &manager.metrics()).contains(MARKER));
}

#[test]
fn each_wait_has_its_reason_and_clears_by_itself() {
    let lab = Lab::start();
    lab.add_machine_with("m", json!({"instanceType": "tyny"}), json!({"bootstrap": {"dataSecretName": "late"}}));
    lab.wait_reason(MACHINE, "m", "WaitingForClusterInfrastructure", "");
    lab.add_catalog();
    lab.add_cluster(json!({}));
    lab.wait_reason(MACHINE, "m", "InstanceTypeNotFound", "the nearest names are tiny");
    lab.delete(IMAGE, "empty");
    lab.create(TYPE, "tyny", json!({"spec": {"cpu": 1, "memory": "64Mi"}}));
    lab.wait_reason(MACHINE, "m", "ImageNotFound", "none is defined yet");
    lab.create(IMAGE, "empty", json!({"spec": {"source": {"volume": {"name": "empty.qcow2"}}}}));
    lab.wait_reason(MACHINE, "m", "NoEligibleHost", "no LibvirtHost is registered");
    let host = lab.add_host("a", 1, json!({}));
    lab.wait_reason(MACHINE, "m", "WaitingForBootstrapData", "Secret late does not exist");
    host.assert_clean();
    lab.create(SECRET, "late", json!({"stringData": {"value": "#cloud-config\n"}}));
    lab.wait_ready(MACHINE, "m");
}

#[test]
fn a_stopped_domain_is_started_and_a_deleted_one_is_never_rebuilt() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 1, json!({}));
    let uuid = uuid_of(&lab.provision("m", json!({"driftPolicy": "Report"})));
    host.virsh(&format!("destroy {uuid}"));
    lab.wait_reason(MACHINE, "m", "DomainNotRunning", "it was forced off");
    lab.patch(MACHINE, "m", json!({"spec": {"driftPolicy": "Repair"}}));
    lab.wait_ready(MACHINE, "m");
    assert_eq!(host.running(), [uuid.as_str()]);

    host.virsh(&format!("undefine {uuid}; destroy {uuid}"));
    lab.wait_reason(MACHINE, "m", "DomainMissing", "never rebuilt");
    lab.kill_manager();
    lab.patch_status(MACHINE, "m", Value::Null);
    lab.start_manager(&[]);
    lab.wait_reason(MACHINE, "m", "DomainMissing", "never rebuilt");
    assert!(host.domains().is_empty());
    lab.delete_machine("m");
    host.assert_clean();
}

#[test]
fn deletion_copes_with_snapshots_checkpoints_and_a_managed_save() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 2, json!({}));
    let uuids = ["saved", "tracked"].map(|name| uuid_of(&lab.provision(name, json!({"driftPolicy": "Report"}))));
    host.virsh(&format!(
        "snapshot-create-as {0} before; managedsave {0}; checkpoint-create-as {1} first",
        uuids[0], uuids[1]
    ));
    let leftovers = || host.sh("find /var/lib/libvirt/qemu/{save,snapshot,checkpoint} -type f");
    assert_eq!(leftovers().lines().count(), 3);
    lab.delete_machine("saved");
    lab.delete_machine("tracked");
    host.assert_clean();
    assert_eq!(leftovers(), "");
}

#[test]
fn deletion_waits_for_a_host_that_is_off_and_for_a_pool_that_is_inactive() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 2, json!({}));
    let survivor = uuid_of(&lab.provision("survivor", json!({})));
    lab.provision("m", json!({}));
    host.lab("stop");
    lab.wait_reason(MACHINE, "m", "HostUnreachable", "LibvirtHost a");
    assert_eq!(
        condition(&lab.wait_reason(CLUSTER, "c", "Ready", "HostUnreachable: 2 machines"), "Ready")["status"],
        "True"
    );
    lab.begin_deleting("m");
    lab.wait_reason(MACHINE, "m", "Deleting", "waiting for the host");

    lab.kill_manager();
    host.lab("start");
    wait_until_eq(|| host.running().len(), 2);
    host.virsh("pool-destroy default");
    lab.start_manager(&[]);
    lab.wait_reason(MACHINE, "m", "Deleting", "not active");
    lab.wait_reason(HOST, "a", "StoragePoolUnavailable", "pool default inactive");
    host.virsh("pool-start default");
    lab.wait_gone(MACHINE, "m");
    assert_eq!((host.running(), host.volumes().len()), (vec![survivor], 2));
}

#[test]
fn deleting_everything_at_once_leaves_nothing() {
    let lab = Lab::with_cluster();
    let host = lab.add_ssh_host("a", json!({}));
    lab.provision("m", json!({}));
    lab.create(MACHINE, "never-had-a-vm", json!({"spec": {"instanceType": "tiny", "image": "empty"}}));
    lab.wait_reason(MACHINE, "never-had-a-vm", "WaitingForClusterInfrastructure", "no Machine owns");
    let all = [
        (CREDENTIALS, "a"),
        (HOST, "a"),
        (IMAGE, "empty"),
        (TYPE, "tiny"),
        (SECRET, "bootstrap"),
        (CLUSTER, "c"),
        (CAPI_CLUSTER, "c"),
        (MACHINE, "m"),
        (MACHINE, "never-had-a-vm"),
    ];
    lab.kill_manager();
    all.iter().for_each(|(kind, name)| lab.delete(*kind, name));
    lab.start_manager(&[]);
    all.iter().for_each(|(kind, name)| lab.wait_gone(*kind, name));
    host.assert_clean();
}

#[test]
fn status_is_rebuilt_and_a_copy_adopts_the_domain_without_restarting_it() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 1, json!({}));
    let original = lab.provision("m", json!({}));
    let (uuid, boot) = (uuid_of(&original), host.virsh("list --id"));
    let metadata = format!("metadata {uuid} https://infrastructure.cluster.x-k8s.io/libvirt/v1");
    let stamp = format!("<machine namespace=\"{}\" name=\"m\" managementCluster=\"elsewhere\"/>", lab.namespace);
    host.virsh(&format!("{metadata} --live --config --key capi --set '{stamp}'"));
    lab.wait_reason(MACHINE, "m", "DomainConflict", "another management cluster");
    lab.delete_machine("m");
    assert_eq!((host.virsh("list --id"), host.volumes().len()), (boot.clone(), 2));

    lab.create(
        MACHINE,
        "m",
        json!({"metadata": {"annotations": original["metadata"]["annotations"]}, "spec": original["spec"]}),
    );
    let copy = lab.wait_ready(MACHINE, "m");
    for field in ["initialization", "addresses", "failureDomain"] {
        assert_eq!(copy["status"][field], original["status"][field]);
    }
    assert!(!host.virsh(&metadata).contains("elsewhere"));
    assert_eq!(host.virsh("list --id"), boot);
}

#[test]
fn at_rest_and_over_a_restart_nothing_is_written_and_no_machine_is_polled() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    let proxy = Proxy::before(&host);
    lab.register("a", &host, 2, json!({"uri": proxy.uri}));
    lab.add_ip_pool("nodes", "198.51.100.210-198.51.100.219", 24, None);
    (0..3).for_each(|index| {
        lab.add_machine(
            &format!("m{index}"),
            json!({"interfaces": [{"name": "eth0", "addressesFromPools": [pool_ref("nodes")]}]}),
        )
    });
    wait_until_eq(|| (lab.count_with_reason("Ready"), lab.count_with_reason("InstanceTypeUnavailable")), (2, 1));
    lab.wait_reason(CLUSTER, "c", "Ready", "1 machine waits");
    wait_until_eq(|| lab.get(HOST, "a")["status"]["machines"].clone(), 2);
    wait_until_eq(|| lab.get(IMAGE, "empty")["status"]["readyHosts"].clone(), "1/1");
    ["m0", "m1", "m2"].iter().filter(|name| !host_of(&lab.get(MACHINE, name)).is_empty()).for_each(|name| {
        lab.wait_condition(MACHINE, name, "Bootstrapped", "NoBootableDisk", "");
    });
    lab.wait_condition(CLUSTER, "c", "EndpointReachable", "WaitingForControlPlane", "");
    proxy.wait_for_resync();
    let (writes, changes, lookups) = (lab.api_writes().len(), proxy.changes(), proxy.count(LOOK_UP_DOMAIN));
    proxy.wait_for_resync();
    assert_eq!(proxy.count(LOOK_UP_DOMAIN), lookups);
    assert!(lookups > 0);
    lab.start_manager(&[]);
    proxy.wait_for_resync();
    proxy.wait_for_resync();
    assert_eq!((&lab.api_writes()[writes..], proxy.changes()), (&[][..], changes));
    assert!(writes > 0);
}
