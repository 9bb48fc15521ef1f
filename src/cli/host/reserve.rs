//! How much of a host's memory to keep from guests. Placement counts only what a guest itself sees.

use crate::api::latest::LibvirtHostSpec;
use crate::model::Bytes;

const STEP: Bytes = Bytes::mib(256);

/// Returns enough for the host itself, for its huge pages, and for a QEMU of 256 MiB beside each guest of 4 GiB.
pub(crate) fn recommended(memory: Bytes, huge_pages: Bytes) -> Bytes {
    let usable = memory - huge_pages;
    let for_host = Bytes(usable.0 / 8).clamp(Bytes::gib(1), Bytes::gib(2));
    let for_qemu = Bytes(usable.0 / 16);
    let sum = huge_pages + for_host + for_qemu;
    Bytes(sum.0.div_ceil(STEP.0).saturating_mul(STEP.0))
}

/// A reserve that is too small.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Shortfall {
    /// What is left to the host once guests have all that they may have.
    pub kept: Bytes,
    /// The `reserved.memory` that would mend it.
    pub reserve: Bytes,
}

/// Returns `None` unless a full host would be left with less than it needs at the very least.
pub(crate) fn shortfall(spec: &LibvirtHostSpec, reported: Bytes, huge_pages: Bytes) -> Option<Shortfall> {
    let capacity = spec.capacity.memory.unwrap_or(reported);
    // A capacity above the report is taken at its word. One below it keeps the difference back.
    let memory = capacity.max(reported);
    // Overcommitting is the administrator's own choice, so it is left out.
    let unreserved = capacity - spec.reserved.memory.unwrap_or(Bytes::gib(1));
    let for_guests = unreserved.min(spec.allocatable_memory(reported));
    let kept = memory - for_guests;
    let least = huge_pages + Bytes::gib(1) + Bytes(for_guests.0 / 32);
    if kept >= least || for_guests == Bytes(0) {
        return None;
    }
    let reserve = recommended(memory, huge_pages) - (memory - capacity);
    Some(Shortfall { kept, reserve: reserve.rounded_up_to_mib() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn advice(mut spec: Value, gib: u64, huge_gib: u64) -> Option<String> {
        spec["uri"] = json!("");
        let found = shortfall(&serde_json::from_value(spec).unwrap(), Bytes::gib(gib), Bytes::gib(huge_gib));
        found.map(|found| found.reserve.to_string())
    }

    #[test]
    fn the_reserve_grows_with_the_host_and_covers_its_huge_pages() {
        for (gib, huge_gib, wanted) in [(4, 0, "1280Mi"), (16, 0, "3Gi"), (64, 0, "6Gi"), (64, 32, "36Gi")] {
            assert_eq!(recommended(Bytes::gib(gib), Bytes::gib(huge_gib)).to_string(), wanted);
            assert_eq!(advice(json!({}), gib, huge_gib).as_deref(), Some(wanted));
            assert_eq!(advice(json!({"reserved": {"memory": wanted}}), gib, huge_gib), None);
        }
    }

    #[test]
    fn what_a_lowered_capacity_keeps_back_counts_as_reserve() {
        assert_eq!(advice(json!({"capacity": {"memory": "8Gi"}, "reserved": {"memory": 0}}), 64, 0), None);
        assert_eq!(advice(json!({"overcommit": {"memory": "0.5"}}), 64, 0), None);
        assert_eq!(advice(json!({"capacity": {"memory": "63Gi"}}), 64, 0).as_deref(), Some("5Gi"));
        assert_eq!(advice(json!({"capacity": {"memory": "64Gi"}}), 16, 0).as_deref(), Some("6Gi"));
        assert_eq!(advice(json!({"overcommit": {"memory": 2}, "reserved": {"memory": "6Gi"}}), 64, 0), None);
    }
}
