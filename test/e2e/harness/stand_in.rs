//! A workload cluster without guests: the management API server holds its Nodes, and the scenario plays its kubelets.

use super::*;

/// Makes the shipped templates ask for the lab's empty disks.
pub const TINY: &str = "LIBVIRT_IMAGE=empty LIBVIRT_CONTROL_PLANE_INSTANCE_TYPE=tiny LIBVIRT_WORKER_INSTANCE_TYPE=tiny \
    CONTROL_PLANE_ENDPOINT_HOST=198.51.100.200";

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

pub fn is_control_plane(machine: &Value) -> bool {
    machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_string()
}

/// Spares KubeadmControlPlane what takes a real kubelet: reaching etcd, and reading a certificate's expiry.
fn adapt_control_plane(control_plane: &mut Value) {
    control_plane["metadata"]["annotations"] =
        json!({"controlplane.cluster.x-k8s.io/skip-coredns": "", "controlplane.cluster.x-k8s.io/skip-kube-proxy": ""});
    let spec = &mut control_plane["spec"];
    spec["machineTemplate"]["metadata"] =
        json!({"annotations": {"machine.cluster.x-k8s.io/certificates-expiry": "2100-01-01T00:00:00Z"}});
    let etcd = json!({"endpoints": ["https://127.0.0.1:1"], "caFile": "/ca", "certFile": "/crt", "keyFile": "/key"});
    spec["kubeadmConfigSpec"]["clusterConfiguration"] =
        json!({"encryptionAlgorithm": "ECDSA-P256", "etcd": {"external": etcd}});
}

impl Lab {
    fn add_cluster_secret(&self, purpose: &str, data: Value) {
        let metadata =
            json!({"labels": {"cluster.x-k8s.io/cluster-name": "c", "clusterctl.cluster.x-k8s.io/move": ""}});
        self.create(SECRET, &format!("c-{purpose}"), json!({"metadata": metadata, "stringData": data}));
    }

    /// Before the Cluster, or Cluster API tries again only after 30 s.
    fn add_stand_in(&self) {
        self.add_cluster_secret("kubeconfig", json!({"value": run("kubectl", &["config", "view", "--flatten"])}));
    }

    /// As [`Self::with_cluster`], with a stand-in.
    pub fn with_stand_in() -> Self {
        let lab = Self::start();
        lab.add_stand_in();
        lab.add_catalog();
        lab.add_cluster(json!({}));
        lab
    }

    /// Applies the output of [`Self::generate`], with a stand-in.
    pub fn apply_on_stand_in(&self, generated: &str) {
        self.add_stand_in();
        let keys = json!({"tls.crt": credential("tls.crt"), "tls.key": credential("tls.key")});
        self.add_cluster_secret("etcd", keys.clone());
        self.add_cluster_secret("apiserver-etcd-client", keys);
        let mut objects = documents(generated);
        for object in &mut objects {
            match &*text(&object["kind"]) {
                "KubeadmControlPlane" => adapt_control_plane(object),
                "KubeadmControlPlaneTemplate" => adapt_control_plane(&mut object["spec"]["template"]),
                _ => {}
            }
        }
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    }

    /// Registers a Node with no provider ID, and waits until its Machine has found it.
    pub fn join_node(&self, machine: &Value) {
        let (name, node) = (name_of(machine), format!("node-{}", name_of(machine)));
        self.create(NODE, &node, json!({"status": {"nodeInfo": {"systemUUID": uuid_of(machine).to_uppercase()}}}));
        wait_until_eq(|| self.get(NODE, &node)["spec"]["providerID"].clone(), machine["spec"]["providerID"].clone());
        // Without a control plane, Cluster API watches no Nodes.
        self.patch(CAPI_MACHINE, &name, json!({"metadata": {"annotations": {"look": "again"}}}));
        wait_until_eq(|| self.get(CAPI_MACHINE, &name)["status"]["nodeRef"]["name"].clone(), json!(node));
    }

    /// Does what kubeadm would for each of `machines` that runs and has no Node yet.
    fn play_kubelets(&self, machines: &[Value]) {
        let nodes: Vec<_> = self.list(NODE).iter().map(name_of).collect();
        let is_new = |machine: &&Value| !nodes.contains(&name_of(machine));
        for machine in machines.iter().filter(|each| condition(each, "Ready")["status"] == "True").filter(is_new) {
            let name = name_of(machine);
            let conditions = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"].map(|kind| {
                let status = if kind == "Ready" { "True" } else { "False" };
                json!({"type": kind, "status": status, "reason": "Played", "lastTransitionTime": "2020-01-01T00:00:00Z"})
            });
            let status =
                json!({"conditions": conditions, "nodeInfo": {"kubeletVersion": env("LAB_KUBERNETES_VERSION")}});
            let mut node = json!({"spec": {"providerID": machine["spec"]["providerID"]}, "status": status});
            if is_control_plane(machine) {
                const ROLE: &str = "node-role.kubernetes.io/control-plane";
                node["metadata"] = json!({"labels": {ROLE: ""}});
                node["spec"]["taints"] = json!([{"key": ROLE, "effect": "NoSchedule"}]);
                self.add_static_pods(&name);
            }
            self.create(NODE, &name, node);
        }
    }

    fn add_static_pods(&self, node: &str) {
        // Once only, since KubeadmControlPlane edits it.
        let configuration = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";
        let _ = self.try_create(CONFIG_MAP, "kubeadm-config", json!({"data": {"ClusterConfiguration": configuration}}));
        for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
            let (name, metadata) = (
                format!("{component}-{node}"),
                json!({"labels": {"tier": "control-plane", "component": component}, "annotations": {"kubernetes.io/config.mirror": ""}}),
            );
            let spec = json!({"nodeName": node, "containers": [{"name": component, "image": "none"}]});
            self.create(POD, &name, json!({"metadata": metadata, "spec": spec}));
            self.patch_status(
                POD,
                &name,
                json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
            );
        }
    }

    /// Plays the kubelets of `manager`'s machines until `is_done`, which is given them.
    #[track_caller]
    pub fn play_until(&self, manager: &Lab, what: &str, mut is_done: impl FnMut(&[Value]) -> bool) -> Vec<Value> {
        wait_up_to(PATIENCE * 2, what, || {
            let machines = manager.list(MACHINE);
            self.play_kubelets(&machines);
            let states = || {
                let owners = manager.list(CAPI_MACHINE).into_iter().chain(manager.list(CONTROL_PLANE));
                let conditions = |each: &Value| {
                    ["Ready", "UpToDate", "ScalingUp", "RollingOut"].map(|kind| text(&condition(each, kind)["message"]))
                };
                format!("{:#?}", owners.map(|each| (name_of(&each), conditions(&each).join(" "))).collect::<Vec<_>>())
            };
            if is_done(&machines) { Ok(machines) } else { Err(states()) }
        })
    }

    /// Until there are just `count` Machines, all Ready, and each LibvirtMachine is as `wanted`.
    #[track_caller]
    pub fn settle(&self, count: usize, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        self.play_until(self, &format!("{count} Ready Machines"), |machines| {
            self.has_ready_machines(count) && machines.len() == count && machines.iter().all(&wanted)
        })
    }

    pub fn has_ready_machines(&self, count: usize) -> bool {
        let machines = self.list(CAPI_MACHINE);
        machines.len() == count && machines.iter().all(|machine| condition(machine, "Ready")["status"] == "True")
    }
}
