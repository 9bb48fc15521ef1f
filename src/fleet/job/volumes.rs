//! Finding a VM's volumes. A name that only begins like ours proves nothing: backups and clones have such names.

use std::collections::{BTreeMap, BTreeSet};

use super::{JobError, JobResult, VmOps};
use crate::model::{Domain, VolumeRef, VolumeRole, file_name, folder_of};
use crate::safeguard::Safeguard;

const STEP: &str = "listing volumes";

/// What is known of a VM's volumes apart from its domain.
#[derive(Clone, Debug, Default)]
pub struct Belongings {
    /// The pools that its volumes were made in, by the names that they had then.
    pub bound_pools: BTreeSet<String>,
    /// The pools that the LibvirtHost names now.
    pub host_pools: BTreeSet<String>,
    /// Empty if it has none, or if they are not known.
    pub data_disks: Vec<String>,
}

impl Belongings {
    pub fn all_pools(&self) -> BTreeSet<String> {
        self.bound_pools.union(&self.host_pools).cloned().collect()
    }
}

impl VmOps<'_> {
    /// `None` for a file that is not named as one of this VM's.
    pub(super) fn role_of<'n>(&self, name: &'n str) -> Option<VolumeRole<'n>> {
        self.claimant.id.role_of(name)
    }

    /// All that is the VM's, the root disk last. It fails if one of the domain's own files is out of reach.
    pub(super) fn own_volumes(&self, domain: Option<&Domain>, belongings: &Belongings) -> JobResult<Vec<VolumeRef>> {
        let prefix = self.claimant.id.volume_prefix();
        let pools = self.pools_to_search(belongings)?;
        // By path.
        let mut candidates = BTreeMap::new();
        for (pool, folder) in &pools {
            for name in self.volumes_in(pool, belongings)?.into_iter().filter(|name| name.starts_with(&prefix)) {
                candidates.insert(format!("{folder}/{name}"), VolumeRef { pool: pool.clone(), name });
            }
        }
        let attached = domain.map_or(&[][..], |domain| &domain.files);
        for path in attached.iter().filter(|path| file_name(path).starts_with(&prefix)) {
            if !candidates.contains_key(path)
                && let Some(volume) = self.locate(path, &pools)?
            {
                candidates.insert(path.clone(), volume);
            }
        }

        let has_root = candidates.values().any(|volume| self.role_of(&volume.name) == Some(VolumeRole::Root));
        let is_ours = |path: &String| match self.role_of(file_name(path)) {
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
            let found = self.read(STEP, |host| host.volume(volume))?;
            let below: Vec<_> = found.into_iter().flat_map(|found| found.backing).map(|file| file.path).collect();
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
            (!overlays.contains(*path), attached.contains(path), self.role_of(&volume.name) == Some(VolumeRole::Root))
        });
        Ok(ours.into_iter().map(|(_, volume)| volume.clone()).collect())
    }

    /// Each with its folder. A pool that is gone, and that the LibvirtHost no longer names, was renamed.
    fn pools_to_search(&self, belongings: &Belongings) -> JobResult<BTreeMap<String, String>> {
        let mut pools = BTreeMap::new();
        let mut are_all_there = !belongings.bound_pools.is_empty();
        for name in &belongings.bound_pools {
            match self.read(STEP, |host| host.pool(name))? {
                Some(pool) => drop(pools.insert(name.clone(), pool.path)),
                None if belongings.host_pools.contains(name) => {
                    return super::refused(STEP, format!("there is no pool {name}"));
                }
                None => are_all_there = false,
            }
        }
        if !are_all_there {
            for name in &belongings.host_pools {
                pools.extend(self.read(STEP, |host| host.pool(name))?.map(|pool| (name.clone(), pool.path)));
            }
        }
        Ok(pools)
    }

    /// libvirt does not list a pool of over 16,384 volumes, but still finds each by its name.
    fn volumes_in(&self, pool: &str, belongings: &Belongings) -> JobResult<Vec<String>> {
        match self.read(STEP, |host| host.volume_names(pool)) {
            Err(_) if Safeguard::InactivePoolIsNotEmpty.is_off() => return Ok(Vec::new()),
            Err(error) if error.is_refusal() => {}
            other => return other,
        }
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

    /// `None` only if a pool on the file's folder says that it is gone.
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
