//! Growing a volume, and removing its files.

use super::job::{Then, Work};
use super::moving;
use super::observed::Observed;
use super::step::{Need, Step};
use crate::api::volume_reason::MIGRATING;
use crate::api::{MigrationStage, Object, Reason, VolumeBinding, VolumeLocation};
use crate::placement::VolumeWish;
use crate::safeguard::Safeguard;

pub(super) fn grow(seen: &Observed<'_>, binding: &VolumeBinding) -> Option<Need> {
    if binding.created_size < Some(binding.size) {
        let machine = binding.attachment.as_ref().map(|attachment| seen.volume.key().sibling(&attachment.machine));
        let holder = machine.and_then(|machine| seen.cache().migration_holding(&machine));
        if let Some(migration) = holder.filter(|migration| migration.record().stage != MigrationStage::Preparing) {
            return Some(Need::wait(
                MIGRATING,
                format!("it grows once LibvirtMigration {} has ended", migration.key()),
            ));
        }
        let then = Then::write(binding, |binding| binding.created_size = Some(binding.size));
        return Some(seen.run(binding, Work::Grow, then));
    }
    (seen.volume.spec.size > binding.size).then(|| seen.reserve(VolumeWish::Growth, Some(&binding.location.host), None))
}

pub(super) fn remove_obsolete(seen: &Observed<'_>, binding: &VolumeBinding) -> Vec<Need> {
    binding.obsolete.iter().map(|obsolete| remove_one(seen, binding, obsolete).minor()).collect()
}

fn remove_one(seen: &Observed<'_>, binding: &VolumeBinding, obsolete: &VolumeLocation) -> Need {
    let forget = |binding: &mut VolumeBinding| binding.obsolete.retain(|other| other != obsolete);
    let is_current = seen.is_same_file(obsolete, &binding.location) && Safeguard::SharedFileIsNotObsolete.is_on();
    if is_current || seen.host(&obsolete.host).is_none() || is_given_up(seen, obsolete) {
        return Need::write(binding, forget);
    }
    if let Some(elsewhere) = moving::other_sharer(seen, obsolete) {
        return Need::write(binding, |binding| {
            forget(binding);
            binding.obsolete.push(elsewhere);
        });
    }
    // The domain that a migration has left behind has it too, for a moment.
    if let Some(wait) = seen.other_user(obsolete, None) {
        let message = format!("a domain on {} still has its old copy", obsolete.host);
        return Need { recheck: wait.recheck, ..Need::wait(Reason::Deleting.as_str(), message) };
    }
    let needs_current = !seen.volume.is_deleting() && Safeguard::ObsoleteCopyNeedsCurrent.is_on();
    let work = if needs_current { Work::RemoveObsolete(obsolete.clone()) } else { Work::Remove(obsolete.clone()) };
    seen.run(binding, work, Then::write(binding, forget))
}

/// Plans the removal of every file of a volume that no VM has.
pub(super) fn delete(seen: &Observed<'_>, binding: &VolumeBinding) -> Vec<Need> {
    if !binding.obsolete.is_empty() {
        return binding.obsolete.iter().map(|obsolete| remove_one(seen, binding, obsolete)).collect();
    }
    let location = &binding.location;
    let need = if let Some(need) = moving::leave_silent_sharer(seen, binding) {
        need
    } else if seen.host(&location.host).is_none() || is_given_up(seen, location) {
        Need::take(Step::Release)
    } else if let Some(wait) = seen.other_user(location, None) {
        wait
    } else {
        seen.run(binding, Work::Remove(location.clone()), Then::Release)
    };
    vec![need]
}

/// A deletion does not wait for a Lost host, and leaves its file there.
fn is_given_up(seen: &Observed<'_>, location: &VolumeLocation) -> bool {
    let is_lost = seen.host(&location.host).is_some_and(|host| seen.silences.is_lost(&host));
    seen.volume.is_deleting() && is_lost && seen.is_down(&location.host)
}
