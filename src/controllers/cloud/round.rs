//! One round of duties for one workload cluster.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kube::Client;
use tokio::time::timeout;

use super::driver::{self, Driver};
use super::nodes::{self, NodeMarks};
use super::workload::Workload;
use super::{certificates, services};
use crate::api::latest::{LibvirtCluster, LibvirtClusterSpec};
use crate::controllers::nodes::{Access, access};
use crate::controllers::services::Services;
use crate::model::Key;

/// Each duty has this long, so that one which the cluster drags out leaves time for the others.
const LONGEST_DUTY: Duration = Duration::from_secs(30);
/// The kubeconfig is read again, and whatever was done is checked again, after this long.
pub(super) const REPAIR_EVERY: Duration = Duration::from_secs(600);

/// All in the management cluster that a round depends on.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Wanted {
    spec: LibvirtClusterSpec,
    nodes: NodeMarks,
    driver: Option<Driver>,
    /// There is an entry for each claim of a Service.
    addresses: Vec<Option<IpAddr>>,
}

impl Wanted {
    pub(super) fn of(services: &Services, cluster: &Key, object: &LibvirtCluster) -> Self {
        let claims = services::claims_of(&services.cache, object);
        Self {
            spec: object.spec.clone(),
            nodes: nodes::wanted(services, cluster),
            driver: driver::wanted(services, cluster, object),
            addresses: claims.iter().map(|claim| services::address_of(&services.cache, claim)).collect(),
        }
    }

    fn has_services(&self) -> bool {
        self.spec.load_balancer.is_some() || !self.addresses.is_empty()
    }

    /// Returns whether there is work that only a look at the workload cluster shows.
    pub(super) fn needs_polling(&self) -> bool {
        self.has_services() || self.spec.approves_kubelet_certificates()
    }

    /// Returns whether the cluster's spec asks for any duty. Every cluster's Nodes are marked.
    pub(super) fn asks_for_any(&self) -> bool {
        self.needs_polling() || self.driver.is_some()
    }

    pub(super) fn has_nodes(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub(super) fn is_nothing(&self) -> bool {
        !self.has_nodes() && !self.asks_for_any()
    }
}

/// What earlier rounds have done.
#[derive(Default)]
pub(super) struct Done {
    client: Option<(Client, Instant)>,
    nodes: NodeMarks,
    driver: Option<Driver>,
}

/// How a round has ended.
#[derive(Default)]
pub(super) struct Outcome {
    /// These duties were cut short.
    pub errors: Vec<anyhow::Error>,
    /// These are things in the workload cluster that cannot be served.
    pub faults: Vec<String>,
}

pub(super) struct Round {
    pub services: Arc<Services>,
    pub management: Client,
    pub cluster: Key,
    pub object: Arc<LibvirtCluster>,
    pub wanted: Wanted,
}

impl Round {
    pub(super) async fn run(&self, done: &mut Done) -> Outcome {
        let mut outcome = Outcome::default();
        let workload = match self.connect(done).await {
            Ok(client) => Workload { services: &self.services, client },
            Err(error) => return Outcome { errors: vec![error], ..outcome },
        };
        let wanted = &self.wanted;
        outcome.perform("marking the Nodes", nodes::mark(&workload, &wanted.nodes, &mut done.nodes)).await;
        if let Some(driver) = &wanted.driver {
            if done.driver.as_ref() != Some(driver) || !self.object.spec.has_csi_driver() {
                let converged = driver::converge(&workload, &self.management, &self.object, driver);
                done.driver = outcome.perform("csiDriver", converged).await.map(|()| driver.clone());
            }
        } else {
            done.driver = None;
        }
        if wanted.has_services() {
            let faults =
                outcome.perform("loadBalancer", services::assign(&workload, &self.object, &self.cluster.name)).await;
            outcome.faults.extend(faults.into_iter().flatten());
        }
        if wanted.spec.approves_kubelet_certificates() {
            let faults = outcome.perform("kubeletCertificates", certificates::approve(&workload, &self.cluster)).await;
            outcome.faults.extend(faults.into_iter().flatten());
        }
        // A kubeconfig may have been replaced. And a client that is not used soon only holds memory.
        if !outcome.errors.is_empty() || !wanted.needs_polling() {
            done.client = None;
        }
        outcome
    }

    async fn connect(&self, done: &mut Done) -> Result<Client> {
        let now = self.services.now();
        if let Some((client, _)) = done.client.as_ref().filter(|(_, made)| now < *made + REPAIR_EVERY) {
            return Ok(client.clone());
        }
        match access(&self.services, &self.cluster).await? {
            Access::Granted(client) => Ok(done.client.insert((client, now)).0.clone()),
            Access::NoKubeconfig => bail!("the cluster has no kubeconfig yet"),
            Access::Refused(_) => bail!("the cluster's kubeconfig is not used"),
        }
    }
}

impl Outcome {
    async fn perform<T>(&mut self, duty: &'static str, work: impl Future<Output = Result<T>>) -> Option<T> {
        let result = timeout(LONGEST_DUTY, work)
            .await
            .unwrap_or_else(|_| Err(anyhow::anyhow!("the cluster answers too slowly")));
        result.map_err(|error| self.errors.push(error.context(duty))).ok()
    }
}
