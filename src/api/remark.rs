//! Facts that only a condition's message carries.
//!
//! A condition has just a reason and a message, and scripts match on the reasons, so a finer fact has nowhere else to
//! go. This is the one place that reads a message's text: the writer formats a [`Remark`] into the message, and the
//! reader asks for the same variant. To show a message, use [`super::ConditionExt::message_without_reason`].

use std::fmt;

/// A phrase in a condition's message that a decision depends on.
///
/// A newer CLI reads what an older manager wrote, so the phrases must not change.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark<'a> {
    /// A machine's deletion is going well. It ends the message.
    RemovingVm,
    /// A host's pool or network does not start with the host. It follows `pool <name> ` or `network <name> `.
    NoAutostart,
    /// Placement ruled out hosts that lack the staged volume of this name. It follows their count.
    WithoutStagedImage(&'a str),
    /// The machine that waits for room was made by a rollout, which frees none until it runs. It ends the message.
    SurgeAdvice,
}

impl Remark<'_> {
    /// Returns whether a condition's `message` makes this remark.
    pub fn is_in(self, message: &str) -> bool {
        let phrase = self.to_string();
        match self {
            Self::RemovingVm | Self::SurgeAdvice => message.ends_with(&phrase),
            Self::NoAutostart | Self::WithoutStagedImage(_) => message.contains(&phrase),
        }
    }
}

impl fmt::Display for Remark<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RemovingVm => f.write_str("removing the VM"),
            Self::NoAutostart => f.write_str("is not set to autostart, so machines will not start when the host boots"),
            Self::WithoutStagedImage(volume) => write!(f, "without the staged image {volume}"),
            Self::SurgeAdvice => f.write_str(
                "a rollout waits for this room: to remove an old machine first, set maxSurge: 0 \
                 (on a MachineDeployment, with maxUnavailable: 1)",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::api::{Finding, READY, Reason};

    const ALL: [Remark<'_>; 5] = [
        Remark::RemovingVm,
        Remark::NoAutostart,
        Remark::WithoutStagedImage("one.qcow2"),
        Remark::WithoutStagedImage("other.qcow2"),
        Remark::SurgeAdvice,
    ];

    #[test]
    fn a_recorded_remark_is_recognized_as_itself_and_as_no_other() {
        for written in ALL {
            let mut conditions = Vec::new();
            let finding = Finding::not_ready(Reason::Deleting, format!("something else; {written}"));
            finding.record(&mut conditions, READY, None, Timestamp::UNIX_EPOCH);
            let recognized: Vec<_> = ALL.into_iter().filter(|remark| remark.is_in(&conditions[0].message)).collect();
            assert_eq!(recognized, [written]);
        }
    }

    #[test]
    fn a_remark_is_recognized_among_others_and_not_in_a_failure_that_quotes_it() {
        assert!(Remark::NoAutostart.is_in(&format!("pool a {}; pool b is full", Remark::NoAutostart)));
        assert!(!Remark::RemovingVm.is_in(&format!("Deleting: {}: access denied (2 attempts)", Remark::RemovingVm)));
    }
}
