//! An image of 2 GiB from a web server to a host.

use std::time::Duration;

use super::process::{cpu_time, new_lab, timed};
use super::report::{REAL, Report, Row, mib};
use crate::harness::web::WebServer;
use crate::harness::*;

const RUNS: u32 = 5;

pub fn measure(report: &mut Report) {
    let (lab, web) = (new_lab(), WebServer::start());
    let host = lab.add_host("a", 1, json!({}));
    let file = web.sh("head -c 64M /dev/urandom >piece; for _ in {1..32}; do cat piece; done >disk; realpath disk");
    let spec = json!({"spec": {"source": web.source("disk"), "distribution": "Prefetch"}});
    let before = lab.manager(|manager| manager.footprint().memory);
    let (mut uploads, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        uploads.push(timed(|| {
            drop(host.virsh(&format!("vol-create-as default copy 0; vol-upload --pool default copy {file}")))
        }));
        host.virsh("vol-delete --pool default copy");
        ours.push(timed(|| {
            lab.create(IMAGE, "large", spec.clone());
            while !host.volumes().iter().any(|volume| volume.contains(".whole.")) {
                std::thread::sleep(Duration::from_millis(10));
            }
        }));
        lab.delete(IMAGE, "large");
        wait_until_eq(|| host.volumes().len(), 0);
    }
    report.add(Row::ratio("a 2 GiB image to a host, against `virsh vol-upload`", &ours, &uploads).at_most(1.1));
    let growth = lab.manager(|manager| manager.peak_memory()) - before;
    report.add(Row::new("the manager's growth meanwhile", REAL, mib(growth), "MiB").at_most(32.0));
    report.add(Row::new("the manager's CPU time for it", REAL, (cpu_time(&lab) / RUNS).as_secs_f64(), "s"));
}
