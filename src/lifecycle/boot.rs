//! What is known of a machine's first boot. It never holds up provisioning.

use super::observed::Observed;
use super::task::Task;
use crate::api::{BOOTSTRAPPED, Conditioned, Finding, Reason};
use crate::guest::ConsoleReader;
use crate::model::BootState;

pub(super) const NO_LOG: &str = "the domain has no console log, because its host could not provide one";
/// A read or two may fail while the log is being rolled over.
const FAILED_READS_TO_REPORT: usize = 3;

fn has_succeeded(seen: &Observed<'_>) -> bool {
    seen.owners.has_node() || seen.machine.condition(BOOTSTRAPPED).is_some_and(|reported| reported.status == "True")
}

/// The console is read until it gives a verdict, or the Node has joined.
pub(super) fn is_watched(seen: &Observed<'_>) -> bool {
    !has_succeeded(seen) && !seen.progress.boot.is_over()
}

/// Says whether there is no operating system to ask for an address or a shutdown.
pub(super) fn is_dead(seen: &Observed<'_>) -> bool {
    let reason = seen.machine.condition(BOOTSTRAPPED).and_then(|reported| Reason::named(&reported.reason));
    !seen.owners.has_node() && matches!(reason, Some(Reason::NoBootableDisk | Reason::KernelPanic))
}

/// Gives the `Bootstrapped` condition, or `None` to leave it as it is.
pub(super) fn finding(seen: &Observed<'_>) -> Option<Finding> {
    let succeeded = Finding::holding(Reason::Bootstrapped, "");
    if has_succeeded(seen) {
        return Some(succeeded);
    }
    if seen.domain().is_some_and(|domain| domain.console_log.is_none() && domain.unreadable.is_none()) {
        return Some(Finding::not_ready(Reason::Booting, NO_LOG));
    }
    let mut diagnosis = match seen.progress.boot.diagnosis() {
        Some(diagnosis) => diagnosis.clone(),
        None if seen.machine.condition(BOOTSTRAPPED).is_none() => ConsoleReader::default().diagnosis(None),
        None => return None,
    };
    if seen.owners.machine.as_ref().is_some_and(|owner| owner.runs_kubeadm()) {
        diagnosis = diagnosis.expecting_kubeadm();
    }
    let reason = match diagnosis.state {
        BootState::Bootstrapped => return Some(succeeded),
        BootState::Booting => Reason::Booting,
        BootState::NoBootableDisk => Reason::NoBootableDisk,
        BootState::KernelPanic => Reason::KernelPanic,
        BootState::NoAddress => Reason::NoAddress,
        BootState::CloudInitFailed => Reason::CloudInitFailed,
        BootState::IgnitionFailed => Reason::IgnitionFailed,
        BootState::KubeadmFailed => Reason::KubeadmFailed,
        BootState::DnsFailed => Reason::DNSFailed,
        BootState::ImagePullFailed => Reason::ImagePullFailed,
    };
    if reason == Reason::Booting && seen.progress.failures.count_on_host(Task::WatchBoot) >= FAILED_READS_TO_REPORT {
        return Some(Finding::not_ready(reason, "the console's log cannot be read"));
    }
    Some(Finding::not_ready(reason, diagnosis.detail))
}
