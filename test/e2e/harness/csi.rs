//! The CSI driver's image, and its controller half as its Deployment would run it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::web::WebServer;
use super::*;

pub const DRIVER_IMAGE: &str = "registry.invalid/capi-libvirt:test";

/// The path of csi-sanity or of a sidecar.
pub fn tool(name: &str) -> String {
    let path = PathBuf::from(env("LAB_CSI")).join("bin").join(name);
    assert!(path.exists(), "{name} has not been built; `make test-long PARTS=csi` does that");
    path.display().to_string()
}

/// A registry with [`DRIVER_IMAGE`], whose files it also serves as `/layer.tar`.
pub fn serve_driver_image() -> WebServer {
    let web = WebServer::start_for_guests();
    web.sh(&format!("{} csi image {BINARY} . {DRIVER_IMAGE}", env("LAB")));
    web
}

/// The lab's management cluster has no kubelet, so each container is a process here.
pub struct ControllerHalf {
    pub socket: String,
    _containers: Vec<Daemon>,
}

impl Lab {
    /// Runs these containers of the Deployment that the manager has made, under its ServiceAccount.
    pub fn run_controller_half(&self, names: &[&str]) -> ControllerHalf {
        let namespace = &self.namespace;
        let folder = lab_path(&format!("csi-{namespace}")).display().to_string();
        let deployment = wait_for("the driver's Deployment", || {
            try_run("kubectl", &["-n", namespace, "get", "deployment", "c-libvirt-csi", "-o", "json"], "")
        });
        let pod = documents(&deployment)[0]["spec"]["template"]["spec"].take();
        sh(&format!(
            "mkdir -p {folder}/{{csi,workload}}
             cp \"$KUBECONFIG\" {folder}/kubeconfig
             token=$(kubectl -n {namespace} create token {} --duration 2h)
             kubectl --kubeconfig {folder}/kubeconfig config set-credentials lab --token \"$token\"",
            text(&pod["serviceAccountName"])
        ));
        let workload = BASE64_STANDARD.decode(text(&self.get(SECRET, "c-kubeconfig")["data"]["value"])).unwrap();
        fs::write(format!("{folder}/workload/value"), workload).unwrap();

        let start = |container: &Value| {
            let name = text(&container["name"]);
            let mut command = Command::new(if name == "driver" { BINARY.into() } else { tool(&format!("csi-{name}")) });
            for argument in container["args"].as_array().unwrap().iter().map(text) {
                let argument = argument.replace("/csi/", &format!("{folder}/csi/"));
                command.arg(argument.replace("/workload/", &format!("{folder}/workload/")));
            }
            command.env_remove("KUBECONFIG");
            if name == "driver" {
                command.env("KUBECONFIG", format!("{folder}/kubeconfig"));
            }
            let log = File::create(lab_path(&format!("logs/csi-{name}-{namespace}.log"))).unwrap();
            Daemon(command.stderr(log).spawn().unwrap())
        };
        let containers = pod["containers"].as_array().unwrap().iter();
        let containers =
            containers.filter(|container| names.contains(&&*text(&container["name"]))).map(start).collect();
        let socket = format!("{folder}/csi/csi.sock");
        wait_until_eq(|| fs::exists(&socket).unwrap(), true);
        ControllerHalf { socket, _containers: containers }
    }
}
