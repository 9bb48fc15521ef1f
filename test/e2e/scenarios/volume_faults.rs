//! Whatever happens while a volume is detached, copied and attached, it ends with all its data, in one file.

use std::cell::Cell;

use crate::harness::proxy::{Proxy, Strike};
use crate::harness::*;

const DATA_MIB: u32 = 2;

/// Two hosts, each with a machine of its own name, and the volume `v`.
struct Pair {
    lab: Lab,
    hosts: [Host; 2],
    proxy: Proxy,
    /// The volume holds this byte, and is on the host whose index is its remainder by two.
    moves: Cell<u8>,
}

impl Pair {
    fn start() -> Self {
        let lab = Lab::with_cluster();
        let hosts = ["a", "b"].map(|name| lab.boot_host(name));
        let proxy = Proxy::before(&hosts[0]);
        for (host, uri) in hosts.iter().zip([proxy.uri.clone(), proxy.also_before(&hosts[1])]) {
            lab.register(&host.name, host, 1, json!({"uri": uri}));
            lab.provision(&host.name, json!({}));
        }
        lab.add_volume("v", json!({"machine": "a"}));
        let pair = Self { lab, hosts, proxy, moves: Cell::new(2) };
        pair.write();
        pair
    }

    fn source(&self) -> &Host {
        &self.hosts[usize::from(self.moves.get() % 2)]
    }

    fn target(&self) -> &Host {
        &self.hosts[usize::from(1 - self.moves.get() % 2)]
    }

    fn machine_on(&self, host: &Host) -> Value {
        self.lab.wait_ready(MACHINE, &host.name)
    }

    fn write(&self) {
        let volume = self.lab.wait_attached("v", &self.source().name);
        self.source().write_volume(&self.machine_on(self.source()), &volume, self.moves.get(), DATA_MIB);
    }

    /// Gives the volume to the other machine, and lets `disturb` act on the way.
    fn pass_on(&self, disturb: impl FnOnce()) {
        let (source, target) = (self.source(), self.target());
        self.lab.give_volume("v", &target.name);
        disturb();
        let volume = self.lab.wait_attached("v", &target.name);
        target.assert_volume(&volume, self.moves.get(), DATA_MIB);
        assert_eq!((source.volume_files(), target.volume_files()), (vec![], vec![file_of(&volume)]));
        assert_eq!(source.has_attached(&self.machine_on(source), &volume), [false, false]);
        assert_eq!(target.has_attached(&self.machine_on(target), &volume), [true, true]);
        self.moves.set(self.moves.get() + 1);
        self.write();
    }

    /// Gives the numbers of the chosen changes of a move that nothing disturbs.
    fn steps(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<usize> {
        let before = self.proxy.changes().len();
        self.pass_on(|| ());
        let steps = self.proxy.changes().split_off(before);
        let copy = ["create volume", "upload", "upload", "resize volume"];
        assert_eq!(steps, [&["detach", "detach"][..], &copy, &["attach", "delete volume"]].concat());
        (0..steps.len()).filter(|step| is_chosen(steps[*step])).collect()
    }

    fn strike(&self, step: usize, strike: Strike, recover: impl FnOnce()) {
        self.proxy.arm(step, strike);
        self.pass_on(|| {
            println!("{strike:?} at {step} ({})", self.proxy.wait_for_strike());
            recover();
        });
    }

    fn kill_at(&self, step: usize, strike: fn(u32) -> Strike) {
        self.strike(step, strike(self.lab.manager(|manager| manager.pid())), || self.lab.start_manager(&[]));
    }

    fn cut_power_at(&self, step: usize, host: &Host) {
        self.strike(step, Strike::Hold, || {
            host.lab("stop");
            self.lab.wait_reason(HOST, &host.name, "HostUnreachable", "");
            host.lab("start");
            self.proxy.reopen();
        });
    }
}

#[test]
fn a_kill_at_the_end_of_a_copy_loses_nothing_and_leaves_one_file() {
    let pair = Pair::start();
    pair.kill_at(pair.steps(|change| change == "resize volume")[0], Strike::KillAfter);
}

mod long {
    use super::*;

    #[test]
    fn a_kill_before_or_after_each_change_loses_nothing_and_leaves_one_file() {
        let pair = Pair::start();
        for step in pair.steps(|_| true) {
            pair.kill_at(step, Strike::KillBefore);
            pair.kill_at(step, Strike::KillAfter);
        }
    }

    #[test]
    fn a_power_cut_of_either_host_at_each_change_loses_nothing_and_leaves_one_file() {
        let pair = Pair::start();
        for step in pair.steps(|_| true) {
            pair.cut_power_at(step, pair.source());
            pair.cut_power_at(step, pair.target());
        }
    }
}
