//! `make bench`: the release build beside its baselines, in one lab. `docs/performance.md` has the method.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark that cannot measure should stop")]

mod bench {
    pub mod burst;
    pub mod fake_manager;
    mod fleet;
    mod floor;
    pub mod guest;
    pub mod latency;
    pub mod migration;
    pub mod overlay;
    pub mod placement;
    mod plot;
    mod process;
    pub mod report;
    pub mod rest;
    pub mod scale;
    mod tools;
    pub mod transfer;
    pub mod volumes;
    mod watch;
}

#[allow(dead_code, unused_imports, reason = "the scenarios use the rest")]
mod e2e {
    pub mod harness;
}

use bench::report::Report;
use bench::{burst, fake_manager, guest, latency, migration, overlay, placement, rest, scale, transfer, volumes};
use e2e::harness;

type Part = (&'static str, fn(&mut Report));

/// `large-rest` and `scale` are last, since they leave the lab without Cluster API's controllers.
const PARTS: [Part; 11] = [
    ("placement", placement::measure),
    ("latency", latency::measure),
    ("burst", burst::measure),
    ("transfer", transfer::measure),
    ("migration", migration::measure),
    ("volumes", volumes::measure),
    ("overlay", overlay::measure),
    ("guest", guest::measure),
    ("rest", rest::measure),
    ("large-rest", rest::measure_large),
    ("scale", scale::measure),
];

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if words.first().is_some_and(|word| word == "manager") {
        return fake_manager::run();
    }
    let unknown = words.iter().find(|word| PARTS.iter().all(|(name, _)| name != word));
    assert!(unknown.is_none(), "{unknown:?} is not one of {:?}", PARTS.map(|(name, _)| name));
    let mut report = Report::default();
    for (name, measure) in PARTS.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name)) {
        eprintln!("measuring: {name}");
        measure(&mut report);
    }
    report.publish();
}
