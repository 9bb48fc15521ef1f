//! The Events that tell of a job's end.

use crate::controllers::events::Note;
use crate::lifecycle::{Job, Outcome, Progress, Task};

/// `progress` is as it was before the job ended, so that a failure which repeats is told of once.
pub(super) fn notes_on(job: &Job, outcome: &Outcome, progress: &Progress) -> Vec<Note> {
    match outcome {
        Outcome::Failed { cause, .. } if progress.failures.host_cause(job.task) != Some(cause) => {
            vec![Note::warning("StepFailed", cause)]
        }
        Outcome::Done => step_note(job.task).into_iter().collect(),
        Outcome::Removed { kept } if kept.is_empty() => {
            vec![Note::normal("Removed", format!("removed the domain and its volumes from {}", job.host))]
        }
        // The other domain's name is not the tenant's to see.
        Outcome::Removed { kept } => {
            for (volume, user) in kept {
                tracing::warn!(host = job.host, volume, user, "kept a volume that another domain uses");
            }
            let volumes = kept.keys().cloned().collect::<Vec<_>>().join(", ");
            vec![
                Note::normal(
                    "Removed",
                    format!("removed the domain from {}, and the volumes that no other uses", job.host),
                ),
                Note::warning("VolumesKept", format!("another domain uses {volumes}")),
            ]
        }
        _ => Vec::new(),
    }
}

fn step_note(task: Task) -> Option<Note> {
    Some(match task {
        Task::Create => Note::normal("Created", "made the volumes and the domain"),
        Task::Start => Note::normal("Started", "started the domain"),
        Task::Adopt | Task::AdoptMoved => Note::normal("Adopted", "took the domain over for this management cluster"),
        Task::Repair => Note::normal("Repaired", "restored the domain's definition"),
        Task::DisableAutostart => {
            Note::normal("AutostartDisabled", "turned autostart off for the domain that a migration left behind")
        }
        Task::ShutDown => Note::normal("ShutdownRequested", "asked the guest to shut down for its host's maintenance"),
        Task::PowerOff => Note::warning("PoweredOff", "cut the power of a guest that did not shut down"),
        Task::ForceStop => Note::warning("PoweredOff", "cut the power of a guest whose QEMU does not answer"),
        Task::Scrub => Note::normal("Scrubbed", "overwrote the bootstrap data on the host"),
        Task::TearDown | Task::RemoveMoved | Task::RemoveStale | Task::WatchBoot | Task::FindAddresses => return None,
    })
}
