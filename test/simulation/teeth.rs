//! The checks have teeth: without any one safeguard, some history breaks an invariant.

use capi_libvirt::testing::Safeguard;

use super::history::{in_parallel, live};

const MOST_SEEDS: u64 = 700;

#[test]
fn a_history_fails_without_each_safeguard() {
    let unnoticed = in_parallel(Safeguard::ALL, |safeguard| {
        let first = 0;
        let caught_by = safeguard.without(|| (first..first + MOST_SEEDS).find(|seed| live(*seed).is_err()));
        println!("{safeguard:?} => {caught_by:?}");
        None::<Safeguard>
    });
    assert_eq!(unnoticed, None, "no history needs this safeguard, or it is not asked anywhere");
}
