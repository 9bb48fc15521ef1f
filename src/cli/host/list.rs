//! `host list`: each host's state, and how full it is.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::api::latest::{HostMode, LibvirtHost};
use crate::api::{Amounts, CLEARED, ConditionExt, Conditioned, Object};
use crate::cli::management::{Management, Target};
use crate::cli::output::{BAD, GOOD, Report, cell, gauge, size, styled, table};
use crate::placement::{Resource, is_connected, reported_amount};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    uri: String,
    zone: String,
    mode: HostMode,
    ready: bool,
    reason: String,
    message: String,
    /// Only a host that is being cleared has this.
    cleared: Option<bool>,
    machines: i64,
    /// These are `None` while the host does not answer.
    cpu: Option<Share>,
    memory: Option<Share>,
    libvirt_version: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
struct Share {
    allocated: u64,
    allocatable: u64,
}

pub(super) async fn run(target: &Target) -> Result<Report> {
    let hosts = Management::connect(target).await?.list::<LibvirtHost>().await?;
    let rows: Vec<_> = hosts.iter().map(|host| row(host)).collect();
    Ok(Report::new(render(&rows), json!({"hosts": rows})))
}

fn row(host: &LibvirtHost) -> Row {
    let status = host.status.clone().unwrap_or_default();
    let share = |resource: Resource| {
        let amount = |amounts: &Amounts| reported_amount(amounts, &resource).filter(|_| is_connected(host));
        Some(Share { allocated: amount(&status.allocated)?, allocatable: amount(&status.allocatable)? })
    };
    let ready = host.ready();
    Row {
        name: host.key().name,
        uri: host.spec.uri.clone(),
        zone: host.spec.zone().to_owned(),
        mode: host.spec.mode(),
        ready: ready.is_some_and(ConditionExt::is_true),
        reason: ready.map_or("Unknown", |ready| &ready.reason).to_owned(),
        message: ready.map_or("the manager has not reported on it", ConditionExt::message_without_reason).to_owned(),
        cleared: host.condition(CLEARED).map(ConditionExt::is_true),
        machines: status.machines,
        cpu: share(Resource::Cpu),
        memory: share(Resource::Memory),
        libvirt_version: status.libvirt_version.clone(),
    }
}

fn render(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "No LibvirtHost is registered. Add one with `capi-libvirt host add`.".to_owned();
    }
    let mut text = table("HOST\tZONE\tMODE\tSTATE\tMACHINES\tVCPUS\tMEMORY\tLIBVIRT", rows.iter().map(line));
    for row in rows.iter().filter(|row| !row.message.is_empty()) {
        text += &format!("\n{}: {}", row.name, cell(&row.message));
    }
    text
}

fn line(row: &Row) -> String {
    let Row { name, zone, mode, machines, .. } = row;
    let clearance = match row.cleared {
        Some(true) => ", clear",
        Some(false) => ", not clear",
        None => "",
    };
    let state = styled(if row.ready { GOOD } else { BAD }, &row.reason);
    let show = |share: Option<Share>, as_text| {
        share.map_or("-".to_owned(), |share| gauge(share.allocated, share.allocatable, as_text))
    };
    let cpu = show(row.cpu, |count| count.to_string());
    let memory = show(row.memory, size);
    let version = row.libvirt_version.as_deref().unwrap_or("-");
    format!("{name}\t{zone}\t{mode:?}{clearance}\t{state}\t{machines}\t{cpu}\t{memory}\t{version}")
}
