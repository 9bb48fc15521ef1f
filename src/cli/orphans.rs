//! `orphans`: the domains and volumes that no machine claims, and the only way that they are removed.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Namespace;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::management::Management;
use super::output::{Report, cell, confirm, print_stderr, table};
use super::up;
use crate::api::latest::{LibvirtHost, LibvirtMachine};
use crate::api::{LibvirtTombstone, Object, Orphan, counted};
use crate::fleet::in_use::FilesInUse;
use crate::fleet::job::{Belongings, IfMigrated, VmOps};
use crate::hypervisor::{Detail, Hypervisor};
use crate::model::{Claimant, Key, VmId, VolumeRef, suggestion, volume_owner};
use crate::placement::is_connected;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only these
    #[arg(value_name = "UUID")]
    only: Vec<Uuid>,
    /// Remove them, disks and all, after asking
    #[arg(long)]
    delete: bool,
    /// Take the VMs of this other management cluster for the orphans, once that is gone for good
    #[arg(long, value_name = "MANAGEMENT_CLUSTER")]
    from: Option<String>,
    /// Do not ask
    #[arg(short, long, requires = "delete")]
    yes: bool,
}

/// A VM that no machine claims, and the host that reports it.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Found<'a> {
    host: String,
    #[serde(flatten)]
    orphan: Orphan,
    addresses: Vec<&'a str>,
    /// This is set only for another management cluster's VM.
    #[serde(skip_serializing_if = "Option::is_none")]
    management_cluster: Option<&'a str>,
    #[serde(skip)]
    object: &'a LibvirtHost,
}

pub(super) async fn run(management: &Management, options: &Options) -> Result<Report> {
    let hosts = management.list::<LibvirtHost>().await?;
    let all: Vec<_> = hosts.iter().flat_map(|host| reported_by(host)).collect();
    let from = options.from.as_deref();
    ensure!(
        from.is_none() || !options.delete || !options.only.is_empty(),
        "with --from, name each VM to remove: that management cluster may have had clusters which are not restored yet"
    );
    ensure!(from != Some(up::OWNER) || !options.delete, "--from: that VM is a management cluster; `down` removes it");
    if let Some(id) = from
        && all.iter().all(|each| each.management_cluster != from)
    {
        let known: BTreeSet<_> = all.iter().filter_map(|each| each.management_cluster).collect();
        bail!("--from: no host has a VM of the management cluster {id}; {}", suggestion(id, known));
    }
    let (mut found, mut foreign): (Vec<_>, Vec<_>) = all.into_iter().partition(|each| each.management_cluster == from);
    foreign.retain(|each| each.management_cluster.is_some());
    if let Some(unknown) = options.only.iter().find(|uuid| found.iter().all(|each| each.orphan.uuid != **uuid)) {
        match foreign.iter().find(|each| each.orphan.uuid == *unknown).and_then(|each| each.management_cluster) {
            Some(id) => bail!("{unknown} is another management cluster's; if that is gone for good, give --from {id}"),
            None => bail!("{unknown} is not an orphan"),
        }
    }
    if !options.only.is_empty() {
        found.retain(|each| options.only.contains(&each.orphan.uuid));
        foreign.clear();
    }
    let list =
        if found.is_empty() { "There are no orphans.\n".to_owned() } else { table(HEADER, found.iter().map(row)) };
    if !options.delete || found.is_empty() {
        let json = json!({"orphans": found, "foreign": foreign, "deleted": false});
        return Ok(Report::new(list + &describe_foreign(&foreign), json));
    }
    if !options.yes {
        print_stderr(&list);
        confirm(&format!("Remove {} for good, with all disks?", counted(found.len(), "VM")), "give --yes")?;
    }
    let kube_system: Namespace = management.get(&Key::global("kube-system")).await?;
    let own_cluster = kube_system.metadata.uid.unwrap_or_default();
    for each in &found {
        let host = management.reach(each.object).await?;
        ensure_unclaimed(management, each.orphan.uuid).await?;
        remove(&*host, each, from.unwrap_or(&own_cluster))
            .with_context(|| format!("removing {} from {}", each.orphan.uuid, each.host))?;
        print_stderr(format!("removed {} from {}", each.orphan.uuid, each.host));
    }
    Ok(Report::new("", json!({"orphans": found, "foreign": foreign, "deleted": true})))
}

fn reported_by(object: &LibvirtHost) -> Vec<Found<'_>> {
    if !is_connected(object) {
        print_stderr(format!("{} does not answer, so it may have others", object.key()));
    }
    let Some(status) = &object.status else { return Vec::new() };
    let found = |orphan: Orphan, management_cluster| {
        let own = status.stray_addresses.iter().filter(|stray| stray.uuid == orphan.uuid);
        let addresses = own.map(|stray| stray.address.as_str()).collect();
        Found { host: object.key().name, orphan, addresses, management_cluster, object }
    };
    let mut all: Vec<_> = status.orphans.iter().map(|orphan| found(orphan.clone(), None)).collect();
    for vm in &status.foreign_vms {
        let (domain, machine) = (Some(vm.domain.clone()), Some(vm.machine.clone()));
        all.push(found(Orphan { uuid: vm.uuid, domain, machine, running: vm.running }, Some(&vm.management_cluster)));
    }
    all
}

const HEADER: &str = "HOST\tUUID\tSTATE\tMADE FOR\tADDRESSES";

fn row(found: &Found<'_>) -> String {
    let orphan = &found.orphan;
    let state = match (&orphan.domain, orphan.running) {
        (None, _) => "only volumes",
        (_, true) => "running",
        (_, false) => "shut off",
    };
    let machine = cell(orphan.machine.as_deref().unwrap_or("-"));
    format!("{}\t{}\t{state}\t{machine}\t{}", found.host, orphan.uuid, found.addresses.join(", "))
}

fn describe_foreign(foreign: &[Found<'_>]) -> String {
    let mut text = String::new();
    for id in foreign.iter().filter_map(|each| each.management_cluster).collect::<BTreeSet<_>>() {
        let rows = foreign.iter().filter(|each| each.management_cluster == Some(id)).map(row);
        text += &format!("\nThese VMs are another management cluster's.\n{}", table(HEADER, rows));
        text += &format!("If that is gone for good: capi-libvirt orphans --delete --from {} UUID...\n", cell(id));
    }
    text
}

/// The report may be old, and a restore may have brought the machine back since.
async fn ensure_unclaimed(management: &Management, uuid: Uuid) -> Result<()> {
    let machines = management.list::<LibvirtMachine>().await?;
    let tombstones = management.list::<LibvirtTombstone>().await?;
    let of_machines = machines.iter().filter_map(|machine| machine.vm());
    let of_tombstones = tombstones.iter().map(|tombstone| tombstone.spec.vm());
    if let Some(vm) = of_machines.chain(of_tombstones).find(|vm| vm.uuid == uuid) {
        bail!("{uuid} is claimed again, by {}", vm.machine);
    }
    Ok(())
}

fn remove(host: &dyn Hypervisor, found: &Found<'_>, management_cluster: &str) -> Result<()> {
    let uuid = found.orphan.uuid;
    let mut pools = BTreeSet::new();
    for pool in found.object.spec.pools() {
        // A pool that cannot be read stays in, so that the removal fails and does not pass over its volumes.
        let is_absent = matches!(host.pool(&pool.pool), Ok(None));
        if !is_absent {
            pools.insert(pool.pool.clone());
        }
    }
    if let Some(domain) = host.domain(uuid, Detail::Full)? {
        let machine = match domain.owner {
            Some(owner) if owner.management_cluster == management_cluster && found.orphan.domain.is_some() => {
                owner.machine
            }
            _ => bail!("its domain is not, or no longer, the one that was reported"),
        };
        let claim = Claimant {
            id: VmId { uuid, machine },
            management_cluster: management_cluster.to_owned(),
            may_adopt: false,
        };
        let log_access = host.facts()?.log_access;
        let belongings = Belongings { host_pools: pools, log_access, ..Belongings::default() };
        // No machine holds its addresses any more, but it may run elsewhere on these very files.
        let kept = VmOps { host, claimant: &claim, permit: &|| true }.tear_down(&belongings, IfMigrated::Refuse)?;
        for (volume, user) in kept {
            print_stderr(format!("kept {volume}, which the domain {user} uses"));
        }
        return Ok(());
    }
    remove_volumes(host, uuid, &pools)
}

/// Removes the volumes of a VM that has no domain, unless another domain uses any of them.
fn remove_volumes(host: &dyn Hypervisor, uuid: Uuid, pools: &BTreeSet<String>) -> Result<()> {
    let mut volumes = Vec::new();
    for pool in pools {
        let names = host.volume_names(pool)?.into_iter().filter(|name| volume_owner(name) == Some(uuid));
        volumes.extend(names.map(|name| VolumeRef { pool: pool.clone(), name }));
    }
    let in_use = FilesInUse::read(host, None, pools)?;
    if let Some(user) = volumes.iter().find_map(|volume| in_use.user_of(&volume.name)) {
        bail!("the domain {user} uses one of its volumes");
    }
    for volume in &volumes {
        host.delete_volume(volume)?;
    }
    Ok(())
}
