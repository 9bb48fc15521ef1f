//! The shipped template on guests that really boot.

use super::*;

const BOOT: Duration = Duration::from_secs(1800);

pub struct Workload {
    kubeconfig: String,
}

impl Workload {
    /// Tries until it succeeds, since an emulated API server is often too slow.
    #[track_caller]
    pub fn kubectl(&self, command: &str) -> String {
        wait_up_to(BOOT, command, || {
            try_run("bash", &["-c", &format!("kubectl --kubeconfig {} {command}", self.kubeconfig)], "")
        })
    }
}

impl Lab {
    /// With the shipped instance types.
    pub fn add_golden_image(&self) {
        self.apply(&sh("cat \"$LAB_DIR\"/repository/infrastructure-libvirt/*/instance-types.yaml"));
        let image =
            json!({"source": {"volume": {"name": "golden.qcow2"}}, "kubernetesVersion": env("LAB_KUBERNETES_VERSION")});
        self.create(IMAGE, "golden", json!({"spec": image}));
    }

    /// A control plane and a worker, each a `kvm.small`.
    pub fn boot_cluster(&self) -> Workload {
        self.add_golden_image();
        let variables = format!("CONTROL_PLANE_ENDPOINT_HOST={ENDPOINT} LIBVIRT_IMAGE=golden");
        self.apply(&pipe(&env("LAB"), &["overlay"], &self.generate(&variables, "--worker-machine-count 1")));
        self.wait_for_workload()
    }

    /// Until the Cluster `c` has two Ready Nodes.
    pub fn wait_for_workload(&self) -> Workload {
        self.wait_for_nodes(2, |_| true);
        let kubeconfig = lab_path("workload.kubeconfig").display().to_string();
        sh(&format!("clusterctl get kubeconfig c --namespace {} >{kubeconfig}", self.namespace));
        Workload { kubeconfig }
    }

    /// Until there are just `count` Machines, all with Ready Nodes, and each LibvirtMachine is as `wanted`.
    #[track_caller]
    pub fn wait_for_nodes(&self, count: usize, wanted: impl Fn(&Value) -> bool) {
        wait_up_to(BOOT, "Machines with Ready Nodes", || {
            let owners = self.list(CAPI_MACHINE);
            let ready = owners.iter().filter(|machine| condition(machine, "NodeReady")["status"] == "True").count();
            let is_done = (ready, owners.len(), self.count_with_reason("Ready")) == (count, count, count)
                && self.list(MACHINE).iter().all(&wanted);
            is_done.then_some(()).ok_or_else(|| json!(owners.iter().map(ready_message).collect::<Vec<_>>()).to_string())
        });
    }

    /// The machine's `Bootstrapped` condition, once it is no longer Unknown.
    pub fn wait_for_boot_verdict(&self, machine: &str) -> Value {
        wait_up_to(BOOT, "a verdict on the first boot", || {
            let boot = condition(&self.get(MACHINE, machine), "Bootstrapped");
            if boot["status"] == "True" || boot["status"] == "False" { Ok(boot) } else { Err(boot.to_string()) }
        })
    }

    pub fn delete_booted_cluster(&self) {
        self.delete(CAPI_CLUSTER, "c");
        wait_up_to(BOOT, "the Cluster to go", || {
            self.list(CAPI_CLUSTER).first().map_or(Ok(()), |cluster| Err(cluster["status"].to_string()))
        });
    }
}
