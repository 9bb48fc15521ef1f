//! Creating a LibvirtImage, and waiting until the manager can use it.

use std::time::Duration;

use anyhow::Result;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

use crate::api::latest::{LibvirtImage, LibvirtImageSpec};
use crate::api::request::pruned;
use crate::api::{Condition, ConditionExt, Distribution, ImageSource, Object, READY, Reason, VolumeSource};
use crate::cli::condition::{Outcome, wait_for};
use crate::cli::management::{Management, request};
use crate::cli::output::{Report, parse_as_field};
use crate::model::{Architecture, Firmware};

/// What the user says of an image, whatever its source.
#[derive(clap::Args)]
pub(super) struct Traits {
    /// amd64 or arm64 [default: amd64]
    #[arg(long, value_parser = parse_as_field::<Architecture>)]
    pub architecture: Option<Architecture>,
    /// BIOS, UEFI or UEFISecureBoot [default: BIOS, and UEFI on arm64]
    #[arg(long, value_parser = parse_as_field::<Firmware>)]
    firmware: Option<Firmware>,
    /// Copy the image to every host now, and not when a machine first needs it
    #[arg(long)]
    prefetch: bool,
}

impl Traits {
    pub(super) fn spec(&self, source: ImageSource, kubernetes_version: Option<String>) -> LibvirtImageSpec {
        LibvirtImageSpec::from(crate::api::LibvirtImageSpec {
            source,
            zones: Vec::new(),
            architecture: self.architecture,
            firmware: self.firmware,
            kubernetes_version,
            distribution: self.prefetch.then_some(Distribution::Prefetch),
        })
    }
}

/// Returns the source for a volume in the pool that a LibvirtHost calls `pool`.
pub(super) fn volume_source(name: &str, pool: Option<&str>) -> ImageSource {
    let volume = VolumeSource { name: name.to_owned(), storage_pool: pool.map(str::to_owned) };
    ImageSource { volume: Some(volume), ..ImageSource::default() }
}

/// Has the API server judge the image, so that a bad name is refused before any long work.
pub(super) async fn check(management: &Management, image: &LibvirtImage) -> Result<()> {
    post(management, image, &PostParams { dry_run: true, ..PostParams::default() }).await
}

pub(super) async fn create(management: &Management, image: &LibvirtImage) -> Result<()> {
    post(management, image, &PostParams::default()).await
}

async fn post(management: &Management, image: &LibvirtImage, params: &PostParams) -> Result<()> {
    let api = Api::<LibvirtImage>::all(management.client.clone());
    request(&format!("creating LibvirtImage {}", image.key()), api.create(params, image)).await?;
    Ok(())
}

/// Waits until the image is ready. A failure is taken at its word only for an image that `is_new`.
pub(super) async fn report(
    management: &Management,
    image: &LibvirtImage,
    is_new: bool,
    timeout: Duration,
) -> Result<Report> {
    let name = image.key().name;
    let has_failed = |ready: &Condition| ready.has_reason(Reason::TransferFailed);
    let is_hopeless: fn(&Condition) -> bool = if is_new { has_failed } else { |_| false };
    let Outcome { is_met, message } = wait_for::<LibvirtImage>(management, &name, READY, timeout, is_hopeless).await?;
    let text = if is_met {
        format!("LibvirtImage {name} is ready")
    } else {
        format!(
            "LibvirtImage {name} is registered, but is not ready: {message}\n\
             The manager keeps trying. To give it up: kubectl delete libvirtimage {name}"
        )
    };
    let json = json!({"image": name, "ready": is_met, "message": message, "spec": pruned(&image.spec)});
    Ok(Report { text, json, is_good: is_met })
}
