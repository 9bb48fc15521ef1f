//! LibvirtImage: reports where the image is. The hosts' sessions do the downloading.

use std::sync::Arc;

use kube::ResourceExt;

use super::write::with_ready;
use super::{Context, Reconciled};
use crate::api::{
    Distribution, Finding, ImageOnHost, ImageState, LibvirtHost, LibvirtImage, LibvirtImageStatus, Reason, counted,
};
use crate::model::{Key, Link, Transfer};

const LISTED_HOSTS: usize = 2048;

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let Some(image) = context.cache.images.get(&key) else { return Ok(None) };
    let all_hosts = context.cache.hosts.all();
    let hosts: Vec<_> = all_hosts.iter().take(LISTED_HOSTS).map(|host| on_host(&context, &image, host)).collect();
    let present = hosts.iter().filter(|host| host.state == ImageState::Present).count();
    let status = LibvirtImageStatus {
        ready_hosts: format!("{present}/{}", hosts.len()),
        conditions: with_ready(&*image, &readiness(&image, &hosts, present)),
        observed_generation: image.metadata.generation,
        hosts,
    };
    context.write_status(&*image, &image.status, status).await.map(|()| None)
}

fn on_host(context: &Context, image: &LibvirtImage, host: &LibvirtHost) -> ImageOnHost {
    let (name, zone) = (host.name_any(), host.spec.zone().to_owned());
    let volume = image.spec.volume_on(&host.spec, &context.settings.management_cluster);
    let link = context.fleet.link(&name);
    let (state, message) = match (&volume, &link) {
        (Err(pool), _) => (ImageState::Absent, Some(format!("the host has no pool {pool}"))),
        (_, Link::Down { .. }) => (ImageState::Unknown, Some("the host does not answer".to_owned())),
        (Ok(volume), Link::Up(inventory)) if inventory.images.contains_key(volume) => {
            match (inventory.image(volume), inventory.transfers.get(&volume.name)) {
                (Some(_), _) => (ImageState::Present, None),
                (None, Some(Transfer::Queued)) => (ImageState::Downloading, None),
                (None, Some(Transfer::Running(progress))) => (ImageState::Downloading, Some(progress.clone())),
                (None, Some(Transfer::Failed(cause))) => (ImageState::Failed, Some(cause.clone())),
                (None, None) if image.spec.source_in(&zone).volume.is_none() => (ImageState::Absent, None),
                (None, None) => {
                    (ImageState::Absent, Some(format!("pool {} has no volume {}", volume.pool, volume.name)))
                }
            }
        }
        // Not looked at yet, as just after a restart: what was reported stands.
        _ => {
            let reported = image.status.iter().flat_map(|status| &status.hosts).find(|each| each.name == name);
            reported.map_or((ImageState::Unknown, None), |each| (each.state, each.message.clone()))
        }
    };
    let reported = || image.status.as_ref()?.hosts.iter().find(|each| each.name == name)?.size;
    let size = volume.ok().and_then(|volume| Some(link.inventory()?.image(&volume)?.size)).or_else(reported);
    ImageOnHost { size: size.filter(|_| state == ImageState::Present), name, zone, state, message }
}

fn readiness(image: &LibvirtImage, hosts: &[ImageOnHost], present: usize) -> Finding {
    let in_state = |state| hosts.iter().filter(move |host| host.state == state);
    let described =
        |host: &ImageOnHost| format!("on {}: {}", host.name, host.message.as_deref().unwrap_or("not looked at yet"));
    let is_downloadable = |host: &ImageOnHost| image.spec.source_in(&host.zone).volume.is_none();
    let is_prefetched = image.spec.distribution == Some(Distribution::Prefetch);
    let downloading = in_state(ImageState::Downloading).count();
    if let Some(host) = in_state(ImageState::Failed).next() {
        Finding::not_ready(Reason::TransferFailed, described(host))
    } else if is_prefetched && (downloading > 0 || (present == 0 && hosts.iter().any(is_downloadable))) {
        Finding::not_ready(Reason::WaitingForImage, format!("downloading to {}", counted(downloading, "host")))
    } else if present > 0 || image.spec.source.volume.is_none() || hosts.iter().any(is_downloadable) {
        Finding::ready(
            in_state(ImageState::Absent).find(|host| !is_downloadable(host)).map(described).unwrap_or_default(),
        )
    } else if in_state(ImageState::Unknown).any(|host| host.message.is_none()) {
        Finding::not_ready(Reason::WaitingForImage, "looking for it on the hosts")
    } else {
        let example = hosts.first().map_or("no LibvirtHost is registered".to_owned(), described);
        Finding::not_ready(Reason::ImageUnavailable, format!("no host has the image; {example}"))
    }
}
