//! The answer of `plan` as a table.

use std::collections::BTreeMap;

use super::rollout::Outcome;
use crate::api::counted;
use crate::cli::output::{BAD, GOOD, styled, table};

pub(super) fn render(outcomes: &[Outcome], conflicts: &[String], notes: &[String], fits: bool) -> String {
    let mut remarks = String::new();
    for outcome in outcomes {
        if let Some(refusal) = &outcome.refusal {
            remarks += &format!("{} {}: {refusal}\n", outcome.cluster, outcome.name);
        }
    }
    for conflict in conflicts {
        remarks += &format!("{conflict}\n");
    }
    for note in notes {
        remarks += &format!("Note: {note}.\n");
    }
    if outcomes.is_empty() && fits {
        return format!("{remarks}The files ask for no libvirt machine.");
    }
    let verdict = if fits {
        let placed = outcomes.iter().map(|outcome| outcome.placements.len()).sum();
        styled(GOOD, format!("It fits, with {}.", counted(placed, "new machine")))
    } else if outcomes.iter().all(|outcome| outcome.refusal.is_none()) {
        styled(BAD, "There is room, but it would not start.")
    } else {
        styled(BAD, "It does not fit.")
    };
    let table = table("CLUSTER\tGROUP\tMACHINES\tCHANGE\tNEW MACHINES", outcomes.iter().map(row));
    format!("{table}\n{remarks}{verdict}")
}

fn row(outcome: &Outcome) -> String {
    let Outcome { cluster, name, existing, replicas, replaced, surge, .. } = outcome;
    let change = match replaced {
        0 if existing == replicas => "none".to_owned(),
        0 if *existing == 0 => "create".to_owned(),
        0 => "scale".to_owned(),
        _ => format!("replace {replaced}, surge {surge}"),
    };
    format!("{cluster}\t{name}\t{existing} -> {replicas}\t{change}\t{}", new_machines(outcome))
}

fn new_machines(outcome: &Outcome) -> String {
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    for placement in &outcome.placements {
        *counts.entry((&placement.host, &placement.instance_type)).or_default() += 1;
    }
    let mut places = Vec::new();
    for ((host, instance_type), count) in counts {
        places.push(format!("{count} {instance_type} on {host}"));
    }
    if outcome.refusal.is_some() {
        places.push(styled(BAD, "no place for the next"));
    }
    places.join(", ")
}
