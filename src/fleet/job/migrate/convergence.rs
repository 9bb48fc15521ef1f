//! Whether a live migration is getting anywhere.

use std::time::{Duration, Instant};

use super::ops::Report;
use crate::hypervisor::Outgoing;
use crate::model::Bytes;

const LONGEST_STALL: Duration = Duration::from_secs(120);
/// QEMU keeps a guest from running for at most this much of its time, in percent.
const FULL_THROTTLE: u64 = 99;
/// A guest hardly runs at full throttle, so it is given only a few more passes over its memory.
const PASSES_AT_FULL_THROTTLE: u64 = 3;
const LEAST_TIME_AT_FULL_THROTTLE: Duration = Duration::from_secs(10);
/// The pause that is tried for first is shorter than a heartbeat of etcd.
const SHORT_PAUSE: Duration = Duration::from_millis(30);
const PASSES_FOR_A_SHORT_PAUSE: u64 = 5;
/// This is QEMU's own limit.
const USUAL_PAUSE: Duration = Duration::from_millis(300);

/// Follows the figures of one migration.
pub(super) struct Convergence {
    sent: u64,
    last_sent_at: Instant,
    /// The pass in which the throttle became full, and when that was.
    full_throttle: Option<(u64, Instant)>,
}

impl Convergence {
    pub(super) fn new(now: Instant) -> Self {
        Self { sent: 0, last_sent_at: now, full_throttle: None }
    }

    /// Takes the newest figures, and returns whether more was sent. The error says why to give up.
    pub(super) fn judge(&mut self, figures: &Outgoing, now: Instant) -> Result<bool, &'static str> {
        let sent = figures.disk_sent + figures.memory_sent;
        let has_moved = sent != self.sent;
        if has_moved {
            self.sent = sent;
            self.last_sent_at = now;
        } else if now - self.last_sent_at >= LONGEST_STALL {
            return Err(
                "nothing was sent for 2 minutes; check that the hosts reach each other on ports 49152 to 49215",
            );
        }
        if figures.throttle >= FULL_THROTTLE {
            let (first_pass, since) = *self.full_throttle.get_or_insert((figures.passes, now));
            if figures.passes >= first_pass + PASSES_AT_FULL_THROTTLE && now - since >= LEAST_TIME_AT_FULL_THROTTLE {
                return Err("the guest writes its memory faster than that can be sent, even when it is slowed down");
            }
        }
        Ok(has_moved)
    }
}

/// Returns how long the guest's pause may be. A guest is not slowed down for the sake of a short one.
pub(super) fn pause_limit(figures: &Outgoing) -> Option<Duration> {
    // Only now has libvirt noted the limit that it puts back after a failure.
    if figures.disk_sent + figures.memory_sent == 0 {
        return None;
    }
    let is_converging = figures.passes <= PASSES_FOR_A_SHORT_PAUSE && figures.throttle == 0;
    Some(if is_converging { SHORT_PAUSE } else { USUAL_PAUSE })
}

/// The disks go first, and libvirt gives no figure for the memory until then.
pub(super) fn report_on(figures: &Outgoing, memory: Bytes) -> Report {
    let memory_done = figures.memory_total.saturating_sub(figures.memory_left);
    let report = Report::of(figures.disk_sent + memory_done, figures.disk_total + memory.0);
    Report { is_throttled: figures.throttle > 0, ..report }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns after how many seconds a migration with these figures is given up.
    fn given_up_after(figures_at: impl Fn(u64) -> Outgoing) -> Option<u64> {
        let began = Instant::now();
        let mut convergence = Convergence::new(began);
        (1..10_000)
            .find(|second| convergence.judge(&figures_at(*second), began + Duration::from_secs(*second)).is_err())
    }

    #[test]
    fn only_a_stall_or_a_full_throttle_that_does_not_help_ends_a_migration() {
        let sending =
            |second, passes, throttle| Outgoing { memory_sent: second, passes, throttle, ..Outgoing::default() };
        assert_eq!(given_up_after(|second| sending(second, second / 100, 80)), None);
        assert_eq!(given_up_after(|second| sending(second.min(30), 1, 0)), Some(150));
        assert_eq!(given_up_after(|second| sending(second, second / 100, 99)), Some(300));
        assert_eq!(given_up_after(|second| sending(second, second * 50, 99)), Some(11));
    }

    #[test]
    fn a_short_pause_is_given_up_for_a_guest_that_is_too_busy_for_it() {
        let limit = |passes, throttle| {
            pause_limit(&Outgoing { passes, throttle, disk_sent: 1, ..Outgoing::default() }).unwrap().as_millis()
        };
        assert_eq!(pause_limit(&Outgoing::default()), None);
        assert_eq!([limit(0, 0), limit(5, 0), limit(6, 0), limit(3, 20)], [30, 30, 300, 300]);
    }

    #[test]
    fn the_end_of_the_disks_is_not_the_end() {
        let disks_done = Outgoing { disk_total: 3 << 30, disk_sent: 3 << 30, ..Outgoing::default() };
        assert_eq!(report_on(&disks_done, Bytes::gib(1)).percent, 75);
        assert_eq!(report_on(&Outgoing { memory_total: 1 << 30, ..disks_done }, Bytes::gib(1)).percent, 99);
    }
}
