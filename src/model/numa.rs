//! A host's cores and huge pages, and the part of them that one VM has to itself.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Bytes;

/// Linux numbers no CPU higher.
const HIGHEST_CPU: u32 = 8191;

/// Logical CPUs, written as Linux and libvirt do, such as `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(pub BTreeSet<u32>);

impl CpuSet {
    /// A part that is no number or range names no CPU.
    pub fn parse(text: &str) -> Self {
        let mut cpus = BTreeSet::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            if let (Ok(first), Ok(last)) = (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
                cpus.extend(first..=last.min(HIGHEST_CPU));
            }
        }
        Self(cpus)
    }

    pub fn contains_all(&self, cpus: &[u32]) -> bool {
        cpus.iter().all(|cpu| self.0.contains(cpu))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus = Vec::from_iter(self.0.iter().copied());
        let ranges = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&ranges.collect::<Vec<_>>().join(","))
    }
}

/// A NUMA node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Cell {
    /// The node's number.
    pub id: u32,
    /// Its memory, less its huge pages.
    pub memory: Bytes,
    /// Its cores.
    #[schemars(length(max = 8192), extend("x-kubernetes-list-type" = "atomic"))]
    pub cores: Vec<Core>,
    /// Its huge pages.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "atomic"))]
    pub huge_pages: Vec<HugePages>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Core {
    /// The logical CPU of each of its threads.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "atomic"))]
    pub cpus: Vec<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct HugePages {
    /// The size of one page.
    pub size: Bytes,
    /// The size of them all.
    pub total: Bytes,
}

/// What a VM has to itself, all of it in one NUMA node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Dedication {
    /// The node's number.
    pub cell: u32,
    /// The logical CPU of each vCPU. There are none if it shares its CPUs.
    #[schemars(length(max = 4096), extend("x-kubernetes-list-type" = "atomic"))]
    pub cpus: Vec<u32>,
    /// Its memory.
    pub memory: Bytes,
    /// The size of its huge pages, if it has any.
    pub page_size: Option<Bytes>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_of_cpus_is_read_and_written_as_linux_does() {
        assert_eq!(CpuSet::parse("8,0-2,1,4-5,9-7,x").to_string(), "0-2,4-5,8");
        assert_eq!(CpuSet::parse("0-4000000000").0.len(), 8192);
        assert_eq!(CpuSet::parse("").to_string(), "");
    }
}
