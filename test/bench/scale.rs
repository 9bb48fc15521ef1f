//! Whole fleets, on the real API server and model hosts. Every object exists before the manager starts.

use std::collections::BTreeMap;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::fleet::{
    Fleet, have_booted, in_parallel, saved_hosts, start_on_model_hosts, stop_controllers, wait_for_rest,
};
use super::process::{cpu_time, start_manager};
use super::report::{MODEL, Report, Row, median, mib};
use crate::harness::*;

const MACHINES_ON_A_HOST: usize = 50;
/// A guest with only an IPv4 address is looked at so often before the manager slows down. Every fleet pays for all.
const FIRST_LOOKS: usize = 7;
const SECRETS: usize = 5000;

#[derive(Clone, Copy, Serialize)]
pub struct Point {
    pub machines: usize,
    pub peak_mib: f64,
    pub provision_cpu_seconds: f64,
    pub provision_wall_seconds: f64,
    pub restart_cpu_seconds: f64,
    pub restart_writes: usize,
}

impl Point {
    /// Median times, the highest peak, and all the writes.
    fn typical(runs: &[Self]) -> Self {
        let median = |time: fn(&Self) -> f64| {
            median(&runs.iter().map(time).map(Duration::from_secs_f64).collect::<Vec<_>>()).as_secs_f64()
        };
        Self {
            machines: runs[0].machines,
            peak_mib: runs.iter().map(|run| run.peak_mib).fold(0.0, f64::max),
            provision_cpu_seconds: median(|run| run.provision_cpu_seconds),
            provision_wall_seconds: median(|run| run.provision_wall_seconds),
            restart_cpu_seconds: median(|run| run.restart_cpu_seconds),
            restart_writes: runs.iter().map(|run| run.restart_writes).sum(),
        }
    }
}

pub fn measure(report: &mut Report) {
    // The machine's speed drifts, and one short run would be a poor yardstick for a long one.
    let sizes = std::env::var("FLEETS").unwrap_or("1000 3000 1000 1000 10000".into());
    stop_controllers();
    measure_empty(report);
    let (mut in_use, mut by_size) = (None, BTreeMap::<usize, Vec<Point>>::new());
    for machines in sizes.split(' ').map(|size| size.parse().unwrap()) {
        drop(in_use.take());
        by_size.entry(machines).or_default().push(measure_fleet(in_use.insert(Lab::without_manager()), machines));
    }
    // Deleting the last fleet would take minutes, and the lab is about to end.
    std::mem::forget(in_use);
    for (machines, runs) in by_size {
        let point = Point::typical(&runs);
        let measure = format!("peak memory at {machines} machines on {} hosts", machines / MACHINES_ON_A_HOST);
        let row = Row::new(&measure, MODEL, point.peak_mib, "MiB");
        let row = row.detail(format!("provisioned in {:.0} s", point.provision_wall_seconds));
        report.add(match machines {
            1000 => row.at_most(64.0),
            10_000 => row.at_most(128.0),
            _ => row,
        });
        report.scale.push(point);
    }
    let (small, large) = (report.scale[0], report.scale[report.scale.len() - 1]);
    for (what, large_cpu, small_cpu, tenths) in [
        ("provision", large.provision_cpu_seconds, small.provision_cpu_seconds, 11),
        ("restart over", large.restart_cpu_seconds, small.restart_cpu_seconds, 12),
    ] {
        let measure = format!("CPU time to {what} {} machines, against {}", large.machines, small.machines);
        let row = Row::new(&measure, MODEL, large_cpu / small_cpu, "×")
            .at_most((tenths * large.machines / small.machines) as f64 / 10.0);
        report.add(row.detail(format!("{large_cpu:.2} s against {small_cpu:.2} s")));
    }
    let writes: usize = report.scale.iter().map(|point| point.restart_writes).sum();
    report.add(Row::new("writes in those restarts", MODEL, writes as f64, "").at_most(0.0));
}

fn measure_empty(report: &mut Report) {
    let lab = Lab::without_manager();
    let settled_peak = || {
        start_manager(&lab, BINARY, &[]);
        sleep(Duration::from_secs(5));
        mib(lab.manager(|manager| manager.peak_memory()))
    };
    let empty = settled_peak();
    report.add(Row::new("peak memory, empty", "no hosts", empty, "MiB").at_most(40.0));
    in_parallel(&lab, 0..SECRETS, |lab, index| {
        lab.create(SECRET, &format!("s{index}"), json!({"stringData": {"value": "x".repeat(4096)}}));
    });
    report.add(Row::new("the same, beside 5,000 unrelated Secrets of 4 KiB", "no hosts", settled_peak(), "MiB"));
}

fn looks_for_addresses(lab: &Lab) -> usize {
    let series = "capi_libvirt_libvirt_calls_total{call=\"addresses\",result=\"ok\"} ";
    let metrics = lab.manager(|manager| manager.metrics());
    metrics.lines().find_map(|line| line.strip_prefix(series)).map_or(0, |count| count.parse().unwrap())
}

fn measure_fleet(lab: &Lab, machines: usize) -> Point {
    Fleet { hosts: machines / MACHINES_ON_A_HOST, room_on_each: MACHINES_ON_A_HOST, machines }.add(lab);
    let peak = || mib(lab.manager(|manager| manager.peak_memory()));
    let has_looked_at_all = || looks_for_addresses(lab) >= FIRST_LOOKS * machines;

    let began = Instant::now();
    start_on_model_hosts(lab);
    let ended = wait_for_rest(lab, || have_booted(lab, machines) && has_looked_at_all());
    let (provision_cpu, provision_peak) = (cpu_time(lab), peak());
    signal(lab.manager(|manager| manager.pid()), "TERM");
    wait_until_eq(|| lab.manager(|manager| manager.exit_code()), Some(0));
    assert_eq!(fs::read_to_string(saved_hosts(lab)).unwrap().lines().count(), machines);

    let writes = lab.api_writes().len();
    start_on_model_hosts(lab);
    wait_for_rest(lab, has_looked_at_all);
    let point = Point {
        machines,
        peak_mib: provision_peak.max(peak()),
        provision_cpu_seconds: provision_cpu.as_secs_f64(),
        provision_wall_seconds: (ended - began).as_secs_f64(),
        restart_cpu_seconds: cpu_time(lab).as_secs_f64(),
        restart_writes: lab.api_writes().split_off(writes).iter().inspect(|write| eprintln!("{write}")).count(),
    };
    lab.kill_manager();
    eprintln!("{}", json!(point));
    point
}
