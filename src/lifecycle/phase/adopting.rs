//! A machine whose domain is not plainly its own. A copy made by a move or a restore takes the domain over, once.

use crate::api::{ADOPTED_ANNOTATION, Reason};
use crate::lifecycle::observed::Observed;
use crate::lifecycle::plan::{Awaited, Plan, Step};
use crate::lifecycle::task::Task;
use crate::model::Ownership;
use crate::safeguard::Safeguard;

pub(super) fn plan(seen: &Observed<'_>, ownership: Ownership) -> Plan {
    let has_written_metadata = seen.progress.done.has_written_metadata || Safeguard::MetadataBeforeAdoption.is_off();
    match ownership {
        Ownership::Ours if seen.elsewhere.adoptable().is_some() => Plan::run(Task::AdoptMoved, seen),
        Ownership::Ours if has_written_metadata => Plan::take(Step::MarkAdopted),
        // After a move there and back, the metadata in the snapshot may date from before the first move.
        Ownership::Ours | Ownership::Adoptable => Plan::run(Task::Adopt, seen),
        Ownership::AdoptedAway => Plan::wait_for(Awaited::Edit).not_ready(
            Reason::DomainConflict,
            format!(
                "another management cluster has adopted the domain, so it is left alone; to take it back, remove the annotation {ADOPTED_ANNOTATION}"
            ),
        ),
        Ownership::Foreign => Plan::wait_for(Awaited::Domain).not_ready(
            Reason::DomainConflict,
            "the domain with this machine's UUID does not carry its metadata, so it is left alone",
        ),
    }
}
