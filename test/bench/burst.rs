//! Forty machines at once on four hosts.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;

use super::floor::{Floor, Parts, Vm};
use super::process::{new_lab, start_manager, timed, wait_for_quiet};
use super::report::{Report, Row};
use super::watch::Watch;
use crate::harness::*;

const PER_HOST: usize = 10;
const MACHINES: usize = 4 * PER_HOST;
/// As many as the manager runs on one host.
const JOBS_PER_HOST: usize = 3;

pub fn add_hosts(lab: &Lab) -> [Host; 4] {
    ["a", "b", "c", "d"].map(|name| lab.add_host(name, PER_HOST as u32, json!({})))
}

pub fn measure(report: &mut Report) {
    let lab = new_lab();
    let (hosts, watch) = (add_hosts(&lab), Watch::start(&lab));
    let (mut floor, mut ours, mut alone) = (Vec::new(), Vec::new(), Vec::new());
    for run in 0..3 {
        // Or it would read each of the floor's domains, at the floor's cost.
        lab.kill_manager();
        floor.push(floor_run(&hosts));
        start_manager(&lab, BINARY, &[]);
        ours.push(manager_run(&lab, &watch, &format!("busy{run}"), |name, spec| lab.add_machine(name, spec)));
        alone.push(manager_run(&lab, &watch, &format!("idle{run}"), |name, spec| {
            lab.add_owned_machine(name, &lab.add_idle_owner(name, json!({})), spec);
        }));
    }
    report.add(Row::ratio("40 machines at once on 4 hosts, against the floor", &ours, &floor).at_most(1.15));
    report.add(Row::ratio("the same, while Cluster API leaves their Machines alone", &alone, &floor));
}

fn floor_run(hosts: &[Host; 4]) -> Duration {
    let queues = hosts.each_ref().map(|_| Mutex::new(Vec::from([(); PER_HOST].map(|()| Parts::fresh()))));
    let lines = hosts.each_ref().map(|host| [(); JOBS_PER_HOST].map(|()| Floor::open(host)));
    let made = Mutex::new(Vec::<Vm>::new());
    let time = timed(|| {
        std::thread::scope(|scope| {
            for (line, queue) in
                lines.iter().zip(&queues).flat_map(|(lines, queue)| lines.iter().map(move |line| (line, queue)))
            {
                scope.spawn(|| {
                    let vms: Vec<_> =
                        std::iter::from_fn(|| queue.lock().pop()).map(|parts| line.create(&parts)).collect();
                    made.lock().extend(vms);
                });
            }
        });
    });
    made.into_inner().into_iter().for_each(Vm::delete);
    time
}

/// They all wait for one instance type, so that one write starts them.
fn manager_run(lab: &Lab, watch: &Watch, run: &str, add: impl Fn(&str, Value)) -> Duration {
    let names: BTreeSet<_> = (0..MACHINES).map(|index| format!("{run}-{index}")).collect();
    names.iter().for_each(|name| add(name, json!({"instanceType": run})));
    wait_until_eq(|| lab.count_with_reason("InstanceTypeNotFound"), MACHINES);
    wait_for_quiet();
    lab.create(TYPE, run, json!({"spec": {"cpu": 1, "memory": "64Mi"}}));
    let (began, mut waiting) = (Instant::now(), names.clone());
    let ended = watch.until(|event| {
        matches!(event, Event::Apply(machine) if machine.is_provisioned() && waiting.remove(&machine.name_any()))
            && waiting.is_empty()
    });
    names.iter().for_each(|name| lab.begin_deleting(name));
    wait_until_eq(|| lab.list(MACHINE).len(), 0);
    ended - began
}
