//! The real manager, with model hosts in the place of libvirt. The host `h7` is the seventh.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use capi_libvirt::model::*;
use capi_libvirt::testing::hypervisor::{
    Connector, Endpoint, EventSink, HostResult, Hypervisor, LiveMigration, VolumeSpec,
};
use capi_libvirt::testing::manager;
use clap::Parser;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::harness::env;
use capi_libvirt::testing::hypervisor::fake::{FakeHost, POOL, path_of};

/// Names the file in which the hosts outlive the process.
pub const STATE: &str = "MODEL_HOSTS";

#[derive(Parser)]
enum Command {
    Manager(manager::Options),
}

#[derive(Default)]
struct Hosts(Mutex<HashMap<u128, Arc<FakeHost>>>);

/// A host's number, and a domain's UUID, namespace, machine, management cluster, vCPUs and memory.
type Record = (u128, Uuid, String, String, String, u64, u64);

impl Hosts {
    fn get(&self, number: u128) -> Arc<FakeHost> {
        let new = || {
            let host = FakeHost::with_golden_image();
            let mut state = host.0.lock();
            (state.uuid, state.memory, state.is_hollow) = (Uuid::from_u128(number), Bytes::gib(64), true);
            drop(state);
            Arc::new(host)
        };
        self.0.lock().entry(number).or_insert_with(new).clone()
    }

    fn at(&self, endpoint: &Endpoint) -> Arc<FakeHost> {
        self.get(endpoint.url().host_str().unwrap()[1..].parse().unwrap())
    }

    /// Every guest takes another MiB of its pool each second.
    fn keep_writing(&self) {
        loop {
            thread::sleep(Duration::from_secs(1));
            for host in self.0.lock().values() {
                let mut state = host.0.lock();
                state.pool_used = state.pool_used + Bytes::mib(state.domains.len() as u64);
            }
        }
    }

    fn save(&self, file: &mut File) {
        for (number, host) in self.0.lock().iter() {
            for (uuid, Domain { owner, cpu, memory, .. }) in host.0.lock().domains.clone() {
                let Owner { machine, management_cluster, .. } = owner.unwrap();
                let record: Record =
                    (*number, uuid, machine.namespace, machine.name, management_cluster, cpu, memory.0);
                writeln!(file, "{}", serde_json::to_string(&record).unwrap()).unwrap();
            }
        }
    }

    fn restore(&self, (number, uuid, namespace, name, management_cluster, cpu, memory): Record) {
        let (host, id, memory) = (self.get(number), VmId { uuid, machine: Key::new(namespace, name) }, Bytes(memory));
        let files = [VolumeRole::Root, VolumeRole::Seed].map(|role| id.volume_name(role));
        for name in files.clone() {
            host.create_volume(&VolumeRef { pool: POOL.into(), name }, &VolumeSpec::File).unwrap();
        }
        let domain = Domain {
            name: id.domain_name(),
            state: DomainState { power: Power::Running, autostart: true, persistent: true },
            console_log: Some(format!("/{LOG_POOL}/{}", id.volume_name(VolumeRole::Console))),
            owner: Some(Owner {
                size: Some(Shape { vcpus: cpu, memory }),
                ..Owner::new(id.machine, management_cluster)
            }),
            cpu,
            memory,
            defined_size: Shape { vcpus: cpu, memory },
            files: files.iter().map(|name| path_of(name)).collect(),
            ..Domain::default()
        };
        host.0.lock().domains.insert(uuid, domain);
    }
}

impl Connector for Hosts {
    fn connect(&self, endpoint: &Endpoint, _: Option<EventSink>) -> Result<Arc<dyn Hypervisor>, LinkProblem> {
        Ok(self.at(endpoint))
    }

    fn migrate(
        &self,
        source: &Endpoint,
        target: &Endpoint,
        migration: &LiveMigration<'_>,
        _: &mut dyn FnMut() -> bool,
    ) -> HostResult<()> {
        self.at(source).migrate_to(&self.at(target), migration, None)
    }
}

pub fn run() {
    let (Command::Manager(options), hosts) = (Command::parse(), Arc::new(Hosts::default()));
    for line in fs::read_to_string(env(STATE)).unwrap_or_default().lines() {
        hosts.restore(serde_json::from_str(line).unwrap());
    }
    let guests = hosts.clone();
    thread::spawn(move || guests.keep_writing());
    capi_libvirt::testing::process::run(manager::run(options, hosts.clone())).unwrap().unwrap();
    hosts.save(&mut File::create(env(STATE)).unwrap());
}
