//! Installs Cluster API and this provider, with the user's own clusterctl.

use std::fs::File;
use std::io;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::api::{ApiResource, GroupVersionKind, ListParams};

use super::access::Guest;
use super::program::output_of;
use super::release::{CLUSTERCTL_CONFIG, Release};
use super::state::{Folder, KUBECONFIG};
use crate::cli::management::{Management, is_not_found};
use crate::cli::output::{Progress, print_stderr};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// Each provider's flag and name, and what clusterctl's inventory calls it.
const PROVIDERS: [(&str, &str, &str); 5] = [
    ("--core", "cluster-api", "cluster-api"),
    ("--bootstrap", "kubeadm", "bootstrap-kubeadm"),
    ("--control-plane", "kubeadm", "control-plane-kubeadm"),
    ("--ipam", "in-cluster", "ipam-in-cluster"),
    ("--infrastructure", "libvirt", "infrastructure-libvirt"),
];
/// These can be switched on only now, and the flavors `topology` and `flatcar` need them.
const FEATURES: [&str; 2] = ["CLUSTER_TOPOLOGY", "EXP_KUBEADM_BOOTSTRAP_FORMAT_IGNITION"];

/// Tries until the attempt succeeds, and shows meanwhile why it does not.
pub(super) async fn keep_trying<T>(timeout: Duration, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut progress = Progress::start(timeout);
    loop {
        let result = attempt().await;
        progress.clear();
        match result {
            Err(error) if !progress.is_out_of_time() => progress.show(&format!("{error:#}")),
            other => return other,
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

pub(super) fn import_manager(guest: &Guest<'_>, release: &Release) -> Result<()> {
    let Some(archive) = &release.archive else { return Ok(()) };
    // An image is listed before it is unpacked, and the kubelet cannot mend that with no registry.
    let complete = output_of(&mut guest.command("sudo ctr --namespace k8s.io images check --quiet"))?;
    if !complete.lines().any(|name| name == release.image) {
        print_stderr(format!("importing {}", release.image));
        output_of(guest.command("sudo ctr --namespace k8s.io images import - && sync").stdin(File::open(archive)?))?;
    }
    Ok(())
}

/// Installs the providers that are missing, so that it never upgrades one.
pub(super) async fn init(management: &Management, folder: &Folder) -> Result<()> {
    let inventory =
        ApiResource::from_gvk(&GroupVersionKind::gvk("clusterctl.cluster.x-k8s.io", "v1alpha3", "Provider"));
    let installed = match management.list_raw(&inventory, "", ListParams::default()).await {
        Err(error) if is_not_found(&error) => Vec::new(),
        other => other?,
    };
    let missing = PROVIDERS.iter().filter(|(.., entry)| installed.iter().all(|each| each.name_any() != *entry));
    let flags: Vec<_> = missing.flat_map(|(flag, name, _)| [flag, name]).collect();
    if flags.is_empty() {
        return Ok(());
    }
    let mut clusterctl = Command::new("clusterctl");
    clusterctl.arg("init").args(flags);
    clusterctl.arg("--config").arg(folder.file(CLUSTERCTL_CONFIG)).arg("--kubeconfig").arg(folder.file(KUBECONFIG));
    clusterctl.envs(FEATURES.into_iter().filter(|name| std::env::var_os(name).is_none()).map(|name| (name, "true")));
    let status = clusterctl.stdout(io::stderr()).status().context("running clusterctl")?;
    ensure!(status.success(), "clusterctl init failed, for the cause above");
    Ok(())
}

pub(super) async fn check_providers(management: &Management) -> Result<()> {
    let deployments = management.list::<Deployment>().await?;
    let is_awaited = |deployment: &Deployment| {
        let available = deployment.status.as_ref().and_then(|status| status.available_replicas).unwrap_or_default();
        deployment.labels().contains_key("cluster.x-k8s.io/provider") && available == 0
    };
    let awaited: Vec<_> = deployments.iter().filter(|each| is_awaited(each)).map(|each| each.name_any()).collect();
    if !awaited.is_empty() {
        bail!("no Pod is ready of {}", awaited.join(", "));
    }
    Ok(())
}
