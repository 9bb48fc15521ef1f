//! A host's queues. Work that can be slow for one cause never waits for work that can be slow for another.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::sleep;

pub(super) const STORAGE_WORKERS: usize = 3;
/// A call that takes this long on one guest is waiting for a QEMU that hangs.
const STUCK_AFTER: Duration = Duration::from_secs(3);
/// Each such call holds one of the 20 workers that libvirtd has for all of its clients.
const MAX_STUCK: usize = 8;

/// A lane is one of a host's queues. Work goes in the lane of whatever could make it slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The work makes and deletes volumes, which a slow disk holds up.
    Storage,
    /// The work talks to a guest's QEMU, which may never answer.
    Power,
    /// The work cuts a guest's power, which also ends the calls that hang on it.
    Stop,
    /// The work asks a guest's agent, which the guest can make slow.
    Look,
    /// The work is one of the session's own short checks.
    Probe,
}

/// The lanes limit how much work of each kind runs on a host at once.
pub(super) struct Lanes {
    storage: Semaphore,
    power: Semaphore,
    stop: Semaphore,
    look: Semaphore,
    probe: Semaphore,
    /// Work in the power lane that seems to hang moves here, and leaves its place to the next.
    stuck: Semaphore,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            storage: Semaphore::new(STORAGE_WORKERS),
            power: Semaphore::new(2),
            stop: Semaphore::new(3),
            look: Semaphore::new(1),
            probe: Semaphore::new(1),
            stuck: Semaphore::new(MAX_STUCK),
        }
    }
}

impl Lanes {
    /// Begins `work` when its lane has room, first come first served.
    pub(super) async fn run<T>(&self, lane: Lane, work: impl Future<Output = T>) -> T {
        let workers = match lane {
            Lane::Storage => &self.storage,
            Lane::Power => &self.power,
            Lane::Stop => &self.stop,
            Lane::Look => &self.look,
            Lane::Probe => &self.probe,
        };
        let worker = workers.acquire().await;
        if lane != Lane::Power {
            return work.await;
        }
        let mut work = pin!(work);
        let step_aside = async {
            sleep(STUCK_AFTER).await;
            self.stuck.acquire().await
        };
        let _stuck = tokio::select! {
            output = &mut work => return output,
            permit = step_aside => permit,
        };
        drop(worker);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::Arc;

    use tokio::time::timeout;

    use super::*;

    async fn gets_its_turn(lanes: &Lanes, lane: Lane) -> bool {
        timeout(Duration::from_secs(3600), lanes.run(lane, async {})).await.is_ok()
    }

    async fn hang(lanes: &Arc<Lanes>, lane: Lane, calls: usize) {
        for _ in 0..calls {
            let lanes = lanes.clone();
            tokio::spawn(async move { lanes.run(lane, pending::<()>()).await });
        }
        tokio::task::yield_now().await;
    }

    #[tokio::test(start_paused = true)]
    async fn frozen_guests_hold_up_no_other_and_only_so_many_calls_hang() {
        let lanes = Arc::new(Lanes::default());
        hang(&lanes, Lane::Look, 30).await;
        hang(&lanes, Lane::Power, MAX_STUCK).await;
        assert!(gets_its_turn(&lanes, Lane::Power).await);
        hang(&lanes, Lane::Power, 30).await;
        assert!(!gets_its_turn(&lanes, Lane::Power).await);
        assert!(gets_its_turn(&lanes, Lane::Stop).await);
        assert!(gets_its_turn(&lanes, Lane::Storage).await);
    }
}
