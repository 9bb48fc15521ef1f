//! Clusters, their machines, and their endpoints.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use super::{Problem, Scope};
use crate::api::*;
use crate::model::Key;

/// Healthy objects wait too, but not for this many seconds.
const MOMENT: i64 = 120;

fn has_lasted(since: Timestamp) -> bool {
    Timestamp::now().as_second() - since.as_second() > MOMENT
}

fn in_scope<'a>(scope: &'a Scope<'_>) -> impl Iterator<Item = &'a LibvirtCluster> {
    scope
        .snapshot
        .clusters
        .values()
        .filter(|object| scope.covers(&object.key().namespace, object.capi_owner("Cluster")))
        .map(|object| &**object)
}

fn widen_pool(namespace: &str) -> String {
    format!("add addresses to the pool, or make it: kubectl -n {namespace} get inclusterippools,ipaddressclaims")
}

pub fn infrastructure(scope: &Scope<'_>) -> Vec<Problem> {
    let problems = |object: &LibvirtCluster| {
        let (Key { namespace, name }, subject) = (object.key(), format!("LibvirtCluster {}", object.key()));
        let unmet = object
            .conditions()
            .iter()
            .filter(|each| each.status == "False" && ![PAUSED, ENDPOINT_REACHABLE].contains(&&*each.type_));
        let unmet = unmet.map(|condition| match Reason::named(&condition.reason) {
            Some(Reason::WaitingForIPAddress) => Problem::of(&subject, condition, widen_pool(&namespace)),
            Some(Reason::WaitingForCluster) => Problem::of(
                &subject,
                condition,
                format!("name it in a Cluster's spec.infrastructureRef: kubectl -n {namespace} get clusters"),
            )
            .warning_if(!has_lasted(condition.last_transition_time.0)),
            Some(Reason::WaitingForEndpoint) => {
                Problem::of(&subject, condition, format!("kubectl -n {namespace} edit libvirtcluster {name}"))
            }
            _ => Problem::of(&subject, condition, format!("kubectl -n {namespace} describe libvirtcluster {name}")),
        });
        let cluster = object.capi_owner("Cluster").map_or(name.clone(), |owner| owner.name);
        let resume = format!(
            "kubectl -n {namespace} patch cluster {cluster} --type merge -p '{{\"spec\": {{\"paused\": false}}}}'"
        );
        let paused = object.condition(PAUSED).filter(|paused| paused.status == "True");
        unmet
            .chain(paused.map(|_| {
                Problem::fault(&subject, Reason::Paused, "nothing is done for it, deletion included", resume).warning()
            }))
            .collect::<Vec<_>>()
    };
    in_scope(scope).flat_map(problems).collect()
}

pub fn endpoints(scope: &Scope<'_>) -> Vec<Problem> {
    let problem = |object: &LibvirtCluster| {
        let silent = object
            .condition(ENDPOINT_REACHABLE)
            .filter(|each| each.reason == Reason::EndpointUnreachable.as_str() && !object.is_deleting())?;
        let of_cluster = |machine: &&LibvirtMachine| {
            scope
                .snapshot
                .owner_of(machine)
                .is_some_and(|owner| owner.is_control_plane() && Some(owner.cluster()) == object.capi_owner("Cluster"))
        };
        let first = scope.machines().find(of_cluster)?;
        let fix = format!(
            "check that the address is free on the control plane's subnet, that kube-vip or your load balancer holds it, and that the management cluster has a route to it:\ncapi-libvirt -n {} console {}",
            first.key().namespace,
            first.key().name
        );
        let mut problem = Problem::of(format!("LibvirtCluster {}", object.key()), silent, fix);
        if first.condition(BOOTSTRAPPED).is_some_and(|boot| boot.reason == Reason::Booting.as_str()) {
            problem.message += "; its first machine is still booting, so it may yet";
        }
        Some(problem)
    };
    in_scope(scope).filter_map(problem).collect()
}

/// Machines of one cluster that are stuck alike are one problem. Control planes come first, since workers wait for them.
pub fn machines(scope: &Scope<'_>) -> Vec<Problem> {
    let mut alike: BTreeMap<_, (Problem, usize)> = BTreeMap::new();
    for machine in scope.machines() {
        let found = held(machine).or_else(|| examine(scope, machine)).or_else(|| without_node(scope, machine));
        let Some((runs, problem)) = found else { continue };
        let is_worker = !scope.snapshot.owner_of(machine).is_some_and(|owner| owner.is_control_plane());
        let key = (
            runs,
            is_worker,
            scope.snapshot.cluster_of(machine),
            problem.reason.clone(),
            problem.message.clone(),
            problem.severity,
        );
        alike.entry(key).and_modify(|(_, others)| *others += 1).or_insert((problem, 0));
    }
    let named = |(problem, others): (Problem, usize)| {
        if others == 0 {
            problem
        } else {
            Problem { subject: format!("{} and {others} more", problem.subject), ..problem }
        }
    };
    alike.into_values().map(named).collect()
}

/// With whether the machine at least runs.
fn examine(scope: &Scope<'_>, machine: &LibvirtMachine) -> Option<(bool, Problem)> {
    let (Key { namespace, name }, subject) = (machine.key(), format!("LibvirtMachine {}", machine.key()));
    let (ready, owner) = (machine.ready()?, scope.snapshot.owner_of(machine));
    let (kubectl, console) = (format!("kubectl -n {namespace}"), format!("capi-libvirt -n {namespace} console {name}"));
    let replace = format!("{kubectl} delete machine {}", owner.map_or(name.clone(), |owner| owner.key().name));
    let host = machine.host().and_then(|host| scope.snapshot.hosts.get(&Key::global(host)));
    let condition = if ready.status == "True" {
        machine.condition(BOOTSTRAPPED).filter(|boot| boot.status == "False").or(machine.condition(DRIFTED))?
    } else {
        ready
    };
    let reason = Reason::named(&condition.reason)?;
    let is_recent =
        !has_lasted(machine.metadata.deletion_timestamp.as_ref().unwrap_or(&condition.last_transition_time).0);
    let describe = format!("{kubectl} describe libvirtmachine {name}");
    let new_template = "make a LibvirtMachineTemplate under a new name, and point the machine's owner at it";
    let (is_minor, fix) = match reason {
        Reason::WaitingForClusterInfrastructure | Reason::Provisioning if is_recent => return None,
        Reason::WaitingForClusterInfrastructure => (true, format!("{kubectl} get libvirtclusters,machines")),
        Reason::WaitingForBootstrapData if owner.is_some_and(|owner| names_bootstrap_secret(owner)) => {
            (is_recent, format!("{kubectl} get secrets,kubeadmconfigs"))
        }
        Reason::WaitingForBootstrapData => {
            (true, format!("workers wait for the control plane; otherwise: {kubectl} describe kubeadmconfigs"))
        }
        Reason::WaitingForImage => {
            let has_failed = scope.image_state_for(machine) == Some(ImageState::Failed);
            (!has_failed, format!("kubectl describe libvirtimage {}", machine.spec.image))
        }
        Reason::WaitingForIPAddress => (false, widen_pool(&namespace)),
        Reason::InstanceTypeNotFound => {
            (false, format!("make it, or use one of `kubectl get libvirtinstancetypes`: {new_template}"))
        }
        Reason::ImageNotFound => (false, format!("make it, or use one of `kubectl get libvirtimages`: {new_template}")),
        Reason::InvalidConfiguration => (false, new_template.to_owned()),
        Reason::InstanceTypeUnavailable => {
            (false, "add a host, scale something down, or raise a host's overcommit: capi-libvirt capacity".to_owned())
        }
        Reason::NoEligibleHost => (false, "mend one of those causes: kubectl get libvirthosts -o wide".to_owned()),
        Reason::QuotaExceeded => (false, format!("raise the limit, or scale down: {kubectl} edit libvirtquotas")),
        Reason::Deleting if is_recent && Remark::RemovingVm.is_in(&condition.message) => return None,
        Reason::DomainNotRunning | Reason::HostUnreachable
            if host.is_some_and(|host| host.spec.mode() == HostMode::Maintenance) =>
        {
            return None;
        }
        Reason::DomainNotRunning => (
            false,
            format!(
                "{console}\nTo have Repair try at once: {kubectl} annotate --overwrite libvirtmachine {name} retry=$(date +%s)"
            ),
        ),
        Reason::NetworkUnavailable => (
            false,
            format!(
                "on {}, start the network if it is inactive: sudo virsh -c qemu:///system net-start NETWORK\nThen have the guest plugged in again: sudo systemctl restart libvirtd (or virtqemud), or stop and start the VM",
                machine.host().unwrap_or_default()
            ),
        ),
        Reason::DomainConflict => {
            (false, format!("do as the message says, and start no second copy of the VM meanwhile: {describe}"))
        }
        Reason::DomainMissing => (false, replace),
        Reason::HostUnreachable => (
            false,
            format!(
                "bring its host back; or give that up, and have the machine replaced:\ncapi-libvirt host lost {}; {replace}",
                machine.host().unwrap_or_default()
            ),
        ),
        Reason::Drifted => (true, describe),
        Reason::NoBootableDisk | Reason::KernelPanic => (
            false,
            format!("check LibvirtImage {} and its firmware, with the whole log: {console}", machine.spec.image),
        ),
        Reason::NoAddress | Reason::DNSFailed | Reason::ImagePullFailed => (
            false,
            format!("mend the guest's network, DNS or registry, with the whole log: {console}\nThen: {replace}"),
        ),
        Reason::CloudInitFailed | Reason::IgnitionFailed | Reason::KubeadmFailed => {
            (false, format!("mend the bootstrap configuration, with the whole log: {console}\nThen: {replace}"))
        }
        _ => (false, describe),
    };
    // A machine that cannot be made is a nearer cause than one whose guest is unwell.
    Some((condition.type_ != READY, Problem::of(subject, condition, fix).warning_if(is_minor)))
}

fn names_bootstrap_secret(owner: &capi::Machine) -> bool {
    owner.spec.bootstrap.data_secret_name.as_ref().is_some_and(|name| !name.is_empty())
}

fn held(machine: &LibvirtMachine) -> Option<(bool, Problem)> {
    let (key, is_paused) = (machine.key(), machine.condition(PAUSED)?.status == "True");
    let (message, fix) = match (machine.is_annotated(capi::PAUSED_ANNOTATION), machine.is_deleting()) {
        (true, _) => ("it is paused", format!("annotate libvirtmachine {} {}-", key.name, capi::PAUSED_ANNOTATION)),
        (false, true) if is_paused => ("its deletion waits while its Cluster is paused", "edit clusters".to_owned()),
        (false, _) => return None,
    };
    let problem = Problem::fault(
        format!("LibvirtMachine {key}"),
        Reason::Paused,
        message,
        format!("kubectl -n {} {fix}", key.namespace),
    );
    Some((false, problem.warning_if(!machine.is_deleting())))
}

/// The VM is well, as far as the provider can see, and yet gives no working Node.
fn without_node(scope: &Scope<'_>, machine: &LibvirtMachine) -> Option<(bool, Problem)> {
    let (Key { namespace, name }, subject) = (machine.key(), format!("LibvirtMachine {}", machine.key()));
    let (owner, boot) = (scope.snapshot.owner_of(machine)?, machine.condition(BOOTSTRAPPED)?);
    machine.ready().filter(|ready| ready.status == "True")?;
    let problem = if owner.status.node_ref.is_some() {
        let fix = format!(
            "a new cluster needs a CNI; otherwise: clusterctl describe cluster -n {namespace} {}",
            owner.spec.cluster_name
        );
        owner
            .has("NodeReady", "False")
            .then(|| Problem::fault(subject, "NodeNotReady", "its Node has joined, and is not Ready", fix))?
    } else {
        let message = if boot.status == "True" { "its first boot ended well" } else { &boot.message };
        let fix = format!("capi-libvirt -n {namespace} console {name}");
        has_lasted(boot.last_transition_time.0)
            .then(|| Problem::fault(subject, "NodeNotJoined", format!("no Node has joined yet; {message}"), fix))?
    };
    Some((true, problem.warning()))
}
