//! Too slow for CI: `make test-long` builds what these need, and runs them.

use crate::harness::*;

#[test]
fn the_container_image_makes_a_machine_over_ssh_and_tls_as_its_user_on_a_read_only_root() {
    let lab = Lab::without_manager();
    let flags = ["--leader-elect", "--log-level=info"];
    let manager = Manager::run(&[&env("LAB"), "container", "run"], &lab.namespace, &flags, &[]);
    wait_until_eq(|| manager.is_ready() && manager.leads(), true);
    let facts = sh(&format!("cd /proc/{}; cat status; awk '$5 == \"/\"' mountinfo", manager.pid()));
    for fact in ["Uid:\t65532\t65532", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", " / ro,"] {
        assert_has(&facts, fact);
    }
    println!("the manager's peak memory when empty: {} KiB", manager.peak_memory());

    lab.add_catalog();
    lab.add_cluster(json!({}));
    for transport in ["ssh", "tls"] {
        let host = lab.boot_host(transport);
        let keys = if transport == "ssh" { host.ssh_credentials() } else { tls_credentials() };
        lab.create(CREDENTIALS, transport, json!({"stringData": keys}));
        let connection = json!({"uri": host.uri(transport), "credentialsRef": {"name": transport}, "zone": transport});
        lab.register(transport, &host, 1, connection);
        lab.add_machine_with(transport, json!({}), json!({"failureDomain": transport}));
        let machine = lab.wait_ready(MACHINE, transport);
        assert_eq!(host.running(), [uuid_of(&machine)]);
        assert_has(&host.seed_file(&machine, "user-data"), MARKER);
    }
    println!("with two hosts and two machines: {} KiB", manager.peak_memory());
    println!("{}", sh(&format!("ps -o comm,rss,cputimes,etimes --pid {0} --ppid {0}", manager.pid())));
}

#[test]
fn the_released_command_comes_as_a_package_and_an_archive_and_both_add_a_host() {
    let dist = format!("{}/dist", env("LAB_CONTAINER"));
    assert_has(&sh(&format!("apt-get install --simulate {dist}/*.deb")), "Inst capi-libvirt");
    assert_has(&sh(&format!("dpkg-deb --field {dist}/*.deb Depends")), "libvirt0 (>=");
    let named = sh(&format!("tar -xOf {dist}/*-image.tar index.json | jq -r '.manifests[0].annotations[]'"));
    assert_has(&sh(&format!("cat {dist}/*/*/infrastructure-components.yaml")), &format!("image: {named}\n"));

    let (lab, folder) = (Lab::start(), tempfile::tempdir().unwrap());
    let folder = folder.path().display();
    sh(&format!("dpkg-deb --extract {dist}/*.deb {folder}; tar -C {folder} -xf {dist}/*.tar.gz"));
    let key = lab_path("credentials/ssh-privatekey");
    for (name, command) in [("a", "./capi-libvirt"), ("b", "PATH=$PWD/usr/bin:$PATH kubectl libvirt")] {
        let uri = lab.boot_host(name).uri("ssh");
        let flags = format!("--name {name} --emulated --bridge br0 --ssh-key {}", key.display());
        assert_has(&sh(&format!("cd {folder}; echo y | {command} host add {uri} {flags}")), "is ready");
        // Only a command that has found its release knows that no registry has the image.
        assert_has(&sh(&format!("cd {folder}; {command} up {uri} 2>&1 || true")), "give --manager-archive");
    }
}

#[test]
fn binaries_that_cargo_installed_make_a_machine_outside_the_checkout() {
    for source in ["package", "git"] {
        let binary = format!("{}/{source}/bin/capi-libvirt", env("LAB_INSTALLS"));
        let outside = ["env", "--chdir=/", &binary];
        assert_eq!(run(outside[0], &[outside[1], &binary, "manifests"]), run(BINARY, &["manifests"]));
        let lab = Lab::without_manager();
        let _manager = Manager::run(&outside, &lab.namespace, &[], &[]);
        lab.add_catalog();
        lab.add_cluster(json!({}));
        let host = lab.add_ssh_host("a", json!({}));
        assert_eq!([uuid_of(&lab.provision("m", json!({})))].to_vec(), host.running());
    }
}

#[test]
fn a_booted_cluster_is_moved_and_then_its_worker_is_rolled() {
    let source = Lab::start();
    let hosts = ["a", "b"].map(|name| source.add_ssh_host(name, json!({"capacity": {"cpu": 2, "memory": "5Gi"}})));
    let workload = source.boot_cluster();
    let boots = || {
        let guests = workload.kubectl("get nodes -o jsonpath={.items[*].status.nodeInfo.bootID}");
        (guests, hosts.each_ref().map(|host| host.virsh("list --all --id")))
    };
    let before = boots();
    let target = source.second_cluster();
    source.move_to(&target);
    target.wait_for_nodes(2, |_| true);
    assert_eq!((boots(), source.list(MACHINE).len()), (before, 0));

    // The hosts are full, so the old worker has to go first.
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    let spec = json!({"instanceType": "kvm.small", "image": "golden", "rootDisk": {"size": "21Gi"}});
    target.create(TEMPLATE, "next", json!({"spec": {"template": {"spec": spec}}}));
    let template = json!({"spec": {"infrastructureRef": {"name": "next"}}});
    target.patch(DEPLOYMENT, "c-md-0", json!({"spec": {"rollout": {"strategy": strategy}, "template": template}}));
    target.wait_for_nodes(2, |machine| is_control_plane(machine) || machine["spec"]["rootDisk"]["size"] == "21Gi");
    let machines = target.list(MACHINE);
    assert_domains_are(&hosts, &machines);
    assert_eq!(
        workload.kubectl("get nodes -o jsonpath={.items[*].metadata.name}"),
        sorted(machines.iter().map(name_of)).join(" ")
    );

    target.delete_booted_cluster();
    hosts.iter().for_each(Host::assert_clean);
}

#[test]
fn real_first_boots_are_told_apart() {
    let lab = Lab::with_cluster();
    let networks = json!([{"name": "default", "bridge": "br0"}, {"name": "dead", "bridge": "dead0"}]);
    lab.add_host("a", 32, json!({"networks": networks})).sh("ip link add dead0 up type bridge");
    lab.create(TYPE, "guest", json!({"spec": {"cpu": 1, "memory": "768Mi"}}));
    lab.create(IMAGE, "golden", json!({"spec": {"source": {"volume": {"name": "golden.qcow2"}}}}));
    let join = "kubeadm join --token abcdef.0123456789abcdef --discovery-token-unsafe-skip-ca-verification";
    // An empty resolv.conf asks the guest's own loopback, and nothing listens on the lab's port 1.
    let cases = [
        ("default", "runcmd: [echo fine]".to_owned(), "Bootstrapped", ""),
        ("dead", "runcmd: [echo fine]".into(), "NoAddress", "DHCP"),
        ("default", "bootcmd: [echo c >/proc/sysrq-trigger]".into(), "KernelPanic", "sysrq"),
        (
            "default",
            format!("runcmd: [touch /etc/kubernetes/kubelet.conf, {join} 198.51.100.1:1]"),
            "KubeadmFailed",
            "already exists",
        ),
        (
            "default",
            "runcmd: [kubeadm config images pull --kubernetes-version 1.34.3 --image-repository registry.invalid]"
                .into(),
            "DNSFailed",
            "registry.invalid",
        ),
        (
            "default",
            "runcmd: [kubeadm config images pull --kubernetes-version 1.34.3 --image-repository 198.51.100.1:1]".into(),
            "ImagePullFailed",
            "198.51.100.1:1",
        ),
    ];
    for pair in cases.chunks(2) {
        for (network, config, reason, _) in pair {
            let name = reason.to_lowercase();
            lab.create(SECRET, &name, json!({"stringData": {"value": format!("#cloud-config\n{config}\n")}}));
            let spec = json!({"instanceType": "guest", "image": "golden", "interfaces": [{"name": "eth0", "network": network}]});
            lab.add_machine_with(&name, spec, json!({"bootstrap": {"dataSecretName": name}}));
        }
        for (_, _, reason, words) in pair {
            let name = reason.to_lowercase();
            let verdict = lab.wait_for_boot_verdict(&name);
            println!("{verdict}");
            assert!(
                verdict["reason"] == *reason && text(&verdict["message"]).contains(words),
                "{}",
                lab.cli(&format!("console {name}")).out
            );
            lab.delete_machine(&name);
        }
    }
}
