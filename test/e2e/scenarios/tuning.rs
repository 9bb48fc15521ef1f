//! What makes a guest fast, as QEMU and the host's kernel report it.

use crate::harness::web::WebServer;
use crate::harness::*;

/// Whether the machine's QEMU keeps its root disk out of the host's cache.
fn has_direct_io(host: &Host, machine: &Value) -> bool {
    let disks = host.monitor(machine, "info block");
    disks.lines().find(|line| line.contains("Cache mode")).unwrap().contains("direct")
}

/// The CPUs that the kernel lets each of the machine's vCPU threads run on.
fn allowed_cpus(host: &Host, machine: &Value) -> Vec<String> {
    let listing = host.monitor(machine, "info cpus");
    let threads = listing.split("thread_id=").skip(1).map(|rest| rest.split_whitespace().next().unwrap());
    threads.map(|thread| host.sh(&format!("awk '/^Cpus_allowed_list/ {{print $2}}' /proc/{thread}/status"))).collect()
}

#[test]
fn a_new_machine_has_direct_io_queues_and_subclusters() {
    let lab = Lab::with_cluster();
    let host = lab.boot_host("a");
    host.add_ext4_pool("ext4", "2G");
    let pool =
        |name: &str, pool: &str, cache: Value| json!({"name": name, "pool": pool, "cache": cache, "overcommit": 100});
    let pools = [pool("default", "default", json!("WriteBack")), pool("ext4", "ext4", Value::Null)];
    lab.register("a", &host, 8, json!({"storagePools": pools}));
    sh(&format!("cp {0}/pool/empty.qcow2 {0}/run/copy.qcow2", host.path("").display()));
    host.sh("mv /run/copy.qcow2 /run/ext4; virsh pool-refresh ext4");
    lab.create(IMAGE, "near", json!({"spec": {"source": {"volume": {"name": "copy.qcow2", "storagePool": "ext4"}}}}));
    let data_disks = json!([{"name": "etcd", "size": "1Gi", "storagePool": "ext4"}]);
    let spec =
        json!({"instanceType": "big", "image": "near", "rootDisk": {"storagePool": "ext4"}, "dataDisks": data_disks});
    let machine = lab.provision("m", spec);

    assert!(has_direct_io(&host, &machine));
    let io_threads = host.monitor(&machine, "info iothreads").matches("thread_id").count();
    assert_eq!(io_threads, if host.has_new_qemu() { 2 } else { 0 });
    let devices = host.monitor(&machine, "info qtree");
    for property in ["num-queues = 2", "num_queues = 2", "mq = true", "free-page-reporting = true"] {
        assert_has(&devices, property);
    }
    let root = host.sh("qemu-img info -U /run/ext4/*-root.qcow2");
    assert_has(&root, "cluster_size: 131072");
    assert_has(&root, "extended l2: true");
    assert!(!has_direct_io(&host, &lab.provision("cached", json!({}))));
}

#[test]
fn a_file_system_that_refuses_direct_io_gets_the_hosts_cache_also_after_a_migration() {
    let lab = Lab::with_cluster();
    let hosts = ["a", "b"].map(|name| lab.boot_host(name));
    for (host, file_system) in hosts.iter().zip(["tmpfs", "ramfs"]) {
        host.add_pool("images", "1G");
        host.sh(&format!("mount -t {file_system} -o mode=711 images /run/images"));
        std::fs::write(host.path("run/stamping"), boot_sector_disk(&STAMPING)).unwrap();
        host.sh("mv /run/stamping /run/images; virsh pool-refresh images");
        let pools = ["default", "images"].map(|pool| json!({"name": pool, "pool": pool}));
        let mode = if host.name == "a" { "Active" } else { "Cordoned" };
        let spec = json!({"storagePools": pools, "mode": mode, "shutdownGraceSeconds": 1});
        lab.register(&host.name, host, 8, merged(plaintext(host), spec));
    }
    lab.create(
        IMAGE,
        "stamping",
        json!({"spec": {"source": {"volume": {"name": "stamping", "storagePool": "images"}}}}),
    );
    let [live, cold] = ["live", "cold"].map(|name| lab.add_guest(name, &hosts[0], 1, json!({})));
    lab.activate("b");
    lab.edit_host("a", json!({"mode": "Cordoned"}));
    lab.migrate("live", json!({}));
    lab.migrate("cold", json!({"method": "Cold"}));
    live.assert_intact(&lab, &hosts);
    let new = lab.provision("new", json!({"image": "stamping"}));
    for machine in [&live.machine, &lab.wait_ready(MACHINE, &name_of(&cold.machine)), &new] {
        assert!(!has_direct_io(&hosts[1], machine));
    }
}

#[test]
fn dedicated_cores_and_limits_are_counted_hold_and_survive_a_migration() {
    let lab = Lab::with_cluster();
    // The hosts are this one machine, so each offers another of its cores.
    let cores = sh("sort -un /sys/devices/system/cpu/cpu*/topology/thread_siblings_list");
    let cores: Vec<_> = cores.lines().collect();
    let own_core = |host: &Host| if host.name == "a" { cores[0] } else { cores[cores.len() - 1] };
    let hosts =
        lab.add_migration_hosts(["a", "b"], |host| merged(plaintext(host), json!({"dedicatedCPUs": own_core(host)})));
    let first_thread = |host: &Host| own_core(host).split([',', '-']).next().unwrap().to_owned();
    let limits = json!({"diskLimits": {"iops": 500, "bandwidth": "20Mi"}});
    let pinned = json!({"cpu": 1, "memory": "64Mi", "cpuPolicy": "Dedicated"});
    lab.create(TYPE, "pinned", json!({"spec": merged(pinned, limits)}));
    let guest = lab.add_guest("m", &hosts[0], 1, json!({"instanceType": "pinned"}));
    lab.add_volume("v", json!({"machine": "m"}));
    lab.wait_attached("v", "m");
    let assert_tuned = |host: &Host| {
        assert_eq!(allowed_cpus(host, &guest.machine), [first_thread(host)]);
        assert_eq!(
            host.monitor(&guest.machine, "info block").matches("bps=20971520").count(),
            3,
            "root, seed and volume"
        );
    };
    assert_tuned(&hosts[0]);

    lab.start_manager(&[]);
    lab.add_machine("second", json!({"instanceType": "pinned"}));
    lab.wait_reason(MACHINE, "second", "InstanceTypeUnavailable", "1 short of dedicated cores");
    lab.delete_machine("second");
    let capacity = lab.cli("capacity -o json").json();
    let dedicated = &capacity["hosts"][0]["dedicated"]["dedicated-cpu"];
    assert_eq!(
        (&dedicated["allocated"], &capacity["hosts"][0]["fits"]["pinned"]),
        (&dedicated["allocatable"], &json!(0))
    );
    assert_has(&lab.cli("capacity").exits(0), "dedicated-cpu");
    let shared = lab.provision("shared", json!({"image": "stamping"}));
    hosts[0].sh(&format!(
        "python3 -c 'import os, sys; sys.exit({} in os.sched_getaffinity(int(sys.argv[1])))' $(cat /run/libvirt/qemu/*_shared_*.pid)",
        first_thread(&hosts[0])
    ));
    lab.delete_machine(&name_of(&shared));

    lab.activate("b");
    lab.migrate("m", json!({}));
    assert_tuned(guest.assert_intact(&lab, &hosts));
    wait_until_eq(|| lab.get(HOST, "a")["status"]["allocated"]["dedicated-cpu"].clone(), "0");
    lab.patch(HOST, "a", json!({"spec": {"dedicatedCPUs": "4000"}}));
    lab.wait_reason(HOST, "a", "Ready", "spec.dedicatedCPUs: 4000 cannot be given out");
}

/// The lab's kernel may lack the queueing disciplines that libvirt needs, so the domain need not start.
#[test]
fn a_limit_on_the_network_is_in_the_definition_for_both_directions() {
    let lab = Lab::with_cluster();
    let host = lab.add_host("a", 1, json!({}));
    lab.create(TYPE, "narrow", json!({"spec": {"cpu": 1, "memory": "64Mi", "networkBandwidth": "1Mi"}}));
    lab.add_machine("m", json!({"instanceType": "narrow"}));
    wait_until_eq(|| host.domains().len(), 1);
    let xml = host.virsh(&format!("dumpxml {}", host.domains()[0]));
    assert_has(&xml, "<inbound average='1048'/>");
    assert_has(&xml, "<outbound average='1048'/>");
}

#[test]
fn an_image_is_fetched_while_its_machines_wait_for_their_bootstrap_data() {
    let (lab, web) = (Lab::with_cluster(), WebServer::start());
    let hosts = ["a", "b", "c"].map(|name| lab.add_host(name, 1, json!({})));
    web.sh("qemu-img create -q -f qcow2 os.qcow2 1G");
    lab.create(IMAGE, "os", json!({"spec": {"source": web.source("os.qcow2")}}));
    for name in ["m", "n"] {
        lab.add_machine_with(name, json!({"image": "os"}), json!({"bootstrap": {"dataSecretName": ""}}));
    }
    wait_until_eq(|| lab.get(IMAGE, "os")["status"]["readyHosts"].clone(), "2/3");
    wait_until_eq(|| lab.count_with_reason("WaitingForBootstrapData"), 2);
    assert_domains_are(&hosts, &[]);
    let requests = web.requests_for("os.qcow2");
    for name in ["m", "n"] {
        lab.patch(CAPI_MACHINE, name, json!({"spec": {"bootstrap": {"dataSecretName": "bootstrap"}}}));
        lab.wait_ready(MACHINE, name);
    }
    assert_eq!(web.requests_for("os.qcow2"), requests);
}

mod long {
    use std::fs;

    use crate::harness::*;

    const PAGES: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages";

    /// Huge pages are the whole machine's, so they are given back however the scenario ends.
    struct HugePages(String);

    impl Drop for HugePages {
        fn drop(&mut self) {
            fs::write(PAGES, &self.0).unwrap();
        }
    }

    #[test]
    fn huge_pages_are_counted_used_and_survive_a_migration() {
        let _pages = HugePages(fs::read_to_string(PAGES).unwrap());
        fs::write(PAGES, "70").unwrap();
        let lab = Lab::with_cluster();
        let hosts = lab.add_migration_hosts(["a", "b"], |host| {
            host.sh("mount --mkdir -t hugetlbfs -o pagesize=2M none /run/hugepages");
            host.lab("restart-libvirtd");
            plaintext(host)
        });
        lab.create(TYPE, "paged", json!({"spec": {"cpu": 1, "memory": "63Mi", "hugePageSize": "2Mi"}}));
        lab.create(TYPE, "too-large", json!({"spec": {"cpu": 1, "memory": "80Mi", "hugePageSize": "2Mi"}}));
        let guest = lab.add_guest("m", &hosts[0], 1, json!({"instanceType": "paged"}));
        let free_pages = || fs::read_to_string(PAGES.replace("nr_", "free_")).unwrap();
        assert_eq!(free_pages(), "38\n");
        let allocated = |host: &str| lab.get(HOST, host)["status"]["allocated"].clone();
        wait_until_eq(|| allocated("a")["hugepages-2Mi"].clone(), "64Mi");
        assert_eq!(allocated("a")["memory"], allocated("b")["memory"]);
        lab.add_machine("second", json!({"instanceType": "too-large"}));
        lab.wait_reason(MACHINE, "second", "InstanceTypeUnavailable", "1 short of huge pages of 2Mi");
        lab.delete_machine("second");

        lab.activate("b");
        lab.migrate("m", json!({}));
        guest.assert_intact(&lab, &hosts);
        assert_eq!(free_pages(), "38\n");
        wait_until_eq(|| ["a", "b"].map(|host| text(&allocated(host)["hugepages-2Mi"])), ["0", "64Mi"]);
    }
}
