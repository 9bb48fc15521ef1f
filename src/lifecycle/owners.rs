//! The Cluster API objects around a machine.

use std::sync::Arc;

use crate::api::capi::{self, Cluster, OwnerMachine};
use crate::api::latest::{LibvirtCluster, LibvirtMachine};
use crate::api::{Endpoint, Finding, Reason};

/// A LibvirtMachine's Machine, Cluster and LibvirtCluster. Any of them may be gone.
#[derive(Clone, Debug, Default)]
pub struct Owners {
    pub machine: Option<Arc<OwnerMachine>>,
    pub cluster: Option<Arc<Cluster>>,
    pub infrastructure: Option<Arc<LibvirtCluster>>,
}

impl Owners {
    pub fn have_paused(&self, machine: &LibvirtMachine) -> bool {
        capi::is_paused(machine, self.cluster.as_deref())
    }

    pub fn has_node(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.status.node_ref.is_some())
    }

    /// Gives the name of the bootstrap Secret once Cluster API allows a VM, and until then what is missing.
    pub fn bootstrap_secret(&self) -> Result<&str, Finding> {
        let waiting = |message| Finding::not_ready(Reason::WaitingForClusterInfrastructure, message);
        let machine = self.machine.as_ref().ok_or_else(|| waiting("no Machine owns this object yet"))?;
        let cluster = self.cluster.as_ref().ok_or_else(|| waiting("the Machine's Cluster does not exist"))?;
        // Without its LibvirtCluster, the cluster's host selector is unknown.
        let lacks_settings = cluster.libvirt_cluster().is_some() && self.infrastructure.is_none();
        if !cluster.status.initialization.infrastructure_provisioned || lacks_settings {
            return Err(waiting("the Cluster's infrastructure is not provisioned yet"));
        }
        match machine.spec.bootstrap.data_secret_name.as_deref() {
            None | Some("") => Err(Finding::not_ready(
                Reason::WaitingForBootstrapData,
                "the bootstrap provider has not given the Machine its data yet",
            )),
            Some(name) => Ok(name),
        }
    }

    pub fn endpoint(&self) -> Option<Endpoint> {
        if let Some(endpoint) = self.cluster.as_ref().and_then(|cluster| cluster.endpoint()) {
            return Some(endpoint);
        }
        self.infrastructure.as_ref()?.spec.control_plane_endpoint.clone()
    }
}
