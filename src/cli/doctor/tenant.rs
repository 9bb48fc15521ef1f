//! What a tenant is told of the faults that only an administrator can see or mend.

use super::problem::{Component, Problem};
use super::scope::Scope;
use crate::api::latest::HostMode;
use crate::api::{ConditionExt, Conditioned, Object, Reason};

const TELL: &str = "tell an administrator, who sees the cause with: capi-libvirt doctor";

pub(super) fn no_leader(error: &anyhow::Error) -> Problem {
    Problem::fault("the provider", "NoLeader", error.to_string(), TELL)
}

pub(super) fn for_an_administrator(problems: Vec<Problem>) -> Vec<Problem> {
    problems.into_iter().map(|problem| Problem { fix: TELL.to_owned(), ..problem }).collect()
}

/// A host's trouble is a tenant's fault only if it has machines there.
pub(super) fn check_hosts(scope: &Scope<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (key, host) in scope.snapshot.hosts.iter().filter(|(_, host)| scope.covers_host(host)) {
        let subject = format!("LibvirtHost {key}");
        let has_machines = scope.machines().any(|machine| machine.host() == Some(&key.name));
        if has_machines && host.spec.mode() == HostMode::Maintenance {
            let message = "its machines are shut down until an administrator puts it back in service";
            problems.push(Problem::fault(subject, "Maintenance", message, "wait").warning());
        } else if let Some(ready) = host.ready().filter(|ready| !ready.is_true()) {
            let problem = Problem::fault(subject, &ready.reason, "it is not ready", TELL);
            problems.push(
                problem.breaking(Component::Host(key.name.clone())).warning_if(!has_machines || host.is_deleting()),
            );
        }
    }
    problems
}

/// Returns the fix for a machine's reason, if the usual one takes rights that a tenant lacks.
pub(super) fn fix_for(reason: Reason) -> Option<&'static str> {
    match reason {
        Reason::InstanceTypeUnavailable => Some("scale something down, or ask an administrator for more room"),
        Reason::QuotaExceeded => Some("scale something down, or ask an administrator for more: capi-libvirt usage"),
        Reason::HostUnreachable | Reason::NetworkUnavailable | Reason::DomainConflict | Reason::ProvisioningFailed => {
            Some(TELL)
        }
        _ => None,
    }
}
