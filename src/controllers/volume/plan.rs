//! All that a volume needs, with the most urgent first. A pass takes the first step among them that can be taken.

use super::job::{Then, Work};
use super::observed::Observed;
use super::step::{Need, Step};
use super::{attachment, files, migration, moving};
use crate::api::capi::{self, DELETE_FOR_MOVE_ANNOTATION};
use crate::api::{Object, Reason, VolumeBinding};
use crate::placement::VolumeWish;
use crate::safeguard::Safeguard;

pub(super) fn needs(seen: &Observed<'_>) -> Vec<Need> {
    let volume = seen.volume;
    // clusterctl removes the finalizer itself, and the data lives on under the copy.
    if volume.is_deleting() && volume.is_annotated(DELETE_FOR_MOVE_ANNOTATION) && Safeguard::MoveKeepsVolume.is_on() {
        return vec![Need::wait(Reason::Deleting.as_str(), "it has been moved to another management cluster")];
    }
    if let Some(job) = &seen.progress.running {
        // The status does not wait for the domain to be read back, unless there is more to do.
        let is_attached = job.attachment().is_some_and(|attachment| seen.progress.has_just_attached(attachment));
        if is_attached && needs_of_bound(seen, &job.binding).is_empty() {
            return Vec::new();
        }
        let is_minor = !volume.is_deleting() && matches!(job.work, Work::Remove(_) | Work::RemoveObsolete(_));
        return vec![Need { finding: Some(seen.describe(job)), is_minor, ..Need::default() }];
    }
    match seen.progress.done.as_ref().map(|job| &job.then) {
        Some(Then::Write(binding)) => return vec![Need::take(Step::Write(binding.clone()))],
        Some(Then::Release) => return vec![Need::take(Step::Release)],
        Some(Then::Nothing) | None => {}
    }
    // A pause ends a migration, which then waits for this.
    if let Some(need) = volume.spec.binding.as_ref().and_then(|binding| migration::record_outcome(seen, binding)) {
        return vec![need];
    }
    if is_paused(seen) {
        return Vec::new();
    }
    match &volume.spec.binding {
        None if volume.is_deleting() => vec![Need::take(Step::Release)],
        None => vec![wait_for_cluster(seen).unwrap_or_else(|| find_home(seen))],
        Some(binding) => needs_of_bound(seen, binding),
    }
}

pub(super) fn is_paused(seen: &Observed<'_>) -> bool {
    capi::is_paused(seen.volume, seen.cluster.as_deref())
}

fn needs_of_bound(seen: &Observed<'_>, binding: &VolumeBinding) -> Vec<Need> {
    if let Some(need) = moving::go_on_with_copy(seen, binding) {
        return vec![need];
    }
    let mut needs = Vec::new();
    let is_deleting = seen.volume.is_deleting();
    if let Some(attached) = &binding.attachment {
        needs.extend(attachment::keep_or_end(seen, binding, attached));
        if is_deleting && Safeguard::AttachedVolumeIsKept.is_on() {
            let message = format!("it is deleted once it is detached from {}; remove spec.machine", attached.machine);
            needs.push(Need::wait(Reason::Deleting.as_str(), message));
            needs.extend(migration::hand_over(seen, binding, attached));
            return needs;
        }
    }
    needs.extend(attachment::clean_up_abandoned(seen, binding));
    if is_deleting {
        needs.extend(files::delete(seen, binding));
        return needs;
    }
    // A volume that `clusterctl move` has brought may come before its Cluster, its machine and its hosts.
    if let Some(wait) = wait_for_cluster(seen) {
        needs.push(Need { is_minor: binding.created_size.is_some(), ..wait });
        return needs;
    }
    if binding.attachment.is_none() {
        needs.extend(moving::leave_silent_sharer(seen, binding));
    }
    if binding.created_size.is_none() {
        needs.extend(create(seen, binding));
        return needs;
    }
    match &binding.attachment {
        Some(attached) if needs.iter().all(|need| need.is_minor) => {
            needs.extend(migration::hand_over(seen, binding, attached))
        }
        Some(_) => {}
        None => needs.extend(attachment::begin(seen, binding)),
    }
    needs.extend(files::grow(seen, binding));
    needs.extend(files::remove_obsolete(seen, binding));
    needs
}

fn wait_for_cluster(seen: &Observed<'_>) -> Option<Need> {
    let message = format!("spec.clusterName: there is no Cluster {}", seen.volume.spec.cluster_name);
    seen.cluster.is_none().then(|| Need::wait(Reason::WaitingForCluster.as_str(), message))
}

/// A volume is made on its machine's host if that is known, which spares a copy.
fn find_home(seen: &Observed<'_>) -> Need {
    let machine = attachment::wanted_machine(seen).ok().flatten();
    seen.reserve(VolumeWish::Home, machine.as_ref().map(|wanted| &*wanted.host), seen.volume.spec.zone.as_deref())
}

/// It has no data yet, so it need not wait for a host that has gone silent.
fn create(seen: &Observed<'_>, binding: &VolumeBinding) -> Vec<Need> {
    let then = Then::write(binding, |binding| binding.created_size = Some(binding.size));
    let mut needs = vec![seen.run(binding, Work::Create, then)];
    if seen.is_down(&binding.location.host) {
        needs.push(find_home(seen));
    }
    needs
}
