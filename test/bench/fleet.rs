//! A whole fleet, on the real API server and model hosts. Every object exists before the manager starts.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Once;
use std::thread::sleep;
use std::time::{Duration, Instant};

use capi_libvirt::testing::hypervisor::fake::GOLDEN;

use super::fake_manager::STATE;
use super::process::{cpu_time, start_manager};
use crate::harness::*;

const MACHINES_IN_A_CLUSTER: usize = 50;

pub struct Fleet {
    pub hosts: usize,
    /// How many machines fit on a host.
    pub room_on_each: usize,
    pub machines: usize,
}

impl Fleet {
    pub fn add(&self, lab: &Lab) {
        lab.create(TYPE, "tiny", json!({"spec": {"cpu": 1, "memory": "1Gi"}}));
        lab.create(IMAGE, "empty", json!({"spec": {"source": {"volume": {"name": GOLDEN}}}}));
        // About what kubeadm's bootstrap provider writes for a control-plane machine.
        lab.create(SECRET, "bootstrap", json!({"stringData": {"value": "#cloud-config\n".repeat(1500)}}));
        self.add_hosts(lab);
        for index in 0..self.machines / MACHINES_IN_A_CLUSTER {
            add_cluster(lab, &format!("c{index}"));
        }
        in_parallel(lab, 0..self.machines, |lab, index| {
            let cluster = format!("c{}", index / MACHINES_IN_A_CLUSTER);
            let name = format!("{cluster}-md-0-7xk2p-{index:05}");
            let metadata = lab.add_idle_owner(&name, json!({"clusterName": cluster, "version": "v1.34.3"}));
            lab.add_owned_machine(&name, &metadata, json!({}));
        });
    }

    /// Each has a Secret of its own, as `host add` makes one.
    fn add_hosts(&self, lab: &Lab) {
        let key_file = lab_path("credentials/ssh-privatekey");
        let private_key = credential("ssh-privatekey");
        let public_key = sh(&format!("ssh-keygen -y -f {}", key_file.display()));
        for index in 0..self.hosts {
            let host = format!("h{index}");
            let credentials = json!({"ssh-privatekey": private_key, "known_hosts": format!("{host} {public_key}")});
            lab.create(CREDENTIALS, &host, json!({"stringData": credentials}));
            let spec = json!({
                "uri": format!("qemu+ssh://capi@{host}/system"),
                "credentialsRef": {"name": host},
                "capacity": {"cpu": 64, "memory": format!("{}Gi", self.room_on_each + 1)},
                "zone": format!("zone-{}", index % 3),
            });
            lab.create(HOST, &host, json!({"spec": spec}));
        }
    }
}

fn add_cluster(lab: &Lab, name: &str) {
    let cluster =
        lab.create(CAPI_CLUSTER, name, json!({"spec": {"infrastructureRef": reference("LibvirtCluster", name)}}));
    lab.patch_status(CAPI_CLUSTER, name, json!({"initialization": {"infrastructureProvisioned": true}}));
    let spec = json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443}});
    lab.create(CLUSTER, name, json!({"metadata": {"ownerReferences": [owner_reference(&cluster)]}, "spec": spec}));
}

pub fn in_parallel(lab: &Lab, range: Range<usize>, add: impl Fn(&Lab, usize) + Sync) {
    let (namespace, lanes) = (&lab.namespace, 4);
    std::thread::scope(|scope| {
        for lane in 0..lanes {
            let (add, indexes) = (&add, range.clone().skip(lane).step_by(lanes));
            scope.spawn(move || Lab::visit(namespace, |lab| indexes.for_each(|index| add(lab, index))));
        }
    });
}

/// Cluster API's would take the CPU. They stay stopped for the rest of the lab's life.
pub fn stop_controllers() {
    static STOPPED: Once = Once::new();
    STOPPED.call_once(|| drop(run(&env("LAB"), &["stop-controllers"])));
}

/// The file in which the model hosts outlive a manager that is stopped.
pub fn saved_hosts(lab: &Lab) -> PathBuf {
    lab_path(&format!("{}-hosts", lab.namespace))
}

pub fn start_on_model_hosts(lab: &Lab) {
    let binary = std::env::current_exe().unwrap();
    start_manager(lab, binary.to_str().unwrap(), &[(STATE, saved_hosts(lab).to_str().unwrap())]);
}

pub fn have_booted(lab: &Lab, machines: usize) -> bool {
    let line = format!("machines_first_boot{{reason=\"Bootstrapped\"}} {machines}\n");
    lab.manager(|manager| manager.metrics()).contains(&line)
}

/// Until the manager has `done` so, and has then been nearly idle for two seconds. Gives when it last worked.
pub fn wait_for_rest(lab: &Lab, done: impl Fn() -> bool) -> Instant {
    let began = Instant::now();
    loop {
        let (cpu, since) = (cpu_time(lab), Instant::now());
        sleep(Duration::from_secs(2));
        // A scrape costs the manager time, so it is asked only then.
        if cpu_time(lab) - cpu <= Duration::from_millis(100) && done() {
            return since;
        }
        assert!(began.elapsed().as_secs() < 3600, "the manager never came to rest");
    }
}
