//! Checks the LibvirtVolumes that cannot be made, attached or removed.

use super::problem::Problem;
use super::scope::Scope;
use crate::api::volume_reason::{
    STORAGE_UNAVAILABLE, VOLUME_CONFLICT, VOLUME_FAILED, VOLUME_MISSING, WAITING_FOR_MACHINE,
};
use crate::api::{ConditionExt, Conditioned, LibvirtVolume, Object, Reason};

pub(super) fn check(scope: &Scope<'_>) -> Vec<Problem> {
    let is_covered = |volume: &LibvirtVolume| {
        scope.management.is_asked_about(&volume.key().namespace)
            && scope.cluster.as_ref().is_none_or(|key| *key == volume.cluster())
    };
    scope.snapshot.volumes.values().filter(|volume| is_covered(volume)).filter_map(|volume| problem(volume)).collect()
}

fn problem(volume: &LibvirtVolume) -> Option<Problem> {
    let ready = volume.ready().filter(|ready| !ready.is_true())?;
    let key = volume.key();
    let edit = format!("kubectl -n {} edit libvirtvolume {}", key.namespace, key.name);
    let fix = match (ready.reason.as_str(), Reason::named(&ready.reason)) {
        (STORAGE_UNAVAILABLE, _) => {
            "make room in that pool, or mend it; `capi-libvirt capacity` shows what is left".to_owned()
        }
        (VOLUME_MISSING, _) => "put its file back into the pool from a backup, or delete the volume".to_owned(),
        (VOLUME_CONFLICT | VOLUME_FAILED, _) => "mend what it names; the manager tries again by itself".to_owned(),
        (WAITING_FOR_MACHINE, _) | (_, Some(Reason::WaitingForCluster | Reason::InvalidConfiguration)) => edit,
        (_, Some(Reason::QuotaExceeded)) => "raise the quota's storage, or delete a volume".to_owned(),
        (_, Some(Reason::HostUnreachable)) => {
            "bring the host back; if it is off for good: capi-libvirt host lost HOST".to_owned()
        }
        (_, Some(Reason::Deleting)) if volume.attachment().is_some() => edit,
        _ => return None,
    };
    let is_wait = [WAITING_FOR_MACHINE, Reason::WaitingForCluster.as_str(), Reason::Deleting.as_str()]
        .contains(&ready.reason.as_str());
    Some(Problem::of(format!("LibvirtVolume {key}"), ready, fix).warning_if(is_wait))
}
