//! Checks the LibvirtMachines.

use std::collections::BTreeMap;

use super::addresses::Claimed;
use super::machine_fixes::{fix_for, names_bootstrap_secret};
use super::problem::{Component, Problem, Severity};
use super::scope::Scope;
use super::waits::is_recent;
use crate::api::capi::{Machine, PAUSED_ANNOTATION};
use crate::api::latest::{HostMode, LibvirtMachine};
use crate::api::{
    BOOTSTRAPPED, Condition, ConditionExt, Conditioned, DELETION_BLOCKED, DRIFTED, ImageState, MIGRATING, Object,
    PAUSED, READY, Reason,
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
pub(super) fn check(scope: &Scope<'_>, claimed: &Claimed) -> Vec<Problem> {
    let mut alike: BTreeMap<Likeness, Vec<Problem>> = BTreeMap::new();
    for machine in scope.machines() {
        let Some((stage, problem)) = examine(scope, claimed, machine) else { continue };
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

fn examine(scope: &Scope<'_>, claimed: &Claimed, machine: &LibvirtMachine) -> Option<(Stage, Problem)> {
    if let Some(problem) = paused(machine) {
        return Some((Stage::NotRunning, problem));
    }
    if let Some(condition) = worst_condition(machine)
        && let Some(problem) = problem_of(scope, claimed, machine, condition)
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
fn problem_of(
    scope: &Scope<'_>,
    claimed: &Claimed,
    machine: &LibvirtMachine,
    condition: &Condition,
) -> Option<Problem> {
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
    let mut problem = Problem::of(subject(machine), condition, fix_for(scope, claimed, machine, reason));
    if let Some(owner) = owner.filter(|owner| owner.is_control_plane()) {
        problem = problem.breaking(Component::Cluster(owner.cluster()));
    }
    Some(problem.depending_on(dependencies(scope, machine, reason)).warning_if(is_minor))
}

/// Returns the parts of the fleet whose fault could have given the machine this reason.
fn dependencies(scope: &Scope<'_>, machine: &LibvirtMachine, reason: Reason) -> Vec<Component> {
    let image = Component::Image(machine.spec.image.clone());
    let own_host = machine.host().map(|host| Component::Host(host.to_owned()));
    match reason {
        Reason::WaitingForClusterInfrastructure | Reason::WaitingForBootstrapData | Reason::KubeadmFailed => {
            scope.snapshot.cluster_of(machine).map(Component::Cluster).into_iter().collect()
        }
        Reason::NoEligibleHost | Reason::InstanceTypeUnavailable => {
            let tenant = scope.snapshot.tenant(&machine.key().namespace);
            let open = scope.snapshot.hosts.values().filter(|host| tenant.is_in(&host.spec.allowed_namespaces));
            open.map(|host| Component::Host(host.key().name)).chain([image]).collect()
        }
        Reason::WaitingForImage | Reason::ProvisioningFailed => own_host.into_iter().chain([image]).collect(),
        Reason::HostUnreachable | Reason::NetworkUnavailable | Reason::DomainNotRunning | Reason::Deleting => {
            own_host.into_iter().collect()
        }
        _ => Vec::new(),
    }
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
