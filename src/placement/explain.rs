//! The messages for a machine that cannot be placed. They hold no figure that moves with other machines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::obstacle::Obstacle;
use crate::api::latest::LibvirtInstanceTypeSpec;
use crate::api::{Finding, Reason};
use crate::model::suggestion;

/// What to do about a rollout that frees no room until its new machine runs.
pub const SURGE_ADVICE: &str = "a rollout waits for this room: to remove an old machine first, set maxSurge: 0 \
                                (on a MachineDeployment, with maxUnavailable: 1)";

/// How many hosts each obstacle ruled out.
#[derive(Default)]
pub(super) struct Obstacles<'a>(BTreeMap<Obstacle<'a>, usize>);

impl<'a> Obstacles<'a> {
    pub(super) fn add(&mut self, obstacle: Obstacle<'a>, hosts: usize) {
        if hosts > 0 {
            *self.0.entry(obstacle).or_default() += hosts;
        }
    }

    /// Returns whether a host that is still loading could change the answer.
    pub(super) fn is_undecided(&self) -> bool {
        self.0.contains_key(&Obstacle::Loading)
    }

    /// Returns whether no host would do even in time.
    pub(super) fn are_lasting(&self) -> bool {
        self.0.keys().all(|obstacle| obstacle.is_lasting())
    }

    fn sentence(&self, type_name: &str, size: &LibvirtInstanceTypeSpec) -> String {
        self.sentence_on(&describe_type(type_name, size))
    }

    /// Writes a sentence such as `kvm.large (8 vCPU, 16Gi) fits 0/3 hosts: 2 short of memory, 1 cordoned`.
    pub(super) fn sentence_on(&self, subject: &str) -> String {
        let mut counts: Vec<_> = self.0.iter().collect();
        counts.sort_by_key(|(obstacle, count)| (!obstacle.is_lack_of_room(), Reverse(**count)));
        let total: usize = self.0.values().sum();
        let causes: Vec<_> = counts.iter().map(|(obstacle, count)| format!("{count} {obstacle}")).collect();
        let causes = if causes.is_empty() { "no LibvirtHost is registered".to_owned() } else { causes.join(", ") };
        format!("{subject} fits 0/{total} hosts: {causes}")
    }
}

/// Why one of a machine's instance types cannot be had.
pub(super) struct Refusal {
    reason: Reason,
    sentence: String,
}

impl Refusal {
    pub(super) fn unknown_type(type_name: &str) -> Self {
        Self { reason: Reason::InstanceTypeNotFound, sentence: format!("there is no LibvirtInstanceType {type_name}") }
    }

    pub(super) fn over_quota(type_name: &str, size: &LibvirtInstanceTypeSpec, limit: &str) -> Self {
        Self { reason: Reason::QuotaExceeded, sentence: format!("{} {limit}", describe_type(type_name, size)) }
    }

    pub(super) fn into_sentence(self) -> String {
        self.sentence
    }

    pub(super) fn no_host(type_name: &str, size: &LibvirtInstanceTypeSpec, obstacles: &Obstacles<'_>) -> Self {
        if obstacles.0.keys().any(|obstacle| obstacle.is_lack_of_room()) {
            return Self { reason: Reason::InstanceTypeUnavailable, sentence: obstacles.sentence(type_name, size) };
        }
        for obstacle in obstacles.0.keys() {
            if let Obstacle::RootTooSmall(image) = obstacle {
                let sentence =
                    format!("rootDisk.size is smaller than the image, which is {}", image.rounded_up_to_mib());
                return Self { reason: Reason::InvalidConfiguration, sentence };
            }
        }
        Self { reason: Reason::NoEligibleHost, sentence: obstacles.sentence(type_name, size) }
    }
}

/// Joins the refusals of all of a machine's instance types, under the reason that is nearest to letting it in.
///
/// `is_surge` tells whether a rollout waits for the machine. It looks at every host, so it is asked only if needed.
pub(super) fn join_refusals(refusals: Vec<Refusal>, is_surge: impl FnOnce() -> bool) -> Finding {
    const NEAREST_FIRST: [Reason; 4] =
        [Reason::InvalidConfiguration, Reason::InstanceTypeUnavailable, Reason::QuotaExceeded, Reason::NoEligibleHost];
    let reason = NEAREST_FIRST
        .into_iter()
        .find(|reason| refusals.iter().any(|refusal| refusal.reason == *reason))
        .unwrap_or(Reason::InstanceTypeNotFound);
    let mut sentences: Vec<_> = refusals.into_iter().map(|refusal| refusal.sentence).collect();
    sentences.dedup();
    if matches!(reason, Reason::InstanceTypeUnavailable | Reason::QuotaExceeded) && is_surge() {
        sentences.push(SURGE_ADVICE.to_owned());
    }
    Finding::not_ready(reason, sentences.join("; "))
}

fn describe_type(type_name: &str, size: &LibvirtInstanceTypeSpec) -> String {
    format!("{type_name} ({} vCPU, {})", size.vcpus(), size.ram())
}

/// Says that there is no `kind` of that name, and suggests the nearest of the `known` names.
pub(super) fn not_found<'a>(
    reason: Reason,
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'a String>,
) -> Finding {
    let hint = suggestion(name, known.map(String::as_str));
    Finding::not_ready(reason, format!("there is no {kind} {name}; {hint}"))
}
