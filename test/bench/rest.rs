//! Five minutes in which nothing is asked for, while 1,000 machines wait for room.

use std::time::{Duration, Instant};

use super::fleet::{Fleet, have_booted, start_on_model_hosts, stop_controllers, wait_for_rest};
use super::process::{cpu_time, new_lab, start_manager, start_manager_without_lease};
use super::report::{MODEL, REAL, Report, Row, mib};
use crate::harness::*;

/// What the manager has done in that time.
struct Rest {
    writes: Vec<String>,
    percent_of_a_core: f64,
    detail: String,
}

fn watch(lab: &Lab) -> Rest {
    let period = Duration::from_secs(std::env::var("REST_SECONDS").map_or(300, |seconds| seconds.parse().unwrap()));
    // A host's status follows its pool's free space, which is read twice a minute.
    std::thread::sleep(Duration::from_secs(35));
    let (writes, cpu, began) = (lab.api_writes().len(), cpu_time(lab), Instant::now());
    std::thread::sleep(period);
    let percent_of_a_core = 100.0 * (cpu_time(lab) - cpu).as_secs_f64() / began.elapsed().as_secs_f64();
    let writes = lab.api_writes().split_off(writes);
    let memory = mib(lab.manager(|manager| manager.footprint().memory));
    Rest { writes, percent_of_a_core, detail: format!("over {} s, with {memory:.1} MiB resident", period.as_secs()) }
}

pub fn measure(report: &mut Report) {
    let lab = new_lab();
    let hosts = crate::burst::add_hosts(&lab);
    start_manager_without_lease(&lab);
    for name in (0..1040).map(|index| format!("m{index}")) {
        lab.add_owned_machine(&name, &lab.add_idle_owner(&name, json!({})), json!({}));
    }
    lab.wait_reason(CLUSTER, "c", "Ready", "1000 machines wait");
    let is_judged = |machine: &&Value| condition(machine, "Bootstrapped")["status"] == "False";
    wait_until_eq(|| lab.list(MACHINE).iter().filter(is_judged).count(), 40);
    start_manager(&lab, BINARY, &[]);

    let rest = watch(&lab);
    assert_eq!(hosts.iter().map(|host| host.running().len()).sum::<usize>(), 40);
    let row =
        Row::new("at rest, 40 running and 1,000 waiting: writes but the Lease's", REAL, rest.writes.len() as f64, "");
    report.add(row.at_most(0.0).detail(rest.writes.first().cloned().unwrap_or_default()));
    let row = Row::new("the manager's CPU meanwhile", REAL, rest.percent_of_a_core, "% of a core");
    report.add(row.at_most(0.5).detail(rest.detail));
}

pub fn measure_large(report: &mut Report) {
    stop_controllers();
    let lab = Lab::without_manager();
    Fleet { hosts: 200, room_on_each: 5, machines: 2000 }.add(&lab);
    start_on_model_hosts(&lab);
    wait_for_rest(&lab, || have_booted(&lab, 1000));
    assert_eq!(lab.count_with_reason("InstanceTypeUnavailable"), 1000);

    let rest = watch(&lab);
    let for_machines = rest.writes.iter().filter(|write| write.contains("/libvirtmachines/")).count();
    let row = Row::new("at rest, 200 hosts and 1,000 waiting: writes for machines", MODEL, for_machines as f64, "");
    report.add(row.at_most(0.0).detail(format!("{} for other objects", rest.writes.len() - for_machines)));
    let row = Row::new("the manager's CPU meanwhile", MODEL, rest.percent_of_a_core, "% of a core");
    report.add(row.at_most(2.0).detail(rest.detail));
}
