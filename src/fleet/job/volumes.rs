//! Finding a VM's volumes. A name that only begins like ours proves nothing: backups and clones have such names.

use std::collections::{BTreeMap, BTreeSet};

use super::error::{JobError, JobResult, refused};
use super::ops::VmOps;
use crate::model::{Domain, Inventory, LogAccess, PoolKind, Sharing, VolumeRef, VolumeRole, file_name, folder_of};
use crate::safeguard::Safeguard;

const STEP: &str = "listing volumes";

/// The belongings are what is known of a VM's volumes apart from its domain.
#[derive(Clone, Debug, Default)]
pub struct Belongings {
    /// Its volumes were made in these pools, which had these names then.
    pub bound_pools: BTreeSet<String>,
    /// The LibvirtHost names these pools now.
    pub host_pools: BTreeSet<String>,
    /// Other hosts have these pools too.
    pub shared_pools: BTreeSet<String>,
    /// Another host runs the VM on its files in these pools, so they do not count as this host's.
    pub spared_pools: BTreeSet<String>,
    /// The list is empty if the VM has no data disks, or if they are not known.
    pub data_disks: Vec<String>,
    pub log_access: LogAccess,
}

impl Belongings {
    /// Fills in what the host's snapshot tells.
    pub fn on(inventory: &Inventory) -> Self {
        let shared = inventory.sharing.iter().filter(|(_, sharing)| **sharing == Sharing::AsDeclared);
        Self {
            host_pools: inventory.pools.keys().cloned().collect(),
            shared_pools: shared.map(|(pool, _)| pool.clone()).collect(),
            log_access: inventory.facts.log_access,
            ..Self::default()
        }
    }

    pub fn all_pools(&self) -> BTreeSet<String> {
        self.bound_pools.union(&self.host_pools).cloned().collect()
    }
}

impl VmOps<'_> {
    fn is_root_disk(&self, volume: &VolumeRef) -> bool {
        self.claimant.id.role_of(&volume.name) == Some(VolumeRole::Root)
    }

    /// Returns all of the VM's volumes, the root disk last. It fails if one of the domain's own files is out of reach.
    pub(super) fn own_volumes(&self, domain: Option<&Domain>, belongings: &Belongings) -> JobResult<Vec<VolumeRef>> {
        let attached: &[String] = match domain {
            Some(domain) => &domain.files,
            None => &[],
        };
        let candidates = self.volumes_with_own_prefix(attached, belongings)?;

        let has_root = candidates.values().any(|volume| self.is_root_disk(volume));
        let is_ours = |path: &String| match self.claimant.id.role_of(file_name(path)) {
            // A copy of a data disk can have a name that a data disk could have.
            Some(VolumeRole::Data(name)) if !belongings.data_disks.is_empty() => {
                belongings.data_disks.iter().any(|listed| listed == name) || Safeguard::CopiedDataDiskIsSpared.is_off()
            }
            Some(VolumeRole::Data(_)) if domain.is_some() => attached.contains(path),
            Some(VolumeRole::Data(_)) => has_root,
            role => role.is_some() || Safeguard::PrefixProvesNothing.is_off(),
        };
        let mut overlays = BTreeSet::new();
        for (path, volume) in candidates.iter().filter(|(path, _)| attached.contains(path) && !is_ours(path)) {
            // An external snapshot put this over one of our disks, and it is nothing without that disk.
            let Some(found) = self.read(STEP, |host| host.volume(volume))? else { continue };
            let below: Vec<_> = found.backing.into_iter().map(|file| file.path).collect();
            if let Some(depth) = below.iter().position(is_ours)
                && Safeguard::OverlayGoesWithDisk.is_on()
            {
                overlays.insert(path.clone());
                overlays.extend(below.into_iter().take(depth));
            }
        }

        let mut ours: Vec<_> =
            candidates.iter().filter(|(path, _)| is_ours(path) || overlays.contains(*path)).collect();
        // What a volume is recognized by goes after it, so that a removal which is cut short can be repeated.
        ours.sort_by_key(|(path, volume)| {
            (!overlays.contains(*path), attached.contains(path), self.is_root_disk(volume))
        });
        Ok(ours.into_iter().map(|(_, volume)| volume.clone()).collect())
    }

    /// Returns, by path, the volumes whose names begin like the VM's: those in its pools, and those among `attached`.
    fn volumes_with_own_prefix(
        &self,
        attached: &[String],
        belongings: &Belongings,
    ) -> JobResult<BTreeMap<String, VolumeRef>> {
        let prefix = self.claimant.id.volume_prefix();
        let pools = self.pools_to_search(belongings)?;
        let mut volumes = BTreeMap::new();
        for (pool, folder) in &pools {
            // libvirt learns of the files that another host has made only from a refresh.
            if belongings.shared_pools.contains(pool) && !belongings.spared_pools.contains(pool) {
                self.read(STEP, |host| host.refresh_pool(pool))?;
            }
            for name in self.volumes_in(pool, belongings)? {
                if name.starts_with(&prefix) {
                    volumes.insert(format!("{folder}/{name}"), VolumeRef { pool: pool.clone(), name });
                }
            }
        }
        for path in attached {
            if file_name(path).starts_with(&prefix)
                && !volumes.contains_key(path)
                && let Some(volume) = self.locate(path, &pools)?
            {
                volumes.insert(path.clone(), volume);
            }
        }
        volumes.retain(|_, volume| !belongings.spared_pools.contains(&volume.pool));
        Ok(volumes)
    }

    /// Returns each pool with its folder. One that is gone, and that the LibvirtHost no longer names, was renamed.
    fn pools_to_search(&self, belongings: &Belongings) -> JobResult<BTreeMap<String, String>> {
        let mut pools = BTreeMap::new();
        let mut are_enough = !belongings.bound_pools.is_empty();
        for name in &belongings.bound_pools {
            match self.read(STEP, |host| host.pool(name))? {
                Some(pool) => {
                    // The files that belong with a logical volume are in another pool.
                    are_enough &= pool.kind != PoolKind::Logical;
                    pools.insert(name.clone(), pool.path);
                }
                None if belongings.host_pools.contains(name) => {
                    return refused(STEP, format!("there is no pool {name}"));
                }
                None => are_enough = false,
            }
        }
        if !are_enough {
            for name in &belongings.host_pools {
                if let Some(pool) = self.read(STEP, |host| host.pool(name))? {
                    pools.insert(name.clone(), pool.path);
                }
            }
        }
        Ok(pools)
    }

    fn volumes_in(&self, pool: &str, belongings: &Belongings) -> JobResult<Vec<String>> {
        match self.read(STEP, |host| host.volume_names(pool)) {
            Err(_) if Safeguard::InactivePoolIsNotEmpty.is_off() => Ok(Vec::new()),
            // libvirt does not list a pool of over 16,384 volumes, but still finds each by its name.
            Err(error) if error.is_refusal() => self.look_up_by_name(pool, belongings),
            other => other,
        }
    }

    fn look_up_by_name(&self, pool: &str, belongings: &Belongings) -> JobResult<Vec<String>> {
        let data_disks = belongings.data_disks.iter().map(|name| VolumeRole::Data(name));
        let roles = [VolumeRole::Root, VolumeRole::Seed, VolumeRole::Ignition].into_iter().chain(data_disks);
        let names = roles.map(|role| self.claimant.id.volume_name(role)).chain(self.claimant.id.console_log_names());
        let mut found = Vec::new();
        for volume in names.map(|name| VolumeRef { pool: pool.to_owned(), name }) {
            if self.read(STEP, |host| host.volume(&volume))?.is_some() {
                found.push(volume.name);
            }
        }
        Ok(found)
    }

    /// Returns the volume that is this file. It is `None` only if a pool on the file's folder says that it is gone.
    fn locate(&self, path: &str, own_pools: &BTreeMap<String, String>) -> JobResult<Option<VolumeRef>> {
        if let Some((pool, _)) = own_pools.iter().find(|(_, folder)| *folder == folder_of(path)) {
            // Files that libvirt made for a snapshot are not volumes until the pool is refreshed.
            self.read(STEP, |host| host.refresh_pool(pool))?;
            return self.read(STEP, |host| host.volume_at(path));
        }
        if let Some(volume) = self.read(STEP, |host| host.volume_at(path))? {
            return Ok(Some(volume));
        }
        for name in self.read(STEP, |host| host.pool_names())? {
            let pool = self.read(STEP, |host| host.pool(&name))?;
            if pool.is_some_and(|pool| pool.active && pool.path == folder_of(path)) {
                return Ok(None);
            }
        }
        Err(JobError::OutOfReach(file_name(path).to_owned()))
    }
}
