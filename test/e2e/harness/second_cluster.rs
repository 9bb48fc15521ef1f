//! Another management cluster on the lab's network, for `clusterctl move` and for what would spoil the first.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::*;

impl Lab {
    /// It has the provider installed and its manager running, and lacks this scenario's namespace.
    pub fn second_cluster(&self) -> Lab {
        let mut servers =
            Daemon(Command::new(env("LAB")).arg("second-cluster").stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(servers.0.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "ready"), "the second management cluster did not start");
        let mut second = Self::connect(self.namespace.clone(), "-2");
        second.servers = Some(servers);
        second.start_manager(&[]);
        second
    }

    pub fn clusterctl(&self, arguments: &str) -> String {
        sh(&format!("clusterctl {arguments} --kubeconfig {} 2>&1", self.kubeconfig("admin")))
    }

    pub fn move_to(&self, target: &Lab) {
        self.clusterctl(&format!("move --namespace {} --to-kubeconfig {}", self.namespace, target.kubeconfig("admin")));
    }
}
