//! `orphans`: the domains and volumes that no machine claims, and the only way that they are removed.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Namespace;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::management::Management;
use super::output::{Report, confirm, print_stderr, table};
use crate::api::latest::LibvirtHost;
use crate::api::{LibvirtMachine, LibvirtTombstone, Object, Orphan, counted};
use crate::fleet::in_use::FilesInUse;
use crate::fleet::job::{Belongings, IfMigrated, VmOps};
use crate::hypervisor::Hypervisor;
use crate::model::{Claimant, Key, VmId, VolumeRef, volume_owner};
use crate::placement::is_connected;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only these
    #[arg(value_name = "UUID")]
    only: Vec<Uuid>,
    /// Remove them, disks and all, after asking
    #[arg(long)]
    delete: bool,
    /// Do not ask
    #[arg(short, long, requires = "delete")]
    yes: bool,
}

/// An orphan, and the host that reports it.
#[derive(Serialize)]
struct Found<'a> {
    host: String,
    #[serde(flatten)]
    orphan: &'a Orphan,
    #[serde(skip)]
    object: &'a LibvirtHost,
}

pub(super) async fn run(management: &Management, options: &Options) -> Result<Report> {
    let hosts = management.list::<LibvirtHost>().await?;
    let mut found = Vec::new();
    for object in &hosts {
        if !is_connected(object) {
            print_stderr(format!("{} does not answer, so it may have others", object.key()));
        }
        let orphans = object.status.iter().flat_map(|status| &status.orphans);
        found.extend(orphans.map(|orphan| Found { host: object.key().name, orphan, object }));
    }
    if let Some(unknown) = options.only.iter().find(|uuid| found.iter().all(|each| each.orphan.uuid != **uuid)) {
        bail!("{unknown} is not an orphan");
    }
    found.retain(|each| options.only.is_empty() || options.only.contains(&each.orphan.uuid));
    let list = if found.is_empty() {
        "There are no orphans.".to_owned()
    } else {
        table("HOST\tUUID\tSTATE\tMADE FOR", found.iter().map(row))
    };
    if !options.delete || found.is_empty() {
        return Ok(Report::new(list, json!({"orphans": found, "deleted": false})));
    }
    if !options.yes {
        print_stderr(&list);
        confirm(&format!("Remove {} for good, with all disks?", counted(found.len(), "VM")), "give --yes")?;
    }
    let kube_system: Namespace = management.get(&Key::global("kube-system")).await?;
    let management_cluster = kube_system.metadata.uid.unwrap_or_default();
    for each in &found {
        let host = management.reach(each.object).await?;
        ensure_unclaimed(management, each.orphan.uuid).await?;
        remove(&*host, each, &management_cluster)
            .with_context(|| format!("removing {} from {}", each.orphan.uuid, each.host))?;
        print_stderr(format!("removed {} from {}", each.orphan.uuid, each.host));
    }
    Ok(Report::new("", json!({"orphans": found, "deleted": true})))
}

fn row(found: &Found<'_>) -> String {
    let orphan = found.orphan;
    let state = match (&orphan.domain, orphan.running) {
        (None, _) => "only volumes",
        (_, true) => "running",
        (_, false) => "shut off",
    };
    format!("{}\t{}\t{state}\t{}", found.host, orphan.uuid, orphan.machine.as_deref().unwrap_or("-"))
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
    if let Some(domain) = host.domain(uuid)? {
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
