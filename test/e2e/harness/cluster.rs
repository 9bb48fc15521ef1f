//! Clusters and machines that Cluster API's real controllers own. Their disks are empty, so they start at once.

use super::*;

pub const ENDPOINT: &str = "198.51.100.200";
/// In every machine's bootstrap data, to be looked for where it must not be.
pub const MARKER: &str = "marker-7f3a9c";

pub fn reference(kind: &str, name: &str) -> Value {
    json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": kind, "name": name})
}

pub fn owner_reference(owner: &Value) -> Value {
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner), "uid": owner["metadata"]["uid"], "controller": true})
}

pub fn machine_spec(extra: Value) -> Value {
    merged(json!({"instanceType": "tiny", "image": "empty"}), extra)
}

fn owner_spec(kind: &str, name: &str) -> Value {
    json!({"clusterName": "c", "bootstrap": {"dataSecretName": "bootstrap"}, "infrastructureRef": reference(kind, name)})
}

pub fn pool_ref(name: &str) -> Value {
    json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": name})
}

/// A machine's spec with a disk that boots and halts, and an address from that pool.
pub fn addressed_from(pool: &str) -> Value {
    json!({"image": "silent", "interfaces": [{"name": "eth0", "addressesFromPools": [pool_ref(pool)]}]})
}

pub fn host_of(machine: &Value) -> String {
    text(&machine["spec"]["binding"]["host"])
}

pub fn uuid_of(machine: &Value) -> String {
    text(&machine["spec"]["binding"]["uuid"])
}

pub fn ips_of(machine: &Value) -> Vec<String> {
    let addresses = machine["status"]["addresses"].as_array().into_iter().flatten();
    addresses.filter(|each| each["type"] == "InternalIP").map(|each| text(&each["address"])).collect()
}

impl Lab {
    pub fn add_catalog(&self) {
        self.create(TYPE, "tiny", json!({"spec": {"cpu": 1, "memory": "64Mi"}}));
        self.create(TYPE, "big", json!({"spec": {"cpu": "2", "memory": "256Mi"}}));
        self.create(IMAGE, "empty", json!({"spec": {"source": {"volume": {"name": "empty.qcow2"}}}}));
    }

    /// `spec` is laid over the LibvirtCluster's.
    pub fn add_cluster(&self, spec: Value) {
        self.create(
            SECRET,
            "bootstrap",
            json!({"stringData": {"value": format!("#cloud-config\nruncmd: [echo {MARKER}]\n")}}),
        );
        self.create(
            CLUSTER,
            "c",
            json!({"spec": merged(json!({"controlPlaneEndpoint": {"host": ENDPOINT, "port": 6443}}), spec)}),
        );
        self.create(CAPI_CLUSTER, "c", json!({"spec": {"infrastructureRef": reference("LibvirtCluster", "c")}}));
    }

    pub fn add_ip_pool(&self, name: &str, addresses: &str, prefix: u8, gateway: Option<&str>) {
        self.create(IP_POOL, name, json!({"spec": {"addresses": [addresses], "prefix": prefix, "gateway": gateway}}));
    }

    pub fn add_machine(&self, name: &str, spec: Value) {
        self.add_machine_with(name, spec, json!({}));
    }

    /// `owner` is laid over the Machine's spec.
    pub fn add_machine_with(&self, name: &str, spec: Value, owner: Value) {
        self.create(MACHINE, name, json!({"spec": machine_spec(spec)}));
        self.create(CAPI_MACHINE, name, json!({"spec": merged(owner_spec("LibvirtMachine", name), owner)}));
    }

    /// A Machine that Cluster API leaves alone, and the metadata that makes a LibvirtMachine its own.
    pub fn add_idle_owner(&self, name: &str, spec: Value) -> Value {
        let spec = merged(owner_spec("LibvirtMachine", name), spec);
        let labels = json!({"cluster.x-k8s.io/cluster-name": spec["clusterName"]});
        let metadata = json!({"labels": labels, "annotations": {"cluster.x-k8s.io/paused": ""}});
        let owner = self.create(CAPI_MACHINE, name, json!({"metadata": metadata, "spec": spec}));
        json!({"labels": labels, "ownerReferences": [owner_reference(&owner)]})
    }

    /// `metadata` is from [`Self::add_idle_owner`].
    pub fn add_owned_machine(&self, name: &str, metadata: &Value, spec: Value) {
        self.create(MACHINE, name, json!({"metadata": metadata, "spec": machine_spec(spec)}));
    }

    #[track_caller]
    pub fn provision(&self, name: &str, spec: Value) -> Value {
        self.add_machine(name, spec);
        self.wait_ready(MACHINE, name)
    }

    /// As Cluster API would, without waiting for it to get round to the LibvirtMachine.
    pub fn begin_deleting(&self, name: &str) {
        self.delete(CAPI_MACHINE, name);
        self.delete(MACHINE, name);
    }

    #[track_caller]
    pub fn delete_machine(&self, name: &str) {
        self.begin_deleting(name);
        self.wait_gone(MACHINE, name);
        // Until its Machine is gone, Cluster API would delete a new LibvirtMachine of the same name too.
        self.wait_gone(CAPI_MACHINE, name);
    }

    pub fn add_deployment(&self, name: &str, replicas: u32, spec: Value) {
        self.create(TEMPLATE, name, json!({"spec": {"template": {"spec": machine_spec(spec)}}}));
        let machine = owner_spec("LibvirtMachineTemplate", name);
        self.create(
            DEPLOYMENT,
            name,
            json!({"spec": {"clusterName": "c", "replicas": replicas, "selector": {}, "template": {"spec": machine}}}),
        );
    }

    /// Plain `clusterctl describe cluster`.
    pub fn describe(&self, cluster: &str) -> String {
        run("clusterctl", &["describe", "cluster", cluster, "--namespace", &self.namespace])
    }

    /// A shipped template, as `clusterctl generate cluster` fills it in.
    pub fn generate(&self, variables: &str, flags: &str) -> String {
        self.generate_named("c", variables, flags)
    }

    pub fn generate_named(&self, cluster: &str, variables: &str, flags: &str) -> String {
        let version = env("LAB_KUBERNETES_VERSION");
        sh(&format!(
            "{variables} clusterctl generate cluster {cluster} --target-namespace {} --kubernetes-version {version} {flags}",
            self.namespace
        ))
    }
}
