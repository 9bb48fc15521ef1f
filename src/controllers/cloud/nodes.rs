//! A Node's labels, and the taint that lets its Pods and their volumes go elsewhere at once.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::workload::Workload;
use crate::api::Object;
use crate::api::latest::LibvirtMachine;
use crate::api::request::with_deadline;
use crate::controllers::services::Services;
use crate::model::{Key, Power, StopCause, shorten};

const HOST_LABEL: &str = "libvirt.infrastructure.cluster.x-k8s.io/host";
const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
const LONGEST_LABEL: usize = 63;
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// Our taint has this value, so that we never remove someone else's.
const OUR_VALUE: &str = "capi-libvirt";

/// What one Node is to have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Marks {
    provider_id: String,
    labels: [(&'static str, String); 2],
    is_out_of_service: bool,
}

/// The marks of each Node that a Machine has found, by the Node's name.
pub(super) type NodeMarks = BTreeMap<String, Marks>;

pub(super) fn wanted(services: &Services, cluster: &Key) -> NodeMarks {
    let marks_of = |machine: &LibvirtMachine| {
        let node = services.cache.owner_of(machine)?.status.node_ref.as_ref()?.name.clone();
        let binding = machine.spec.binding.as_ref()?;
        let labels = [(HOST_LABEL, &binding.host), (INSTANCE_TYPE_LABEL, &binding.instance_type)];
        let marks = Marks {
            provider_id: machine.spec.provider_id.clone()?,
            labels: labels.map(|(label, value)| (label, shorten(value, LONGEST_LABEL))),
            is_out_of_service: is_known_not_to_run(services, machine),
        };
        Some((node, marks))
    };
    services.cache.machines_of(cluster).iter().filter_map(|machine| marks_of(machine)).collect()
}

/// A silent host proves nothing. Nor does a stop that could be a migration, or after which the guest goes on as it was.
fn is_known_not_to_run(services: &Services, machine: &LibvirtMachine) -> bool {
    let (Some(vm), Some(host)) = (machine.vm(), machine.host()) else { return false };
    if machine.migrated().is_some() || services.cache.migration_holding(&machine.key()).is_some() {
        return false;
    }
    let link = services.hosts.link(host);
    let Some(domain) = link.inventory().and_then(|inventory| inventory.domains.get(&vm.uuid)) else { return false };
    let has_ended = matches!(
        domain.cause,
        Some(StopCause::ShutDown | StopCause::ForcedOff | StopCause::Crashed | StopCause::FailedToStart)
    );
    let is_parked = domain.cause == Some(StopCause::Unknown) && domain.is_parked();
    domain.is_for(&machine.key()) && domain.state.power == Power::Off && (has_ended || is_parked)
}

/// Marks the Nodes for which `applied` does not say that this has been done, and adds them to it.
pub(super) async fn mark(workload: &Workload<'_>, wanted: &NodeMarks, applied: &mut NodeMarks) -> Result<()> {
    applied.retain(|name, marks| wanted.get(name) == Some(marks));
    let nodes = Api::<Node>::all(workload.client.clone());
    for (name, marks) in wanted {
        if applied.contains_key(name) {
            continue;
        }
        let node = with_deadline(nodes.get_opt(name)).await?;
        let is_its_node =
            |node: &Node| node.spec.as_ref().and_then(|spec| spec.provider_id.as_ref()) == Some(&marks.provider_id);
        if let Some(node) = node.filter(is_its_node) {
            let old_taints = node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default();
            let taints = taints(old_taints.clone(), marks.is_out_of_service);
            let labels = BTreeMap::from(marks.labels.clone());
            if taints != old_taints {
                // The patch replaces the whole list, so it must be the list that was read.
                let metadata = json!({"resourceVersion": node.resource_version(), "labels": labels});
                workload.patch(&nodes, name, None, json!({"metadata": metadata, "spec": {"taints": taints}})).await?;
            } else if labels.iter().any(|(label, value)| node.label(label) != Some(value)) {
                workload.patch(&nodes, name, None, json!({"metadata": {"labels": labels}})).await?;
            }
        }
        applied.insert(name.clone(), marks.clone());
    }
    Ok(())
}

fn taints(mut taints: Vec<Taint>, is_out_of_service: bool) -> Vec<Taint> {
    if !is_out_of_service {
        taints.retain(|taint| taint.key != OUT_OF_SERVICE || taint.value.as_deref() != Some(OUR_VALUE));
    } else if taints.iter().all(|taint| taint.key != OUT_OF_SERVICE) {
        let (key, effect) = (OUT_OF_SERVICE.to_owned(), "NoExecute".to_owned());
        taints.push(Taint { key, value: Some(OUR_VALUE.to_owned()), effect, time_added: None });
    }
    taints
}
