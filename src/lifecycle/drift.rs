//! How a domain differs from what its machine's binding says.

use super::observed::Observed;
use crate::api::DriftPolicy;
use crate::model::{Domain, Power, Shape};

/// Says whether the machine's policy is to repair drift, and not only to report it.
pub(super) fn is_repaired(seen: &Observed<'_>) -> bool {
    seen.machine.spec.drift_policy.unwrap_or_default() == DriftPolicy::Repair
}

fn bound_shape(seen: &Observed<'_>) -> Option<Shape> {
    seen.machine.resolved().map(|resolved| resolved.shape())
}

/// Says in words what is amiss with a domain, apart from its power.
pub(super) fn differences(seen: &Observed<'_>, domain: &Domain) -> Vec<String> {
    let mut differences = Vec::new();
    if !domain.state.autostart {
        differences.push("autostart is off, so the domain will not survive a reboot of its host".to_owned());
    }
    let Some(granted) = domain.granted_size().or(bound_shape(seen)) else { return differences };
    if domain.defined_size != granted {
        differences.push(format!("the domain is defined with {}, not {granted}", domain.defined_size));
    }
    if domain.state.power != Power::Off && domain.shape() != granted {
        differences.push(format!("until it is next stopped, the domain runs with {}, not {granted}", domain.shape()));
    }
    differences
}

/// A running guest is never stopped for its size, so only its definition can be put right.
pub(super) fn has_wrong_definition(seen: &Observed<'_>, domain: &Domain) -> bool {
    let has_other_size = bound_shape(seen).is_some_and(|bound| domain.size_to_restore(bound).is_some());
    !domain.state.autostart || (has_other_size && domain.unreadable.is_none())
}
