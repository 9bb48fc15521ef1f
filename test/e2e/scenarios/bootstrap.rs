//! Bootstrap data of any provider, and Nodes that come without a provider ID.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;

fn provision_with(lab: &Lab, name: &str, format: &str, value: &[u8], spec: Value) -> Value {
    lab.create(
        SECRET,
        name,
        json!({"data": {"value": BASE64_STANDARD.encode(value)}, "stringData": {"format": format}}),
    );
    lab.add_machine_with(name, spec, json!({"bootstrap": {"dataSecretName": name}}));
    lab.wait_ready(MACHINE, name)
}

#[test]
fn user_data_is_passed_on_byte_for_byte() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 2, json!({}));
    let mut random = fastrand::Rng::with_seed(1);
    let binary: Vec<u8> =
        [0x1f, 0x8b].into_iter().chain(std::iter::repeat_with(|| random.u8(..))).take(1_000_000).collect();
    for (name, format, value) in
        [("binary", "cloud-config", &binary[..]), ("talos", "", b"version: v1alpha1\nmachine:\n  type: worker\n")]
    {
        let seed = host.volume(&provision_with(&lab, name, format, value, json!({})), "seed.iso");
        // Talos reads the Rock Ridge names, and Linux may use either.
        for names in ["-R", "-J"] {
            assert_eq!(
                sh(&format!("isoinfo {names} -i {seed} -x /user-data | base64 -w0")),
                BASE64_STANDARD.encode(value)
            );
        }
    }
    lab.create(SECRET, "odd", json!({"stringData": {"value": "x", "format": "kickstart"}}));
    lab.delete_machine("talos");
    lab.add_machine_with("odd", json!({}), json!({"bootstrap": {"dataSecretName": "odd"}}));
    lab.wait_reason(MACHINE, "odd", "InvalidConfiguration", "must be cloud-config or ignition");
}

#[test]
fn ignition_data_goes_through_fw_cfg_and_the_real_ignition_reads_it() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 2, json!({}));
    let config = json!({"ignition": {"version": "3.3.0"}, "storage": {"files": [{"path": "/marker", "contents": {"source": format!("data:,{MARKER}")}}]}}).to_string();
    let machine = provision_with(&lab, "dhcp", "ignition", config.as_bytes(), json!({}));
    assert_eq!(fs::read_to_string(host.volume(&machine, "ignition.json")).unwrap(), config);
    assert_eq!(host.seed_file(&machine, "user-data"), "");
    let qemu = host.sh("ps -C qemu-system-x86_64 -ww -o args=");
    for key in ["opt/com.coreos/config", "opt/org.flatcar-linux/config"] {
        assert_has(&qemu, &format!("-fw_cfg name={key},file=/var/lib/libvirt/images/capi-{}", uuid_of(&machine)));
    }

    lab.add_ip_pool("nodes", "198.51.100.210", 24, Some("198.51.100.1"));
    let machine = provision_with(
        &lab,
        "static",
        "ignition",
        config.as_bytes(),
        json!({"interfaces": [{"name": "eth0", "addressesFromPools": [pool_ref("nodes")]}]}),
    );
    let work = tempfile::TempDir::new_in(env("LAB_DIR")).unwrap();
    // Ignition ends by relabelling for SELinux, which is not here.
    let written = host.sh(&format!(
        "cd {}; export IGNITION_CONFIG_FILE={} IGNITION_SYSTEM_CONFIG_DIR=$PWD/none
         mkdir -p root/etc/selinux tools; echo SELINUXTYPE=none >root/etc/selinux/config; ln -s /bin/true tools/setfiles; PATH=$PWD/tools:$PATH
         for stage in fetch files; do ignition -platform file -stage $stage -root $PWD/root -config-cache $PWD/cache -state-file $PWD/state -neednet $PWD/net -log-to-stdout >&2; done
         cat root/marker root/etc/hostname root/etc/systemd/network/10-eth0.network",
        work.path().display(),
        host.volume(&machine, "ignition.json")
    ));
    assert!(
        written.starts_with(&format!("{MARKER}static\n")) && written.contains("Address=198.51.100.210/24"),
        "{written}"
    );
}

#[test]
fn a_node_gets_its_provider_id_by_system_uuid_and_then_the_host_forgets_the_bootstrap_data() {
    let lab = Lab::with_stand_in();
    let host = lab.add_host("a", 2, json!({}));
    let ignition = format!(r#"{{"ignition": {{"version": "3.3.0"}}, "x": "{MARKER}"}}"#);
    let machines = [
        (lab.provision("m", json!({})), "seed.iso"),
        (provision_with(&lab, "i", "ignition", ignition.as_bytes(), json!({})), "ignition.json"),
    ];
    lab.create(NODE, "stranger", json!({"status": {"nodeInfo": {"systemUUID": uuid::Uuid::new_v4()}}}));
    for (machine, file) in &machines {
        let path = host.volume(machine, file);
        let holds_secret = || String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(MARKER);
        let kept = || {
            (
                sh(&format!("stat -c '%i %s' {path}")),
                host.seed_file(machine, "meta-data"),
                host.seed_file(machine, "network-config"),
            )
        };
        let before = kept();
        assert!(holds_secret());
        lab.join_node(machine);
        wait_until_eq(holds_secret, false);
        assert_eq!(kept(), before);
    }
    assert_eq!(lab.get(NODE, "stranger")["spec"]["providerID"], Value::Null);
    pipe("cloud-init", &["schema", "--config-file", "/dev/stdin"], &host.seed_file(&machines[0].0, "user-data"));
}

#[test]
fn a_kubeconfig_with_a_plugin_is_refused_and_not_run() {
    let lab = Lab::with_cluster();
    lab.add_host("a", 1, json!({}));
    let proof = lab_path("plugin-ran");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [proof]});
    let config = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("https://{}", free_address())}}], "users": [{"name": "u", "user": {"exec": exec}}],
    });
    // Unlabelled, so that Cluster API itself does not read it.
    lab.create(SECRET, "c-kubeconfig", json!({"stringData": {"value": config.to_string()}}));
    lab.provision("m", json!({}));
    let message = || text(&condition(&lab.get(CLUSTER, "c"), "KubeconfigAccepted")["message"]);
    wait_until_eq(
        message,
        "InvalidConfiguration: Secret c-kubeconfig is not used: it has an exec or auth-provider plugin",
    );
    assert!(!proof.exists());
}
