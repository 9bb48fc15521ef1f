//! Whatever happens in the middle of a migration, the guest runs on, on one host.

use crate::harness::proxy::{Proxy, Strike};
use crate::harness::*;

struct Pair {
    lab: Lab,
    hosts: [Host; 2],
    proxy: Proxy,
    guest: Guest,
}

impl Pair {
    fn start() -> Self {
        let lab = Lab::with_cluster();
        let hosts = ["a", "b"].map(|name| lab.boot_host(name));
        lab.stage_boot_sector(&hosts, "stamping", &STAMPING);
        // From the first, since a host whose URI is edited keeps its old connection for a moment.
        let proxy = Proxy::before(&hosts[0]);
        let register = |host: &Host, uri: &str| {
            lab.register(&host.name, host, 1, merged(plaintext(host), json!({"uri": uri})));
            lab.wait_ready(HOST, &host.name);
        };
        register(&hosts[0], &proxy.uri);
        let guest = lab.add_guest("m", &hosts[0], 1, json!({}));
        register(&hosts[1], &proxy.also_before(&hosts[1]));
        Self { lab, hosts, proxy, guest }
    }

    /// The changes of a migration that nothing disturbs, on both hosts.
    fn steps(&self) -> Vec<&'static str> {
        let before = self.proxy.changes().len();
        self.lab.migrate("m", json!({}));
        let steps = self.proxy.changes().split_off(before);
        let phases = ["begin", "prepare", "perform", "finish", "confirm"].map(|phase| format!("{phase} migration"));
        assert!(steps.windows(phases.len()).any(|window| window == phases), "{steps:?}");
        steps
    }

    /// Strikes at one change of a new migration, and lets `recover` bring the manager or the host back.
    fn strike(&self, step: usize, change: &str, strike: Strike, recover: impl FnOnce()) {
        self.proxy.arm(step, strike);
        let migration = self.lab.add_migration("m", json!({}));
        assert_eq!(self.proxy.wait_for_strike(), change, "{:?}", self.proxy.changes());
        recover();
        let ended = self.lab.wait_for_end(&migration);
        println!("{strike:?} at {step} ({change}): {} {}", ended["status"]["phase"], ready_message(&ended));
        let host = self.guest.assert_intact(&self.lab, &self.hosts);
        let end = if ended["status"]["phase"] == "Succeeded" { "to" } else { "from" };
        assert_eq!(ended["status"][end], host.name);
        assert_has(&host.seed_file(&self.guest.machine, "user-data"), MARKER);
    }

    fn kill_at(&self, is_chosen: impl Fn(&str) -> bool) {
        for (step, change) in self.steps().into_iter().enumerate().filter(|(_, change)| is_chosen(change)) {
            for strike in [Strike::KillBefore, Strike::KillAfter] {
                let pid = self.lab.manager(|manager| manager.pid());
                self.strike(step, change, strike(pid), || self.lab.start_manager(&[]));
            }
        }
    }

    fn sever_at(&self, is_chosen: impl Fn(&str) -> bool) {
        for (step, change) in self.steps().into_iter().enumerate().filter(|(_, change)| is_chosen(change)) {
            for is_source in [true, false] {
                let is_on_a = host_of(&self.lab.get(MACHINE, "m")) == "a";
                let host = if is_on_a == is_source { "a" } else { "b" };
                self.strike(step, change, Strike::Sever(host), || {
                    self.lab.wait_reason(HOST, host, "HostUnreachable", "");
                    assert!(self.hosts.iter().flat_map(Host::running).count() <= 1, "the guest runs twice");
                    self.proxy.reopen();
                    self.lab.wait_ready(HOST, host);
                });
            }
        }
    }
}

#[test]
fn a_kill_around_the_switch_to_the_target_ends_with_one_running_domain() {
    Pair::start().kill_at(|change| change == "finish migration");
}

#[test]
fn a_lost_connection_at_the_switch_to_the_target_ends_with_one_running_domain() {
    Pair::start().sever_at(|change| change == "finish migration");
}

/// Begins a migration that would take a minute, and returns its name once the disk is being copied.
fn begin_slowly(lab: &Lab, guest: &Guest, source: &Host) -> String {
    lab.edit_host("b", json!({"mode": "Active", "migration": {"bandwidth": "1Mi"}}));
    let migration = lab.add_migration(&name_of(&guest.machine), json!({}));
    wait_until_eq(
        || source.virsh(&format!("domjobinfo --rawstats {}", uuid_of(&guest.machine))).contains("disk_processed"),
        true,
    );
    migration
}

#[test]
fn a_pause_or_a_deletion_in_the_middle_leaves_nothing_on_the_target() {
    let lab = Lab::with_cluster();
    let hosts = lab.add_migration_hosts(["a", "b"], plaintext);
    let guest = lab.add_guest("m", &hosts[0], 64, json!({}));

    let aborted = begin_slowly(&lab, &guest, &hosts[0]);
    lab.delete(MIGRATION, &aborted);
    lab.wait_gone(MIGRATION, &aborted);
    assert_eq!(guest.assert_intact(&lab, &hosts).name, "a");

    let paused = begin_slowly(&lab, &guest, &hosts[0]);
    lab.patch(CAPI_CLUSTER, "c", json!({"spec": {"paused": true}}));
    assert_has(&ready_message(&lab.wait_for_end(&paused)), "was paused");
    lab.patch(CAPI_CLUSTER, "c", json!({"spec": {"paused": false}}));
    assert_eq!(guest.assert_intact(&lab, &hosts).name, "a");

    let orphaned = begin_slowly(&lab, &guest, &hosts[0]);
    lab.delete_machine("m");
    assert_has(&ready_message(&lab.wait_for_end(&orphaned)), "the machine was deleted");
    hosts.iter().for_each(Host::assert_clean);
}

mod long {
    use super::*;

    #[test]
    fn a_kill_before_or_after_each_change_ends_with_one_running_domain() {
        Pair::start().kill_at(|_| true);
    }

    #[test]
    fn the_loss_of_either_connection_at_each_change_ends_with_one_running_domain() {
        Pair::start().sever_at(|_| true);
    }

    #[test]
    fn a_clusterctl_move_in_the_middle_leaves_one_running_domain() {
        let source = Lab::start();
        let hosts = source.add_migration_hosts(["a", "b"], plaintext);
        source.add_catalog();
        source.apply_on_stand_in(&source.generate(&format!("{TINY} LIBVIRT_IMAGE=stamping"), ""));
        let machine = source.settle(1, |_| true).remove(0);
        let (name, guest) = (name_of(&machine), Guest::on(&hosts[0], machine, 64));
        let target = source.second_cluster();
        begin_slowly(&source, &guest, &hosts[0]);
        source.move_to(&target);
        assert_eq!(guest.assert_intact(&target, &hosts).name, "a");

        target.edit_host("b", json!({"migration": {"bandwidth": null}}));
        target.migrate(&name, json!({}));
        assert_eq!(guest.assert_intact(&target, &hosts).name, "b");
    }
}
