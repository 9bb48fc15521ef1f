//! The jobs of a volume.

use uuid::Uuid;

use crate::api::{VolumeAttachment, VolumeBinding, VolumeLocation};
use crate::fleet::job::{HostOps, JobError, JobResult, VmOps};
use crate::model::{Claimant, DiskCache, Serial};

/// What is done on the hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Create,
    Attach(VolumeAttachment),
    Detach(VolumeAttachment),
    Grow,
    /// Checks that the volume can be copied there.
    CheckCopy(VolumeLocation),
    Copy(VolumeLocation),
    Remove(VolumeLocation),
    /// Removes a copy, if the volume's current one is there.
    RemoveObsolete(VolumeLocation),
}

/// The kinds of work. Each backs off by itself, so that one which keeps failing holds up no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Create,
    Attach,
    Detach,
    Grow,
    Copy,
    Remove,
}

/// What is written once the work has succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Then {
    Nothing,
    Write(Box<VolumeBinding>),
    /// The finalizer is removed.
    Release,
}

/// A job is good only for as long as the volume has the binding that it was planned for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Job {
    pub binding: VolumeBinding,
    pub work: Work,
    pub then: Then,
}

impl Then {
    /// Writes `binding` with `change` made to it.
    pub(super) fn write(binding: &VolumeBinding, change: impl FnOnce(&mut VolumeBinding)) -> Self {
        let mut changed = binding.clone();
        change(&mut changed);
        Self::Write(Box::new(changed))
    }
}

/// What a job has to tell before it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum News {
    Copied {
        percent: u64,
    },
    /// libvirt has confirmed the attachment, and only the domain is left to be read back.
    Attached,
}

impl Job {
    pub(super) fn task(&self) -> Task {
        match self.work {
            Work::Create => Task::Create,
            Work::Attach(_) => Task::Attach,
            Work::Detach(_) => Task::Detach,
            Work::Grow => Task::Grow,
            Work::CheckCopy(_) | Work::Copy(_) => Task::Copy,
            Work::Remove(_) | Work::RemoveObsolete(_) => Task::Remove,
        }
    }

    /// Returns the VM that it changes.
    pub(super) fn attachment(&self) -> Option<&VolumeAttachment> {
        match &self.work {
            Work::Attach(attachment) | Work::Detach(attachment) => Some(attachment),
            Work::Grow => self.binding.attachment.as_ref(),
            _ => None,
        }
    }

    /// Returns the places whose files it works on, in the order of the hosts that [`Self::run`] is given.
    pub(super) fn locations(&self) -> Vec<&VolumeLocation> {
        let current = &self.binding.location;
        match &self.work {
            Work::Detach(_) => Vec::new(),
            Work::Create | Work::Attach(_) | Work::Grow => vec![current],
            Work::Remove(location) => vec![location],
            Work::CheckCopy(other) | Work::Copy(other) | Work::RemoveObsolete(other) => vec![current, other],
        }
    }

    /// Returns the name and the UUID of each of its hosts, of which there are one or two.
    pub(super) fn hosts(&self) -> Vec<(&str, Uuid)> {
        match self.attachment() {
            Some(attachment) => vec![(&attachment.host, attachment.host_uuid)],
            None => self.locations().into_iter().map(|location| (&*location.host, location.host_uuid)).collect(),
        }
    }

    /// `claimant` stands for the VM of [`Self::attachment`], and `cache` is the pool's setting.
    pub(super) fn run(
        &self,
        serial: &Serial,
        claimant: Option<&Claimant>,
        cache: Option<DiskCache>,
        [first, second]: [HostOps<'_>; 2],
        report: &dyn Fn(News),
    ) -> JobResult {
        let VolumeBinding { location, size, .. } = &self.binding;
        let file = location.file(serial);
        let vm = claimant.map(|claimant| VmOps { host: first.host, claimant, permit: first.permit });
        match (&self.work, vm) {
            (Work::Create, _) => first.create_file(&file, *size),
            (Work::Attach(_), Some(vm)) => {
                let is_confirmed = vm.attach(serial, &file, cache)?;
                if is_confirmed {
                    report(News::Attached);
                }
                Ok(())
            }
            (Work::Detach(_), Some(vm)) => vm.detach(serial),
            (Work::Attach(_) | Work::Detach(_), None) => Err(JobError::Withdrawn),
            (Work::Grow, Some(vm)) => vm.grow(serial, &file, *size),
            (Work::Grow, None) => first.grow_file(&file, *size),
            (Work::CheckCopy(target), _) => first.check_copy(&file, second, &target.file(serial)),
            (Work::Copy(target), _) => {
                first.copy_file(&file, second, &target.file(serial), &|percent| report(News::Copied { percent }))
            }
            (Work::Remove(location), _) => first.remove_file(&location.file(serial)),
            (Work::RemoveObsolete(obsolete), _) => {
                first.existing_file(&file)?;
                second.remove_file(&obsolete.file(serial))
            }
        }
    }
}
