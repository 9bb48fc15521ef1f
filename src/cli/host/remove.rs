//! `host remove`: unregisters a host once nothing depends on it. It changes nothing on the host.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use serde_json::json;

use super::add::FIELD_MANAGER;
use crate::api::latest::LibvirtHost;
use crate::api::{Conditioned, LibvirtMigration, Object, SecretRef, VolumeLocation, counted};
use crate::cli::management::{Management, Target, request};
use crate::cli::output::{DOUBTFUL, Progress, Report, confirm, parse_duration, print_stderr, styled};
use crate::cli::snapshot::Snapshot;
use crate::model::Key;

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The LibvirtHost
    host: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for the manager to let go of it
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    timeout: Duration,
}

pub(super) async fn run(target: &Target, options: &Options) -> Result<Report> {
    let name = &options.host;
    let management = Management::connect(target).await?;
    let host = management.host(name).await?;
    let snapshot = Snapshot::take(&management).await?;
    if let Some(obstacle) = obstacle(&management, &snapshot, name).await? {
        return Ok(not_removed(name, &obstacle));
    }
    let orphans = host.status.as_ref().map_or(0, |status| status.orphans.len());
    if orphans > 0 {
        let warning = styled(DOUBTFUL, "warning:");
        print_stderr(format!(
            "{warning} {} will stay there, and `orphans` will no longer list it",
            counted(orphans, "orphan")
        ));
    }
    let secret = own_secret(&management, &snapshot, &host).await?;
    if !options.yes {
        let with_secret = secret.as_ref().map(|key| format!(" and its Secret {key}")).unwrap_or_default();
        confirm(&format!("Delete LibvirtHost {name}{with_secret}?"), "give --yes")?;
    }

    let hosts = Api::<LibvirtHost>::all(management.client.clone());
    let same_host = Preconditions { uid: host.metadata.uid.clone(), resource_version: None };
    request("deleting the host", hosts.delete(name, &DeleteParams::default().preconditions(same_host))).await?;
    if let Some(obstacle) = wait_until_gone(&management, name, options.timeout).await? {
        return Ok(not_removed(name, &obstacle));
    }
    let mut text = format!("LibvirtHost {name} is removed");
    if let Some(key) = &secret {
        let secrets = Api::<Secret>::namespaced(management.client.clone(), &key.namespace);
        request("deleting its Secret", secrets.delete(&key.name, &DeleteParams::default())).await?;
        text += &format!(", with its Secret {key}. The host itself still accepts that key.");
    }
    Ok(Report::new(text, json!({"host": name, "removed": true, "secret": secret.map(|key| key.to_string())})))
}

fn not_removed(host: &str, cause: &str) -> Report {
    let json = json!({"host": host, "removed": false, "message": cause});
    Report { text: format!("LibvirtHost {host} is not removed: {cause}"), json, is_good: false }
}

async fn obstacle(management: &Management, snapshot: &Snapshot, host: &str) -> Result<Option<String>> {
    let machines = snapshot.machines_on(host).filter(|machine| machine.resolved().is_some()).count();
    if machines > 0 {
        return Ok(Some(format!(
            "it has {}; first run `capi-libvirt host evacuate {host} --wait` or `capi-libvirt host drain {host} --wait`",
            counted(machines, "machine")
        )));
    }
    let is_only_here = |location: &VolumeLocation| {
        let Some(own) = snapshot.host(host).filter(|_| location.host == host) else { return false };
        let mut others = snapshot.hosts.values().filter(|other| other.key().name != host);
        !others.any(|other| other.spec.pool_shared_with(&own.spec, &location.pool).is_some())
    };
    let bindings = snapshot.volumes.values().filter_map(|volume| volume.spec.binding.as_ref());
    let volumes = bindings.filter(|binding| is_only_here(&binding.location)).count();
    if volumes > 0 {
        let volumes = counted(volumes, "volume");
        return Ok(Some(format!(
            "it has {volumes}; first run `capi-libvirt host evacuate {host} --wait`, or delete them"
        )));
    }
    let tombstones: Vec<_> =
        snapshot.tombstones.values().filter(|each| each.spec.host == host).map(|each| each.key().name).collect();
    if !tombstones.is_empty() {
        return Ok(Some(format!(
            "{} may still be on it; if it is off for good: kubectl delete libvirttombstones {}",
            counted(tombstones.len(), "VM"),
            tombstones.join(" ")
        )));
    }
    for migration in management.list::<LibvirtMigration>().await? {
        if migration.record().open_route().is_some_and(|route| route.from.host == host || route.to.host == host) {
            return Ok(Some(format!("LibvirtMigration {} has not finished there", migration.key())));
        }
    }
    Ok(None)
}

/// Returns the host's Secret, if `host add` made it and nothing else uses it.
async fn own_secret(management: &Management, snapshot: &Snapshot, host: &LibvirtHost) -> Result<Option<Key>> {
    let Some(reference) = &host.spec.credentials_ref else { return Ok(None) };
    let other_hosts = snapshot.hosts.values().filter(|other| other.key() != host.key());
    let mut others: Vec<&SecretRef> = other_hosts.filter_map(|other| other.spec.credentials_ref.as_ref()).collect();
    others.extend(snapshot.images.values().flat_map(|image| image.spec.secrets()));
    let key = Key::new(&management.provider_namespace, &reference.name);
    let Some(secret) = management.find::<Secret>(&key).await? else { return Ok(None) };
    let mut writers = secret.metadata.managed_fields.iter().flatten();
    let is_ours = writers.any(|writer| writer.manager.as_deref() == Some(FIELD_MANAGER));
    Ok(if is_ours && !others.contains(&reference) { Some(key) } else { None })
}

/// Returns what the host waits for, if it is still there after `timeout`.
async fn wait_until_gone(management: &Management, name: &str, timeout: Duration) -> Result<Option<String>> {
    let progress = Progress::start(timeout);
    while let Some(host) = management.find::<LibvirtHost>(&Key::global(name)).await? {
        if progress.is_out_of_time() {
            let message = host.ready().map(|ready| ready.message.as_str()).unwrap_or_default();
            return Ok(Some(format!("it will go once the manager lets go of it. {message}")));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(None)
}
