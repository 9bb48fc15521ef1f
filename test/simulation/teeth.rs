//! The checks have teeth: without any one safeguard, some history breaks an invariant.

use capi_libvirt::testing::Safeguard;

use super::history::{in_parallel, live};

const SEEDS: u64 = 2000;

#[test]
fn a_history_fails_without_each_safeguard() {
    let unnoticed = in_parallel(Safeguard::ALL, |safeguard| {
        let caught_by = safeguard.without(|| (0..SEEDS).find(|seed| live(*seed).is_err()));
        println!("{safeguard:?} is missed by seed {caught_by:?}");
        if caught_by.is_none() { Some(*safeguard) } else { None }
    });
    assert_eq!(unnoticed, None, "no history needs this safeguard, or it is not asked anywhere");
}
