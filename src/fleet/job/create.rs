//! Making a VM, up to a paused domain whose guest has not run.

use super::direct_io::with_cache_if_refused;
use super::error::{JobResult, refused};
use super::ops::VmOps;
use super::thick::ThickDisk;
use crate::fleet::survey::read_image;
use crate::hypervisor::{DomainCommand, Volume, VolumeSpec};
use crate::model::{
    Bytes, Disk, DiskFile, DiskFormat, DomainSpec, Hardware, LogAccess, Payload, Power, Provenance, VolumeRef,
    VolumeRole, is_copy,
};
use crate::safeguard::Safeguard;

const CLONING: &str = "cloning the image";

/// A plan says where one disk is to be made, and how large.
#[derive(Clone, Debug)]
pub struct DiskPlan {
    pub name: String,
    pub pool: String,
    pub size: Bytes,
}

/// A blueprint has all that is needed to make a VM.
#[derive(Clone, Debug)]
pub struct Blueprint {
    pub hardware: Hardware,
    pub image: VolumeRef,
    /// A full clone is a copy of the image. Otherwise the root disk is an overlay that is backed by it.
    pub full_clone: bool,
    pub root_disk: DiskPlan,
    pub data_disks: Vec<DiskPlan>,
    /// A logical pool takes no files, so those that belong with its disks go in this one.
    pub file_pool: String,
    pub payload: Payload,
    pub provenance: Provenance,
    pub log_access: LogAccess,
}

impl Blueprint {
    fn thick<'a>(&'a self, role: VolumeRole<'a>, plan: &'a DiskPlan, image: Option<DiskFile>) -> ThickDisk<'a> {
        ThickDisk { role, pool: &plan.pool, size: plan.size, image, file_pool: &self.file_pool }
    }
}

impl VmOps<'_> {
    /// Makes the volumes, defines the domain and starts it paused. A domain that is active is left as it is.
    pub fn create(&self, blueprint: &Blueprint) -> JobResult {
        self.create_paused(blueprint)?;
        match blueprint.log_access {
            LogAccess::Full => Ok(()),
            LogAccess::ReadOnly => self.discover_log(),
        }
    }

    fn create_paused(&self, blueprint: &Blueprint) -> JobResult {
        let existing = self.own_domain()?;
        if existing.as_ref().is_some_and(|domain| domain.state.power != Power::Off) {
            return Ok(());
        }
        let mut disks = vec![self.root_disk(blueprint, existing.is_some())?];
        for plan in &blueprint.data_disks {
            disks.push(self.data_disk(plan, blueprint, existing.is_some())?);
        }
        let is_root_thick = self.is_thick(&blueprint.root_disk.pool)?;
        let seed_pool = if is_root_thick { &blueprint.file_pool } else { &blueprint.root_disk.pool };
        let beside_root = |role| self.volume_ref(seed_pool, role);
        let ignition_path = match &blueprint.payload.ignition {
            Some(config) => {
                Some(self.write_file("writing the Ignition file", &beside_root(VolumeRole::Ignition), &config.0)?)
            }
            None => None,
        };
        let seed_path =
            self.write_file("writing the seed", &beside_root(VolumeRole::Seed), &blueprint.payload.seed.0)?;
        let console_path = match blueprint.log_access {
            LogAccess::Full => self.create_log()?,
            LogAccess::ReadOnly => self.path_for_log()?,
        };
        let mut spec = DomainSpec {
            id: self.claimant.id.clone(),
            management_cluster: self.claimant.management_cluster.clone(),
            provenance: blueprint.provenance.clone(),
            hardware: blueprint.hardware.clone(),
            disks,
            ignition_path,
            seed_path,
            console_path,
        };
        match self.define_and_start(&spec) {
            Err(error) if error.is_about_log(spec.console_path.as_deref()) => {
                tracing::warn!(machine = %self.claimant.id.machine, "starting without a console log: {error}");
                spec.console_path = None;
                self.define_and_start(&spec)
            }
            other => other,
        }
    }

    fn define_and_start(&self, spec: &DomainSpec) -> JobResult {
        with_cache_if_refused(&spec.hardware.tuning, spec.disks.iter(), |tuning| {
            let mut spec = spec.clone();
            spec.hardware.tuning.clone_from(tuning);
            self.change("defining the domain", |host| host.define(&spec))?;
            self.command("starting the domain", &DomainCommand::StartPaused)
        })?;
        if Safeguard::StartPaused.is_off() {
            self.command("resuming the domain", &DomainCommand::Resume)?;
        }
        Ok(())
    }

    fn data_disk(&self, plan: &DiskPlan, blueprint: &Blueprint, is_defined: bool) -> JobResult<Disk> {
        if self.is_thick(&plan.pool)? {
            let (file, _) = self.thick_disk(blueprint.thick(VolumeRole::Data(&plan.name), plan, None), is_defined)?;
            return Ok(Disk { serial: Some(plan.name.clone()), chain: vec![file], is_open_ended: false });
        }
        let volume = self.volume_ref(&plan.pool, VolumeRole::Data(&plan.name));
        let spec = VolumeSpec::Qcow2 { size: plan.size, backing: None };
        let file = self.ensure_volume("creating a data disk", &volume, &spec, |found| is_whole(found, plan.size))?;
        Ok(Disk { serial: Some(plan.name.clone()), chain: vec![as_qcow2(file)], is_open_ended: false })
    }

    fn root_disk(&self, blueprint: &Blueprint, is_defined: bool) -> JobResult<Disk> {
        let source = &blueprint.image;
        let plan = &blueprint.root_disk;
        let names = self.read(CLONING, |host| host.volume_names(&source.pool))?;
        let image = self.read(CLONING, |host| read_image(host, source, &names))?;
        let volume = self.read(CLONING, |host| host.volume(source))?;
        let (Some(image), Some(volume)) = (image, volume) else {
            return refused(CLONING, format!("pool {} has no volume {}", source.pool, source.name));
        };
        if image.size > plan.size {
            return refused(CLONING, format!("the image is {}, and the root disk only {}", image.size, plan.size));
        }
        if self.is_thick(&plan.pool)? {
            let base = DiskFile { format: image.format, ..volume.file };
            let (file, _) = self.thick_disk(blueprint.thick(VolumeRole::Root, plan, Some(base)), is_defined)?;
            return Ok(Disk { serial: None, chain: vec![file], is_open_ended: false });
        }
        if !blueprint.full_clone {
            return self.overlay(plan, volume, image.format);
        }
        // libvirt converts from the format that it last probed, and a fresh copy was raw when it was made.
        if is_copy(&source.name) && volume.file.format != image.format && image.format == DiskFormat::Qcow2 {
            self.read(CLONING, |host| host.refresh_pool(&source.pool))?;
        }
        self.full_clone(plan, source, is_defined)
    }

    fn full_clone(&self, plan: &DiskPlan, source: &VolumeRef, is_defined: bool) -> JobResult<Disk> {
        let root = self.volume_ref(&plan.pool, VolumeRole::Root);
        let spec = VolumeSpec::CopyOf { source: source.clone(), size: plan.size };
        // A cut-off copy looks whole. Only the domain, defined after it, proves that it is.
        let file = self.ensure_volume(CLONING, &root, &spec, |_| is_defined)?;
        Ok(Disk { serial: None, chain: vec![as_qcow2(file)], is_open_ended: false })
    }

    /// Makes a root disk that is backed by `image`, which has `format` whatever libvirt has probed.
    fn overlay(&self, plan: &DiskPlan, image: Volume, format: DiskFormat) -> JobResult<Disk> {
        let root = self.volume_ref(&plan.pool, VolumeRole::Root);
        let is_raw = format == DiskFormat::Raw;
        let base = DiskFile { format, ..image.file };
        let spec = VolumeSpec::Qcow2 { size: plan.size, backing: Some(base.clone()) };
        let is_sound = |found: &Volume| is_whole(found, plan.size) && found.backing.first() == Some(&base);
        let file = self.ensure_volume(CLONING, &root, &spec, is_sound)?;

        let mut disk = Disk { serial: None, chain: vec![as_qcow2(file), base], is_open_ended: false };
        if !is_raw {
            disk.chain.extend(image.backing);
            disk.is_open_ended = image.is_open_ended;
        }
        Ok(disk)
    }

    /// Adopts a leftover that is sound, rather than deleting it: a delete that lands late could hit a disk in use.
    pub(super) fn ensure_volume(
        &self,
        step: &'static str,
        volume: &VolumeRef,
        spec: &VolumeSpec,
        is_sound: impl Fn(&Volume) -> bool,
    ) -> JobResult<DiskFile> {
        match self.read(step, |host| host.volume(volume))? {
            Some(found) if is_sound(&found) => return Ok(found.file),
            Some(_) => self.change(step, |host| host.delete_volume(volume))?,
            None => {}
        }
        self.change(step, |host| host.create_volume(volume, spec))?;
        match self.read(step, |host| host.volume(volume))? {
            Some(created) => Ok(created.file),
            None => refused(step, "the new volume is gone"),
        }
    }

    /// Makes a volume that holds exactly `content`, and returns its path.
    pub(super) fn write_file(&self, step: &'static str, volume: &VolumeRef, content: &[u8]) -> JobResult<String> {
        // An upload cannot shorten a file, so an earlier attempt's longer one has to go.
        let length = content.len() as u64;
        let is_short_enough = |_: &Volume| self.host.volume_length(volume).is_ok_and(|found| found <= length);
        let file = self.ensure_volume(step, volume, &VolumeSpec::File, is_short_enough)?;
        self.change(step, |host| host.write_volume(volume, 0, &mut &content[..]))?;
        // libvirt reports success for a short upload too.
        if self.read(step, |host| host.volume_length(volume))? != length {
            return refused(step, "it was cut short; the pool may be full");
        }
        Ok(file.path)
    }
}

fn is_whole(disk: &Volume, size: Bytes) -> bool {
    disk.file.format == DiskFormat::Qcow2 && disk.capacity == size
}

fn as_qcow2(file: DiskFile) -> DiskFile {
    DiskFile { format: DiskFormat::Qcow2, ..file }
}
