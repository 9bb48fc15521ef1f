//! `doctor`: checks from the bottom up, so that the first fault is the root cause of those after it.

mod clusters;
mod fleet;
mod install;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::output::{BAD, DOUBTFUL, GOOD, STRONG, styled};
use super::snapshot::Snapshot;
use super::{Management, Report};
use crate::api::{Condition, ConditionExt, ImageState, LibvirtMachine, Object, counted};
use crate::model::Key;

#[derive(Default, clap::Args)]
pub struct Options {
    /// Only this Cluster, and what it depends on
    cluster: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Fault,
    Warning,
}

#[derive(Clone, Debug, Serialize)]
struct Problem {
    severity: Severity,
    subject: String,
    reason: String,
    message: String,
    fix: String,
}

impl Problem {
    fn fault(
        subject: impl Into<String>,
        reason: impl ToString,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            severity: Severity::Fault,
            subject: subject.into(),
            reason: reason.to_string(),
            message: message.into(),
            fix: fix.into(),
        }
    }

    fn of(subject: impl Into<String>, condition: &Condition, fix: impl Into<String>) -> Self {
        Self::fault(subject, &condition.reason, condition.message_without_reason(), fix)
    }

    fn warning_if(self, is_minor: bool) -> Self {
        if is_minor { Self { severity: Severity::Warning, ..self } } else { self }
    }

    fn warning(self) -> Self {
        self.warning_if(true)
    }
}

/// The part of a [`Snapshot`] that was asked about.
struct Scope<'a> {
    snapshot: &'a Snapshot,
    cluster: Option<Key>,
    management: &'a Management,
}

impl Scope<'_> {
    /// `cluster` is the one that an object in `namespace` belongs to.
    fn covers(&self, namespace: &str, cluster: Option<Key>) -> bool {
        match &self.cluster {
            Some(_) => cluster == self.cluster,
            None => self.management.only_namespace.as_deref().is_none_or(|only| only == namespace),
        }
    }

    /// Returns what the machine's LibvirtImage reports of the machine's host.
    fn image_state_for(&self, machine: &LibvirtMachine) -> Option<ImageState> {
        let host = machine.host()?;
        let image = self.snapshot.images.get(&Key::global(&machine.spec.image))?;
        let on_host = image.status.as_ref()?.hosts.iter().find(|each| each.name == host)?;
        Some(on_host.state)
    }

    fn machines(&self) -> impl Iterator<Item = &LibvirtMachine> {
        self.snapshot
            .machines
            .values()
            .filter(|machine| self.covers(&machine.key().namespace, self.snapshot.cluster_of(machine)))
            .map(|machine| &**machine)
    }
}

pub async fn run(management: &Management, options: &Options) -> Result<Report> {
    let mut checks = vec![("install", install::kinds(management).await?)];
    if checks[0].1.iter().all(|problem| problem.severity != Severity::Fault) {
        let (rights, leader, snapshot) =
            tokio::join!(install::rights(management), install::leader(management), Snapshot::take(management));
        let (snapshot, cluster) = (snapshot?, options.cluster.as_deref().map(|name| management.key(name)));
        if let Some(key) = &cluster {
            ensure!(snapshot.capi_clusters.contains_key(key), "there is no Cluster {key}");
        }
        let scope = Scope { snapshot: &snapshot, cluster, management };
        // A manager that may not hold the Lease is no leader, so rights come first.
        checks.extend([
            ("RBAC", rights?),
            ("leader", leader?),
            ("hosts", fleet::hosts(&scope)),
            ("images", fleet::images(&scope)),
        ]);
        checks.extend([
            ("clusters", clusters::infrastructure(&scope)),
            ("machines", clusters::machines(&scope)),
            ("endpoints", clusters::endpoints(&scope)),
        ]);
    }
    let passed: Vec<_> = checks.iter().filter(|(_, problems)| problems.is_empty()).map(|(name, _)| *name).collect();
    let mut problems: Vec<_> = checks.into_iter().flat_map(|(_, problems)| problems).collect();
    problems.sort_by_key(|problem| problem.severity);
    let faults = problems.iter().filter(|problem| problem.severity == Severity::Fault).count();
    let json = json!({"healthy": faults == 0, "findings": problems, "passed": passed});
    Ok(Report { is_good: faults == 0, ..Report::new(render(&problems, &passed, faults), json) })
}

fn render(problems: &[Problem], passed: &[&str], faults: usize) -> String {
    let entry = |Problem { severity, subject, reason, message, fix }: &Problem| {
        let label = if *severity == Severity::Fault { styled(BAD, "FAULT") } else { styled(DOUBTFUL, "WARNING") };
        format!(
            "{label} {}: {subject}\n  {message}\n  {} {}\n\n",
            styled(STRONG, reason),
            styled(STRONG, "fix:"),
            fix.replace('\n', "\n       ")
        )
    };
    let verdict = match faults {
        0 => styled(GOOD, "No fault was found."),
        1 => styled(BAD, "1 fault."),
        _ => styled(BAD, format!("{}. Mend the first: the others may follow from it.", counted(faults, "fault"))),
    };
    let passed = if passed.is_empty() { String::new() } else { format!("Fine: {}.\n", passed.join(", ")) };
    format!("{}{passed}{verdict}", problems.iter().map(entry).collect::<String>())
}
