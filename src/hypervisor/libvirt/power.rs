//! Translates libvirt's states of a domain into ours.

use virt::sys;

use super::ffi::RawState;
use crate::model::{Power, StopCause};

/// Covers every state and reason of libvirt 11. A later one counts as busy, so that its domain is left alone.
pub(super) fn power_and_cause(RawState { state, reason }: RawState) -> (Power, Option<StopCause>) {
    match state {
        sys::VIR_DOMAIN_RUNNING => (Power::Running, None),
        sys::VIR_DOMAIN_SHUTOFF => {
            let cause = match reason {
                sys::VIR_DOMAIN_SHUTOFF_SHUTDOWN => StopCause::ShutDown,
                sys::VIR_DOMAIN_SHUTOFF_DESTROYED | sys::VIR_DOMAIN_SHUTOFF_DAEMON => StopCause::ForcedOff,
                sys::VIR_DOMAIN_SHUTOFF_CRASHED => StopCause::Crashed,
                sys::VIR_DOMAIN_SHUTOFF_MIGRATED => StopCause::Migrated,
                sys::VIR_DOMAIN_SHUTOFF_SAVED => StopCause::SavedToFile,
                sys::VIR_DOMAIN_SHUTOFF_FAILED => StopCause::FailedToStart,
                sys::VIR_DOMAIN_SHUTOFF_FROM_SNAPSHOT => StopCause::Snapshot,
                sys::VIR_DOMAIN_SHUTOFF_UNKNOWN => StopCause::Unknown,
                _ => StopCause::Busy,
            };
            (Power::Off, Some(cause))
        }
        sys::VIR_DOMAIN_PAUSED => {
            let cause = match reason {
                sys::VIR_DOMAIN_PAUSED_UNKNOWN
                | sys::VIR_DOMAIN_PAUSED_USER
                | sys::VIR_DOMAIN_PAUSED_WATCHDOG
                | sys::VIR_DOMAIN_PAUSED_FROM_SNAPSHOT
                | sys::VIR_DOMAIN_PAUSED_API_ERROR => StopCause::Suspended,
                sys::VIR_DOMAIN_PAUSED_IOERROR => StopCause::DiskError,
                sys::VIR_DOMAIN_PAUSED_CRASHED => StopCause::Panicked,
                sys::VIR_DOMAIN_PAUSED_MIGRATION
                | sys::VIR_DOMAIN_PAUSED_POSTCOPY
                | sys::VIR_DOMAIN_PAUSED_POSTCOPY_FAILED => StopCause::Migrating,
                // It is being saved, dumped, snapshotted, started or shut down.
                _ => StopCause::Busy,
            };
            (Power::Paused, Some(cause))
        }
        sys::VIR_DOMAIN_CRASHED => (Power::Paused, Some(StopCause::Panicked)),
        sys::VIR_DOMAIN_PMSUSPENDED => (Power::Paused, Some(StopCause::Asleep)),
        // It is shutting down, or is in a state that QEMU's domains do not have.
        _ => (Power::Paused, Some(StopCause::Busy)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_is_in_transit_or_newer_than_this_code_is_started() {
        let remedy = |state, reason| power_and_cause(RawState { state, reason }).1.unwrap().remedy();
        for reason in [
            sys::VIR_DOMAIN_PAUSED_MIGRATION,
            sys::VIR_DOMAIN_PAUSED_POSTCOPY,
            sys::VIR_DOMAIN_PAUSED_POSTCOPY_FAILED,
            sys::VIR_DOMAIN_PAUSED_SAVE,
            sys::VIR_DOMAIN_PAUSED_DUMP,
            sys::VIR_DOMAIN_PAUSED_SNAPSHOT,
            sys::VIR_DOMAIN_PAUSED_STARTING_UP,
            sys::VIR_DOMAIN_PAUSED_SHUTTING_DOWN,
            99,
        ] {
            assert_eq!(remedy(sys::VIR_DOMAIN_PAUSED, reason), None, "paused for {reason}");
        }
        for reason in [sys::VIR_DOMAIN_SHUTOFF_MIGRATED, sys::VIR_DOMAIN_SHUTOFF_SAVED, 99] {
            assert_eq!(remedy(sys::VIR_DOMAIN_SHUTOFF, reason), None, "off for {reason}");
        }
        assert_eq!(remedy(99, 0), None);
    }
}
