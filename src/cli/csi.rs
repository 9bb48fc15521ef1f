//! `csi`: the two halves of the CSI driver.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use tracing::Level;

use super::management::{Management, Target};
use super::output::Report;
use crate::csi::{self, Endpoint, NodeOptions};
use crate::manager::logging::{self, LogFormat};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Serve the sidecars of one cluster, in its namespace of the management cluster
    Controller {
        /// The socket to serve on, as unix:///path
        #[arg(long)]
        endpoint: Endpoint,
        /// The Cluster whose volumes it may reach
        #[arg(long)]
        cluster: String,
    },
    /// Serve the kubelet of one node of a workload cluster
    Node(NodeOptions),
}

pub(super) async fn run(command: Command, target: &Target) -> Result<Report> {
    logging::init(LogFormat::Text, Level::INFO);
    match command {
        Command::Controller { endpoint, cluster } => {
            let management = Management::connect(target).await?;
            csi::serve_controller(management.client.clone(), management.key(&cluster), &endpoint).await?;
        }
        Command::Node(options) => csi::serve_node(&options).await?,
    }
    Ok(Report::new("The driver has stopped.".to_owned(), json!({})))
}
