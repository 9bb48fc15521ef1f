//! The operator's commands. `doctor`, `orphans`, `console` and the host modes are with what they look at.

use crate::harness::*;

#[test]
fn host_add_asks_about_the_key_finds_what_is_there_and_waits_for_the_manager() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    host.add_pool("Fast_SSD", "1G");
    let keys = lab_path("credentials").display().to_string();
    let add = format!("host add {} --name a --emulated -i {keys}/ssh-privatekey", host.uri("ssh"));
    let fingerprint = host.sh("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub | cut -d' ' -f2");

    assert_has(&lab.cli_with(&add, "n\n").exits(2), &fingerprint);
    assert_has(&lab.cli(&format!("{add} --host-key SHA256:other")).exits(2), "no key with the fingerprint");
    assert_has(&lab.cli(&format!("{add} --yes")).exits(2), "give --bridge");
    assert_has(&lab.cli(&format!("{add} --yes --bridge br0 --zone no/zone")).exits(2), "spec.zone");
    host.virsh("net-start default");
    let printed = lab.cli(&format!("{add} --host-key {fingerprint} --dry-run"));
    assert_eq!(documents(&printed.out)[1]["spec"]["networks"], json!([{"name": "default", "network": "default"}]));
    pipe("kubectl", &["apply", "--dry-run=server", "-f", "-"], &printed.out);
    assert_eq!((lab.list(HOST).len(), lab.get(CREDENTIALS, "a")), (0, Value::Null));

    lab.kill_manager();
    assert_has(&lab.cli_with(&format!("{add} --bridge br0 --timeout 1s"), "y\n").exits(1), "the manager cannot use it");
    lab.start_manager(&[]);
    assert_has(&lab.cli_with(&format!("{add} --zone z"), "y\n").exits(0), "LibvirtHost a is ready");
    let pools = json!([{"name": "default", "pool": "default"}, {"name": "fast-ssd", "pool": "Fast_SSD"}]);
    assert_eq!(lab.get(HOST, "a")["spec"]["storagePools"].as_array().unwrap()[..2], pools.as_array().unwrap()[..]);
    assert!(lab.get(HOST, "a")["spec"]["reserved"]["memory"].is_string());
    assert!(!lab.cli("doctor").out.contains("ThinReserve"));
    assert_eq!(lab.get(HOST, "a")["spec"]["networks"], json!([{"name": "default", "bridge": "br0"}]));
    assert_eq!(lab.provision("m", json!({}))["status"]["failureDomain"], "z");

    let over_tls = format!(
        "host add {} --emulated --tls-cert {keys}/tls.crt --tls-key {keys}/tls.key --tls-ca {keys}/ca.crt",
        host.uri("tls")
    );
    let refusal = lab.cli(&over_tls).exits(2);
    for words in ["registered already, as LibvirtHost a", "host_uuid_source = \"machine-id\"", "virtqemud.conf"] {
        assert_has(&refusal, words);
    }
    assert_eq!(lab.cli("host cordon a -o json").json(), json!({"host": "a", "mode": "Cordoned"}));
    assert_eq!(lab.get(HOST, "a")["spec"]["mode"], "Cordoned");
    assert_has(&lab.cli("host cordon b").exits(2), "there is no LibvirtHost b");
}

#[test]
fn host_add_guesses_no_pool_and_its_commands_set_a_fresh_host_up() {
    let lab = Lab::without_manager();
    let host = lab.boot_host("a");
    host.virsh("pool-destroy default; pool-undefine default");
    host.add_pool("Downloads", "1G");
    let add = format!("host add {} --emulated --dry-run", host.uri("tcp"));
    let first_pool = |flags: &str| {
        let answer = lab.cli(&format!("{add}{flags}"));
        answer.exits(0);
        text(&documents(&answer.out)[0]["spec"]["storagePools"][0]["pool"])
    };

    let refusal = lab.cli(&add).exits(2);
    assert_has(&refusal, "give --pool (it has: Downloads");
    for command in refusal.lines().filter_map(|line| line.trim().strip_prefix("sudo ")) {
        host.sh(command);
    }
    assert_eq!(first_pool(""), "default");

    host.virsh("pool-destroy default; pool-undefine default");
    host.virsh("pool-define-as images dir --target /var/lib/libvirt/images; pool-start images");
    assert_eq!(first_pool(""), "images");
    assert_eq!(first_pool(" --pool Downloads"), "Downloads");
}

#[test]
fn plan_and_capacity_foresee_what_the_manager_does() {
    let lab = Lab::start();
    let hosts = [("a", 4), ("b", 2)].map(|(name, room)| lab.add_host(name, room, json!({"zone": name})));
    hosts[0].add_foreign_domain("theirs", 64);
    hosts[0].virsh("start theirs");
    lab.add_catalog();
    wait_until_eq(|| lab.cli("capacity -o json").json()["total"]["fits"].clone(), json!({"tiny": 5, "big": 0}));
    wait_until_eq(|| lab.get(IMAGE, "empty")["status"]["readyHosts"].clone(), "2/2");
    let plan = |yaml: &str| lab.cli_with("plan -f - -o json", yaml);
    let cluster = |flavor: &str, workers: u32| {
        lab.generate(TINY, &format!("--flavor '{flavor}' --worker-machine-count {workers}"))
    };
    let foreseen = |answer: &Value| {
        sorted(
            answer["groups"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|group| group["placements"].as_array().unwrap())
                .map(|each| text(&each["host"])),
        )
    };
    for flavor in ["", "topology"] {
        let fitting = plan(&cluster(flavor, 4));
        assert_eq!(
            (fitting.code, foreseen(&fitting.json())),
            (0, ["a", "a", "a", "b", "b"].map(String::from).to_vec())
        );
        assert_has(&plan(&cluster(flavor, 5)).exits(1), "InstanceTypeUnavailable");
    }
    assert_has(
        &plan(&cluster("", 1).replace("instanceType: tiny", "instanceType: [tiny]")).exits(2),
        "instanceType: invalid type",
    );
    assert!(lab.list(CAPI_CLUSTER).is_empty());

    let current = cluster("", 4);
    lab.apply_on_stand_in(&current);
    assert_eq!(sorted(lab.settle(5, |_| true).iter().map(host_of)), ["a", "a", "a", "b", "b"]);
    wait_until_eq(|| lab.list(HOST).iter().map(|host| host["status"]["machines"].clone()).collect::<Vec<_>>(), [3, 2]);
    assert_has(&lab.cli_with("plan -f -", &current).exits(0), "It fits, with 0 new machines");
    let mut next = documents(&current);
    let workers = next.iter().position(|each| each["kind"] == "MachineDeployment").unwrap();
    next[workers]["spec"]["template"]["spec"]["bootstrap"]["configRef"]["name"] = json!("other");
    assert_has(&plan(&json!({"kind": "List", "items": next}).to_string()).exits(1), "maxSurge: 0");
    next[workers]["spec"]["rollout"] =
        json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}});
    let in_place = plan(&json!({"kind": "List", "items": next}).to_string());
    assert_eq!((in_place.code, foreseen(&in_place.json()).len()), (0, 4));

    let capacity = lab.cli("capacity -o json").json();
    assert_eq!(
        (&capacity["clusters"][0]["allocated"]["memory"], &capacity["survivesAnyHostLoss"]),
        (&json!(320 << 20), &json!(false))
    );
    let losses = lab.cli("capacity").exits(0);
    ["no quorum", "finds no room", "[##########] 256Mi/256Mi"].iter().for_each(|words| assert_has(&losses, words));
    println!("{losses}");
    ["a", "b"].iter().for_each(|host| lab.patch(HOST, host, json!({"spec": {"capacity": {"memory": "2Gi"}}})));
    let problems = || {
        lab.cli("capacity -o json").json()["hosts"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|host| !host["lossProblem"].is_null())
            .count()
    };
    wait_until_eq(problems, 1);
}

#[test]
fn a_bundle_has_the_objects_and_no_secret() {
    let lab = Lab::without_manager();
    lab.start_manager(&["--leader-elect"]);
    lab.add_catalog();
    lab.add_cluster(json!({}));
    lab.add_ssh_host("a", json!({}));
    let source =
        json!({"url": format!("https://me:{MARKER}@127.0.0.1:1/os?signature={MARKER}"), "checksum": "0".repeat(64)});
    lab.create(
        IMAGE,
        "signed",
        json!({"metadata": {"annotations": {"note": MARKER}}, "spec": {"source": {"http": source}}}),
    );
    lab.provision("m", json!({}));
    let folder = tempfile::tempdir().unwrap();
    let archive = format!("{}/report.tar.gz", folder.path().display());
    assert_eq!(lab.cli(&format!("bundle {archive} -o json")).json()["missing"], json!([]));
    assert_has(&lab.cli(&format!("bundle {archive}")).exits(2), "exists");
    let content = run("tar", &["-xzOf", &archive]);
    ["kind: LibvirtMachine", "reason: Placed", "holderIdentity", "\"findings\"", "127.0.0.1:1/os"]
        .iter()
        .for_each(|words| assert_has(&content, words));
    assert!(!content.contains(MARKER) && !content.contains("PRIVATE KEY"));
}

#[test]
fn it_is_a_kubectl_plugin_with_completions_and_colour_only_on_a_terminal() {
    let lab = Lab::without_manager();
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(BINARY, folder.path().join("kubectl-libvirt")).unwrap();
    let version = sh(&format!("PATH={}:$PATH kubectl libvirt version --context lab -o json", folder.path().display()));
    assert_has(&version, "capi-libvirt:v0.1.0");
    assert_has(&lab.cli("capacity --context other").exits(2), "other");

    let script = lab.cli("completions bash").exits(0);
    let complete =
        "COMP_WORDS=(capi-libvirt host dr) COMP_CWORD=2; _capi__libvirt capi-libvirt dr host; echo \"${COMPREPLY[@]}\"";
    assert_eq!(pipe("bash", &[], &format!("{script}\n{complete}")), "drain\n");

    assert!(!lab.cli("doctor").exits(1).contains('\x1b'));
    let on_a_terminal = format!("env -u NO_COLOR TERM=xterm script -qc '{BINARY} doctor' /dev/null");
    assert_has(&sh(&on_a_terminal), "\x1b[");
}
