//! The node half. It finds a volume's disk by its serial, formats it if it is blank, and mounts it.

mod device;
mod file_system;
mod mounts;
mod operations;
mod program;
mod service;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bpfman_csi::v1::identity_server::IdentityServer;
use bpfman_csi::v1::node_server::NodeServer;
use tonic::transport::Server;
use uuid::Uuid;

pub(super) use self::service::FIRST_ATTACHMENT;
use self::service::NodeService;
use super::identity::DriverIdentity;
use super::server::{self, Endpoint};

const UUID_FILE: &str = "/sys/class/dmi/id/product_uuid";
const LOOK_FOR_ZONE_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct NodeOptions {
    /// The socket to serve on, as unix:///path
    #[arg(long)]
    endpoint: Endpoint,
    /// The node's zone
    #[arg(long, default_value = crate::api::DEFAULT, conflicts_with = "zones_dir")]
    zone: String,
    /// In place of --zone: a folder in which a file that is named by each VM's UUID holds its zone
    #[arg(long, value_name = "FOLDER")]
    zones_dir: Option<PathBuf>,
}

pub(crate) async fn serve(options: &NodeOptions) -> Result<()> {
    let text = fs::read_to_string(UUID_FILE).with_context(|| format!("reading {UUID_FILE}, which takes root"))?;
    let uuid: Uuid = text.trim().parse().with_context(|| format!("reading {UUID_FILE}"))?;
    let zone = match &options.zones_dir {
        Some(folder) => wait_for_zone(folder.join(uuid.to_string())).await,
        None => options.zone.clone(),
    };
    let node = NodeServer::new(NodeService::new(uuid, zone));
    let router = Server::builder().add_service(IdentityServer::new(DriverIdentity)).add_service(node);
    server::serve(router, options.endpoint.listen()?).await
}

/// The file comes from a ConfigMap, which the kubelet may take a minute to bring up to date.
async fn wait_for_zone(path: PathBuf) -> String {
    if !path.exists() {
        tracing::info!("waiting for {}; only the provider's machines get one", path.display());
    }
    loop {
        match fs::read_to_string(&path) {
            Ok(zone) => return zone,
            Err(_) => tokio::time::sleep(LOOK_FOR_ZONE_EVERY).await,
        }
    }
}
