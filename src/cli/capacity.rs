//! `capacity`: how full the fleet is, what still fits, and whether it survives the loss of a host or of a zone.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use anyhow::Result;
use serde::Serialize;

use super::loss;
use super::management::Management;
use super::mobility::{self, ZoneMobility};
use super::output::{BAD, GOOD, Report, gauge, size, styled, table};
use super::snapshot::Snapshot;
use super::staleness::warn_if_manager_is_silent;
use super::trial::Trial;
use crate::api::Object;
use crate::model::{Bytes, Key, Shape};
use crate::placement::{Amount, HostView, Resource};

/// The command's answer.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Capacity {
    hosts: Vec<HostRow>,
    zones: Vec<ZoneRow>,
    total: Room,
    clusters: Vec<ClusterRow>,
    survives_any_host_loss: bool,
    survives_any_zone_loss: bool,
    migration: Vec<ZoneMobility>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HostRow {
    #[serde(flatten)]
    room: Room,
    zone: String,
    state: String,
    /// The first of `loss_problems`.
    loss_problem: Option<String>,
    /// Why each cluster would not survive the loss of this host.
    loss_problems: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ZoneRow {
    #[serde(flatten)]
    room: Room,
    loss_problems: Vec<String>,
}

#[derive(Default, Serialize)]
struct ClusterRow {
    name: String,
    machines: usize,
    waiting: usize,
    allocated: Totals,
}

/// What a host, a zone or the whole fleet offers, and what is taken of that.
#[derive(Clone, Default, Serialize)]
struct Room {
    name: String,
    machines: usize,
    allocatable: Totals,
    allocated: Totals,
    /// How many more machines of each instance type fit, if their disks do.
    fits: BTreeMap<String, u64>,
    /// The dedicated CPUs, and the bytes in huge pages of each size.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    dedicated: BTreeMap<String, Share>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Share {
    allocatable: u64,
    allocated: u64,
}

impl Room {
    fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    fn add(&mut self, more: &Self) {
        self.machines += more.machines;
        self.allocatable += more.allocatable;
        self.allocated += more.allocated;
        for (instance_type, count) in &more.fits {
            *self.fits.entry(instance_type.clone()).or_default() += count;
        }
        for (resource, share) in &more.dedicated {
            let total = self.dedicated.entry(resource.clone()).or_default();
            total.allocatable += share.allocatable;
            total.allocated += share.allocated;
        }
    }
}

/// Resources as the JSON output has them: vCPUs, and bytes of memory and of storage in all pools together.
#[derive(Clone, Copy, Default, Serialize)]
struct Totals {
    cpu: u64,
    memory: u64,
    storage: u64,
}

impl Totals {
    fn new(shape: Shape, storage: Bytes) -> Self {
        Self { cpu: shape.vcpus, memory: shape.memory.0, storage: storage.0 }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.cpu = self.cpu.saturating_add(more.cpu);
        self.memory = self.memory.saturating_add(more.memory);
        self.storage = self.storage.saturating_add(more.storage);
    }
}

pub(super) async fn run(management: &Management) -> Result<Report> {
    management.check_namespace().await?;
    let snapshot = Snapshot::take(management).await?;
    warn_if_manager_is_silent(management).await;
    let trial = Trial::new(&snapshot);

    let asked_about = snapshot.machines.values().filter(|machine| management.is_asked_about(&machine.key().namespace));
    let migration = mobility::of_zones(&snapshot, &trial, asked_about.map(|machine| &**machine));
    let mut hosts = Vec::new();
    let mut zones = BTreeMap::new();
    let mut total = Room::named("total");
    for view in trial.hosts() {
        let zone = view.host.spec.zone();
        let room = room_of(&snapshot, view);
        zones.entry(zone).or_insert_with(|| Room::named(zone)).add(&room);
        total.add(&room);
        let loss_problems = loss::problems(&snapshot, &[view.name()]);
        let loss_problem = loss_problems.first().cloned();
        hosts.push(HostRow { room, zone: zone.to_owned(), state: state_of(view), loss_problem, loss_problems });
    }
    let zones: Vec<_> = zones.into_values().map(|room| zone_row(&snapshot, room, &hosts)).collect();
    let capacity = Capacity {
        survives_any_host_loss: hosts.iter().all(|host| host.loss_problem.is_none()),
        survives_any_zone_loss: zones.iter().all(|zone| zone.loss_problems.is_empty()),
        hosts,
        zones,
        total,
        migration,
        clusters: cluster_rows(&snapshot, management),
    };
    Ok(Report::new(render(&capacity), &capacity))
}

fn zone_row(snapshot: &Snapshot, room: Room, hosts: &[HostRow]) -> ZoneRow {
    let in_zone = hosts.iter().filter(|host| host.zone == room.name);
    let names: Vec<_> = in_zone.map(|host| host.room.name.as_str()).collect();
    ZoneRow { loss_problems: loss::problems(snapshot, &names), room }
}

fn room_of(snapshot: &Snapshot, view: &HostView) -> Room {
    // Two names may lead to one pool, which must count once.
    let mut pools = BTreeMap::new();
    for pool in view.host.spec.pools() {
        if let Some(summary) = view.summary()
            && let Some(space) = summary.pool_space(&pool.pool)
        {
            pools.insert(&pool.pool, summary.allocatable_of(pool, space.capacity));
        }
    }
    let mut fits = BTreeMap::new();
    for (key, instance_type) in &snapshot.instance_types {
        fits.insert(key.name.clone(), view.room_for(&key.name, &instance_type.spec));
    }
    let mut dedicated = BTreeMap::new();
    for Amount { resource, allocatable, allocated } in view.dedicated_amounts() {
        dedicated.insert(resource.to_string(), Share { allocatable, allocated });
    }
    let taken = &view.usage.taken;
    Room {
        name: view.name().to_owned(),
        machines: view.usage.machines,
        allocatable: Totals::new(view.allocatable(), pools.into_values().sum()),
        allocated: Totals::new(view.allocated(), taken.total_storage()),
        fits,
        dedicated,
    }
}

fn state_of(view: &HostView) -> String {
    let spec = &view.host.spec;
    if view.summary().is_none() && spec.is_active() { "Unreachable".to_owned() } else { format!("{:?}", spec.mode()) }
}

fn cluster_rows(snapshot: &Snapshot, management: &Management) -> Vec<ClusterRow> {
    let mut rows: BTreeMap<Key, ClusterRow> = BTreeMap::new();
    for machine in snapshot.machines.values() {
        if !management.is_asked_about(&machine.key().namespace) {
            continue;
        }
        let cluster = snapshot.cluster_of(machine).unwrap_or_else(|| machine.key().sibling("(none)"));
        let name = cluster.to_string();
        let row = rows.entry(cluster).or_insert(ClusterRow { name, ..ClusterRow::default() });
        match machine.resolved() {
            Some(resolved) => {
                row.machines += 1;
                row.allocated += Totals::new(resolved.shape(), resolved.storage());
            }
            None => row.waiting += 1,
        }
    }
    rows.into_values().collect()
}

fn render(capacity: &Capacity) -> String {
    if capacity.hosts.is_empty() {
        return "No LibvirtHost is registered. Add one with `capi-libvirt host add`.".into();
    }
    let zones: Vec<&Room> = capacity.zones.iter().map(|zone| &zone.room).chain([&capacity.total]).collect();
    let host_rows = capacity
        .hosts
        .iter()
        .map(|host| format!("{}\t{}\t{}\t{}", host.room.name, host.zone, host.state, cells(&host.room)));
    let zone_rows = zones.iter().map(|zone| format!("{}\t{}", zone.name, cells(zone)));
    let mut sections = vec![
        table(&format!("HOST\tZONE\tSTATE\t{ROOM_COLUMNS}"), host_rows),
        table(&format!("ZONE\t{ROOM_COLUMNS}"), zone_rows),
        fits_table(&capacity.total, &zones),
        table("CLUSTER\tMACHINES\tWAITING\tVCPUS\tMEMORY\tSTORAGE", capacity.clusters.iter().map(cluster_cells)),
        survival(capacity) + &capacity.migration.iter().map(describe_mobility).collect::<String>(),
    ];
    if !capacity.total.dedicated.is_empty() {
        sections.insert(2, table("HOST\tRESOURCE\tTAKEN", capacity.hosts.iter().flat_map(dedicated_rows)));
    }
    sections.join("\n")
}

fn dedicated_rows(host: &HostRow) -> impl Iterator<Item = String> {
    host.room.dedicated.iter().map(|(resource, share)| {
        let is_count = *resource == Resource::DedicatedCpu.to_string();
        let taken =
            gauge(share.allocated, share.allocatable, if is_count { |count: u64| count.to_string() } else { size });
        format!("{}\t{resource}\t{taken}", host.room.name)
    })
}

const ROOM_COLUMNS: &str = "MACHINES\tVCPUS\tMEMORY\tSTORAGE";

/// Returns the cells under [`ROOM_COLUMNS`].
fn cells(room: &Room) -> String {
    let cpu = gauge(room.allocated.cpu, room.allocatable.cpu, |count| count.to_string());
    let memory = gauge(room.allocated.memory, room.allocatable.memory, size);
    let storage = gauge(room.allocated.storage, room.allocatable.storage, size);
    format!("{}\t{cpu}\t{memory}\t{storage}", room.machines)
}

/// Makes a table with a row for each instance type and a column for each of `zones`.
fn fits_table(total: &Room, zones: &[&Room]) -> String {
    let names: Vec<_> = zones.iter().map(|zone| zone.name.as_str()).collect();
    let mut rows = Vec::new();
    for instance_type in total.fits.keys() {
        let counts: Vec<_> = zones.iter().map(|zone| zone.fits.get(instance_type).unwrap_or(&0).to_string()).collect();
        rows.push(format!("{instance_type}\t{}", counts.join("\t")));
    }
    table(&format!("STILL FITS\t{}", names.join("\t")), rows)
}

fn cluster_cells(row: &ClusterRow) -> String {
    let ClusterRow { name, machines, waiting, allocated } = row;
    format!("{name}\t{machines}\t{waiting}\t{}\t{}\t{}", allocated.cpu, size(allocated.memory), size(allocated.storage))
}

fn survival(capacity: &Capacity) -> String {
    let hosts = capacity.hosts.iter().map(|host| (&host.room, &host.loss_problems));
    let mut text = survival_of("host", hosts);
    // It goes without saying that a fleet of one zone needs it.
    if capacity.zones.len() > 1 {
        text += &survival_of("zone", capacity.zones.iter().map(|zone| (&zone.room, &zone.loss_problems)));
    }
    text
}

fn survival_of<'a>(noun: &str, losses: impl Iterator<Item = (&'a Room, &'a Vec<String>)>) -> String {
    let mut lines = String::new();
    for (room, problems) in losses {
        for problem in problems {
            lines += &format!("  without {}, {problem}\n", room.name);
        }
    }
    let verdict = if lines.is_empty() {
        styled(GOOD, format!("The fleet survives the loss of any one {noun}."))
    } else {
        styled(BAD, format!("The fleet does not survive the loss of every {noun}:"))
    };
    format!("{verdict}\n{lines}")
}

fn describe_mobility(mobility: &ZoneMobility) -> String {
    let ZoneMobility { zone, shared_cpu_model, immovable } = mobility;
    let mut text = match shared_cpu_model {
        Some(model) => format!("All hosts of zone {zone} can give the CPU model {model}.\n"),
        None => format!("The hosts of zone {zone} are not known to share a CPU model.\n"),
    };
    for (machine, cause) in immovable {
        text += &format!("  {machine} could not move live: {cause}\n");
    }
    text
}
