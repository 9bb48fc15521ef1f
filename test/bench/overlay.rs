//! Scattered first writes to a linked clone, beside an overlay with qcow2's default layout.

use super::process::{new_lab, timed};
use super::report::{REAL, Report, Row};
use crate::harness::*;

const RUNS: usize = 5;
/// Each write of 4 KiB falls in another cluster.
const WRITES: &str = "qemu-img bench -q -w -f qcow2 -t none -i native -d 1 -c 6000 -s 4096 -S 135168";

pub fn measure(report: &mut Report) {
    let lab = new_lab();
    let host = lab.boot_host("a");
    host.add_ext4_pool("ext4", "4G");
    host.sh("head -c 1G /dev/urandom >/run/ext4/base; sync; virsh pool-refresh ext4");
    let pools = json!([{"name": "default", "pool": "ext4", "overcommit": 100}]);
    lab.register("a", &host, 1, json!({"storagePools": pools}));
    lab.create(IMAGE, "base", json!({"spec": {"source": {"volume": {"name": "base"}}}}));
    let machine = lab.provision("m", json!({"image": "base", "driftPolicy": "Report"}));
    host.virsh(&format!("destroy {}", uuid_of(&machine)));

    let in_pool = |script: &str| host.sh(&format!("cd /run/ext4; {script}"));
    let (mut times, mut sizes) = ([Vec::new(), Vec::new()], [0.0, 0.0]);
    for _ in 0..RUNS {
        for (index, make) in
            ["cp *-root.qcow2 trial", "qemu-img create -q -f qcow2 -F raw -b base trial 20G"].iter().enumerate()
        {
            in_pool(&format!("rm -f trial; {make}; sync"));
            times[index].push(timed(|| drop(in_pool(&format!("{WRITES} trial")))));
            sizes[index] = in_pool("du -m trial | cut -f1").parse().unwrap();
        }
    }
    let [ours, plain] = times;
    report.add(Row::ratio("scattered first writes to a clone, against a default overlay", &ours, &plain).at_most(0.4));
    let space = Row::new("the space that they take, against that one's", REAL, sizes[0] / sizes[1], "×");
    report.add(space.at_most(0.1).detail(format!("{} MiB against {} MiB", sizes[0], sizes[1])));
}
