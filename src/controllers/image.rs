//! LibvirtImage: reports where the image is. The hosts' sessions do the downloading.

use std::sync::Arc;

use kube::ResourceExt;

use super::image_source::{self, Answer};
use super::write::with_ready;
use super::{Context, Reconciled};
use crate::api::{
    Conditioned, Distribution, Finding, ImageOnHost, ImageState, LibvirtHost, LibvirtImage, LibvirtImageStatus, Reason,
    counted,
};
use crate::guest::redact::{MESSAGE_LIMIT, one_line};
use crate::model::{Key, Link, Transfer};

const LISTED_HOSTS: usize = 2048;
/// The bytes that the hosts' messages share, so that the status of a large fleet can still be written.
const ALL_MESSAGES: usize = 128 << 10;

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let Some(image) = context.cache.images.get(&key) else {
        context.source_checks.forget(&key);
        return Ok(None);
    };
    let all_hosts = context.cache.hosts.all();
    let mut hosts: Vec<_> = all_hosts.iter().take(LISTED_HOSTS).map(|host| on_host(&context, &image, host)).collect();
    let present = hosts.iter().filter(|host| host.state == ImageState::Present).count();
    let answer = image_source::answer(&context, &image, &hosts);
    let ready = readiness(&image, &hosts, present, answer);
    shorten_messages(&mut hosts);
    let status = LibvirtImageStatus {
        ready_hosts: format!("{present}/{}", hosts.len()),
        conditions: with_ready(&*image, &ready),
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
        (Ok(volume), Link::Up(inventory)) if inventory.unreadable_pools.contains_key(&volume.pool) => {
            let cause = inventory.unreadable_pools.get(&volume.pool);
            (ImageState::Unknown, cause.map(|cause| format!("pool {} cannot be read: {cause}", volume.pool)))
        }
        (Ok(volume), Link::Up(inventory)) if inventory.images.contains_key(volume) => {
            match (inventory.image(volume), inventory.transfers.get(&volume.name)) {
                (Some(_), _) => (ImageState::Present, None),
                (None, Some(Transfer::Queued)) => (ImageState::Downloading, None),
                (None, Some(Transfer::Running(progress))) => (ImageState::Downloading, Some(progress.clone())),
                (None, Some(Transfer::Failed(cause) | Transfer::NoRoom(cause))) => {
                    (ImageState::Failed, Some(cause.clone()))
                }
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

fn shorten_messages(hosts: &mut [ImageOnHost]) {
    let mut messages: Vec<_> = hosts.iter_mut().filter_map(|host| host.message.as_mut()).collect();
    let limit = MESSAGE_LIMIT.min(ALL_MESSAGES / messages.len().max(1));
    for message in &mut messages {
        **message = one_line(message, limit);
    }
}

/// Until the server has answered, as just after a restart, what was reported of this generation stands.
fn source_problem(image: &LibvirtImage, answer: Answer) -> Option<Finding> {
    let reported = image.ready().filter(|ready| ready.observed_generation == image.metadata.generation);
    match (answer, reported) {
        (Answer::Available, _) => None,
        (Answer::Unavailable(cause), _) => Some(Finding::not_ready(Reason::TransferFailed, cause)),
        (Answer::Awaited, Some(ready)) if ready.status == "True" => None,
        (Answer::Awaited, Some(ready)) => {
            let reason = Reason::named(&ready.reason).unwrap_or(Reason::WaitingForImage);
            Some(Finding { holds: false, reason, message: ready.message.clone() })
        }
        (Answer::Awaited, None) => {
            Some(Finding::not_ready(Reason::WaitingForImage, "asking the image's server for it"))
        }
    }
}

fn readiness(image: &LibvirtImage, hosts: &[ImageOnHost], present: usize, answer: Answer) -> Finding {
    let in_state = |state| hosts.iter().filter(move |host| host.state == state);
    let described = |host: &ImageOnHost| {
        let message = host.message.as_deref().unwrap_or("not looked at yet");
        format!("on {}: {}", host.name, one_line(message, MESSAGE_LIMIT))
    };
    let is_downloadable = |host: &ImageOnHost| image.spec.source_in(&host.zone).volume.is_none();
    let is_prefetched = image.spec.distribution == Some(Distribution::Prefetch);
    let downloading = in_state(ImageState::Downloading).count();
    if let Some(host) = in_state(ImageState::Failed).next() {
        Finding::not_ready(Reason::TransferFailed, described(host))
    } else if let Some(problem) = source_problem(image, answer) {
        problem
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

#[cfg(test)]
mod tests {
    use super::*;

    fn failed_hosts(count: usize) -> Vec<ImageOnHost> {
        let host = |index| ImageOnHost {
            name: format!("host-{index}"),
            state: ImageState::Failed,
            message: Some("a long error ".repeat(100)),
            ..ImageOnHost::default()
        };
        (0..count).map(host).collect()
    }

    #[test]
    fn the_status_stays_small_however_many_hosts_fail() {
        let mut one = failed_hosts(1);
        shorten_messages(&mut one);
        assert_eq!(one[0].message.as_ref().unwrap().len(), MESSAGE_LIMIT);

        let mut all = failed_hosts(LISTED_HOSTS);
        shorten_messages(&mut all);
        assert!(serde_json::to_vec(&all).unwrap().len() < 512 << 10);
        let written = all.clone();
        shorten_messages(&mut all);
        assert_eq!(all, written, "a message that is read back from the status must not change again");
    }
}
