//! What both halves say of themselves.

use bpfman_csi::v1::identity_server::Identity;
use bpfman_csi::v1::plugin_capability::{self, service, volume_expansion};
use bpfman_csi::v1::*;
use tonic::{Request, Response};

use super::server::Answer;
use crate::api::CSI_DRIVER;

/// A volume stays in the zone that this label of a Node names.
const ZONE_KEY: &str = "topology.kubernetes.io/zone";

pub(super) struct DriverIdentity;

#[tonic::async_trait]
impl Identity for DriverIdentity {
    async fn get_plugin_info(&self, _: Request<GetPluginInfoRequest>) -> Answer<GetPluginInfoResponse> {
        let vendor_version = env!("CARGO_PKG_VERSION").to_owned();
        Ok(Response::new(GetPluginInfoResponse { name: CSI_DRIVER.to_owned(), vendor_version, ..Default::default() }))
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<GetPluginCapabilitiesRequest>,
    ) -> Answer<GetPluginCapabilitiesResponse> {
        let service =
            |kind: service::Type| plugin_capability::Type::Service(plugin_capability::Service { r#type: kind.into() });
        let online = plugin_capability::VolumeExpansion { r#type: volume_expansion::Type::Online.into() };
        let capabilities = [
            service(service::Type::ControllerService),
            service(service::Type::VolumeAccessibilityConstraints),
            plugin_capability::Type::VolumeExpansion(online),
        ];
        let capabilities = capabilities.map(|each| PluginCapability { r#type: Some(each) }).into();
        Ok(Response::new(GetPluginCapabilitiesResponse { capabilities }))
    }

    async fn probe(&self, _: Request<ProbeRequest>) -> Answer<ProbeResponse> {
        Ok(Response::new(ProbeResponse { ready: Some(true) }))
    }
}

pub(super) fn topology(zone: &str) -> Topology {
    Topology { segments: [(ZONE_KEY.to_owned(), zone.to_owned())].into() }
}

pub(super) fn zone_of(topology: &Topology) -> Option<&str> {
    topology.segments.get(ZONE_KEY).map(String::as_str)
}
