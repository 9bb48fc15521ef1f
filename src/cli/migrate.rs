//! `migrate`: moves one machine to another host.

use std::time::Duration;

use anyhow::Result;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

use super::management::{Management, request};
use super::output::{Progress, Report, parse_duration};
use crate::api::latest::{LibvirtHost, LibvirtMachine};
use crate::api::{
    ConditionExt, Conditioned, LibvirtMigration, LibvirtMigrationSpec, MADE_FOR_LABEL, MigrationMethod, MigrationPhase,
    Object,
};
use crate::model::{Key, shorten};

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The LibvirtMachine
    machine: String,
    /// The LibvirtHost to move it to [default: the manager picks one]
    #[arg(long, value_name = "HOST")]
    to: Option<String>,
    /// Drain its Node, shut it down, copy it and start it again
    #[arg(long)]
    cold: bool,
    /// Show the progress, and return only when it has ended. Exits 1 if it failed
    #[arg(long)]
    wait: bool,
    /// How long to wait. The migration goes on after that
    #[arg(long, default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
}

pub(super) async fn run(management: &Management, options: &Options) -> Result<Report> {
    let machine = management.key(&options.machine);
    // These give plainer errors for a wrong name than a failed migration would.
    management.get::<LibvirtMachine>(&machine).await?;
    if let Some(host) = &options.to {
        management.get::<LibvirtHost>(&Key::global(host)).await?;
    }
    let method = if options.cold { MigrationMethod::Cold } else { MigrationMethod::Live };
    let mut migration =
        create(management, LibvirtMigrationSpec::new(machine, options.to.clone(), method), None).await?;
    if options.wait {
        migration = wait_for(management, &migration.key(), options.timeout).await?;
    }
    let report = report(&migration);
    Ok(Report { is_good: !options.wait || has_succeeded(&migration), ..report })
}

/// The manager removes one that was `made_for` some purpose a day after its end.
pub(super) async fn create(
    management: &Management,
    spec: LibvirtMigrationSpec,
    made_for: Option<&str>,
) -> Result<LibvirtMigration> {
    let mut migration = LibvirtMigration::new("", spec);
    migration.metadata.labels = made_for.map(|purpose| [(MADE_FOR_LABEL.to_owned(), purpose.to_owned())].into());
    migration.metadata.name = None;
    migration.metadata.generate_name = Some(format!("{}-", shorten(&migration.spec.machine.name, 50)));
    let migrations = Api::<LibvirtMigration>::all(management.client.clone());
    request("making the LibvirtMigration", migrations.create(&PostParams::default(), &migration)).await
}

/// Returns the migration once it has ended, or the `timeout` has passed.
pub(super) async fn wait_for(management: &Management, key: &Key, timeout: Duration) -> Result<LibvirtMigration> {
    let mut progress = Progress::start(timeout);
    loop {
        let migration: Result<LibvirtMigration> = management.get(key).await;
        progress.clear();
        let migration = migration?;
        let has_ended = matches!(phase(&migration), MigrationPhase::Succeeded | MigrationPhase::Failed);
        if has_ended || progress.is_out_of_time() {
            return Ok(migration);
        }
        match migration.status.as_ref().and_then(|status| status.progress.as_ref()) {
            Some(percent) => progress.show(&format!("{percent} {}", message(&migration))),
            None => progress.show(message(&migration)),
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

fn phase(migration: &LibvirtMigration) -> MigrationPhase {
    migration.status.as_ref().and_then(|status| status.phase).unwrap_or(MigrationPhase::Pending)
}

pub(super) fn has_succeeded(migration: &LibvirtMigration) -> bool {
    phase(migration) == MigrationPhase::Succeeded
}

pub(super) fn message(migration: &LibvirtMigration) -> &str {
    migration.ready().map_or("the manager has not reported on it yet", ConditionExt::message_without_reason)
}

fn report(migration: &LibvirtMigration) -> Report {
    let (name, machine) = (migration.key().name, migration.spec.machine());
    let status = migration.status.clone().unwrap_or_default();
    let (from, to) = (status.from.as_deref().unwrap_or_default(), status.to.as_deref().unwrap_or_default());
    let mut text = match phase(migration) {
        MigrationPhase::Succeeded => format!("{machine} has moved from {from} to {to}"),
        MigrationPhase::Failed => format!("{machine} has not moved"),
        _ => format!(
            "LibvirtMigration {name} moves {machine}; to see how far it is: kubectl get libvirtmigration {name}"
        ),
    };
    if let Some(downtime) = &status.downtime {
        text += &format!(", with a pause of {downtime}");
    }
    let message = migration.ready().map_or("", ConditionExt::message_without_reason);
    if !message.is_empty() {
        text += &format!(": {message}");
    }
    let json = json!({
        "migration": name,
        "machine": machine.to_string(),
        "phase": phase(migration),
        "from": status.from,
        "to": status.to,
        "downtime": status.downtime,
        "message": message,
    });
    Report::new(text, json)
}
