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
mod restores;
mod server;
mod sessions;
mod teeth;
mod volume_checks;
mod volume_races;
mod volumes;
mod watches;
mod world;

use history::{in_parallel, live};

const HOSTS: [&str; 3] = ["h0", "h1", "h2"];

/// The histories from this seed on have LibvirtVolumes.
const WITH_VOLUMES: u64 = 1_000_000;

fn host_index(name: &str) -> usize {
    HOSTS.iter().position(|host| *host == name).unwrap()
}

/// The first host has a pool of its own under the shared pool's name.
fn shares_pool(host: usize) -> bool {
    host != 0
}

fn seeds() -> Vec<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return (0..1000).chain(WITH_VOLUMES..WITH_VOLUMES + 100).collect() };
    let (from, to) = text.split_once("..").expect("SEEDS is a range, such as 17..18");
    (from.parse().unwrap()..to.parse().unwrap()).collect()
}

#[test]
fn every_history_keeps_the_invariants_and_converges() {
    if let Some(story) = in_parallel(&seeds(), |seed| live(*seed).err()) {
        panic!("\n{story}");
    }
}

#[test]
fn a_seed_gives_one_history_and_the_histories_reach_every_step() {
    let stories: Vec<_> = (0..100).map(live).collect();
    assert_eq!(stories[..10], (0..10).map(live).collect::<Vec<_>>());
    let with_volumes = (WITH_VOLUMES..WITH_VOLUMES + 20).map(live);
    let all: String = stories.into_iter().chain(with_volumes).flatten().collect();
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
        "volume runs Attach",
        "volume runs Detach",
        "volume runs Grow",
        "volume runs Copy",
        "volume runs Remove",
    ];
    assert_eq!(steps.into_iter().find(|step| !all.contains(step)), None);
}
