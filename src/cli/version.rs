//! `version`: the versions of this program, of the manager, of Kubernetes and of each host's libvirt.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use serde::Serialize;

use super::management::{Management, Target, request};
use super::manifests::MANAGER_NAME;
use super::output::{Report, print_stderr, table};
use crate::api::Object;
use crate::api::latest::LibvirtHost;
use crate::model::Key;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only this program's, with no call to a cluster
    #[arg(long)]
    client: bool,
}

/// The command's answer.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Versions {
    version: &'static str,
    manager_image: Option<String>,
    kubernetes: Option<String>,
    libvirt: BTreeMap<String, String>,
}

impl Versions {
    fn own() -> Self {
        Self { version: concat!("v", env!("CARGO_PKG_VERSION")), ..Self::default() }
    }

    /// Fails only if the cluster cannot be reached. What may not be read is left out.
    pub(super) async fn of(management: &Management) -> Result<Self> {
        let server = request("reaching the cluster", management.client.apiserver_version()).await?;
        let mut versions = Self { kubernetes: Some(server.git_version), ..Self::own() };
        versions.manager_image = manager_image(management).await;
        for host in management.list::<LibvirtHost>().await.unwrap_or_default() {
            if let Some(version) = host.status.as_ref().and_then(|status| status.libvirt_version.clone()) {
                versions.libvirt.insert(host.key().name, version);
            }
        }
        Ok(versions)
    }
}

async fn manager_image(management: &Management) -> Option<String> {
    let key = Key::new(&management.provider_namespace, MANAGER_NAME);
    let deployment: Deployment = management.get(&key).await.ok()?;
    deployment.spec?.template.spec?.containers.first()?.image.clone()
}

pub(super) async fn run(target: &Target, options: &Options) -> Result<Report> {
    let mut versions = Versions::own();
    if !options.client {
        match installed(target).await {
            Ok(all) => versions = all,
            Err(error) => print_stderr(format!("{error:#}")),
        }
    }
    let mut rows = Vec::new();
    if let Some(image) = &versions.manager_image {
        rows.push(format!("manager\t{image}"));
    }
    if let Some(version) = &versions.kubernetes {
        rows.push(format!("Kubernetes\t{version}"));
    }
    for (host, version) in &versions.libvirt {
        rows.push(format!("libvirt on {host}\t{version}"));
    }
    Ok(Report::new(table(&format!("capi-libvirt\t{}", versions.version), rows), &versions))
}

async fn installed(target: &Target) -> Result<Versions> {
    Versions::of(&Management::connect(target).await?).await
}
