//! `version`.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use serde::Serialize;

use super::output::{print_stderr, table};
use super::{Management, Report, Target};
use crate::api::{LibvirtHost, Object};
use crate::model::Key;

pub const MANAGER_NAME: &str = "capi-libvirt-controller-manager";

#[derive(clap::Args)]
pub struct Options {
    /// Only this program's, with no call to a cluster
    #[arg(long)]
    client: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Versions {
    version: &'static str,
    manager_image: Option<String>,
    kubernetes: Option<String>,
    libvirt: BTreeMap<String, String>,
}

impl Versions {
    fn own() -> Self {
        Self { version: concat!("v", env!("CARGO_PKG_VERSION")), ..Self::default() }
    }

    pub async fn of(management: &Management) -> Result<Self> {
        let kubernetes = super::management::request("reaching the cluster", management.client.apiserver_version())
            .await?
            .git_version;
        let deployment =
            management.find::<Deployment>(&Key::new(&management.provider_namespace, MANAGER_NAME)).await.ok().flatten();
        let hosts = management.list::<LibvirtHost>().await.unwrap_or_default();
        Ok(Self {
            manager_image: deployment
                .and_then(|deployment| deployment.spec?.template.spec?.containers.first()?.image.clone()),
            kubernetes: Some(kubernetes),
            libvirt: hosts
                .iter()
                .filter_map(|host| Some((host.key().name, host.status.as_ref()?.libvirt_version.clone()?)))
                .collect(),
            ..Self::own()
        })
    }
}

pub async fn run(target: &Target, options: &Options) -> Result<Report> {
    let installed = async { Versions::of(&Management::connect(target).await?).await };
    let found =
        if options.client { None } else { installed.await.map_err(|error| print_stderr(format!("{error:#}"))).ok() };
    let versions = found.unwrap_or_else(Versions::own);
    let rows = [("manager", &versions.manager_image), ("Kubernetes", &versions.kubernetes)]
        .into_iter()
        .filter_map(|(name, version)| Some(format!("{name}\t{}", version.as_ref()?)));
    let hosts = versions.libvirt.iter().map(|(host, version)| format!("libvirt on {host}\t{version}"));
    Ok(Report::new(table(&format!("capi-libvirt\t{}", versions.version), rows.chain(hosts)), &versions))
}
