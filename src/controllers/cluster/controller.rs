//! One pass over a LibvirtCluster, and what wakes it.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::endpoint::{self, EndpointState};
use super::probe::{self, Probed};
use super::summary;
use crate::api::capi::{self, Cluster};
use crate::api::latest::{LibvirtCluster, LibvirtHost, LibvirtMachine};
use crate::api::{
    Conditioned, ENDPOINT_REACHABLE, FailureDomain, Finding, Initialization, LibvirtClusterStatus, Object, PAUSED,
    READY, Reason, counted,
};
use crate::cache::{Change, IndexKey};
use crate::controllers::api_server::is_stale;
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::nodes::Workload;
use crate::controllers::published::Published;
use crate::controllers::scheduler::SchedulerHandle;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::controllers::{claims, cloud};
use crate::fleet::Notice;
use crate::model::{Key, Link};
use crate::placement::zones;

/// This condition is present only while the kubeconfig is refused.
const KUBECONFIG_ACCEPTED: &str = "KubeconfigAccepted";
/// This condition is present only while a Node cannot serve its Machine.
const NODES_USABLE: &str = "NodesUsable";
/// This condition is present only while a Service, a certificate or the CSI driver cannot be served.
const WORKLOAD_SERVED: &str = "WorkloadServed";

/// Reconciles LibvirtClusters.
pub(crate) struct ClusterController {
    services: Arc<Services>,
    scheduler: Arc<SchedulerHandle>,
    probes: Published<Probed>,
    workloads: Published<Workload>,
    cloud_faults: Published<String>,
}

/// What one pass knows of a LibvirtCluster.
struct Observed {
    object: Arc<LibvirtCluster>,
    cluster: Option<Arc<Cluster>>,
    machines: Vec<Arc<LibvirtMachine>>,
    kubeconfig_fault: Option<Finding>,
    nodes_fault: Option<Finding>,
    cloud_fault: Option<Finding>,
}

impl Controller for ClusterController {
    const NAME: &'static str = "cluster";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        let clusters = &self.services.cache.clusters;
        match trigger {
            Trigger::Object(change) => self.watch_object(change, wakeups),
            Trigger::Probe(key) => wakeups.now([key.clone()]),
            Trigger::Workload(cluster) => wakeups.summary(self.owned_by(cluster.clone())),
            Trigger::HostView { has_changed_identity: true, .. } => wakeups.soon(clusters.keys()),
            _ => {}
        }
        if let Some((_, Notice::Link)) = trigger.host_notice() {
            wakeups.soon(clusters.keys());
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let services = &self.services;
        let Some(object) = services.cache.clusters.get(&key).filter(|object| services.manages(object)) else {
            return Ok(None);
        };
        match (object.is_deleting(), object.has_finalizer()) {
            (false, false) => services.api.set_finalizer(&*object, true).await?,
            (true, false) => {}
            (true, true) if object.is_annotated(capi::DELETE_FOR_MOVE_ANNOTATION) => {}
            _ => self.act(&self.observe(object)).await?,
        }
        Ok(None)
    }
}

impl ClusterController {
    pub(crate) fn new(
        services: Arc<Services>,
        scheduler: Arc<SchedulerHandle>,
        probes: Published<Probed>,
        workloads: Published<Workload>,
        cloud_faults: Published<String>,
    ) -> Self {
        Self { services, scheduler, probes, workloads, cloud_faults }
    }

    fn watch_object(&self, change: &Change, wakeups: &mut Wakeups) {
        let cache = &self.services.cache;
        wakeups.now(claims::claimants_affected_by(cache, change));
        match change {
            Change::LibvirtCluster(delta) => wakeups.now([delta.key()]),
            Change::Cluster(delta) => wakeups.summary(self.owned_by(delta.key())),
            Change::Namespace(delta) => {
                wakeups.now(cache.clusters.in_namespace(&delta.key().name).iter().map(|cluster| cluster.key()));
            }
            Change::LibvirtMachine(delta) => {
                let is_placed_anew = delta.differs(|machine| (&machine.spec.binding, &machine.spec.provider_id));
                let reports_anew = delta.differs(|machine| machine.ready().map(|ready| &ready.message));
                if is_placed_anew || reports_anew {
                    for cluster in delta.versions().filter_map(|machine| cache.cluster_of(machine)) {
                        wakeups.summary(self.owned_by(cluster));
                    }
                }
            }
            _ => {}
        }
    }

    fn owned_by(&self, cluster: Key) -> Vec<Key> {
        self.services.cache.clusters.find_keys(&IndexKey::Owner(cluster))
    }

    fn observe(&self, object: Arc<LibvirtCluster>) -> Observed {
        let cache = &self.services.cache;
        let owner = object.capi_owner("Cluster");
        let machines = owner.as_ref().map(|owner| cache.machines_of(owner)).unwrap_or_default();
        let workload = owner.as_ref().and_then(|owner| self.workloads.get(owner)).unwrap_or_default();
        let invalid = |cause: String| Finding::not_ready(Reason::InvalidConfiguration, cause);
        Observed {
            cloud_fault: owner.as_ref().and_then(|owner| self.cloud_faults.get(owner)).map(invalid),
            cluster: owner.and_then(|owner| cache.capi_clusters.get(&owner)),
            nodes_fault: summary::of_nodes(&machines, &workload.troubles).map(invalid),
            kubeconfig_fault: workload.refusal.map(invalid),
            machines,
            object,
        }
    }

    async fn act(&self, seen: &Observed) -> Result<()> {
        let services = &self.services;
        let object = &*seen.object;
        let mut status = object.status.clone().unwrap_or_default();
        if capi::is_paused(object, seen.cluster.as_deref()) {
            return self.report(seen, status, None).await;
        }
        if object.is_deleting() && seen.machines.is_empty() {
            endpoint::release(services, object).await?;
            cloud::release_service_addresses(services, object).await?;
            return services.api.set_finalizer(object, false).await;
        }
        let ready = match &seen.cluster {
            // Its machines may still hold the endpoint's address. Ready stays True, so that health checks go on.
            _ if object.is_deleting() => {
                Finding::ready(format!("Deleting: waiting for {} to go", counted(seen.machines.len(), "machine")))
            }
            None => Finding::not_ready(Reason::WaitingForCluster, "no Cluster owns this object yet"),
            Some(cluster) => match endpoint::ensure(services, object, cluster).await {
                Ok(EndpointState::Known) => {
                    status.initialization = Initialization::DONE;
                    status.failure_domains = self.failure_domains(object, &status.failure_domains);
                    let rollout_waits = summary::rollout_waits_for_room(&services.cache, &seen.machines);
                    let faults = seen.kubeconfig_fault.iter().chain(&seen.nodes_fault).chain(&seen.cloud_fault);
                    Finding::ready(summary::of(&seen.machines, rollout_waits, faults))
                }
                Ok(EndpointState::Written) => return Ok(()),
                Ok(EndpointState::Awaited(finding)) => finding,
                // Once provisioned, Ready has to stay True.
                Err(error) if is_stale(&error) || status.initialization.is_some() => return Err(error),
                Err(error) => {
                    let message = format!("claiming the endpoint's address: {error:#}");
                    self.report(seen, status, Some(Finding::not_ready(Reason::WaitingForIPAddress, message))).await?;
                    return Err(error);
                }
            },
        };
        self.report(seen, status, Some(ready)).await
    }

    /// Completes the status and writes it. Only a paused cluster has no `ready`.
    async fn report(&self, seen: &Observed, mut status: LibvirtClusterStatus, ready: Option<Finding>) -> Result<()> {
        let object = &*seen.object;
        let generation = object.metadata.generation;
        let now = Timestamp::now();
        Finding::paused(ready.is_none()).record(&mut status.conditions, PAUSED, generation, now);
        if let Some(ready) = ready {
            ready.record(&mut status.conditions, READY, generation, now);
            status.observed_generation = generation;
            if let Some(probed) = self.probes.get(&object.key()) {
                let reachable = probe::finding(&probed, &seen.machines, &self.services.cache);
                reachable.record(&mut status.conditions, ENDPOINT_REACHABLE, generation, now);
            }
        }
        for (condition_type, fault) in [
            (KUBECONFIG_ACCEPTED, &seen.kubeconfig_fault),
            (NODES_USABLE, &seen.nodes_fault),
            (WORKLOAD_SERVED, &seen.cloud_fault),
        ] {
            match fault {
                Some(fault) => fault.record(&mut status.conditions, condition_type, generation, now),
                None => status.conditions.retain(|condition| condition.type_ != condition_type),
            }
        }
        self.services.api.write_status(object, &object.status, status).await
    }

    fn failure_domains(&self, object: &LibvirtCluster, reported: &[FailureDomain]) -> Vec<FailureDomain> {
        let services = &self.services;
        let is_reachable = |host: &LibvirtHost| match services.hosts.link(&host.name_any()) {
            Link::Up(_) => true,
            Link::Down { .. } => false,
            // Just after a restart, what was reported stands.
            Link::Connecting => reported.iter().any(|domain| domain.name == host.spec.zone() && domain.control_plane),
        };
        let mut hosts = services.cache.hosts.all();
        hosts.retain(|host| !self.scheduler.is_duplicate(&host.name_any()));
        let tenant = services.cache.tenant(&object.key().namespace);
        zones::failure_domains(&object.spec, &tenant, hosts.iter().map(|host| (&**host, is_reachable(host))))
    }
}
