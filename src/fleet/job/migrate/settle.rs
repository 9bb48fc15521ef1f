//! Finds out which host has the VM after a copy, however that ended, and lets the guest run there.
//!
//! A source that is paused looks the same whether or not the target has begun to run. The target saves the domain's
//! definition before it starts the guest, so a definition there is what decides.

use std::time::Duration;

use super::ops::MigrationOps;
use crate::fleet::job::error::{JobResult, refused, unless_refused};
use crate::fleet::job::ops::VmOps;
use crate::hypervisor::{DomainCommand, HostError};
use crate::model::{Domain, Power, StopCause};
use crate::safeguard::Safeguard;

const ABORTING: &str = "cancelling the migration on the source";

/// What the hosts cannot tell.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub is_cold: bool,
    /// The domain was set to start with its host.
    pub autostart: bool,
    /// A domain that is still coming in has had its time to arrive, or to go by itself.
    pub may_stop_incoming: bool,
    /// Someone has said that the host is dead, so it is not waited for.
    pub is_source_lost: bool,
    pub is_target_lost: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Settled {
    OnTarget {
        downtime: Option<Duration>,
    },
    OnSource,
    /// Someone has removed the domain, so no file may be removed.
    Nowhere,
    /// The target still has a domain that is coming in.
    Incoming,
    /// This is what has to end first.
    Undecided(&'static str),
}

/// What one host says of the VM.
enum Seen {
    Silent,
    Absent,
    Present(Box<Domain>),
}

impl Seen {
    fn on(ops: &VmOps<'_>) -> JobResult<Self> {
        match ops.own_domain() {
            Ok(Some(domain)) => Ok(Self::Present(Box::new(domain))),
            Ok(None) => Ok(Self::Absent),
            Err(error) if error.leaves_doubt() => Ok(Self::Silent),
            Err(error) => Err(error),
        }
    }

    fn domain(&self) -> Option<&Domain> {
        match self {
            Self::Present(domain) => Some(domain),
            Self::Silent | Self::Absent => None,
        }
    }

    fn runs(&self) -> bool {
        self.domain().is_some_and(|domain| domain.state.power == Power::Running)
    }

    fn was_not_migrated(&self) -> bool {
        self.domain().is_some() && !self.has_cause(StopCause::Migrated)
    }

    fn has_cause(&self, cause: StopCause) -> bool {
        self.domain().is_some_and(|domain| domain.cause == Some(cause))
    }
}

impl MigrationOps<'_> {
    /// It may be repeated, by any manager, and then comes to the same answer.
    pub fn settle(&self, terms: Terms) -> JobResult<Settled> {
        if terms.is_cold {
            return self.settle_cold();
        }
        // This comes first, or the copy could complete between the looks at the two hosts.
        if self.abort_on_source()? {
            return Ok(Settled::Undecided("the source is still ending the migration"));
        }
        let target = Seen::on(&self.target)?;
        let source = Seen::on(&self.source)?;
        let source_must_answer = matches!(source, Seen::Silent) && !terms.is_source_lost;
        match &target {
            Seen::Present(_) if source.runs() && target.runs() => {
                Ok(Settled::Undecided("the VM runs on both hosts; stop the one that is out of date"))
            }
            Seen::Present(domain) if !domain.state.persistent && !target.runs() => self.stop_incoming(terms),
            // A target that fails in its last step keeps the definition, and has the source resume.
            Seen::Present(_) if source.runs() && Safeguard::RunningSourceWins.is_on() => self.stay(&source, terms),
            // The source may have lost its power since then.
            Seen::Present(_)
                if target.has_cause(StopCause::FailedToStart)
                    && source.was_not_migrated()
                    && Safeguard::RunningSourceWins.is_on() =>
            {
                self.stay(&source, terms)
            }
            Seen::Present(_) if source_must_answer && !target.runs() && Safeguard::RunningSourceWins.is_on() => {
                Ok(Settled::Undecided("the VM does not run on the target, and the source does not answer"))
            }
            Seen::Present(_) if Safeguard::DefinedTargetWins.is_off() && !target.runs() => self.stay(&source, terms),
            Seen::Present(domain) => self.arrive(domain, terms),
            _ if source.has_cause(StopCause::Migrated) => Ok(Settled::OnTarget { downtime: None }),
            _ if source.runs() => self.stay(&source, terms),
            Seen::Silent if !terms.is_target_lost && Safeguard::SilentTargetKeepsSourcePaused.is_on() => {
                Ok(Settled::Undecided(
                    "the target does not answer and may run the VM, so the source is not resumed; if the target is off, mark it Lost",
                ))
            }
            _ if source_must_answer => {
                Ok(Settled::Undecided("the source does not answer, and its guest may be paused"))
            }
            _ if matches!(source, Seen::Absent) => Ok(Settled::Nowhere),
            _ => self.stay(&source, terms),
        }
    }

    /// The guest has not run on the target, so the source's copy is good until the binding changes.
    fn settle_cold(&self) -> JobResult<Settled> {
        let is_started = Seen::on(&self.target)?.domain().is_some_and(|domain| domain.state.power != Power::Off);
        let source = Seen::on(&self.source)?;
        Ok(match source {
            Seen::Present(domain) if is_started && domain.state.power == Power::Off => {
                Settled::OnTarget { downtime: None }
            }
            Seen::Absent => Settled::Nowhere,
            _ => Settled::OnSource,
        })
    }

    /// Returns whether the source is still at work on the migration.
    fn abort_on_source(&self) -> JobResult<bool> {
        let uuid = self.source.claimant.id.uuid;
        let is_working = || match self.source.read(ABORTING, |host| host.outgoing(uuid)) {
            Err(error) if error.leaves_doubt() => Ok(false),
            other => other.map(|figures| figures.is_some()),
        };
        if Safeguard::SourceEndsItsJobFirst.is_off() || !is_working()? {
            return Ok(false);
        }
        // It is refused if the copy has just ended.
        unless_refused(self.source.command(ABORTING, &DomainCommand::AbortMigration))?;
        is_working()
    }

    /// The request that completes the migration may still be on its way, and the next look shows whether it came.
    fn stop_incoming(&self, terms: Terms) -> JobResult<Settled> {
        if terms.may_stop_incoming {
            unless_refused(self.target.command("stopping the incoming domain", &DomainCommand::Destroy))?;
        }
        Ok(Settled::Incoming)
    }

    fn stay(&self, source: &Seen, terms: Terms) -> JobResult<Settled> {
        if let Some(domain) = source.domain() {
            put_in_service(&self.source, domain, terms.autostart)?;
        }
        Ok(Settled::OnSource)
    }

    fn arrive(&self, domain: &Domain, terms: Terms) -> JobResult<Settled> {
        put_in_service(&self.target, domain, terms.autostart)?;
        let uuid = self.target.claimant.id.uuid;
        let downtime =
            self.target.read("reading the downtime", |host| HostError::or_default(host.last_downtime(uuid)))?;
        Ok(Settled::OnTarget { downtime })
    }

    /// Takes over a VM that an administrator has migrated, if it still is as that left it.
    pub fn follow(&self, autostart: bool) -> JobResult {
        const STEP: &str = "following the VM";
        let domain = self.target.existing_domain()?;
        let left = self.source.own_domain()?;
        if domain.state.power != Power::Running || left.as_ref().is_some_and(|left| left.state.power != Power::Off) {
            return refused(STEP, "it has moved again, or has stopped");
        }
        if let Some(left) = &left {
            self.source.set_autostart(left, false)?;
        }
        self.target.discover_log()?;
        put_in_service(&self.target, &domain, autostart)
    }
}

fn put_in_service(ops: &VmOps<'_>, domain: &Domain, autostart: bool) -> JobResult {
    if domain.cause == Some(StopCause::Migrating) {
        ops.command("resuming the domain", &DomainCommand::Resume)?;
    }
    if !domain.state.persistent {
        ops.command("defining the domain", &DomainCommand::Persist)?;
    }
    if autostart {
        ops.set_autostart(domain, true)?;
    }
    Ok(())
}
