//! `usage`: what each namespace takes of the fleet, against its quotas.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use csv::{QuoteStyle, WriterBuilder};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use super::management::Management;
use super::output::{Format, Report, cell, gauge, size, table};
use super::snapshot::Snapshot;
use super::trial::Trial;
use crate::api::Object;
use crate::model::Key;
use crate::placement::{Tally, lowest_limit};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Add a column with this label or annotation of each namespace, such as a cost centre; may be repeated
    #[arg(long, value_name = "KEY")]
    show: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    namespace: String,
    /// By the names that a LibvirtQuota uses. Memory and storage are in bytes.
    used: BTreeMap<String, u64>,
    /// Only the resources that have a limit are here.
    limits: BTreeMap<String, u64>,
    /// The values of `--show`.
    metadata: BTreeMap<String, String>,
}

pub(super) async fn run(management: &Management, options: &Options, format: Format) -> Result<Report> {
    management.check_namespace().await?;
    let mut snapshot = Snapshot::take_for_caller(management).await?;
    if snapshot.is_tenants && !options.show.is_empty() {
        let namespace: Namespace = management.get(&Key::global(&management.namespace)).await?;
        snapshot.namespaces.insert(namespace.key(), namespace.into());
    }
    let trial = Trial::new(&snapshot);
    let mut rows = Vec::new();
    for namespace in namespaces(&snapshot) {
        if management.is_asked_about(namespace) {
            rows.push(row(&snapshot, namespace, &trial.tally(namespace), &options.show));
        }
    }
    let text = if format == Format::Csv { csv(&rows, &options.show)? } else { render(&rows, &options.show) };
    Ok(Report::new(text, json!({"namespaces": rows})))
}

/// Returns the namespaces that have a machine, a volume, a quota, or a VM that has outlived its machine.
fn namespaces(snapshot: &Snapshot) -> BTreeSet<&String> {
    let mut names: BTreeSet<_> = snapshot
        .machines
        .keys()
        .chain(snapshot.volumes.keys())
        .chain(snapshot.quotas.keys())
        .map(|key| &key.namespace)
        .collect();
    for placement in snapshot.hosts.values().filter_map(|host| host.status.as_ref()?.placement.as_ref()) {
        names.extend(placement.unbound.keys());
    }
    names
}

fn row(snapshot: &Snapshot, namespace: &str, tally: &Tally, shown: &[String]) -> Row {
    let quotas: Vec<_> = snapshot.quotas.values().filter(|quota| quota.key().namespace == namespace).cloned().collect();
    let limited = quotas.iter().flat_map(|quota| quota.spec.hard.keys()).map(String::as_str);
    let mut row = Row {
        namespace: namespace.to_owned(),
        used: BTreeMap::new(),
        limits: BTreeMap::new(),
        metadata: BTreeMap::new(),
    };
    for resource in Tally::BASIC_RESOURCES.into_iter().chain(tally.resources()).chain(limited) {
        row.used.insert(resource.to_owned(), tally.get(resource));
        if let Some(limit) = lowest_limit(&quotas, resource) {
            row.limits.insert(resource.to_owned(), limit);
        }
    }
    let object = snapshot.namespaces.get(&Key::global(namespace));
    for key in shown {
        let value = object.and_then(|object| object.labels().get(key).or(object.annotations().get(key)));
        row.metadata.insert(key.clone(), value.cloned().unwrap_or_default());
    }
    row
}

fn render(rows: &[Row], shown: &[String]) -> String {
    if rows.is_empty() {
        return "No namespace has a machine or a quota.".to_owned();
    }
    let mut header = vec!["NAMESPACE\tMACHINES\tVCPUS\tMEMORY\tSTORAGE".to_owned()];
    header.extend(shown.iter().map(|key| cell(&key.to_uppercase())));
    let line = |row: &Row| {
        let mut cells = vec![row.namespace.clone()];
        cells.extend(Tally::BASIC_RESOURCES.map(|resource| against_limit(row, resource)));
        cells.extend(shown.iter().map(|key| cell(&row.metadata[key])));
        cells.join("\t")
    };
    table(&header.join("\t"), rows.iter().map(line))
}

fn against_limit(row: &Row, resource: &str) -> String {
    let show: fn(u64) -> String =
        if matches!(resource, "memory" | "storage") { size } else { |count| count.to_string() };
    let used = row.used[resource];
    match row.limits.get(resource) {
        Some(0) => format!("{}/0", show(used)),
        Some(limit) => gauge(used, *limit, show),
        None => show(used),
    }
}

fn csv(rows: &[Row], shown: &[String]) -> Result<String> {
    const HEADER: &str = "namespace machines machines_limit vcpus vcpus_limit memory_bytes memory_limit_bytes storage_bytes storage_limit_bytes";
    // Without its quotes, a namespace such as 1e3 would be read as a number.
    let mut writer = WriterBuilder::new().quote_style(QuoteStyle::Always).from_writer(Vec::new());
    writer.write_record(HEADER.split(' ').chain(shown.iter().map(String::as_str)).map(as_text))?;
    for row in rows {
        let mut fields = vec![as_text(&row.namespace)];
        for resource in Tally::BASIC_RESOURCES {
            fields.push(row.used[resource].to_string());
            fields.push(row.limits.get(resource).map(u64::to_string).unwrap_or_default());
        }
        fields.extend(shown.iter().map(|key| as_text(&row.metadata[key])));
        writer.write_record(fields)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet runs a cell that begins as a formula does, unless an apostrophe comes first.
fn as_text(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_users_stays_text_in_the_csv() {
        let shown = ["owner".to_owned()];
        for (value, wanted) in [
            ("Ops, \"north\"\nand south", "Ops, \"north\"\nand south"),
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-2", "'-2"),
            ("\t+x", "'\t+x"),
        ] {
            let mut row = row(&Snapshot::default(), "1e3", &Tally::default(), &shown);
            row.metadata.insert("owner".to_owned(), value.to_owned());
            let text = csv(&[row], &shown).unwrap();
            assert!(text.contains("\n\"1e3\","), "{text}");
            let records: Vec<_> = ::csv::Reader::from_reader(text.as_bytes()).into_records().flatten().collect();
            assert_eq!((records.len(), &records[0][9]), (1, wanted));
        }
    }
}
