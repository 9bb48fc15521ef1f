//! What a pass can do about one of a volume's needs.

use std::fmt::Display;
use std::time::Instant;

use super::job::Job;
use crate::api::VolumeBinding;
use crate::api::latest::Finding;
use crate::placement::VolumeRequest;

pub(super) enum Step {
    Write(Box<VolumeBinding>),
    /// The scheduler is asked for room.
    Reserve(Box<VolumeRequest>),
    Run(Box<Job>),
    /// The job's binding is written, and the job makes its checks meanwhile. It changes nothing before the write.
    WriteAndRun(Box<Job>),
    /// The finalizer is removed.
    Release,
}

/// One need: the step that serves it now if there is one, and what to say of it.
#[derive(Default)]
pub(super) struct Need {
    pub step: Option<Step>,
    pub finding: Option<Finding>,
    /// No trigger comes when this time does.
    pub recheck: Option<Instant>,
    /// The volume can be used meanwhile, so `Ready` stays True.
    pub is_minor: bool,
}

impl Need {
    pub(super) fn take(step: Step) -> Self {
        Self { step: Some(step), ..Self::default() }
    }

    /// Writes `binding` with `change` made to it.
    pub(super) fn write(binding: &VolumeBinding, change: impl FnOnce(&mut VolumeBinding)) -> Self {
        let mut changed = binding.clone();
        change(&mut changed);
        Self::take(Step::Write(Box::new(changed)))
    }

    pub(super) fn wait(reason: &'static str, message: impl Display) -> Self {
        Self { finding: Some(Finding::not_ready(reason, message)), ..Self::default() }
    }

    pub(super) fn recheck_at(self, due: Instant) -> Self {
        Self { recheck: Some(due), ..self }
    }

    pub(super) fn minor(self) -> Self {
        Self { is_minor: true, ..self }
    }
}
