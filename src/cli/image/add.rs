//! `image add`: from a URL, a registry's tag or a file to a LibvirtImage that is ready.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::hosts::{self, Needs, Place};
use super::register::{self, Traits, volume_source};
use super::source::{self, Pinned};
use crate::api::Object;
use crate::api::latest::{LibvirtImage, LibvirtImageSpec};
use crate::api::request::pruned;
use crate::cli::management::Management;
use crate::cli::output::{Report, parse_duration, print_stderr};
use crate::fleet::Meter;
use crate::fleet::import::{self, LocalFile};
use crate::fleet::in_use::FilesInUse;
use crate::hypervisor::Hypervisor;
use crate::model::{Image, Key, VolumeRef, original_name};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The name of the LibvirtImage
    name: String,
    /// An http or https URL, oci://REGISTRY/REPOSITORY:TAG, or a file on this machine
    source: String,
    /// The Kubernetes version in the image, such as v1.34.3
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// The host that a file is uploaded to. The others get it from there [default: the emptiest]
    #[arg(long)]
    host: Option<String>,
    #[command(flatten)]
    access: source::Options,
    #[command(flatten)]
    traits: Traits,
    /// Print the LibvirtImage, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the manager
    #[arg(long, default_value = "30m", value_parser = parse_duration)]
    timeout: Duration,
}

pub(super) async fn run(management: &Management, options: &Options) -> Result<Report> {
    let existing: Option<LibvirtImage> = management.find(&Key::global(&options.name)).await?;
    let architecture = options.traits.architecture.unwrap_or_default();
    let spec_of = |source| options.traits.spec(source, options.kubernetes_version.clone());
    let (spec, upload) = match source::pin(Some(management), &options.source, &options.access, architecture).await? {
        Pinned::Remote { source, .. } => {
            ensure!(options.host.is_none(), "--host is only for a file; every host downloads from a server itself");
            (spec_of(*source), None)
        }
        Pinned::Local(file) => {
            let registered_volume = existing.as_ref().and_then(|image| image.spec.source.volume.as_ref());
            let needs =
                Needs { pool: registered_volume.and_then(|volume| volume.storage_pool.as_deref()), ..Needs::default() };
            let place = hosts::choose(management, options.host.as_deref(), &needs).await?;
            let mut spec = spec_of(volume_source(&original_name(&file.digest), Some(&place.pool.name)));
            spec.volume_checksum = Some(file.digest.clone());
            (spec, Some((file, place)))
        }
    };
    let image = LibvirtImage::new(&options.name, spec);
    match &existing {
        Some(existing) => refuse_change(existing, &image.spec)?,
        None => register::check(management, &image).await?,
    }
    if options.dry_run {
        return Report::of_objects(vec![pruned(&image)]);
    }
    if let Some((file, place)) = upload {
        let host = management.reach(&place.host).await?;
        block_in_place(|| store(&*host, &file, &place))?;
    }
    if existing.is_none() {
        register::create(management, &image).await?;
    }
    register::report(management, existing.as_ref().unwrap_or(&image), existing.is_none(), options.timeout).await
}

/// The command may be repeated, but it edits no image.
fn refuse_change(existing: &LibvirtImage, wanted: &LibvirtImageSpec) -> Result<()> {
    let name = existing.key();
    let (has, wants) = (pruned(&existing.spec), pruned(wanted));
    for (field, value) in wants.as_object().into_iter().flatten() {
        if has[field] == *value {
            continue;
        }
        if matches!(field.as_str(), "source" | "volumeChecksum") {
            bail!("LibvirtImage {name} exists with another source, which cannot change: give a new name");
        }
        bail!("LibvirtImage {name} exists with another spec.{field}: kubectl edit libvirtimage {name}");
    }
    Ok(())
}

/// Gives the host the original, unless it has that intact.
fn store(host: &dyn Hypervisor, file: &LocalFile, place: &Place) -> Result<()> {
    let volume = VolumeRef { pool: place.pool.pool.clone(), name: original_name(&file.digest) };
    let host_name = place.host.key();
    let cancel = CancellationToken::new();
    if Image::whole_copy(&volume.name, &host.volume_names(&volume.pool)?).is_some() {
        print_stderr(format!("checking the file that {host_name} has"));
        let found = import::digest_of_volume(host, &volume, Meter { cancel: &cancel, progress: &drop });
        // A file that was removed behind libvirt's back is still listed.
        if found.is_ok_and(|digest| digest == file.digest) {
            return Ok(());
        }
        let in_use = FilesInUse::read(host, None, &BTreeSet::from([volume.pool.clone()]))?;
        if let Some(user) = in_use.user_of(&volume.name) {
            bail!("{} on {host_name} is damaged, and is kept because the domain {user} uses it", volume.name);
        }
        import::delete(host, &volume)?;
    }
    let progress = |share| print_stderr(format!("uploading to {host_name}: {share}"));
    file.store(host, &volume, Meter { cancel: &cancel, progress: &progress })?;
    print_stderr(format!("the original is {} in pool {} of {host_name}", volume.name, volume.pool));
    Ok(())
}
