//! LibvirtImage: reports where the image is. The hosts' sessions do the downloading.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;

use super::controller::{Controller, Reconciled, Wakeups};
use super::image_source::{Answer, SourceChecks};
use super::services::Services;
use super::trigger::Trigger;
use super::writer::with_ready;
use crate::api::latest::{LibvirtHost, LibvirtImage};
use crate::api::{Conditioned, Distribution, Finding, ImageOnHost, ImageState, LibvirtImageStatus, Reason, counted};
use crate::cache::{Change, IndexKey};
use crate::fleet::Notice;
use crate::guest::redact::{MESSAGE_LIMIT, one_line};
use crate::model::{Inventory, Key, Link, Transfer, VolumeRef};

const LISTED_HOSTS: usize = 2048;
/// The hosts' messages share this many bytes, so that the status of a large fleet can still be written.
const ALL_MESSAGES: usize = 128 << 10;

/// Reconciles LibvirtImages.
pub(super) struct ImageController {
    services: Arc<Services>,
    source_checks: SourceChecks,
}

impl Controller for ImageController {
    const NAME: &'static str = "image";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        let images = &self.services.cache.images;
        match trigger {
            Trigger::Object(Change::LibvirtImage(delta)) if delta.differs_beyond_status() => wakeups.now([delta.key()]),
            Trigger::Object(Change::Secret(delta)) if delta.differs(|secret| &secret.data) => {
                wakeups.soon(images.find_keys(&IndexKey::Secret(delta.key().name)));
            }
            Trigger::ImageSource(key) => wakeups.now([key.clone()]),
            _ => {}
        }
        if let Some((_, Notice::Link | Notice::Images)) = trigger.host_notice() {
            wakeups.soon(images.keys());
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let services = &self.services;
        let Some(image) = services.cache.images.get(&key) else {
            self.source_checks.forget(&key);
            return Ok(None);
        };
        let mut hosts = self.on_each_host(&image);
        let present = hosts.iter().filter(|host| host.state == ImageState::Present).count();
        let answer = self.source_checks.answer(services, &image, &hosts);
        let ready = match self.missing_original(&image, &hosts) {
            Some(problem) => problem,
            None => readiness(&image, &hosts, present, answer),
        };
        shorten_messages(&mut hosts);
        let status = LibvirtImageStatus {
            ready_hosts: format!("{present}/{}", hosts.len()),
            conditions: with_ready(&*image, &ready),
            observed_generation: image.metadata.generation,
            hosts,
        };
        services.api.write_status(&*image, &image.status, status).await?;
        Ok(None)
    }
}

impl ImageController {
    pub(super) fn new(services: Arc<Services>) -> Self {
        Self { services, source_checks: SourceChecks::default() }
    }

    /// Says so if the image is copied between hosts, and no host has anything to copy it from.
    fn missing_original(&self, image: &LibvirtImage, entries: &[ImageOnHost]) -> Option<Finding> {
        let (original, _) = image.spec.original(&image.spec.source)?;
        let is_copy_of_original = |entry: &ImageOnHost| {
            entry.state == ImageState::Present && *image.spec.source_in(&entry.zone) == image.spec.source
        };
        if entries.iter().any(is_copy_of_original) {
            return None;
        }
        let mut is_still_looking = false;
        for host in self.services.cache.hosts.all() {
            let Some(volume) = image.spec.original_on(&host.spec) else { continue };
            match self.services.hosts.link(&host.name_any()) {
                Link::Up(inventory) if inventory.image(&volume).is_some() => return None,
                Link::Up(inventory) if inventory.unreadable_pools.contains_key(&volume.pool) => {}
                Link::Up(inventory) => is_still_looking |= !inventory.images.contains_key(&volume),
                Link::Connecting => is_still_looking = true,
                Link::Down { .. } => {}
            }
        }
        if is_still_looking {
            return as_reported(image, "looking for it on the hosts");
        }
        let message = format!("no host that answers has the volume {}, or a copy of it", original.name);
        Some(Finding::not_ready(Reason::ImageUnavailable, message))
    }

    fn on_each_host(&self, image: &LibvirtImage) -> Vec<ImageOnHost> {
        let reported = image.status.iter().flat_map(|status| &status.hosts);
        let reported: HashMap<_, _> = reported.map(|entry| (&entry.name, entry)).collect();
        let hosts = self.services.cache.hosts.all();
        let listed = hosts.iter().take(LISTED_HOSTS);
        listed.map(|host| self.on_host(image, host, reported.get(&host.name_any()).copied())).collect()
    }

    fn on_host(&self, image: &LibvirtImage, host: &LibvirtHost, reported: Option<&ImageOnHost>) -> ImageOnHost {
        let name = host.name_any();
        let zone = host.spec.zone().to_owned();
        let volume = image.spec.volume_on(&host.spec, &self.services.settings.management_cluster);
        let link = self.services.hosts.link(&name);
        let found = match (&volume, &link) {
            (Err(pool), _) => Some((ImageState::Absent, Some(format!("the host has no pool {pool}")))),
            (_, Link::Down { .. }) => Some((ImageState::Unknown, Some("the host does not answer".to_owned()))),
            (Ok(volume), Link::Up(inventory)) => {
                state_in(inventory, volume, image.spec.staged(image.spec.source_in(&zone)).is_some())
            }
            (Ok(_), Link::Connecting) => None,
        };
        let (state, message) = match (found, reported) {
            (Some(found), _) => found,
            // Until it has been looked for, as just after a restart, what was reported stands.
            (None, Some(reported)) => (reported.state, reported.message.clone()),
            (None, None) => (ImageState::Unknown, None),
        };
        let mut size = None;
        if state == ImageState::Present {
            let measured = volume.ok().and_then(|volume| Some(link.inventory()?.image(&volume)?.size));
            size = measured.or(reported.and_then(|reported| reported.size));
        }
        ImageOnHost { name, zone, state, message, size }
    }
}

/// Gives the state and its message, or `None` if the host's session has not looked for the volume yet.
fn state_in(inventory: &Inventory, volume: &VolumeRef, is_staged: bool) -> Option<(ImageState, Option<String>)> {
    if let Some(cause) = inventory.unreadable_pools.get(&volume.pool) {
        return Some((ImageState::Unknown, Some(format!("pool {} cannot be read: {cause}", volume.pool))));
    }
    if !inventory.images.contains_key(volume) {
        return None;
    }
    Some(match (inventory.image(volume), inventory.transfers.get(&volume.name)) {
        (Some(_), _) => (ImageState::Present, None),
        (None, Some(Transfer::Queued)) => (ImageState::Downloading, None),
        (None, Some(Transfer::Running(progress))) => (ImageState::Downloading, Some(progress.clone())),
        (None, Some(Transfer::Failed(cause) | Transfer::NoRoom(cause))) => (ImageState::Failed, Some(cause.clone())),
        (None, None) if !is_staged => (ImageState::Absent, None),
        (None, None) => (ImageState::Absent, Some(format!("pool {} has no volume {}", volume.pool, volume.name))),
    })
}

fn shorten_messages(hosts: &mut [ImageOnHost]) {
    let mut messages: Vec<_> = hosts.iter_mut().filter_map(|host| host.message.as_mut()).collect();
    let limit = MESSAGE_LIMIT.min(ALL_MESSAGES / messages.len().max(1));
    for message in &mut messages {
        **message = one_line(message, limit);
    }
}

fn source_problem(image: &LibvirtImage, answer: Answer) -> Option<Finding> {
    match answer {
        Answer::Available => None,
        Answer::Unavailable(cause) => Some(Finding::not_ready(Reason::TransferFailed, cause)),
        Answer::Awaited => as_reported(image, "asking the image's server for it"),
    }
}

/// While an answer is `awaited`, as just after a restart, the problem that was reported of this generation stands.
fn as_reported(image: &LibvirtImage, awaited: &str) -> Option<Finding> {
    match image.ready().filter(|ready| ready.observed_generation == image.metadata.generation) {
        Some(ready) if ready.status == "True" => None,
        Some(ready) => {
            let reason = Reason::named(&ready.reason).unwrap_or(Reason::WaitingForImage);
            Some(Finding { holds: false, reason, message: ready.message.clone() })
        }
        None => Some(Finding::not_ready(Reason::WaitingForImage, awaited)),
    }
}

fn readiness(image: &LibvirtImage, hosts: &[ImageOnHost], present: usize, answer: Answer) -> Finding {
    let in_state = |state| hosts.iter().filter(move |host| host.state == state);
    let described = |host: &ImageOnHost| {
        let message = host.message.as_deref().unwrap_or("not looked at yet");
        format!("on {}: {}", host.name, one_line(message, MESSAGE_LIMIT))
    };
    let is_downloadable = |host: &ImageOnHost| image.spec.staged(image.spec.source_in(&host.zone)).is_none();
    let is_prefetched = image.spec.distribution == Some(Distribution::Prefetch);
    let downloading = in_state(ImageState::Downloading).count();
    if let Some(host) = in_state(ImageState::Failed).next() {
        Finding::not_ready(Reason::TransferFailed, described(host))
    } else if let Some(problem) = source_problem(image, answer) {
        problem
    } else if is_prefetched && (downloading > 0 || (present == 0 && hosts.iter().any(is_downloadable))) {
        Finding::not_ready(Reason::WaitingForImage, format!("downloading to {}", counted(downloading, "host")))
    } else if present > 0 || image.spec.staged(&image.spec.source).is_none() || hosts.iter().any(is_downloadable) {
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
