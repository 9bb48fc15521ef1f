//! `make bench`: the release build beside its baselines, in one lab. `docs/performance.md` has the method.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark that cannot measure should stop")]

#[allow(dead_code, unused_imports, reason = "the scenarios use the rest")]
#[path = "../e2e/harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "the simulation uses the rest")]
#[path = "../../tests/model/host.rs"]
mod model_host;

mod burst;
mod floor;
mod latency;
mod model_manager;
mod placement;
mod plot;
mod process;
mod report;
mod rest;
mod scale;
mod tools;
mod transfer;
mod watch;

use report::Report;

type Part = (&'static str, fn(&mut Report));

/// `scale` is last, since it leaves the lab without Cluster API's controllers.
const PARTS: [Part; 6] = [
    ("placement", placement::measure),
    ("latency", latency::measure),
    ("burst", burst::measure),
    ("transfer", transfer::measure),
    ("rest", rest::measure),
    ("scale", scale::measure),
];

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if words.first().is_some_and(|word| word == "manager") {
        return model_manager::run();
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
