//! `doctor`: checks from the bottom up, so that a root cause is found before the faults that follow from it.

mod addresses;
mod causes;
mod clusters;
mod hosts;
mod images;
mod install;
mod machine_fixes;
mod machines;
mod migrations;
mod problem;
mod quorums;
mod render;
mod scope;
mod strays;
mod tenant;
mod volumes;
mod waits;

use anyhow::{Result, bail};
use serde_json::json;

use self::problem::Problem;
use self::render::render;
use self::scope::Scope;
use super::management::Management;
use super::output::Report;
use super::query::Unanswered;
use super::snapshot::Snapshot;
use crate::model::suggestion;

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

    fn is_healthy(&self) -> bool {
        !self.problems.iter().any(Problem::is_fault)
    }
}

pub(super) async fn run(management: &Management, options: &Options) -> Result<Report> {
    let mut findings = Findings::default();
    findings.add("install", install::kinds(management).await?);
    // Without the kinds there are no objects to look at.
    if findings.is_healthy() {
        management.check_namespace().await?;
        management.check_provider_namespace().await?;
        match Snapshot::take_for_caller(management).await {
            Ok(snapshot) => check_objects(management, &snapshot, options, &mut findings).await?,
            Err(error) if error.is::<Unanswered>() => findings.add("leader", vec![tenant::no_leader(&error)]),
            Err(error) => return Err(error),
        }
    }
    causes::group(&mut findings.problems);
    let is_healthy = findings.is_healthy();
    let json = json!({"healthy": is_healthy, "findings": findings.problems, "passed": findings.passed});
    Ok(Report { text: render(&findings.problems, &findings.passed), json, is_good: is_healthy })
}

async fn check_objects(
    management: &Management,
    snapshot: &Snapshot,
    options: &Options,
    findings: &mut Findings,
) -> Result<()> {
    let cluster = options.cluster.as_deref().map(|name| management.key(name));
    if let Some(key) = cluster.as_ref().filter(|key| !snapshot.capi_clusters.contains_key(key)) {
        let known = snapshot.capi_clusters.keys().map(ToString::to_string).collect::<Vec<_>>();
        bail!("there is no Cluster {key}; {}", suggestion(&key.to_string(), known.iter().map(String::as_str)));
    }
    let scope = Scope { snapshot, cluster, management };
    if snapshot.is_tenants {
        // The manager has just answered.
        findings.add("leader", Vec::new());
        findings.add("hosts", tenant::check_hosts(&scope));
        findings.add("images", tenant::for_an_administrator(images::check(&scope)));
    } else {
        let (rights, leader) = tokio::try_join!(install::rights(management), install::leader(management))?;
        // A manager that may not hold the Lease is no leader, so rights come first.
        findings.add("RBAC", rights);
        findings.add("leader", leader);
        findings.add("hosts", [hosts::check(&scope), strays::check(&scope)].concat());
        findings.add("images", images::check(&scope));
    }
    findings.add("clusters", clusters::check(&scope));
    if !snapshot.is_tenants {
        findings.add("migrations", migrations::check(&scope).await);
    }
    findings.add("machines", machines::check(&scope, &addresses::Claimed::read(&scope).await));
    if !snapshot.volumes.is_empty() {
        findings.add("volumes", volumes::check(&scope));
    }
    findings.add("quorums", quorums::check(&scope));
    findings.add("endpoints", clusters::check_endpoints(&scope));
    Ok(())
}
