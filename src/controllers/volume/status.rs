//! Derives a volume's status.

use k8s_openapi::jiff::Timestamp;

use super::observed::Observed;
use super::plan::is_paused;
use super::step::Need;
use crate::api::latest::Finding;
use crate::api::volume_reason::ATTACHING;
use crate::api::{Conditioned, LibvirtVolumeStatus, PAUSED, READY, Reason, VolumeAttachment};

/// `needs` are those that the pass has left. Gives `None` while it is too early to say anything new.
pub(super) fn derive(seen: &Observed<'_>, needs: &[Need]) -> Option<LibvirtVolumeStatus> {
    let volume = seen.volume;
    let ready = readiness(needs);
    if ready.reason == Reason::Connecting.as_str() && volume.ready().is_some() {
        return None;
    }
    let generation = volume.metadata.generation;
    let mut conditions = volume.conditions().to_vec();
    let now = Timestamp::now();
    crate::api::Finding::paused(is_paused(seen)).record(&mut conditions, PAUSED, generation, now);
    if !is_paused(seen) {
        ready.record(&mut conditions, READY, generation, now);
    }
    let binding = volume.spec.binding.as_ref();
    let host = binding.map(|binding| binding.location.host.clone());
    let attached = volume.attachment().filter(|attached| has_volume(seen, attached, &ready));
    Some(LibvirtVolumeStatus {
        zone: host.as_ref().and_then(|host| seen.host(host)).map(|host| host.spec.zone().to_owned()),
        host,
        size: binding.and_then(|binding| binding.created_size),
        attached_to: attached.map(|attached| attached.machine.clone()),
        serial: volume.serial().map(|serial| serial.to_string()),
        observed_generation: generation,
        conditions,
    })
}

/// Says whether the only news is that an attachment has begun.
pub(super) fn is_about_to_attach(seen: &Observed<'_>, needs: &[Need]) -> bool {
    let is_reported_attached = seen.volume.status.as_ref().is_some_and(|status| status.attached_to.is_some());
    readiness(needs).reason == ATTACHING && !is_reported_attached && !is_paused(seen)
}

/// What was reported stands until the attachment has ended, unless the VM is being given the volume anew.
fn has_volume(seen: &Observed<'_>, attached: &VolumeAttachment, ready: &Finding) -> bool {
    let reported = seen.volume.status.as_ref().and_then(|status| status.attached_to.as_ref());
    seen.is_attached(attached) || (reported == Some(&attached.machine) && ready.reason != ATTACHING)
}

fn readiness(needs: &[Need]) -> Finding {
    let first =
        |is_minor: bool| needs.iter().filter(|need| need.is_minor == is_minor).find_map(|need| need.finding.clone());
    match (first(false), first(true)) {
        (Some(finding), _) => finding,
        (None, Some(minor)) if minor.reason == Reason::Connecting.as_str() => minor,
        (None, minor) => Finding::holding(Reason::Ready.as_str(), minor.map(|minor| minor.message).unwrap_or_default()),
    }
}
