//! `bundle`: one archive for a bug report. It reads no Secret, no bootstrap configuration and no console.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ApiResource, GroupVersionKind, ListParams, LogParams};
use serde_json::{Map, Value, json};

use super::doctor;
use super::management::{Management, request};
use super::output::Report;
use super::version::Versions;
use crate::api::capi::{Cluster, IpAddressClaim, Machine};
use crate::api::{GROUP, Object, counted, crd};
use crate::guest::redact::{REMOVED, without_url_secrets};

const LOG_LINES: i64 = 20_000;
const MANAGER_LABEL: &str = "app.kubernetes.io/name=capi-libvirt";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The archive to write [default: capi-libvirt-bundle-<time>.tar.gz]
    file: Option<PathBuf>,
}

/// The files of the archive, and those that could not be had.
#[derive(Default)]
struct Bundle {
    /// Each file's name and content.
    files: Vec<(String, String)>,
    /// A line for each file that is missing, with the cause.
    missing: Vec<String>,
}

impl Bundle {
    fn add(&mut self, name: &str, content: Result<String>) {
        match content {
            Ok(content) => self.files.push((name.to_owned(), content)),
            Err(error) => self.missing.push(format!("{name}: {error:#}")),
        }
    }

    async fn add_objects(&mut self, management: &Management, kind: &ApiResource, namespace: &str, params: ListParams) {
        let yaml = management.list_raw(kind, namespace, params).await.and_then(|objects| {
            let mut objects = json!(objects);
            scrub(&mut objects);
            Ok(serde_saphyr::to_string(&objects)?)
        });
        self.add(&format!("{}.yaml", kind.plural), yaml);
    }

    async fn add_logs(&mut self, management: &Management) {
        let api = Api::<Pod>::namespaced(management.client.clone(), &management.provider_namespace);
        let managers = ListParams::default().labels(MANAGER_LABEL);
        let pods = match request("listing the manager's pods", api.list(&managers)).await {
            Ok(pods) => pods,
            Err(error) => return self.add("logs", Err(error)),
        };
        for pod in pods {
            let name = pod.key().name;
            self.add(&format!("logs/{name}.log"), read_log(&api, &name, false).await);
            if has_restarted(&pod) {
                self.add(&format!("logs/{name}.previous.log"), read_log(&api, &name, true).await);
            }
        }
    }
}

pub(super) async fn run(management: &Management, options: &Options) -> Result<Report> {
    let Bundle { mut files, missing } = gather(management).await?;
    if !missing.is_empty() {
        files.push(("missing.txt".to_owned(), missing.join("\n")));
    }
    let path = match &options.file {
        Some(path) => path.clone(),
        None => format!("capi-libvirt-bundle-{}.tar.gz", Timestamp::now().strftime("%Y%m%dT%H%M%SZ")).into(),
    };
    write(&path, &files).with_context(|| path.display().to_string())?;

    let mut text = format!(
        "Wrote {}, with {}. It holds names and addresses, so read it before you share it.",
        path.display(),
        counted(files.len(), "file")
    );
    for line in &missing {
        text += &format!("\nIt lacks {line}");
    }
    Ok(Report::new(text, json!({"file": path, "missing": missing})))
}

async fn gather(management: &Management) -> Result<Bundle> {
    let mut bundle = Bundle::default();
    let versions = Versions::of(management).await?;
    bundle.add("version.json", Ok(format!("{:#}", json!(versions))));
    let diagnosis = doctor::run(management, &doctor::Options::default()).await;
    bundle.add("doctor.json", diagnosis.map(|report| format!("{:#}", report.json)));

    let mut kinds: Vec<_> = crd::all().iter().filter_map(defined_kind).collect();
    // A query may hold a console.
    kinds.retain(|kind| kind.kind != "LibvirtQuery");
    kinds.push(ApiResource::erase::<Cluster>(&()));
    kinds.push(ApiResource::erase::<Machine>(&()));
    kinds.push(ApiResource::erase::<IpAddressClaim>(&()));
    for kind in &kinds {
        bundle.add_objects(management, kind, "", ListParams::default()).await;
    }
    for kind in
        [ApiResource::erase::<Deployment>(&()), ApiResource::erase::<Lease>(&()), ApiResource::erase::<Pod>(&())]
    {
        bundle.add_objects(management, &kind, &management.provider_namespace, ListParams::default()).await;
    }
    let our_events = ListParams::default().fields("source=capi-libvirt");
    bundle.add_objects(management, &ApiResource::erase::<Event>(&()), "", our_events).await;
    bundle.add_logs(management).await;
    Ok(bundle)
}

fn defined_kind(definition: &Value) -> Option<ApiResource> {
    let names = &definition["spec"]["names"];
    let kind = GroupVersionKind::gvk(GROUP, "v1alpha1", names["kind"].as_str()?);
    Some(ApiResource::from_gvk_with_plural(&kind, names["plural"].as_str()?))
}

fn has_restarted(pod: &Pod) -> bool {
    let Some(status) = &pod.status else { return false };
    status.container_statuses.iter().flatten().any(|container| container.restart_count > 0)
}

/// Reads the log of the manager's container, or that of its `previous` run.
async fn read_log(api: &Api<Pod>, pod: &str, previous: bool) -> Result<String> {
    let params =
        LogParams { container: Some("manager".into()), previous, tail_lines: Some(LOG_LINES), ..LogParams::default() };
    let log = request("reading the log", api.logs(pod, &params)).await?;
    Ok(without_url_secrets(&log))
}

/// Removes the places where people put secrets: URLs, others' annotations, variables and the environment.
fn scrub(value: &mut Value) {
    match value {
        Value::String(text) => *text = without_url_secrets(text),
        Value::Array(items) => {
            for item in items {
                scrub(item);
            }
        }
        Value::Object(fields) => {
            fields.remove("managedFields");
            for (name, field) in fields {
                match (name.as_str(), field) {
                    ("annotations", Value::Object(annotations)) => scrub_annotations(annotations),
                    ("env" | "variables" | "overrides", Value::Array(variables)) => scrub_variables(variables),
                    (_, field) => scrub(field),
                }
            }
        }
        _ => {}
    }
}

fn scrub_annotations(annotations: &mut Map<String, Value>) {
    for (name, value) in annotations {
        let domain = name.split('/').next().unwrap_or_default();
        if !domain.ends_with("cluster.x-k8s.io") {
            *value = json!(REMOVED);
        }
    }
}

fn scrub_variables(variables: &mut [Value]) {
    for variable in variables {
        if let Some(value) = variable.get_mut("value") {
            *value = json!(REMOVED);
        }
    }
}

/// Writes the archive, but never over a file that exists.
fn write(path: &Path, contents: &[(String, String)]) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    for (name, content) in contents {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, format!("capi-libvirt-bundle/{name}"), content.as_bytes())?;
    }
    archive.into_inner()?.finish()?;
    Ok(())
}
