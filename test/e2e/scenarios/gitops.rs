//! The folder in `examples/gitops`, as a GitOps tool treats it.

use crate::harness::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/gitops");

#[test]
fn the_examples_cluster_is_the_default_template() {
    let generated = sh(
        "CONTROL_PLANE_ENDPOINT_HOST=192.0.2.10 LIBVIRT_IMAGE=k8s-1.34 clusterctl generate cluster demo \
        --target-namespace team-a --kubernetes-version v1.34.3 --control-plane-machine-count 3 --worker-machine-count 2",
    );
    assert_eq!(documents(&std::fs::read_to_string(format!("{EXAMPLE}/cluster.yaml")).unwrap()), documents(&generated));
}

#[test]
fn the_folder_converges_in_any_order_stays_in_sync_and_leaves_nothing() {
    let lab = Lab::start();
    let hosts = ["host-a", "host-b"].map(|name| lab.boot_host(name));
    let edits = format!(
        "s/team-a/{}/; s/k8s-1.34.qcow2/empty.qcow2/; s/4Gi}}/64Mi}}/; s/: KVM/: {}/; s/192.0.2.10/{ENDPOINT}/; \
         s|qemu.*host-a.*|{}|; s|qemu.*host-b.*|{}|",
        lab.namespace,
        env("LAB_VIRTUALIZATION"),
        hosts[0].uri("ssh"),
        hosts[1].uri("ssh")
    );
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display().to_string();
    sh(&format!("cp {EXAMPLE}/* {path} && sed -i '{edits}' {path}/*"));
    let known_hosts = hosts.each_ref().map(|host| text(&host.ssh_credentials()["known_hosts"])).concat();
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "fleet", "namespace": SYSTEM},
        "stringData": {"ssh-privatekey": credential("ssh-privatekey"), "known_hosts": known_hosts},
    });
    std::fs::write(folder.path().join("secret.yaml"), secret.to_string()).unwrap();
    let objects = documents(&sh(&format!("for file in {path}/*; do echo ---; cat $file; echo; done")));

    let converge = |order: &[Value]| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": order}).to_string();
        pipe("kubectl", &["apply", "--server-side", "-f", "-"], &list);
        // The other machines wait for a first control plane, which an empty disk never becomes.
        wait_until_eq(|| (lab.count_with_reason("Ready"), lab.count_with_reason("WaitingForBootstrapData")), (1, 2));
        for kind in [HOST, IMAGE, TYPE, QUOTA, CLUSTER] {
            for name in lab.list(kind).iter().map(name_of) {
                let generation = lab.wait_ready(kind, &name)["metadata"]["generation"].take();
                wait_until_eq(|| lab.get(kind, &name)["status"]["observedGeneration"].take(), generation);
            }
        }
        // kubectl reads each object twice, and also shows a status that Cluster API has written in between.
        wait_for("an empty diff", || try_run("kubectl", &["diff", "--server-side", "-f", &path], ""));
        run("kubectl", &["apply", "--server-side", "-f", &path]);
    };
    let mut shuffled = objects.clone();
    fastrand::Rng::with_seed(5).shuffle(&mut shuffled);
    converge(&shuffled);
    run("kubectl", &["delete", "namespace", &lab.namespace, "--timeout=120s"]);
    hosts.iter().for_each(Host::assert_clean);

    run("kubectl", &["delete", "--ignore-not-found", "-f", &path]);
    converge(&objects);
    run("kubectl", &["delete", "--timeout=120s", "-f", &path]);
    hosts.iter().for_each(Host::assert_clean);
    assert_eq!(lab.list(TOMBSTONE).len(), 0);
}
