//! One host's turn in a roll.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Options;
use super::marks::{Mark, Step, mode_to_restore};
use crate::api::latest::{HostMode, LibvirtHost, LibvirtMachine};
use crate::api::{
    CLEARED, ConditionExt, Conditioned, FOR_EVACUATION, FOR_ROLL, LibvirtMigration, LibvirtMigrationSpec,
    MADE_FOR_LABEL, MigrationMethod, Object,
};
use crate::cli::condition::wait_for;
use crate::cli::host::{evacuate, mode, risk};
use crate::cli::management::Management;
use crate::cli::migrate;
use crate::cli::output::{DOUBTFUL, Progress, print_stderr, styled};
use crate::cli::snapshot::Snapshot;
use crate::cli::trial::Trial;
use crate::model::Key;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The statuses that a trial reads lag a little behind the turn before.
const TRIAL_PATIENCE: Duration = Duration::from_secs(5);

/// The inner error is why the roll must not go on. The outer one is a failure to ask the cluster.
type Verdict = Result<Result<(), String>>;

pub(super) struct Turn<'a> {
    pub management: &'a Management,
    pub options: &'a Options,
    pub host: &'a str,
}

impl Turn<'_> {
    /// Takes the host from `mark` to the end of its turn.
    pub(super) async fn take(&self, mut mark: Mark) -> Verdict {
        if mark.step == Step::Waiting {
            // Someone may have changed the mode since the roll began.
            let host = self.read_host().await?;
            if host.spec.mode() != HostMode::Evacuating {
                mark.mode = mode_to_restore(&host)?;
            }
        }
        if mark.step != Step::Returning {
            if let Err(cause) = self.check_beforehand().await? {
                return Ok(Err(cause));
            }
            self.mark(Mark { step: Step::Evacuating, ..mark }).await?;
            if let Err(cause) = self.evacuate().await? {
                return Ok(Err(cause));
            }
            if let Err(cause) = self.run_command().await? {
                return Ok(Err(cause));
            }
            self.mark(Mark { step: Step::Returning, ..mark }).await?;
        }
        if let Err(cause) = self.wait_until_back().await? {
            return Ok(Err(cause));
        }
        mode::patch(self.management, self.host, mark.mode).await?;
        print_stderr(format!("{} is {:?} again", self.host, mark.mode));
        if mark.mode == HostMode::Active
            && let Err(cause) = self.restore_spread().await?
        {
            return Ok(Err(cause));
        }
        self.mark(Mark { step: Step::Done, ..mark }).await.map(Ok)
    }

    async fn mark(&self, mark: Mark) -> Result<()> {
        Mark::write(self.management, self.host, Some(mark)).await
    }

    async fn read_host(&self) -> Result<LibvirtHost> {
        self.management.get(&Key::global(self.host)).await
    }

    /// Nothing is moved unless all can be.
    async fn check_beforehand(&self) -> Verdict {
        let began = Instant::now();
        loop {
            let snapshot = Snapshot::take(self.management).await?;
            let moves = evacuate::moves(&snapshot, self.host);
            let mut causes: Vec<_> = moves
                .iter()
                .filter_map(|each| Some(format!("{} cannot move: {}", each.machine, each.cause.as_ref()?)))
                .collect();
            // An evacuation that is under way holds room which a trial would count twice.
            let is_under_way = snapshot.host(self.host).is_some_and(|host| host.spec.mode() == HostMode::Evacuating);
            if causes.is_empty() || is_under_way {
                return Ok(Ok(()));
            }
            if began.elapsed() >= TRIAL_PATIENCE {
                causes.extend(self.risks(&snapshot).map(|risk| format!("if it were shut down, {risk}")));
                return Ok(Err(causes.join("; ")));
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn risks(&self, snapshot: &Snapshot) -> impl Iterator<Item = risk::Risk> {
        risk::of_clearing(snapshot, self.host, HostMode::Maintenance).into_iter()
    }

    async fn evacuate(&self) -> Verdict {
        print_stderr(format!("evacuating {}", self.host));
        mode::patch(self.management, self.host, HostMode::Evacuating).await?;
        let cleared =
            wait_for::<LibvirtHost>(self.management, self.host, CLEARED, self.options.timeout, |_| false).await?;
        if !cleared.is_met {
            return Ok(Err(format!("it is not clear: {}", cleared.message)));
        }
        // This is the last look before the host goes down, so it takes nobody's word.
        let snapshot = Snapshot::take(self.management).await?;
        if let Some(risk) = self.risks(&snapshot).next() {
            return Ok(Err(risk.to_string()));
        }
        if snapshot.host(self.host).is_none_or(|host| host.spec.mode() != HostMode::Evacuating) {
            return Ok(Err("someone has changed its mode".to_owned()));
        }
        if !cleared.message.is_empty() {
            print_stderr(format!("{} on {}, {}", styled(DOUBTFUL, "warning:"), self.host, cleared.message));
        }
        Ok(Ok(()))
    }

    async fn run_command(&self) -> Verdict {
        let (program, arguments) = self.options.command.split_first().context("there is no command")?;
        let uri = url::Url::parse(&self.read_host().await?.spec.uri)?;
        print_stderr(format!("running {program} for {}", self.host));
        let mut command = Command::new(program);
        command.args(arguments).env("HOST", self.host);
        command.env("HOST_ADDRESS", uri.host_str().unwrap_or_default().trim_matches(['[', ']']));
        // Standard output is for the answer alone.
        command.stdout(Stdio::from(std::io::stderr()));
        Ok(match tokio::task::spawn_blocking(move || command.status()).await? {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("the command failed ({status}), and the host stays Evacuating")),
            Err(error) => Err(format!("cannot run {program} ({error}), and the host stays Evacuating")),
        })
    }

    /// A command that reboots the host returns before that goes down, so Ready has to last a while.
    async fn wait_until_back(&self) -> Verdict {
        let mut progress = Progress::start(self.options.timeout + self.options.settle);
        let mut ready_since = None;
        loop {
            let host = self.read_host().await;
            progress.clear();
            let host = host?;
            let state = match host.ready() {
                Some(ready) if ready.is_true() => {
                    if ready_since.get_or_insert_with(Instant::now).elapsed() >= self.options.settle {
                        return Ok(Ok(()));
                    }
                    "seeing whether it stays Ready"
                }
                ready => {
                    ready_since = None;
                    ready.map_or("the manager has not reported on it", |ready| &ready.message)
                }
            };
            if progress.is_out_of_time() {
                return Ok(Err(format!("it has not come back: {state}")));
            }
            progress.show(&format!("{}: {state}", self.host));
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Brings back the machines that had to join one of their own group, or a control plane would end up on two hosts.
    async fn restore_spread(&self) -> Verdict {
        let mut evacuations = self.management.list::<LibvirtMigration>().await?;
        evacuations.retain(|each| {
            let is_from_here = each.status.as_ref().is_some_and(|status| status.from.as_deref() == Some(self.host));
            is_from_here && each.label(MADE_FOR_LABEL) == Some(FOR_EVACUATION) && migrate::has_succeeded(each)
        });
        let mut snapshot = Snapshot::take(self.management).await?;
        for key in evacuations.iter().map(|each| each.spec.machine()) {
            if !snapshot.machines.get(&key).is_some_and(|machine| self.would_spread(&snapshot, machine)) {
                continue;
            }
            print_stderr(format!("moving {key} back to {}, away from others of its group", self.host));
            let spec = LibvirtMigrationSpec::new(key.clone(), Some(self.host.to_owned()), MigrationMethod::Live);
            let created = migrate::create(self.management, spec, Some(FOR_ROLL)).await?;
            let ended = migrate::wait_for(self.management, &created.key(), self.options.timeout).await?;
            if !migrate::has_succeeded(&ended) {
                return Ok(Err(format!("{key} has not moved back: {}", migrate::message(&ended))));
            }
            snapshot = Snapshot::take(self.management).await?;
        }
        Ok(Ok(()))
    }

    fn would_spread(&self, snapshot: &Snapshot, machine: &LibvirtMachine) -> bool {
        let trial = Trial::new(snapshot);
        let Some(current) = machine.host().filter(|_| !machine.is_deleting()) else { return false };
        // Where it is now, it counts itself.
        trial.rivals_on(machine, current) > trial.rivals_on(machine, self.host) + 1
            && trial.lasting_obstacle(machine, self.host).is_none()
    }
}
