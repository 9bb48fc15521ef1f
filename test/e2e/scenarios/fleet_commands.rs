//! The fleet at a glance: `host list`, `host remove`, `usage` and `kubectl get`.

use crate::harness::*;

/// The words of each line.
fn rows(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn hosts_and_namespaces_are_listed_and_only_an_empty_host_is_removed() {
    let lab = Lab::with_cluster();
    let namespace = &lab.namespace;
    let host = lab.boot_host("a");
    let key = lab_path("credentials/ssh-privatekey").display().to_string();
    lab.cli(&format!("host add {} --name a --emulated --bridge br0 --yes -i {key}", host.uri("ssh"))).exits(0);
    lab.patch(HOST, "a", json!({"spec": {"capacity": {"cpu": 2, "memory": "23632612Ki"}, "reserved": {"memory": 0}}}));
    lab.create(HOST, "off", json!({"spec": {"uri": "qemu+tcp://127.0.0.1:1/system", "mode": "Maintenance"}}));
    lab.create(QUOTA, "team", json!({"spec": {"hard": {"machines": 4, "memory": "1Gi"}}}));
    lab.create(QUOTA, "tighter", json!({"spec": {"hard": {"machines": 2}}}));
    lab.provision("m", json!({}));
    lab.wait_condition(MACHINE, "m", "Bootstrapped", "NoBootableDisk", "");

    let shows = |command: &str, wanted: &str| {
        wait_for(wanted, || {
            let shown = rows(&shell_with(&lab.kubeconfig("admin"), command, "").unwrap()).join("\n");
            if shown.contains(wanted) { Ok(()) } else { Err(shown) }
        });
    };
    shows("kubectl get lvhost", "a Active 1 1/8 64Mi/22.5Gi True Ready");
    shows("kubectl get lvhost", "off Maintenance 0 True False HostUnreachable");
    shows(&format!("kubectl -n {namespace} get lvmachine"), "NoBootableDisk True");
    shows(&format!("kubectl -n {namespace} get lvquota"), "team 1 4 64Mi 1Gi True");
    shows("capi-libvirt host list", "a default Active Ready 1 [##........] 1/8 [#.........] 64Mi/22.5Gi 9.");
    shows("capi-libvirt host list", "off default Maintenance, clear HostUnreachable 0 - - -");
    shows("capi-libvirt host list", "off: cannot connect: the host is up, but nothing listens");
    assert_eq!(lab.cli("host list -o json").json()["hosts"][0]["cpu"], json!({"allocated": 1, "allocatable": 8}));

    lab.patch(NAMESPACE, namespace, json!({"metadata": {"annotations": {"owner": "=cmd(), \"ops\""}}}));
    shows("capi-libvirt usage", &format!("{namespace} [#####.....] 1/2 1 [#.........] 64Mi/1Gi 20Gi"));
    let usage = &lab.cli("usage -o json").json()["namespaces"][0];
    assert_eq!(usage["used"], json!({"machines": 1, "cpu": 1, "memory": 64 << 20, "storage": 20u64 << 30}));
    assert_eq!(usage["limits"], json!({"machines": 2, "memory": 1 << 30}));
    let read = "import csv, json, sys; json.dump(list(csv.DictReader(sys.stdin)), sys.stdout)";
    let csv = documents(&pipe("/usr/bin/python3", &["-c", read], &lab.cli("usage -o csv --show owner").out));
    let cells = ["namespace", "memory_bytes", "vcpus_limit", "owner"].map(|column| text(&csv[0][0][column]));
    assert_eq!(cells, [namespace, "67108864", "", "'=cmd(), \"ops\""]);
    assert_has(&lab.cli("capacity -o csv").exits(2), "only `usage` has a CSV form");

    assert_has(&lab.cli("host remove of").exits(2), "the nearest names are off");
    assert_has(&lab.cli("host remove a --yes").exits(1), "it has 1 machine");
    lab.delete_machine("m");
    assert_has(&lab.cli("host remove a").exits(2), "nothing was changed");
    assert_has(&lab.cli_with("host remove a", "y\n").exits(0), "with its Secret");
    lab.wait_gone(CREDENTIALS, "a");
    assert_eq!(lab.get(HOST, "a"), Value::Null);

    // A person is asked before a host is given up.
    let lose = |answer: &str| try_run("script", &["-qec", &format!("{BINARY} host lost off"), "/dev/null"], answer);
    assert_has(&lose("n\n").unwrap_err(), "Is off powered off");
    assert_eq!(lab.get(HOST, "off")["spec"]["mode"], "Maintenance");
    lose("y\n").unwrap();
    assert_eq!(lab.get(HOST, "off")["spec"]["mode"], "Lost");
}
