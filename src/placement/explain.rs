//! Messages for a machine that cannot be placed. They hold no figure that moves with other machines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::filter::Obstacle;
use crate::api::{Finding, LibvirtInstanceTypeSpec, Reason};

pub const SURGE_ADVICE: &str = "a rollout waits for this room: to remove an old machine first, set maxSurge: 0 \
    (on a MachineDeployment, with maxUnavailable: 1)";

/// How many hosts each obstacle ruled out.
#[derive(Default)]
pub struct Obstacles<'a>(BTreeMap<Obstacle<'a>, usize>);

impl<'a> Obstacles<'a> {
    pub fn add(&mut self, obstacle: Obstacle<'a>) {
        *self.0.entry(obstacle).or_default() += 1;
    }

    pub fn find(&self, test: impl Fn(Obstacle<'a>) -> bool) -> Option<Obstacle<'a>> {
        self.0.keys().copied().find(|obstacle| test(*obstacle))
    }

    /// `kvm.large (8 vCPU, 16Gi) fits 0/3 hosts: 2 short of memory, 1 cordoned`
    pub fn sentence(&self, type_name: &str, size: &LibvirtInstanceTypeSpec) -> String {
        let mut counts: Vec<_> = self.0.iter().collect();
        counts.sort_by_key(|(obstacle, count)| (!obstacle.is_lack_of_room(), Reverse(**count)));
        let total: usize = self.0.values().sum();
        let causes: Vec<_> = counts.iter().map(|(obstacle, count)| format!("{count} {obstacle}")).collect();
        let causes = if causes.is_empty() { "no LibvirtHost is registered".to_owned() } else { causes.join(", ") };
        format!("{} fits 0/{total} hosts: {causes}", described(type_name, size))
    }
}

pub fn described(type_name: &str, size: &LibvirtInstanceTypeSpec) -> String {
    format!("{type_name} ({} vCPU, {})", size.vcpus(), size.ram())
}

pub fn not_found<'a>(reason: Reason, kind: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Finding {
    let mut near: Vec<&str> = known.map(String::as_str).collect();
    near.sort_by_key(|other| strsim::damerau_levenshtein(name, other));
    near.truncate(3);
    let hint = if near.is_empty() {
        "none is defined yet".to_owned()
    } else {
        format!("the nearest names are {}", near.join(", "))
    };
    Finding::not_ready(reason, format!("there is no {kind} {name}; {hint}"))
}
