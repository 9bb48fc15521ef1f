//! What each task does on a host.

use std::collections::BTreeMap;

use crate::api::{Binding, Migrated};
use crate::fleet::Lane;
use crate::fleet::job::{Belongings, Eraser, IfMigrated, JobError, JobResult, VmOps};
use crate::guest;
use crate::lifecycle::{ConsoleSample, Observed, Outcome, Task};
use crate::model::{Inventory, VmId, VolumeRole};

/// What a job does to its VM.
pub(super) type Work = Box<dyn FnOnce(&VmOps<'_>) -> JobResult<Outcome> + Send>;

const ERASERS: [(VolumeRole<'static>, Eraser); 2] = [
    (VolumeRole::Seed, guest::scrub_seed),
    (VolumeRole::Ignition, |config| Some((0, guest::scrub_ignition(config.len())))),
];

const CONSOLE_PIECE: u64 = 256 << 10;

/// Wraps work that has no result but its success.
pub(super) fn done(job: impl FnOnce(&VmOps<'_>) -> JobResult + Send + 'static) -> Work {
    Box::new(|ops| job(ops).map(|()| Outcome::Done))
}

fn removal(job: impl FnOnce(&VmOps<'_>) -> JobResult<BTreeMap<String, String>> + Send + 'static) -> Work {
    Box::new(|ops| job(ops).map(|kept| Outcome::Removed { kept }))
}

pub(super) fn outcome_of(result: JobResult<Outcome>) -> Outcome {
    match result {
        Ok(outcome) => outcome,
        Err(JobError::Withdrawn) => Outcome::Withdrawn,
        Err(error) => Outcome::Failed { cause: error.to_string(), leaves_doubt: error.leaves_doubt() },
    }
}

/// Names the LibvirtHost that `task` runs on.
pub(super) fn host_for<'a>(task: Task, seen: &Observed<'a>) -> Option<&'a str> {
    match task {
        Task::RemoveMoved => seen.elsewhere.current().map(|sighting| &*sighting.host),
        Task::RemoveStale => seen.elsewhere.stale().map(|sighting| &*sighting.host),
        Task::AdoptMoved => seen.elsewhere.adoptable().map(|sighting| &*sighting.host),
        _ => seen.machine.host(),
    }
}

pub(super) fn lane_for(task: Task) -> Lane {
    if task.is_look() {
        Lane::Look
    } else if task.cuts_power() {
        Lane::Stop
    } else if task.waits_for_qemu() {
        Lane::Power
    } else {
        Lane::Storage
    }
}

/// Gives `None` for a creation, whose work needs the bootstrap data. `inventory` is that of the host that it runs on.
pub(super) fn work_for(
    task: Task,
    seen: &Observed<'_>,
    vm: &VmId,
    binding: &Binding,
    inventory: &Inventory,
) -> Option<Work> {
    let spec = &seen.machine.spec;
    let mut belongings = Belongings {
        // A binding written by hand names no pools.
        bound_pools: binding.resolved.as_ref().map(|resolved| resolved.pools()).unwrap_or_default(),
        data_disks: spec.data_disks.iter().map(|disk| disk.name.clone()).collect(),
        ..Belongings::on(inventory)
    };
    if matches!(task, Task::RemoveMoved | Task::RemoveStale) {
        belongings.bound_pools.clear();
    }
    let macs: Vec<_> = spec.interfaces().iter().map(|interface| vm.mac(&interface.name)).collect();
    let size = binding.resolved.as_ref().map(|resolved| resolved.shape());
    let is_gone = seen.machine.migrated() == Some(Migrated::Gone);
    let if_migrated = if is_gone { IfMigrated::Remove } else { IfMigrated::Refuse };
    Some(match task {
        Task::Create => return None,
        Task::Start => done(move |ops| ops.start(size)),
        Task::Repair => done(move |ops| ops.repair(size)),
        Task::DisableAutostart => done(|ops| ops.disable_autostart()),
        Task::ShutDown => done(|ops| ops.shut_down()),
        Task::PowerOff => done(|ops| ops.power_off()),
        Task::ForceStop => done(|ops| ops.force_stop().map(|_| ())),
        Task::Adopt | Task::AdoptMoved => done(|ops| ops.adopt()),
        Task::Scrub => done(move |ops| ops.scrub(&belongings, ERASERS)),
        Task::TearDown => removal(move |ops| ops.tear_down(&belongings, if_migrated)),
        Task::RemoveMoved => removal(move |ops| ops.tear_down_moved(&belongings, IfMigrated::Refuse)),
        Task::RemoveStale => removal(move |ops| ops.tear_down_moved(&belongings, IfMigrated::Remove)),
        Task::WatchBoot => {
            let log = inventory.domains.get(&vm.uuid).and_then(|domain| domain.console_log.clone());
            sample_console(seen, log.unwrap_or_default(), macs)
        }
        Task::FindAddresses => {
            let endpoint = seen.owners.endpoint().map(|endpoint| endpoint.host).and_then(|host| host.parse().ok());
            Box::new(move |ops| ops.find_addresses(&macs, endpoint).map(Outcome::Found))
        }
    })
}

fn sample_console(seen: &Observed<'_>, log: String, macs: Vec<String>) -> Work {
    let mut reader = seen.progress.boot.reader.clone();
    let position = seen.progress.boot.position.clone();
    Box::new(move |ops| {
        let piece = ops.read_console(&log, &position, CONSOLE_PIECE)?;
        reader.read(&piece.bytes);
        Ok(Outcome::Sampled(Box::new(ConsoleSample {
            reader,
            position: piece.end,
            bytes_read: piece.bytes.len() as u64,
            has_more: piece.has_more,
            agent_has_address: ops.agent_has_address(&macs),
        })))
    })
}
