//! Making a VM, up to a paused domain whose guest has not run.

use super::console::is_about_log;
use super::{JobResult, VmOps, refused};
use crate::fleet::survey;
use crate::hypervisor::{DomainCommand, Volume, VolumeSpec};
use crate::model::{
    Bytes, Disk, DiskFile, DiskFormat, DomainSpec, Hardware, Payload, Power, VolumeRef, VolumeRole, is_copy,
};
use crate::safeguard::Safeguard;

#[derive(Clone, Debug)]
pub struct DiskPlan {
    pub name: String,
    pub pool: String,
    pub size: Bytes,
}

#[derive(Clone, Debug)]
pub struct Blueprint {
    pub hardware: Hardware,
    pub image: VolumeRef,
    pub full_clone: bool,
    pub root_disk: DiskPlan,
    pub data_disks: Vec<DiskPlan>,
    pub payload: Payload,
}

impl VmOps<'_> {
    pub fn create(&self, blueprint: &Blueprint) -> JobResult {
        let existing = self.own_domain()?;
        if existing.as_ref().is_some_and(|domain| domain.state.power != Power::Off) {
            return Ok(());
        }
        let mut disks = vec![self.root_disk(blueprint, existing.is_some())?];
        for plan in &blueprint.data_disks {
            let (volume, spec) = (
                self.volume_ref(&plan.pool, VolumeRole::Data(&plan.name)),
                VolumeSpec::Qcow2 { size: plan.size, backing: None },
            );
            let file = self.ensure("creating a data disk", &volume, &spec, |found| is_whole(found, plan.size))?;
            disks.push(Disk {
                serial: Some(plan.name.clone()),
                chain: vec![DiskFile { format: DiskFormat::Qcow2, ..file }],
                is_open_ended: false,
            });
        }
        let file = |step, role, content: &[u8]| {
            self.write_file(step, &self.volume_ref(&blueprint.root_disk.pool, role), content)
        };
        let ignition = blueprint.payload.ignition.as_ref();
        let mut spec = DomainSpec {
            id: self.claimant.id.clone(),
            management_cluster: self.claimant.management_cluster.clone(),
            hardware: blueprint.hardware.clone(),
            disks,
            ignition_path: ignition
                .map(|config| file("writing the Ignition file", VolumeRole::Ignition, &config.0))
                .transpose()?,
            seed_path: file("writing the seed", VolumeRole::Seed, &blueprint.payload.seed.0)?,
            console_path: self.create_log()?,
        };
        match self.define_and_start(&spec) {
            Err(error) if is_about_log(&error, spec.console_path.as_deref()) => {
                tracing::warn!(machine = %self.claimant.id.machine, "starting without a console log: {error}");
                spec.console_path = None;
                self.define_and_start(&spec)
            }
            other => other,
        }
    }

    fn define_and_start(&self, spec: &DomainSpec) -> JobResult {
        self.change("defining the domain", |host| host.define(spec))?;
        self.command("starting the domain", &DomainCommand::StartPaused)?;
        if Safeguard::StartPaused.is_off() {
            self.command("resuming the domain", &DomainCommand::Resume)?;
        }
        Ok(())
    }

    fn root_disk(&self, blueprint: &Blueprint, is_defined: bool) -> JobResult<Disk> {
        const STEP: &str = "cloning the image";
        let (image, plan) = (&blueprint.image, &blueprint.root_disk);
        let (facts, golden) = self.read(STEP, |host| {
            Ok((survey::image(host, image, &host.volume_names(&image.pool)?)?, host.volume(image)?))
        })?;
        let Some((facts, golden)) = facts.zip(golden) else {
            return refused(STEP, format!("pool {} has no volume {}", image.pool, image.name));
        };
        if facts.size > plan.size {
            return refused(STEP, format!("the image is {}, and the root disk only {}", facts.size, plan.size));
        }
        let volume = self.volume_ref(&plan.pool, VolumeRole::Root);
        let mut chain = Vec::new();
        let mut is_open_ended = false;
        let file = if blueprint.full_clone {
            // libvirt converts from the format that it last probed, and a fresh copy was raw when it was made.
            if is_copy(&image.name) && golden.file.format != facts.format && facts.format == DiskFormat::Qcow2 {
                self.read(STEP, |host| host.refresh_pool(&image.pool))?;
            }
            // A cut-off copy looks whole. Only the domain, defined after it, proves that it is.
            self.ensure(STEP, &volume, &VolumeSpec::CopyOf { source: image.clone(), size: plan.size }, |_| is_defined)?
        } else {
            let base = DiskFile { format: facts.format, ..golden.file };
            chain.push(base.clone());
            if base.format != DiskFormat::Raw {
                chain.extend(golden.backing);
                is_open_ended = golden.is_open_ended;
            }
            let spec = VolumeSpec::Qcow2 { size: plan.size, backing: Some(base.clone()) };
            self.ensure(STEP, &volume, &spec, |found| {
                is_whole(found, plan.size) && found.backing.first() == Some(&base)
            })?
        };
        chain.insert(0, DiskFile { format: DiskFormat::Qcow2, ..file });
        Ok(Disk { serial: None, chain, is_open_ended })
    }

    /// Adopts a leftover that is sound, rather than deleting it: a delete that lands late could hit a disk in use.
    fn ensure(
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
        self.read(step, |host| host.volume(volume))?
            .map_or_else(|| refused(step, "the new volume is gone"), |found| Ok(found.file))
    }

    fn write_file(&self, step: &'static str, volume: &VolumeRef, content: &[u8]) -> JobResult<String> {
        // An upload cannot shorten a file, so an earlier attempt's longer one has to go.
        let length = content.len() as u64;
        let is_short_enough = |_: &Volume| self.host.volume_length(volume).is_ok_and(|found| found <= length);
        let file = self.ensure(step, volume, &VolumeSpec::File, is_short_enough)?;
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
