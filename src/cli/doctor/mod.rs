//! `doctor`: checks from the bottom up, so that the first fault is the root cause of those after it.

mod clusters;
mod hosts;
mod images;
mod install;
mod machines;
mod migrations;
mod problem;
mod scope;
mod waits;

use anyhow::{Result, ensure};
use serde_json::json;

use self::problem::{Problem, Severity};
use self::scope::Scope;
use super::management::Management;
use super::output::{BAD, DOUBTFUL, GOOD, Report, STRONG, styled};
use super::snapshot::Snapshot;
use crate::api::counted;

#[derive(Default, clap::Args)]
pub(crate) struct Options {
    /// Only this Cluster, and what it depends on
    cluster: Option<String>,
}

/// What the checks so far have found.
#[derive(Default)]
struct Findings {
    problems: Vec<Problem>,
    /// The names of the checks that found nothing.
    passed: Vec<&'static str>,
}

impl Findings {
    fn add(&mut self, check: &'static str, problems: Vec<Problem>) {
        if problems.is_empty() {
            self.passed.push(check);
        }
        self.problems.extend(problems);
    }

    fn faults(&self) -> usize {
        self.problems.iter().filter(|problem| problem.is_fault()).count()
    }
}

pub(super) async fn run(management: &Management, options: &Options) -> Result<Report> {
    let mut findings = Findings::default();
    findings.add("install", install::kinds(management).await?);
    // Without the kinds there are no objects to look at.
    if findings.faults() == 0 {
        check_objects(management, options, &mut findings).await?;
    }
    findings.problems.sort_by_key(|problem| problem.severity);
    let is_healthy = findings.faults() == 0;
    let json = json!({"healthy": is_healthy, "findings": findings.problems, "passed": findings.passed});
    Ok(Report { text: render(&findings), json, is_good: is_healthy })
}

async fn check_objects(management: &Management, options: &Options, findings: &mut Findings) -> Result<()> {
    let (rights, leader, snapshot) =
        tokio::join!(install::rights(management), install::leader(management), Snapshot::take(management));
    let snapshot = snapshot?;
    let cluster = options.cluster.as_deref().map(|name| management.key(name));
    if let Some(key) = &cluster {
        ensure!(snapshot.capi_clusters.contains_key(key), "there is no Cluster {key}");
    }
    let scope = Scope { snapshot: &snapshot, cluster, management };
    // A manager that may not hold the Lease is no leader, so rights come first.
    findings.add("RBAC", rights?);
    findings.add("leader", leader?);
    findings.add("hosts", hosts::check(&scope));
    findings.add("images", images::check(&scope));
    findings.add("clusters", clusters::check(&scope));
    findings.add("migrations", migrations::check(&scope).await);
    findings.add("machines", machines::check(&scope));
    findings.add("endpoints", clusters::check_endpoints(&scope));
    Ok(())
}

fn render(findings: &Findings) -> String {
    let mut text: String = findings.problems.iter().map(render_problem).collect();
    if !findings.passed.is_empty() {
        text += &format!("Fine: {}.\n", findings.passed.join(", "));
    }
    let verdict = match findings.faults() {
        0 => styled(GOOD, "No fault was found."),
        1 => styled(BAD, "1 fault."),
        faults => styled(BAD, format!("{}. Mend the first: the others may follow from it.", counted(faults, "fault"))),
    };
    text + &verdict
}

fn render_problem(problem: &Problem) -> String {
    let Problem { severity, subject, reason, message, fix } = problem;
    let label = match severity {
        Severity::Fault => styled(BAD, "FAULT"),
        Severity::Warning => styled(DOUBTFUL, "WARNING"),
    };
    let reason = styled(STRONG, reason);
    let fix = format!("{} {}", styled(STRONG, "fix:"), fix.replace('\n', "\n       "));
    format!("{label} {reason}: {subject}\n  {message}\n  {fix}\n\n")
}
