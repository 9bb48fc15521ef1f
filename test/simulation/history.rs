//! One seeded history, from an empty fleet until its managers are at rest.

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::world::World;

const STEPS: usize = 150;

/// Gives the story. That of a history which broke an invariant is the error, and the invariant has been printed.
pub fn live(seed: u64) -> Result<String, String> {
    let mut world = World::new(seed);
    let ending = panic::catch_unwind(AssertUnwindSafe(|| {
        for _ in 0..STEPS {
            world.step();
        }
        world.converge();
    }));
    let story = world.story.join("\n");
    match ending {
        Ok(()) => Ok(story),
        Err(_) => Err(format!("{story}\nThat was SEEDS={seed}..{}", seed + 1)),
    }
}

/// Tries the cases on all cores, until one gives a failure.
pub fn in_parallel<Case: Sync, Failure: Send + Sync>(
    cases: &[Case],
    attempt: impl Fn(&Case) -> Option<Failure> + Sync,
) -> Option<Failure> {
    let next = AtomicUsize::new(0);
    let first_failure = OnceLock::new();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while first_failure.get().is_none()
                    && let Some(case) = cases.get(next.fetch_add(1, Ordering::Relaxed))
                {
                    if let Some(failure) = attempt(case) {
                        let _ = first_failure.set(failure);
                    }
                }
            });
        }
    });
    first_failure.into_inner()
}
