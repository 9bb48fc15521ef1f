//! What processes cost.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::harness::*;

/// Linux reports CPU time in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);

fn run_manager(lab: &Lab, binary: &str, flags: &[&str], environment: &[(&str, &str)]) {
    let flags = [flags, &["--log-format=json"]].concat();
    let environment = [environment, &[("MALLOC_ARENA_MAX", "2")]].concat();
    lab.replace_manager(Manager::run(&[binary], &lab.namespace, &flags, &environment));
    wait_until_eq(|| lab.manager(|manager| manager.leads()), true);
}

/// As the Deployment runs it.
pub fn start_manager(lab: &Lab, binary: &str, environment: &[(&str, &str)]) {
    lab.kill_manager();
    // As a clean stop leaves it. There is none at first.
    let _ = lab.try_patch(LEASE, "capi-libvirt-manager", json!({"spec": {"holderIdentity": null}}), false);
    run_manager(lab, binary, &["--leader-elect"], environment);
}

/// Forty emulated guests that start at once can starve the API server for longer than a Lease lasts.
pub fn start_manager_without_lease(lab: &Lab) {
    lab.kill_manager();
    run_manager(lab, BINARY, &[], &[]);
}

/// With the catalog and the Cluster `c`.
pub fn new_lab() -> Lab {
    let lab = Lab::without_manager();
    start_manager(&lab, BINARY, &[]);
    lab.add_catalog();
    lab.add_cluster(json!({}));
    lab
}

/// Of all the manager's threads, also those that have ended.
pub fn cpu_time(lab: &Lab) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", lab.manager(|manager| manager.pid()))).unwrap();
    let after_name = stat.rsplit(") ").next().unwrap();
    after_name.split(' ').skip(11).take(2).map(|ticks| TICK * ticks.parse().unwrap()).sum()
}

/// So that no sample pays for the one before it.
pub fn wait_for_quiet() {
    let busy = || {
        let stat = fs::read_to_string("/proc/stat").unwrap();
        stat.split_whitespace().skip(1).take(3).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    let began = Instant::now();
    loop {
        let before = busy();
        sleep(TICK * 15);
        if busy() - before <= 3 || began.elapsed() > Duration::from_secs(10) {
            return;
        }
    }
}

pub fn timed(work: impl FnOnce()) -> Duration {
    wait_for_quiet();
    let began = Instant::now();
    work();
    began.elapsed()
}

/// How often a measure is repeated, unless `RUNS` says otherwise.
pub fn runs(default: usize) -> usize {
    std::env::var("RUNS").map_or(default, |runs| runs.parse().unwrap())
}
