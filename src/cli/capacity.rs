//! `capacity`: how full the fleet is, what still fits, and whether it survives the loss of any one host.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::output::{BAD, GOOD, bar, styled, table};
use super::snapshot::Snapshot;
use super::trial::Trial;
use super::{Management, Report, host_loss};
use crate::api::Object;
use crate::model::{Bytes, Key};
use crate::placement::HostView;

/// vCPUs, and bytes.
#[derive(Clone, Copy, Default, Serialize)]
struct Resources {
    cpu: u64,
    memory: u64,
    storage: u64,
}

impl Resources {
    fn add(&mut self, more: Self) {
        *self = Self {
            cpu: self.cpu.saturating_add(more.cpu),
            memory: self.memory.saturating_add(more.memory),
            storage: self.storage.saturating_add(more.storage),
        };
    }
}

#[derive(Clone, Default, Serialize)]
struct Room {
    name: String,
    machines: usize,
    allocatable: Resources,
    allocated: Resources,
    /// By instance type, and disks aside.
    fits: BTreeMap<String, u64>,
}

impl Room {
    fn add(&mut self, more: &Self) {
        self.machines += more.machines;
        self.allocatable.add(more.allocatable);
        self.allocated.add(more.allocated);
        more.fits.iter().for_each(|(name, count)| *self.fits.entry(name.clone()).or_default() += count);
    }

    fn cells(&self) -> String {
        let cell = |part: fn(Resources) -> u64, show: fn(u64) -> String| {
            let (used, all) = (part(self.allocated), part(self.allocatable));
            if all == 0 {
                "-".to_owned()
            } else {
                format!("{} {}/{}", bar(used as f64 / all as f64), show(used), show(all))
            }
        };
        let size = |bytes| Bytes(bytes).rounded();
        format!(
            "{}\t{}\t{}\t{}",
            self.machines,
            cell(|each| each.cpu, |count| count.to_string()),
            cell(|each| each.memory, size),
            cell(|each| each.storage, size)
        )
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Host {
    #[serde(flatten)]
    room: Room,
    zone: String,
    state: String,
    /// Why the fleet would not survive its loss.
    loss_problem: Option<String>,
}

#[derive(Default, Serialize)]
struct ClusterUse {
    name: String,
    machines: usize,
    waiting: usize,
    allocated: Resources,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Capacity {
    hosts: Vec<Host>,
    zones: Vec<Room>,
    total: Room,
    clusters: Vec<ClusterUse>,
    survives_any_host_loss: bool,
}

pub async fn run(management: &Management) -> Result<Report> {
    let snapshot = Snapshot::take(management).await?;
    let mut trial = Trial::new(&snapshot);
    let views: Vec<_> = trial.scheduler.hosts().cloned().collect();
    let hosts: Vec<_> =
        views.iter().map(|view| measure(&snapshot, view, host_loss::problem(&snapshot, &mut trial, view))).collect();
    let (mut zones, mut total) = (BTreeMap::new(), Room { name: "total".into(), ..Room::default() });
    for host in &hosts {
        zones.entry(&host.zone).or_insert_with(|| Room { name: host.zone.clone(), ..Room::default() }).add(&host.room);
        total.add(&host.room);
    }
    let mut clusters: BTreeMap<Key, ClusterUse> = BTreeMap::new();
    for machine in snapshot
        .machines
        .values()
        .filter(|machine| management.only_namespace.as_ref().is_none_or(|only| *only == machine.key().namespace))
    {
        let key = snapshot.cluster_of(machine).unwrap_or_else(|| machine.key().sibling("(none)"));
        let row = clusters
            .entry(key.clone())
            .or_insert_with(|| ClusterUse { name: key.to_string(), ..ClusterUse::default() });
        match machine.resolved() {
            Some(bound) => {
                row.machines += 1;
                row.allocated.add(Resources {
                    cpu: bound.cpu,
                    memory: bound.memory.0,
                    storage: bound.disks().map(|disk| disk.size).sum::<Bytes>().0,
                });
            }
            None => row.waiting += 1,
        }
    }
    let (zones, clusters) = (zones.into_values().collect(), clusters.into_values().collect());
    let capacity = Capacity {
        survives_any_host_loss: hosts.iter().all(|host| host.loss_problem.is_none()),
        hosts,
        zones,
        total,
        clusters,
    };
    Ok(Report::new(render(&capacity), &capacity))
}

fn measure(snapshot: &Snapshot, view: &HostView, loss_problem: Option<String>) -> Host {
    let (spec, usage) = (&view.host.spec, &view.usage);
    let (cpu, memory) = view.allocatable().unwrap_or_default();
    // Two names may lead to one pool.
    let pools: BTreeMap<_, _> = spec
        .pools()
        .iter()
        .filter_map(|pool| Some((&pool.pool, pool.allocatable(view.link.inventory()?.pool(&pool.pool)?.capacity))))
        .collect();
    let room = Room {
        name: view.name().to_owned(),
        machines: usage.machines,
        allocatable: Resources { cpu, memory: memory.0, storage: pools.into_values().sum::<Bytes>().0 },
        allocated: Resources {
            cpu: usage.cpu,
            memory: usage.memory.0,
            storage: usage.storage.values().copied().sum::<Bytes>().0,
        },
        fits: snapshot
            .instance_types
            .iter()
            .map(|(key, size)| (key.name.clone(), view.room_for(&key.name, &size.spec)))
            .collect(),
    };
    let state = if view.link.inventory().is_none() && spec.is_active() {
        "Unreachable".to_owned()
    } else {
        format!("{:?}", spec.mode())
    };
    Host { room, zone: spec.zone().to_owned(), state, loss_problem }
}

fn render(capacity: &Capacity) -> String {
    if capacity.hosts.is_empty() {
        return "No LibvirtHost is registered. Add one with `capi-libvirt host add`.".into();
    }
    const BARS: &str = "MACHINES\tVCPUS\tMEMORY\tSTORAGE";
    let hosts = capacity
        .hosts
        .iter()
        .map(|host| format!("{}\t{}\t{}\t{}", host.room.name, host.zone, host.state, host.room.cells()));
    let zones = || capacity.zones.iter().chain([&capacity.total]);
    let across = |cell: &dyn Fn(&Room) -> String| zones().map(cell).collect::<Vec<_>>().join("\t");
    let fits = capacity
        .total
        .fits
        .keys()
        .map(|name| format!("{name}\t{}", across(&|zone| zone.fits.get(name).unwrap_or(&0).to_string())));
    let clusters = capacity.clusters.iter().map(|ClusterUse { name, machines, waiting, allocated }| {
        format!(
            "{name}\t{machines}\t{waiting}\t{}\t{}\t{}",
            allocated.cpu,
            Bytes(allocated.memory).rounded(),
            Bytes(allocated.storage).rounded()
        )
    });
    let losses = capacity
        .hosts
        .iter()
        .filter_map(|host| Some(format!("  without {}, {}\n", host.room.name, host.loss_problem.as_ref()?)));
    let verdict = if capacity.survives_any_host_loss {
        styled(GOOD, "The fleet survives the loss of any one host.")
    } else {
        styled(BAD, "The fleet does not survive the loss of every host:")
    };
    let sections = [
        table(&format!("HOST\tZONE\tSTATE\t{BARS}"), hosts),
        table(&format!("ZONE\t{BARS}"), zones().map(|zone| format!("{}\t{}", zone.name, zone.cells()))),
        table(&format!("STILL FITS\t{}", across(&|zone| zone.name.clone())), fits),
        table("CLUSTER\tMACHINES\tWAITING\tVCPUS\tMEMORY\tSTORAGE", clusters),
        format!("{verdict}\n{}", losses.collect::<String>()),
    ];
    sections.join("\n")
}
