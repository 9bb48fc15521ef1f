//! Checks the LibvirtMachines.

use std::collections::BTreeMap;

use super::problem::{Problem, Severity};
use super::scope::Scope;
use super::waits::{fix_for_address, is_recent};
use crate::api::capi::{Machine, PAUSED_ANNOTATION};
use crate::api::latest::HostMode;
use crate::api::{
    BOOTSTRAPPED, Condition, ConditionExt, Conditioned, DELETION_BLOCKED, DRIFTED, ImageState, LibvirtMachine,
    MIGRATING, Object, PAUSED, READY, Reason,
};
use crate::model::Key;

/// How far a machine with a problem has come. One that cannot be made is a nearer cause than one that is unwell.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    NotRunning,
    Running,
}

/// What machines that are stuck alike have in common. Their problems are listed in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    stage: Stage,
    /// Control planes come first, since workers wait for them.
    is_worker: bool,
    cluster: Option<Key>,
    reason: String,
    message: String,
    severity: Severity,
}

/// Returns one problem for all the machines of a cluster that are stuck alike.
pub(super) fn check(scope: &Scope<'_>) -> Vec<Problem> {
    let mut alike: BTreeMap<Likeness, Vec<Problem>> = BTreeMap::new();
    for machine in scope.machines() {
        let Some((stage, problem)) = examine(scope, machine) else { continue };
        let likeness = Likeness {
            stage,
            is_worker: !scope.snapshot.owner_of(machine).is_some_and(Machine::is_control_plane),
            cluster: scope.snapshot.cluster_of(machine),
            reason: problem.reason.clone(),
            message: problem.message.clone(),
            severity: problem.severity,
        };
        alike.entry(likeness).or_default().push(problem);
    }
    alike.into_values().filter_map(merge).collect()
}

fn merge(problems: Vec<Problem>) -> Option<Problem> {
    let others = problems.len().saturating_sub(1);
    let mut first = problems.into_iter().next()?;
    if others > 0 {
        first.subject += &format!(" and {others} more");
    }
    Some(first)
}

fn examine(scope: &Scope<'_>, machine: &LibvirtMachine) -> Option<(Stage, Problem)> {
    if let Some(problem) = paused(machine) {
        return Some((Stage::NotRunning, problem));
    }
    if let Some(condition) = worst_condition(machine)
        && let Some(problem) = problem_of(scope, machine, condition)
    {
        let stage = if condition.type_ == READY { Stage::NotRunning } else { Stage::Running };
        return Some((stage, problem));
    }
    Some((Stage::Running, without_node(scope, machine)?))
}

fn subject(machine: &LibvirtMachine) -> String {
    format!("LibvirtMachine {}", machine.key())
}

fn paused(machine: &LibvirtMachine) -> Option<Problem> {
    let Key { namespace, name } = machine.key();
    let condition = machine.condition(PAUSED)?;
    if machine.is_annotated(PAUSED_ANNOTATION) {
        let fix = format!("kubectl -n {namespace} annotate libvirtmachine {name} {PAUSED_ANNOTATION}-");
        Some(Problem::fault(subject(machine), Reason::Paused, "it is paused", fix).warning_if(!machine.is_deleting()))
    } else if machine.is_deleting() && condition.is_true() {
        let fix = format!("kubectl -n {namespace} edit clusters");
        Some(Problem::fault(subject(machine), Reason::Paused, "its deletion waits while its Cluster is paused", fix))
    } else {
        None
    }
}

/// Returns the condition that tells what is most wrong with the machine, if anything is.
fn worst_condition(machine: &LibvirtMachine) -> Option<&Condition> {
    let ready = machine.ready()?;
    if !ready.is_true() {
        return Some(ready);
    }
    match machine.condition(BOOTSTRAPPED) {
        Some(boot) if boot.is_false() => Some(boot),
        _ => machine.condition(DRIFTED),
    }
}

/// Returns `None` for a state that is expected, and passes by itself.
fn problem_of(scope: &Scope<'_>, machine: &LibvirtMachine, condition: &Condition) -> Option<Problem> {
    let reason = Reason::named(&condition.reason)?;
    let owner = scope.snapshot.owner_of(machine);
    let host = machine.host().and_then(|name| scope.snapshot.host(name));
    let is_in_maintenance = host.is_some_and(|host| host.spec.mode() == HostMode::Maintenance);
    let is_new = is_recent(machine.metadata.deletion_timestamp.as_ref().unwrap_or(&condition.last_transition_time));
    let is_minor = match reason {
        Reason::WaitingForClusterInfrastructure | Reason::Provisioning if is_new => return None,
        Reason::Deleting if is_new && machine.condition(DELETION_BLOCKED).is_none() => return None,
        Reason::DomainNotRunning | Reason::HostUnreachable if is_in_maintenance => return None,
        Reason::DomainNotRunning if machine.condition(MIGRATING).is_some() => true,
        Reason::WaitingForClusterInfrastructure | Reason::Drifted => true,
        Reason::WaitingForBootstrapData => is_new || !owner.is_some_and(names_bootstrap_secret),
        Reason::WaitingForImage => scope.image_state_for(machine) != Some(ImageState::Failed),
        _ => false,
    };
    Some(Problem::of(subject(machine), condition, fix_for(reason, machine, owner)).warning_if(is_minor))
}

fn fix_for(reason: Reason, machine: &LibvirtMachine, owner: Option<&Machine>) -> String {
    const NEW_TEMPLATE: &str = "make a LibvirtMachineTemplate under a new name, and point the machine's owner at it";
    let Key { namespace, name } = machine.key();
    let host = machine.host().unwrap_or_default();
    let image = &machine.spec.image;
    let owner_name = owner.map_or(name.clone(), |owner| owner.key().name);
    let kubectl = format!("kubectl -n {namespace}");
    let console = format!("capi-libvirt -n {namespace} console {name}");
    let replace = format!("{kubectl} delete machine {owner_name}");
    let describe = format!("{kubectl} describe libvirtmachine {name}");
    match reason {
        Reason::WaitingForClusterInfrastructure => format!("{kubectl} get libvirtclusters,machines"),
        Reason::WaitingForBootstrapData if owner.is_some_and(names_bootstrap_secret) => {
            format!("{kubectl} get secrets,kubeadmconfigs")
        }
        Reason::WaitingForBootstrapData => {
            format!("workers wait for the control plane; otherwise: {kubectl} describe kubeadmconfigs")
        }
        Reason::WaitingForImage => format!("kubectl describe libvirtimage {image}"),
        Reason::WaitingForIPAddress => fix_for_address(&namespace),
        Reason::InstanceTypeNotFound => {
            format!("make it, or use one of `kubectl get libvirtinstancetypes`: {NEW_TEMPLATE}")
        }
        Reason::ImageNotFound => format!("make it, or use one of `kubectl get libvirtimages`: {NEW_TEMPLATE}"),
        Reason::InvalidConfiguration => NEW_TEMPLATE.to_owned(),
        Reason::InstanceTypeUnavailable => {
            "add a host, scale something down, or raise a host's overcommit: capi-libvirt capacity".to_owned()
        }
        Reason::NoEligibleHost => "mend one of those causes: kubectl get libvirthosts -o wide".to_owned(),
        Reason::QuotaExceeded => format!("raise the limit, or scale down: {kubectl} edit libvirtquotas"),
        Reason::DomainNotRunning => format!(
            "{console}\n\
             To have Repair try at once: {kubectl} annotate --overwrite libvirtmachine {name} retry=$(date +%s)"
        ),
        Reason::NetworkUnavailable => format!(
            "on {host}, start the network if it is inactive: sudo virsh -c qemu:///system net-start NETWORK\n\
             Then have the guest plugged in again: sudo systemctl restart libvirtd (or virtqemud), \
             or stop and start the VM"
        ),
        Reason::DomainConflict => {
            format!("do as the message says, and start no second copy of the VM meanwhile: {describe}")
        }
        Reason::DomainMissing => replace,
        Reason::HostUnreachable => format!(
            "bring its host back; or give that up, and have the machine replaced:\n\
             capi-libvirt host lost {host}; {replace}"
        ),
        Reason::NoBootableDisk | Reason::KernelPanic => {
            format!("check LibvirtImage {image} and its firmware, with the whole log: {console}")
        }
        Reason::NoAddress | Reason::DNSFailed | Reason::ImagePullFailed => {
            format!("mend the guest's network, DNS or registry, with the whole log: {console}\nThen: {replace}")
        }
        Reason::CloudInitFailed | Reason::IgnitionFailed | Reason::KubeadmFailed => {
            format!("mend the bootstrap configuration, with the whole log: {console}\nThen: {replace}")
        }
        _ => describe,
    }
}

fn names_bootstrap_secret(owner: &Machine) -> bool {
    owner.spec.bootstrap.data_secret_name.as_ref().is_some_and(|name| !name.is_empty())
}

/// Finds a VM that is well, as far as the provider can see, and yet gives no working Node.
fn without_node(scope: &Scope<'_>, machine: &LibvirtMachine) -> Option<Problem> {
    let Key { namespace, name } = machine.key();
    let owner = scope.snapshot.owner_of(machine)?;
    let boot = machine.condition(BOOTSTRAPPED)?;
    if !machine.ready()?.is_true() {
        return None;
    }
    let has_joined = owner.status.node_ref.is_some();
    if has_joined && owner.has("NodeReady", "False") {
        let cluster = &owner.spec.cluster_name;
        let fix = format!("a new cluster needs a CNI; otherwise: clusterctl describe cluster -n {namespace} {cluster}");
        Some(Problem::fault(subject(machine), "NodeNotReady", "its Node has joined, and is not Ready", fix).warning())
    } else if !has_joined && !is_recent(&boot.last_transition_time) {
        let state = if boot.is_true() { "its first boot ended well" } else { &boot.message };
        let fix = format!("capi-libvirt -n {namespace} console {name}");
        Some(
            Problem::fault(subject(machine), "NodeNotJoined", format!("no Node has joined yet; {state}"), fix)
                .warning(),
        )
    } else {
        None
    }
}
