//! `bundle`: one archive for a bug report. It reads no Secret, no bootstrap configuration and no console.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ApiResource, GroupVersionKind, ListParams, LogParams};
use serde_json::{Value, json};

use super::management::request;
use super::version::Versions;
use super::{Management, Report, doctor};
use crate::api::capi::{Cluster, IpAddressClaim, Machine};
use crate::api::{GROUP, Object, counted, crd};
use crate::guest::redact::{REMOVED, without_url_secrets};

const LOG_LINES: i64 = 20_000;
const MANAGER_LABEL: &str = "app.kubernetes.io/name=capi-libvirt";

#[derive(clap::Args)]
pub struct Options {
    /// The archive to write [default: capi-libvirt-bundle-<time>.tar.gz]
    file: Option<PathBuf>,
}

/// Each file's name, and its content or why there is none.
type Files = Vec<(String, Result<String>)>;

pub async fn run(management: &Management, options: &Options) -> Result<Report> {
    let mut files: Files = vec![
        ("version.json".into(), Ok(format!("{:#}", json!(Versions::of(management).await?)))),
        (
            "doctor.json".into(),
            doctor::run(management, &doctor::Options::default()).await.map(|report| format!("{:#}", report.json)),
        ),
    ];
    let ours = crd::all().into_iter().filter_map(|crd| {
        let names = &crd["spec"]["names"];
        Some(ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(GROUP, "v1alpha1", names["kind"].as_str()?),
            names["plural"].as_str()?,
        ))
    });
    let core = [
        ApiResource::erase::<Cluster>(&()),
        ApiResource::erase::<Machine>(&()),
        ApiResource::erase::<IpAddressClaim>(&()),
    ];
    let own = [ApiResource::erase::<Deployment>(&()), ApiResource::erase::<Lease>(&()), ApiResource::erase::<Pod>(&())];
    let everywhere = ours.chain(core).map(|kind| (kind, "", ListParams::default()));
    let events = (ApiResource::erase::<Event>(&()), "", ListParams::default().fields("source=capi-libvirt"));
    for (kind, namespace, params) in
        everywhere.chain(own.map(|kind| (kind, &*management.provider_namespace, ListParams::default()))).chain([events])
    {
        let objects = management.list_raw(&kind, namespace, params).await.and_then(|objects| {
            let mut objects = json!(objects);
            scrub(&mut objects);
            Ok(serde_saphyr::to_string(&objects)?)
        });
        files.push((format!("{}.yaml", kind.plural), objects));
    }
    add_logs(management, &mut files).await;

    let path = options.file.clone().unwrap_or_else(|| {
        format!("capi-libvirt-bundle-{}.tar.gz", Timestamp::now().strftime("%Y%m%dT%H%M%SZ")).into()
    });
    let missing: Vec<_> =
        files.iter().filter_map(|(name, content)| Some(format!("{name}: {:#}", content.as_ref().err()?))).collect();
    let mut contents: Vec<_> = files.into_iter().filter_map(|(name, content)| Some((name, content.ok()?))).collect();
    contents.extend((!missing.is_empty()).then(|| ("missing.txt".to_owned(), missing.join("\n"))));
    write(&path, &contents).with_context(|| path.display().to_string())?;
    let lacks = missing.iter().map(|line| format!("\nIt lacks {line}")).collect::<String>();
    let text = format!(
        "Wrote {}, with {}. It holds names and addresses, so read it before you share it.{lacks}",
        path.display(),
        counted(contents.len(), "file")
    );
    Ok(Report::new(text, json!({"file": path, "missing": missing})))
}

async fn add_logs(management: &Management, files: &mut Files) {
    let api = Api::<Pod>::namespaced(management.client.clone(), &management.provider_namespace);
    let pods = match request("listing the manager's pods", api.list(&ListParams::default().labels(MANAGER_LABEL))).await
    {
        Ok(pods) => pods,
        Err(error) => return files.push(("logs".into(), Err(error))),
    };
    for pod in pods {
        let has_restarted = pod
            .status
            .iter()
            .flat_map(|status| status.container_statuses.iter().flatten())
            .any(|each| each.restart_count > 0);
        for previous in [false, true].into_iter().filter(|previous| !previous || has_restarted) {
            let (name, params) = (
                pod.key().name,
                LogParams {
                    container: Some("manager".into()),
                    previous,
                    tail_lines: Some(LOG_LINES),
                    ..LogParams::default()
                },
            );
            let log = request("reading the log", api.logs(&name, &params)).await.map(|log| without_url_secrets(&log));
            files.push((format!("logs/{name}{}.log", if previous { ".previous" } else { "" }), log));
        }
    }
}

/// Removes the places where people put secrets: URLs, others' annotations, variables and the environment.
fn scrub(value: &mut Value) {
    match value {
        Value::String(text) => *text = without_url_secrets(text),
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => {
            fields.remove("managedFields");
            for (name, field) in fields {
                match (&**name, field) {
                    ("annotations", Value::Object(annotations)) => {
                        let is_known = |name: &str| {
                            name.split('/').next().is_some_and(|domain| domain.ends_with("cluster.x-k8s.io"))
                        };
                        annotations
                            .iter_mut()
                            .filter(|(name, _)| !is_known(name))
                            .for_each(|(_, text)| *text = json!(REMOVED));
                    }
                    ("env" | "variables" | "overrides", Value::Array(items)) => {
                        items
                            .iter_mut()
                            .filter_map(|item| item.get_mut("value"))
                            .for_each(|value| *value = json!(REMOVED));
                    }
                    (_, field) => scrub(field),
                }
            }
        }
        _ => {}
    }
}

/// Never over a file that exists.
fn write(path: &std::path::Path, contents: &[(String, String)]) -> Result<()> {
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
