//! Seeded histories of creates, deletes, moves and mishaps, with the invariants checked after every step.
//!
//! `SEEDS=17..18` runs one again, and `SEEDS=0..100000` runs more.

#![cfg(test)]

mod administrator;
mod api;
mod checks;
mod events;
mod manager;
mod races;
mod world;

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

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

/// What happened. An error ends with the seed, and the broken invariant has been printed.
fn live(seed: u64) -> Result<String, String> {
    let mut world = World::new(seed);
    world.fault_every = world.random.choice([3, 6, 20]).unwrap();
    let ending = panic::catch_unwind(AssertUnwindSafe(|| {
        (0..STEPS).for_each(|_| world.step());
        world.converge();
    }));
    let story = world.story.join("\n");
    if ending.is_ok() { Ok(story) } else { Err(format!("{story}\nThat was SEEDS={seed}..{}", seed + 1)) }
}

#[test]
fn every_history_keeps_the_invariants_and_converges() {
    let lanes = std::thread::available_parallelism().unwrap().get();
    let failure = OnceLock::new();
    std::thread::scope(|scope| {
        for lane in 0..lanes {
            let (failure, seeds) = (&failure, seeds().skip(lane).step_by(lanes));
            scope.spawn(move || {
                seeds
                    .take_while(|_| failure.get().is_none())
                    .filter_map(|seed| live(seed).err())
                    .for_each(|story| drop(failure.set(story)))
            });
        }
    });
    assert!(failure.get().is_none(), "\n{}", failure.get().unwrap());
}

#[test]
fn a_seed_gives_one_history_and_the_histories_reach_every_step() {
    let stories: Vec<_> = (0..100).map(live).collect();
    assert_eq!(stories[..10], (0..10).map(live).collect::<Vec<_>>());
    let all: String = stories.into_iter().flatten().collect();
    let steps = [
        "SetProviderId",
        "WriteTombstone",
        "Unbind",
        "Release",
        "AvoidHost",
        "MarkAdopted",
        "runs Repair",
        "runs PowerOff",
        "runs DisableAutostart",
        "runs RemoveMoved",
        "RecordMigration",
        "clones",
        "lends",
        "snapshots",
        "saves",
        "renames",
        "restores",
        "moves",
        "late write lands",
    ];
    assert_eq!(steps.into_iter().find(|step| !all.contains(step)), None);
}
