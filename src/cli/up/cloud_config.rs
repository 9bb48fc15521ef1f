//! What makes a VM of the golden image a Kubernetes cluster of one node.

use anyhow::Result;
use serde_json::{Value, json};

use super::network::{POD_NETWORK, SERVICE_NETWORK};
use super::state::{Folder, State};
use crate::cli::image::build::recipe::Recipe;
use crate::cli::own_vm::run_after_cloud_init;

const START: &str = include_str!("../../../templates/scripts/start-management.sh");
const SET_UP_NODE: &str = include_str!("../../../templates/scripts/set-up-node.sh");
pub(super) const USER: &str = "capi";
pub(super) const LOGIN_KEY: &str = "vm-login-key";
pub(super) const HOST_KEY: &str = "vm-host-key";
const KUBEADM_API: &str = "kubeadm.k8s.io/v1beta4";
const PATCHES: &str = "/etc/kubernetes/patches";
/// Nothing would renew the certificates after kubeadm's usual year.
const TEN_YEARS: &str = "87600h";

pub(super) fn cloud_config(state: &State, folder: &Folder, recipe: &Recipe) -> Result<Value> {
    let host_key = folder.key(HOST_KEY)?;
    let settings = format!(
        "marker={}\nproxy={}\nno_proxy={}\nmirror={}\n",
        state.marker,
        recipe.proxy.as_deref().unwrap_or_default(),
        recipe.no_proxy,
        recipe.registry_mirror.as_deref().unwrap_or_default()
    );
    let file = |path: &str, content: &str| json!({"path": path, "permissions": "0600", "content": content});
    let mut files = vec![
        file("/etc/kubernetes/node-settings", &settings),
        file("/etc/kubernetes/set-up-node.sh", SET_UP_NODE),
        file("/etc/kubernetes/start-management.sh", START),
        file("/etc/kubernetes/kubeadm.yaml", &serde_saphyr::to_string_multiple(&kubeadm_config(state))?),
        file("/etc/cni/net.d/05-management.conflist", &pod_network().to_string()),
    ];
    if state.emulated {
        for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
            files.push(file(&format!("{PATCHES}/{program}.json"), &for_emulation(program).to_string()));
        }
    }
    Ok(json!({
        "users": [{
            "name": USER,
            "shell": "/bin/bash",
            "sudo": "ALL=(ALL) NOPASSWD:ALL",
            "ssh_authorized_keys": [folder.key(LOGIN_KEY)?.public],
        }],
        "ssh_keys": {"ed25519_private": host_key.private, "ed25519_public": host_key.public},
        "write_files": files,
        "runcmd": [run_after_cloud_init("/etc/kubernetes/start-management.sh")],
    }))
}

fn kubeadm_config(state: &State) -> [Value; 2] {
    let mut init = json!({
        "apiVersion": KUBEADM_API,
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": state.network.management()},
        "nodeRegistration": {"taints": []},
    });
    if state.emulated {
        init["patches"] = json!({"directory": PATCHES});
        init["timeouts"] =
            json!({"controlPlaneComponentHealthCheck": "15m", "kubeletHealthCheck": "15m", "kubernetesAPICall": "5m"});
    }
    let alone = json!({"extraArgs": [{"name": "leader-elect", "value": "false"}]});
    let cluster = json!({
        "apiVersion": KUBEADM_API,
        "kind": "ClusterConfiguration",
        "clusterName": state.name,
        "kubernetesVersion": state.kubernetes_version,
        "networking": {"serviceSubnet": SERVICE_NETWORK},
        "encryptionAlgorithm": "ECDSA-P256",
        "certificateValidityPeriod": TEN_YEARS,
        "apiServer": {"certSANs": ["127.0.0.1"]},
        "controllerManager": alone,
        "scheduler": alone,
    });
    [init, cluster]
}

/// One node needs no more than a bridge, whose plugins come with the kubelet's package.
fn pod_network() -> Value {
    let addresses = json!({"type": "host-local", "dataDir": "/run/cni", "ranges": [[{"subnet": POD_NETWORK}]]});
    let bridge = json!({
        "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipMasq": true, "hairpinMode": true, "ipam": addresses,
    });
    json!({"cniVersion": "1.0.0", "name": "management", "plugins": [bridge]})
}

/// An emulated guest misses its probes, and the restarts keep it from catching up. Go's idle threads spin there too.
fn for_emulation(program: &str) -> Value {
    let one_thread = json!([{"name": "GOMAXPROCS", "value": "1"}]);
    json!({"spec": {"containers": [{"name": program, "startupProbe": null, "livenessProbe": null, "env": one_thread}]}})
}
