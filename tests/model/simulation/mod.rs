//! Seeded histories of creates, deletes, moves and mishaps, with the invariants checked after every step.
//!
//! `SEEDS=17..18` runs one again, and `SEEDS=0..100000` runs more.

mod api;
mod checks;
mod events;
mod manager;
mod world;

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use world::World;

const HOSTS: [&str; 3] = ["h0", "h1", "h2"];
const STEPS: usize = 150;

fn host_index(name: &str) -> usize {
    HOSTS.iter().position(|host| *host == name).unwrap()
}

fn seeds() -> Range<u64> {
    let parse =
        |text: String| text.split_once("..").map(|(from, to)| from.parse().unwrap()..to.parse().unwrap()).unwrap();
    std::env::var("SEEDS").map_or(0..2000, parse)
}

/// What happened, or a panic that says so.
fn live(seed: u64) -> Vec<String> {
    let mut world = World::new(seed);
    world.fault_every = world.random.choice([3, 6, 20]).unwrap();
    let ending = panic::catch_unwind(AssertUnwindSafe(|| {
        (0..STEPS).for_each(|_| world.step());
        world.converge();
    }));
    assert!(ending.is_ok(), "{}\nThat was SEEDS={seed}..{}", world.story.join("\n"), seed + 1);
    world.story
}

#[test]
fn every_history_keeps_the_invariants_and_converges() {
    let lanes = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for lane in 0..lanes {
            scope.spawn(move || seeds().skip(lane).step_by(lanes).for_each(|seed| drop(live(seed))));
        }
    });
}

#[test]
fn a_seed_gives_one_history_and_the_histories_reach_every_step() {
    let stories: Vec<_> = (0..100).map(live).collect();
    assert_eq!(stories[..10], (0..10).map(live).collect::<Vec<_>>());
    let all = stories.concat().join("\n");
    let steps = [
        "Commit",
        "Bury",
        "Unbind",
        "Release",
        "Shun",
        "MarkAdopted",
        "runs Mend",
        "runs PowerOff",
        "restores",
        "moves",
        "late write lands",
    ];
    assert_eq!(steps.into_iter().find(|step| !all.contains(step)), None);
}
