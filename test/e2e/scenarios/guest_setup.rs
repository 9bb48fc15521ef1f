//! What a guest is given at its first boot, and what is made of its answer.

use crate::harness::*;

const FINISHED: &str =
    "cloud-init[900]: Cloud-init v. 24.4 finished at Fri. Datasource DataSourceNoCloud [seed=/dev/vdb]\n";

fn hostname_of(machine: &Value) -> String {
    text(&machine["status"]["addresses"][0]["address"])
}

#[test]
fn the_end_of_cloud_init_is_a_success_only_where_no_kubeadm_was_to_run() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 4, json!({}));
    lab.add_silent_image(&host);
    let cases = [
        ("missing", "cloud-init[900]: runcmd: 3: kubeadm: not found\n", "KubeadmFailed", "the image has no kubeadm"),
        ("skipped", "", "KubeadmFailed", "without running kubeadm"),
        ("good", "cloud-init[900]: Your Kubernetes control-plane has initialized successfully!\n", "Bootstrapped", ""),
    ];
    for (number, (cluster, ..)) in cases.into_iter().enumerate() {
        let variables = format!("{TINY} LIBVIRT_IMAGE=silent CONTROL_PLANE_ENDPOINT_HOST=198.51.100.{}", 201 + number);
        lab.apply(&lab.generate_named(cluster, &variables, ""));
    }
    let plain = lab.provision("plain", json!({"image": "silent"}));
    host.say(&plain, FINISHED);
    wait_until_eq(|| lab.count_with_reason("Ready"), 4);

    let machines = lab.list(MACHINE);
    let machine_of = |cluster: &str| machines.iter().find(|each| name_of(each).starts_with(cluster)).unwrap();
    for (cluster, console, ..) in cases {
        host.say(machine_of(cluster), &format!("{console}{FINISHED}"));
    }
    for (cluster, _, reason, words) in cases {
        lab.wait_condition(MACHINE, &name_of(machine_of(cluster)), "Bootstrapped", reason, words);
    }
    lab.wait_condition(MACHINE, "plain", "Bootstrapped", "Bootstrapped", "");
}

#[test]
fn a_dotted_name_gives_a_host_name_of_its_own_and_an_older_guest_keeps_the_one_it_has() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 3, json!({}));
    let [dashed, dotted, older] = ["web-1", "web.1", "db.1"].map(|name| lab.provision(name, json!({})));
    assert_eq!(hostname_of(&dashed), "web-1");
    assert_has(&hostname_of(&dotted), "web-1-");
    for machine in [&dashed, &dotted] {
        assert_eq!(host.seed_yaml(machine, "meta-data")["local-hostname"], hostname_of(machine));
    }

    // The metadata of v0.1.0 has no host name, and a move drops every status.
    lab.kill_manager();
    let metadata = format!("virsh metadata {} https://infrastructure.cluster.x-k8s.io/libvirt/v1", uuid_of(&older));
    host.sh(&format!("{metadata} --live --config --key capi --set \"$({metadata} | sed 's/ hostname=\"[^\"]*\"//')\""));
    for name in ["web.1", "db.1"] {
        lab.patch_status(MACHINE, name, json!({"addresses": null}));
    }
    lab.start_manager(&[]);
    wait_until_eq(|| hostname_of(&lab.get(MACHINE, "db.1")), "db-1");
    wait_until_eq(|| hostname_of(&lab.get(MACHINE, "web.1")), hostname_of(&dotted));
}

#[test]
fn the_manuals_step_for_nat_lets_another_network_reach_the_endpoint() {
    let lab = Lab::without_manager();
    let host = lab.boot_host("a");
    host.virsh("net-start default");
    // Two network namespaces stand in for a guest and for kind.
    host.sh("ip netns add guest; ip link add port master virbr0 up type veth peer name eth0 netns guest
        ip -n guest address add 192.168.122.10/24 dev eth0; ip -n guest link set eth0 up
        ip -n guest route add default via 192.168.122.1
        ip netns add kind; ip link add kind up type veth peer name eth0 netns kind; ip address add 192.0.2.1/24 dev kind
        ip -n kind address add 192.0.2.2/24 dev eth0; ip -n kind link set eth0 up; ip -n kind route add default via 192.0.2.1
        ip netns exec guest /usr/bin/python3 -c 'import socket, signal; server = socket.create_server((\"\", 6443)); signal.pause()' &>/dev/null &");
    let connects = |from: &str| {
        host.sh(&format!("{from} timeout 5 bash -c ': </dev/tcp/192.168.122.10/6443' && echo yes || echo no")) == "yes"
    };
    wait_until_eq(|| connects(""), true);
    assert!(!connects("ip netns exec kind"));

    let page = include_str!("../../../docs/tasks/use-your-own-management-cluster.md");
    let commands = page.lines().filter_map(|line| line.strip_prefix("sudo "));
    for command in commands.filter(|command| command.starts_with("virsh ") || command.starts_with("iptables ")) {
        host.sh(command);
    }
    assert!(connects("ip netns exec kind"));
    assert_has(&host.virsh("net-dumpxml default --inactive"), "<range start='192.168.122.20'");
}

mod long {
    use super::*;

    #[test]
    fn a_real_guest_without_kubeadm_fails_and_has_a_route_through_a_gateway_outside_its_subnet() {
        let lab = Lab::start();
        let host = lab.add_host("a", 16, json!({}));
        lab.create(TYPE, "guest", json!({"spec": {"cpu": 1, "memory": "768Mi"}}));
        lab.create(IMAGE, "golden", json!({"spec": {"source": {"volume": {"name": "golden.qcow2"}}}}));
        lab.add_ip_pool("endpoint", ENDPOINT, 24, None);
        lab.add_ip_pool("nodes", "198.51.100.210", 32, Some("198.51.100.1"));
        lab.patch(IP_POOL, "nodes", json!({"spec": {"allocateReservedIPAddresses": true}}));
        let variables = "LIBVIRT_IMAGE=golden LIBVIRT_CONTROL_PLANE_INSTANCE_TYPE=guest \
            NODE_IP_POOL=nodes ENDPOINT_IP_POOL=endpoint NAMESERVER=198.51.100.1";
        let mut objects = documents(&lab.generate(variables, "--flavor ipam"));
        let control_plane = objects.iter_mut().find(|each| each["kind"] == "KubeadmControlPlane").unwrap();
        let commands = control_plane["spec"]["kubeadmConfigSpec"]["preKubeadmCommands"].as_array_mut().unwrap();
        commands.push(json!("rm /usr/bin/kubeadm"));
        lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
        wait_until_eq(|| lab.count_with_reason("Ready"), 1);

        let machine = &lab.list(MACHINE)[0];
        let name = name_of(machine);
        lab.wait_for_boot_verdict(&name);
        let console = wait_for("cloud-init to finish", || {
            let console = lab.cli(&format!("console {name}")).out;
            if console.contains(" finished at ") { Ok(console) } else { Err(console) }
        });
        assert_has(&console, "kubeadm has not succeeded");
        lab.wait_condition(MACHINE, &name, "Bootstrapped", "KubeadmFailed", "the image has no kubeadm");
        let routes = wait_for("the guest agent", || host.in_guest(machine, "ip route"));
        assert_has(&routes, "default via 198.51.100.1 dev eth0");
    }
}
