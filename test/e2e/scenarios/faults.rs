//! Real faults strike while machines are made and deleted. `long` repeats each, and keeps it up for longer.

use std::time::{Duration, Instant};

use crate::harness::churn::Churn;
use crate::harness::*;

/// Only kills that find work unfinished count.
fn kill_the_manager(times: usize) {
    let lab = Lab::with_cluster();
    let (mut churn, mut kills) = (Churn::start(&lab, "default"), 0);
    while kills < times {
        if churn.is_at_rest() {
            churn.stir(2);
        }
        churn.pass_a_random_moment();
        lab.kill_manager();
        churn.audit_midway();
        kills += usize::from(!churn.is_at_rest());
        let hosts_connected = || lab.manager(|manager| manager.log()).matches("host is connected").count();
        lab.start_manager(&[]);
        let before = hosts_connected();
        wait_until_eq(|| hosts_connected() > before, true);
    }
    churn.audit();
}

fn break_a_host(rounds: usize) {
    let lab = Lab::with_cluster();
    let mut churn = Churn::start(&lab, "default");
    let faults =
        [("restart-libvirtd", None), ("freeze", Some("thaw")), ("partition", Some("rejoin")), ("stop", Some("start"))];
    for (fault, cure) in faults.repeat(rounds) {
        eprintln!("lab host {fault}");
        churn.stir(3);
        churn.pass_a_random_moment();
        churn.hosts[0].lab(fault);
        if let Some(cure) = cure {
            lab.wait_reason(HOST, "a", "HostUnreachable", "");
            churn.stir(2);
            churn.hosts[0].lab(cure);
        }
        churn.audit();
    }
}

fn stop_the_api_server(outage: Duration) {
    let lab = Lab::with_cluster();
    lab.start_manager(&["--leader-elect"]);
    let mut churn = Churn::start(&lab, "default");
    churn.stir(4);
    churn.pass_a_random_moment();
    run(&env("LAB"), &["api-server", "stop"]);
    let (began, lost_its_lease) = (Instant::now(), || lab.manager(|manager| manager.exit_code()) == Some(1));
    let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        wait_until_eq(lost_its_lease, true);
        // As the kubelet would, while the API server is still away.
        lab.start_manager(&["--leader-elect"]);
        wait_until_eq(|| began.elapsed() >= outage, true);
    }));
    run(&env("LAB"), &["api-server", "start"]);
    waited.unwrap();
    churn.audit();
    churn.stir(2);
    churn.audit();
}

fn pause_the_leader(rounds: usize) {
    let lab = Lab::with_cluster();
    lab.start_manager(&["--leader-elect"]);
    let mut churn = Churn::start(&lab, "default");
    for round in 0..rounds {
        let standby = Manager::start(&format!("{}-{round}", lab.namespace), &["--leader-elect"], &[]);
        let leader = lab.manager(|manager| manager.pid());
        churn.stir(4);
        churn.pass_a_random_moment();
        signal(leader, "STOP");
        wait_until_eq(|| standby.leads(), true);
        churn.stir(2);
        churn.pass_a_random_moment();
        signal(leader, "CONT");
        wait_until_eq(|| lab.manager(|manager| manager.exit_code()), Some(1));
        lab.replace_manager(standby);
        churn.audit();
    }
}

fn fill_the_pools(rounds: usize) {
    let lab = Lab::with_cluster();
    let mut churn = Churn::start(&lab, "small");
    for _ in 0..rounds {
        churn.stir(2);
        churn.pass_a_random_moment();
        for host in &churn.hosts {
            // It goes on filling whatever a deletion frees.
            host.sh("touch /run/filling; (while [ -e /run/filling ]; do cat /dev/zero >>/run/small/filler || sleep 0.02; done; rm /run/small/filler) &>/dev/null &");
        }
        churn.stir(3);
        let says_so = |machine: &Value| {
            ["short of free space", "No space left"].iter().any(|it| ready_message(machine).contains(it))
        };
        wait_until_eq(|| lab.list(MACHINE).iter().any(says_so), true);
        for host in &churn.hosts {
            host.sh("rm /run/filling; while [ -e /run/small/filler ]; do sleep 0.02; done");
            wait_for("a refresh", || host.try_virsh(&["pool-refresh", "small"], ""));
        }
        churn.audit();
    }
}

#[test]
fn the_manager_is_killed_at_random_moments() {
    kill_the_manager(10);
}

#[test]
fn libvirtd_is_restarted_frozen_and_partitioned_and_its_power_is_cut() {
    break_a_host(1);
}

#[test]
fn the_api_server_is_down_until_the_lease_is_lost() {
    stop_the_api_server(Duration::ZERO);
}

#[test]
fn the_leader_is_paused_past_its_lease() {
    pause_the_leader(1);
}

#[test]
fn the_pools_fill_up() {
    fill_the_pools(1);
}

mod long {
    use super::*;

    #[test]
    fn the_manager_is_killed_at_200_random_moments() {
        kill_the_manager(200);
    }

    #[test]
    fn a_host_is_broken_in_every_way_three_times() {
        break_a_host(3);
    }

    #[test]
    fn the_api_server_is_down_for_a_minute() {
        stop_the_api_server(Duration::from_secs(60));
    }

    #[test]
    fn the_leader_is_paused_three_times() {
        pause_the_leader(3);
    }

    #[test]
    fn the_pools_fill_up_three_times() {
        fill_the_pools(3);
    }

    #[test]
    fn a_host_that_hangs_for_two_minutes_under_a_queue_takes_few_threads_and_little_memory() {
        let lab = Lab::with_cluster();
        let frozen = lab.add_host("frozen", 30, json!({"zone": "cold"}));
        lab.add_host("well", 1, json!({"zone": "warm"}));
        let cycle = |name: &str| {
            lab.add_machine_with(name, json!({}), json!({"failureDomain": "warm"}));
            lab.wait_ready(MACHINE, name);
            lab.delete_machine(name);
            lab.manager(|manager| manager.footprint())
        };
        let before = cycle("first");
        frozen.lab("freeze");
        (0..30)
            .for_each(|index| lab.add_machine_with(&format!("c{index}"), json!({}), json!({"failureDomain": "cold"})));
        let began = Instant::now();
        let during: Vec<_> =
            (0..).take_while(|_| began.elapsed().as_secs() < 120).map(|n| cycle(&format!("w{n}"))).collect();
        let (threads, memory) = (during.iter().map(|it| it.threads).max(), during.iter().map(|it| it.memory).max());
        println!("{before:?}, then over {} machines at most {threads:?} threads and {memory:?} KiB", during.len());
        assert!(threads <= Some(before.threads + 10) && memory <= Some(before.memory + (16 << 10)));
        frozen.lab("thaw");
        wait_until_eq(|| (lab.count_with_reason("Ready"), frozen.domains().len()), (30, 30));
    }
}
