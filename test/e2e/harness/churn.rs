//! Machines that come and go on hosts that also hold someone else's things, and an audit of it all through virsh.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;

/// On each host, beside the foreign VM.
const ROOM: usize = 3;
/// Named to look like ours.
const FOREIGN_VOLUME: &str = "capi-00000000-0000-4000-8000-000000000000-root.qcow2";

pub struct Churn<'a> {
    lab: &'a Lab,
    pub hosts: [Host; 2],
    foreign: Vec<String>,
    pool: &'static str,
    alive: Vec<String>,
    made: usize,
    random: fastrand::Rng,
}

fn foreign_things(host: &Host) -> String {
    let files = host.sh(&format!("cd {}; sha256sum empty.qcow2 {FOREIGN_VOLUME}", host.path("pool").display()));
    files + &host.virsh("domstate theirs; dumpxml --inactive theirs")
}

impl<'a> Churn<'a> {
    /// Disks go in `pool`, which is small unless it is `default`.
    pub fn start(lab: &'a Lab, pool: &'static str) -> Self {
        let hosts = ["a", "b"].map(|name| {
            let host = lab.boot_host(name);
            host.add_foreign_domain("theirs", 64);
            host.virsh(&format!("start theirs; autostart theirs; vol-create-as default {FOREIGN_VOLUME} 1M"));
            if pool != "default" {
                host.add_pool(pool, "128M");
            }
            let pools: Vec<_> = BTreeSet::from(["default", pool])
                .iter()
                .map(|it| json!({"name": it, "pool": it, "overcommit": 100}))
                .collect();
            lab.register(name, &host, ROOM as u32 + 1, json!({"uri": host.uri("tcp"), "storagePools": pools}));
            lab.wait_ready(HOST, name);
            host
        });
        let foreign = hosts.iter().map(foreign_things).collect();
        let mut churn =
            Self { lab, hosts, foreign, pool, alive: Vec::new(), made: 0, random: fastrand::Rng::with_seed(1) };
        (0..2 * ROOM + 1).for_each(|_| churn.add());
        churn.audit();
        churn
    }

    fn add(&mut self) {
        self.made += 1;
        let name = format!("m{}", self.made);
        self.lab.add_machine(&name, json!({"rootDisk": {"size": "1Gi", "storagePool": self.pool}}));
        self.alive.push(name);
    }

    /// Replaces some machines and waits for none. There is always one more than there is room for.
    pub fn stir(&mut self, machines: usize) {
        for _ in 0..machines {
            self.lab.begin_deleting(&self.alive.swap_remove(self.random.usize(..self.alive.len())));
            self.add();
        }
    }

    /// This is no wait for anything: it picks when the fault strikes.
    pub fn pass_a_random_moment(&mut self) {
        std::thread::sleep(Duration::from_millis(self.random.u64(..700)));
    }

    pub fn is_at_rest(&self) -> bool {
        let machines = self.lab.list(MACHINE);
        let count = |reason: &str| machines.iter().filter(|each| condition(each, "Ready")["reason"] == reason).count();
        sorted(machines.iter().map(name_of)) == sorted(self.alive.clone())
            && (count("Ready"), count("InstanceTypeUnavailable")) == (2 * ROOM, 1)
    }

    /// What holds at every moment. Only with the manager stopped can the hosts be compared with the objects.
    pub fn audit_midway(&self) {
        let machines = self.lab.list(MACHINE);
        let committed: Vec<_> =
            machines.iter().filter(|it| it["spec"]["providerID"].is_string()).map(uuid_of).collect();
        for host in &self.hosts {
            let (theirs, running) = (host.virsh("domuuid theirs"), host.running());
            assert!(running.len() <= ROOM + 1, "{} is over capacity: {running:?}", host.name);
            assert!(
                running.iter().all(|uuid| *uuid == theirs || committed.contains(uuid)),
                "a guest runs for no provider ID"
            );
        }
    }

    /// Waits for rest, and then finds one running domain for each placed machine, and nothing else of ours.
    #[track_caller]
    pub fn audit(&self) {
        wait_up_to(Duration::from_secs(240), "the machines to come to rest", || {
            let states = || {
                self.lab.list(MACHINE).iter().map(|it| format!("\n{}: {}", name_of(it), ready_message(it))).collect()
            };
            if self.is_at_rest() && self.lab.list(TOMBSTONE).is_empty() { Ok(()) } else { Err(states()) }
        });
        let machines = self.lab.list(MACHINE);
        for (host, foreign) in self.hosts.iter().zip(&self.foreign) {
            let ours = sorted(machines.iter().filter(|machine| host_of(machine) == host.name).map(uuid_of));
            let all = sorted(ours.iter().cloned().chain([host.virsh("domuuid theirs")]));
            assert_eq!((sorted(host.domains()), sorted(host.running()), ours.len()), (all.clone(), all, ROOM));
            wait_for("a refresh", || host.try_virsh(&["pool-refresh", self.pool], ""));
            let owners_of_volumes = || {
                let listing = host.virsh(&format!("vol-list {}", self.pool));
                let names = listing.lines().filter_map(|line| line.split_whitespace().next());
                let names = names.filter(|name| *name != FOREIGN_VOLUME && !is_the_labs_volume(name));
                sorted(names.map(|name| name.get(5..41).unwrap_or(name).to_owned()))
            };
            // A manager that has just started puts a probe into each pool for a moment.
            wait_until_eq(owners_of_volumes, sorted([ours.clone(), ours].concat()));
            assert_eq!(foreign_things(host), *foreign);
            assert_eq!(host.harm_to_neighbours(), [""; 0]);
        }
    }
}
