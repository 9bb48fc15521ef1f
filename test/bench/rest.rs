//! Five minutes in which nothing changes, with 40 machines running and 1,000 waiting for room.

use std::time::{Duration, Instant};

use super::process::{cpu_time, new_lab, start_manager, start_manager_without_lease};
use super::report::{REAL, Report, Row, mib};
use crate::harness::*;

pub fn measure(report: &mut Report) {
    let period = Duration::from_secs(std::env::var("REST_SECONDS").map_or(300, |seconds| seconds.parse().unwrap()));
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
    // A host's status follows its pool's free space, which is read twice a minute.
    std::thread::sleep(Duration::from_secs(35));

    let (writes, cpu, began) = (lab.api_writes().len(), cpu_time(&lab), Instant::now());
    std::thread::sleep(period);
    let share = (cpu_time(&lab) - cpu).as_secs_f64() / began.elapsed().as_secs_f64();
    let writes = lab.api_writes().split_off(writes);
    assert_eq!(hosts.iter().map(|host| host.running().len()).sum::<usize>(), 40);
    let (memory, seconds) = (mib(lab.manager(|manager| manager.footprint().memory)), period.as_secs());
    let row = Row::new("at rest, 40 running and 1,000 waiting: writes but the Lease's", REAL, writes.len() as f64, "");
    report.add(row.at_most(0.0).detail(format!("in {seconds} s {}", writes.first().map_or("", String::as_str))));
    let row = Row::new("the manager's CPU meanwhile", REAL, share * 100.0, "% of a core");
    report.add(row.at_most(0.5).detail(format!("{memory:.1} MiB resident")));
}
