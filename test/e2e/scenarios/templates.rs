//! The shipped flavors, through the real webhooks and the real bootstrap provider, as far as a seed.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

use crate::harness::*;

const FLAVORS: [&str; 6] = ["", "ipam", "external-endpoint", "cloud-image", "flatcar", "topology"];

fn endpoint_of(flavor: &str) -> String {
    format!("198.51.100.{}", 201 + FLAVORS.iter().position(|each| *each == flavor).unwrap())
}

#[test]
fn every_flavor_needs_few_variables_and_gives_its_first_machine_what_it_should() {
    let lab = Lab::start();
    let host = lab.add_host("a", 6, json!({"zone": "z1"}));
    lab.add_catalog();
    lab.add_ip_pool("pool", "198.51.100.220-198.51.100.229", 24, Some("198.51.100.1"));
    let variables = format!("{TINY} NODE_IP_POOL=pool ENDPOINT_IP_POOL=pool NAMESERVER=198.51.100.1");
    let shipped = sh("ls \"$LAB_DIR\"/repository/infrastructure-libvirt/v0.1.0/cluster-template*");
    assert_eq!(shipped.lines().count(), FLAVORS.len());
    for flavor in FLAVORS {
        let listed = lab.generate("", &format!("--flavor '{flavor}' --list-variables"));
        let (required, optional) = listed.split_once("Optional Variables").unwrap();
        assert!(required.matches("  - ").count() <= 4 && optional.matches("  - ").count() <= 27, "{listed}");
        let flags = format!("--flavor '{flavor}' --worker-machine-count 1");
        let variables = format!("{variables} CONTROL_PLANE_ENDPOINT_HOST={}", endpoint_of(flavor));
        lab.apply(&lab.generate_named(&format!("c{flavor}"), &variables, &flags));
    }
    wait_until_eq(|| lab.count_with_reason("Ready"), FLAVORS.len());
    for flavor in FLAVORS {
        let checks =
            lab.list(HEALTH_CHECK).into_iter().filter(|each| each["spec"]["clusterName"] == format!("c{flavor}"));
        let timeouts: Vec<_> = checks.map(|each| each["spec"]["checks"]["nodeStartupTimeoutSeconds"].clone()).collect();
        assert!(!timeouts.is_empty() && timeouts.iter().all(|seconds| seconds == 3600), "{flavor}: {timeouts:?}");
    }

    let machine = |flavor: &str| {
        let is_it = |each: &Value| each["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] == format!("c{flavor}");
        lab.list(MACHINE).into_iter().find(|each| is_control_plane(each) && is_it(each)).unwrap()
    };
    let mut last_commands = BTreeSet::new();
    for flavor in FLAVORS.into_iter().filter(|flavor| *flavor != "flatcar") {
        let user_data = &documents(&host.rendered_user_data(&machine(flavor)))[0];
        last_commands.insert(text(user_data["runcmd"].as_array().unwrap().last().unwrap()));
    }
    let workers = sh(&format!("kubectl -n {} get kubeadmconfigtemplates -o json", lab.namespace));
    for worker in documents(&workers)[0]["items"].as_array().unwrap() {
        let commands = worker["spec"]["template"]["spec"]["postKubeadmCommands"].as_array().unwrap();
        last_commands.insert(text(commands.last().unwrap()));
    }
    let last_commands = Vec::from_iter(last_commands);
    let [last_command] = &last_commands[..] else { panic!("{last_commands:?}") };
    let run_last_command = || host.sh(&format!("({last_command}) || echo failed"));
    assert_eq!(run_last_command(), "kubeadm has not succeeded\nfailed");
    host.sh("mkdir /run/cluster-api; touch /run/cluster-api/bootstrap-success.complete");
    assert_eq!(run_last_command(), "kubeadm has succeeded");

    let vip = |flavor: &str| format!("{{name: address, value: \"{}\"}}", endpoint_of(flavor));
    assert_has(&host.rendered_user_data(&machine("topology")), &vip("topology"));
    assert!(!host.rendered_user_data(&machine("external-endpoint")).contains("kube-vip"));
    let stock = host.rendered_user_data(&machine("cloud-image"));
    assert_has(&stock, &format!("install.sh {} || exit", env("LAB_KUBERNETES_VERSION")));
    assert_has(&stock, "\"kubeadm=$version-*\"");

    let flatcar = machine("flatcar");
    let journald = "/etc/systemd/journald.conf.d/10-serial-port.conf";
    let [kubeadm, kube_vip, script, journald] = filled_in(
        &host,
        &flatcar,
        ["/etc/kubeadm.yml", "/etc/kubernetes/manifests/kube-vip.yaml", "/etc/kubeadm.sh", journald],
    );
    assert!(script.trim_end().ends_with(last_command), "{script}");
    assert_eq!(journald, "[Journal]\nTTYPath=/dev/ttyS0\n");
    let ignition = std::fs::read_to_string(host.volume(&flatcar, "ignition.json")).unwrap();
    assert_has(&ignition, "ExecStopPost=/bin/sh -c 'test -f /run/cluster-api/bootstrap-success.complete ||");
    assert_has(&kube_vip, &vip("flatcar"));
    for value in [text(&flatcar["spec"]["providerID"]), name_of(&flatcar), "topology.kubernetes.io/zone=z1".into()] {
        assert_has(&kubeadm, &value);
    }
    pipe("kubeadm", &["config", "validate", "--config", "/dev/stdin"], &kubeadm);
}

/// Files of the machine's Ignition configuration, after the script in it has run on them.
fn filled_in<const N: usize>(host: &Host, machine: &Value, paths: [&str; N]) -> [String; N] {
    let config: Value = serde_json::from_slice(&std::fs::read(host.volume(machine, "ignition.json")).unwrap()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, content: &str| {
        let path = folder.path().join(name.replace('/', "_"));
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    };
    let extract = |path: &str| {
        let file = config["storage"]["files"].as_array().unwrap().iter().find(|file| file["path"] == path).unwrap();
        let source = text(&file["contents"]["source"]);
        write(path, &percent_decode_str(source.strip_prefix("data:,").unwrap()).decode_utf8().unwrap())
    };
    let (script, meta_data) =
        (extract("/etc/kubernetes/fill-in.sh"), write("meta-data", &host.seed_file(machine, "meta-data")));
    paths.map(|path| {
        let file = extract(path);
        run("sh", &[&script, &meta_data, "/no/such/file", &file]);
        std::fs::read_to_string(file).unwrap()
    })
}
