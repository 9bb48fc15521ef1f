//! A machine that the provider cannot mend. It says what is wrong, and waits for a person.

use crate::api::Reason;
use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::{Awaited, Plan};
use crate::lifecycle::task::Task;
use crate::safeguard::Safeguard;

pub(super) const REPLACE: &str = "delete the Machine to have it replaced";

pub(in crate::lifecycle) enum Defect<'a> {
    /// Its provider ID and its binding disagree.
    WrongProviderId,
    DomainMissing,
    /// Its domain was undefined while it ran.
    DomainUndefined,
    /// libvirt does not even say whose the domain is, for this cause.
    DomainUnreadable(&'a str),
}

pub(super) fn plan(seen: &Observed<'_>, defect: Defect<'_>) -> Plan {
    match defect {
        Defect::WrongProviderId => Plan::wait_for(Awaited::Edit).not_ready(
            Reason::InvalidConfiguration,
            format!("spec.providerID does not match spec.binding.uuid; {REPLACE}"),
        ),
        Defect::DomainMissing if Safeguard::NeverRebuild.is_off() => Plan::run(Task::Create, seen),
        Defect::DomainMissing => Plan::wait_for(Awaited::Edit).not_ready(
            Reason::DomainMissing,
            format!("the domain is gone from its host, and is never rebuilt; {REPLACE}"),
        ),
        Defect::DomainUndefined => Plan::wait_for(Awaited::Edit).not_ready(
            Reason::DomainMissing,
            format!("the domain was undefined, and vanishes when it stops; {REPLACE}"),
        ),
        Defect::DomainUnreadable(cause) => Plan::wait_for(Awaited::Domain)
            .not_ready(Reason::DomainConflict, format!("the domain cannot be read, so it is left alone: {cause}")),
    }
}
