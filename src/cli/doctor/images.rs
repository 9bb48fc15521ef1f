//! Checks the LibvirtImages.

use super::problem::{Component, Problem};
use super::scope::Scope;
use crate::api::latest::{LibvirtHost, LibvirtImage, LibvirtMachine};
use crate::api::{ConditionExt, Conditioned, ImageState, Object, Reason};
use crate::cli::trial::Trial;
use crate::model::{VolumeRef, original_name};

pub(super) fn check(scope: &Scope<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (key, image) in &scope.snapshot.images {
        let is_about_everything = scope.cluster.is_none() && !scope.snapshot.is_tenants;
        if is_about_everything || scope.machines().any(|machine| machine.spec.image == key.name) {
            problems.extend(examine(scope, image).map(|problem| problem.breaking(Component::Image(key.name.clone()))));
        }
    }
    problems
}

fn examine(scope: &Scope<'_>, image: &LibvirtImage) -> Option<Problem> {
    let name = image.key().name;
    let subject = format!("LibvirtImage {name}");
    let ready = image.ready()?;
    if let Some((original, checksum)) = image.spec.original(&image.spec.source)
        && (ready.has_reason(Reason::TransferFailed) || ready.has_reason(Reason::ImageUnavailable))
    {
        let mut fix = format!("bring back a host that has {}, or give one host the right file again", original.name);
        if original.name == original_name(checksum) {
            fix += &format!(":\ncapi-libvirt image add {name} FILE");
        }
        return Some(Problem::of(subject, ready, fix));
    }
    if ready.has_reason(Reason::TransferFailed) {
        let fix = format!(
            "mend the server or the Secret; a wrong URL or checksum takes a new LibvirtImage:\n\
             kubectl get libvirtimage {name} -o yaml"
        );
        return Some(Problem::of(subject, ready, fix));
    }

    let (host, VolumeRef { pool, name: volume }) = missing_staged_volume(scope, image)?;
    let host_name = host.key().name;
    let message = format!("the golden image is missing on {host_name}: pool {pool} has no volume {volume}");
    let fix = format!(
        "copy the image to {host_name}, as {volume} in the folder of that pool, \
         and then: virsh -c '{}' pool-refresh '{pool}'",
        host.spec.uri
    );
    let trial = Trial::new(scope.snapshot);
    let mut users = scope.machines().filter(|machine| machine.spec.image == name);
    let holds_up_a_machine = users.any(|machine| waits_for_staged_volume(scope, &trial, machine, &volume));
    let is_minor = ready.is_true() && !holds_up_a_machine;
    Some(Problem::fault(subject, Reason::ImageUnavailable, message, fix).warning_if(is_minor))
}

/// Returns the first host on which the image should have been staged and is not, with the volume that it lacks.
fn missing_staged_volume<'a>(scope: &Scope<'a>, image: &LibvirtImage) -> Option<(&'a LibvirtHost, VolumeRef)> {
    for entry in &image.status.as_ref()?.hosts {
        let is_staged = image.spec.staged(image.spec.source_in(&entry.zone)).is_some();
        if is_staged
            && entry.state == ImageState::Absent
            && let Some(host) = scope.snapshot.host(&entry.name)
            && scope.covers_host(host)
            && let Ok(volume) = image.spec.volume_on(&host.spec, "")
        {
            return Some((host, volume));
        }
    }
    None
}

/// Returns whether the lack of its image's volume keeps the machine from being placed, or from being built.
fn waits_for_staged_volume(scope: &Scope<'_>, trial: &Trial<'_>, machine: &LibvirtMachine, volume: &str) -> bool {
    let Some(ready) = machine.ready() else { return false };
    if ready.has_reason(Reason::ProvisioningFailed) {
        let needs_volume = machine.resolved().is_some_and(|resolved| resolved.image.volume == volume);
        return needs_volume && scope.image_state_for(machine) == Some(ImageState::Absent);
    }
    let fits_nowhere = ready.has_reason(Reason::NoEligibleHost) || ready.has_reason(Reason::InstanceTypeUnavailable);
    fits_nowhere && trial.lacks_staged_image(machine, volume)
}
