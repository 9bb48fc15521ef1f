//! The controller half. It turns each call into a change of a LibvirtVolume, and waits for the manager to make that.

mod attach;
mod provision;
mod service;
mod volumes;

use anyhow::Result;
use bpfman_csi::v1::controller_server::ControllerServer;
use bpfman_csi::v1::identity_server::IdentityServer;
use kube::Client;
use tonic::transport::Server;

use self::volumes::Volumes;
use super::identity::DriverIdentity;
use super::server::{self, Endpoint};
use crate::model::Key;

pub(crate) async fn serve(client: Client, cluster: Key, endpoint: &Endpoint) -> Result<()> {
    let controller = ControllerServer::new(Volumes::new(client, cluster));
    let router = Server::builder().add_service(IdentityServer::new(DriverIdentity)).add_service(controller);
    server::serve(router, endpoint.listen()?).await
}
