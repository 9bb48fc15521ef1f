//! Seeded histories of creates, deletes, moves and mishaps, with the invariants checked after every step.
//!
//! `SEEDS=17..18` runs one again, and `SEEDS=0..100000` runs more.

#![cfg(test)]

mod administrator;
mod api;
mod checks;
mod deeds;
mod events;
mod guests;
mod history;
mod late;
mod manager;
mod migration_races;
mod migrations;
mod races;
mod server;
mod sessions;
mod teeth;
mod watches;
mod world;

use std::ops::Range;

use history::{in_parallel, live};

const HOSTS: [&str; 3] = ["h0", "h1", "h2"];

fn host_index(name: &str) -> usize {
    HOSTS.iter().position(|host| *host == name).unwrap()
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..1000 };
    let (from, to) = text.split_once("..").expect("SEEDS is a range, such as 17..18");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn every_history_keeps_the_invariants_and_converges() {
    let seeds: Vec<_> = seeds().collect();
    if let Some(story) = in_parallel(&seeds, |seed| live(*seed).err()) {
        panic!("\n{story}");
    }
}

#[test]
fn a_seed_gives_one_history_and_the_histories_reach_every_step() {
    let stories: Vec<_> = (0..100).map(live).collect();
    assert_eq!(stories[..10], (0..10).map(live).collect::<Vec<_>>());
    let all: String = stories.into_iter().flatten().collect();
    let steps = [
        r#""providerID":"#,
        r#""binding":null"#,
        r#""finalizers":[]"#,
        r#""ownerReferences":"#,
        "adopted-by",
        r#"/migrated":"#,
        "skip-remediation",
        "tombstone team/",
        "ProvisioningFailed",
        "Bootstrapped",
        "runs Repair",
        "runs PowerOff",
        "runs DisableAutostart",
        "runs RemoveMoved",
        "asks for another host",
        "clones",
        "lends",
        "snapshots",
        "saves",
        "renames",
        "restores",
        "moves",
        "late write lands",
        "is Succeeded",
        "is Failed",
        "migration runs Follow",
        "migration runs PowerOff",
        "cut: Some(AfterSwitching)",
        "Some(Evacuating)",
    ];
    assert_eq!(steps.into_iter().find(|step| !all.contains(step)), None);
}
