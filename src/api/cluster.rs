//! LibvirtCluster: Cluster API's InfraCluster.

use std::fmt;
use std::net::IpAddr;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, LabelSelector, PoolRef, schema};

/// The cluster's endpoint, and the hosts that it may use.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtCluster", namespaced)]
#[kube(status = "LibvirtClusterStatus", derive = "PartialEq")]
#[kube(doc = "The infrastructure of a Cluster API Cluster on libvirt hosts.")]
#[kube(printcolumn(
    name = "Cluster",
    type_ = "string",
    json_path = ".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"
))]
#[kube(printcolumn(name = "Endpoint", type_ = "string", json_path = ".spec.controlPlaneEndpoint.host"))]
#[serde(rename_all = "camelCase")]
pub struct LibvirtClusterSpec {
    /// Where the API server will answer. It may be set on the Cluster instead, and cannot change once set.
    pub control_plane_endpoint: Option<Endpoint>,
    /// An IPAM pool that gives the endpoint its address, when none is set.
    pub control_plane_endpoint_from_pool: Option<PoolRef>,
    /// The cluster's machines go only on hosts with these labels.
    pub host_selector: Option<LabelSelector>,
    /// Keeps the control plane in the zones where its endpoint can live. Default: all zones.
    #[serde(default)]
    #[schemars(transform = schema::list_of(100, schema::zone))]
    pub control_plane_zones: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    /// An IP address or a DNS name.
    #[schemars(transform = schema::text(512, "^[A-Za-z0-9:]([-A-Za-z0-9_.:]*)$"))]
    pub host: String,
    /// The port, usually 6443.
    #[schemars(range(min = 1, max = 65535))]
    pub port: u16,
}

impl Endpoint {
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// Returns whether the two lead to one place, however each is spelled.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_same_ip = self.ip().is_some() && self.ip() == other.ip();
        self.port == other.port && (is_same_ip || self.host.eq_ignore_ascii_case(&other.host))
    }

    /// Says why the host is neither an IP address nor a DNS name, if it is neither.
    pub fn flaw(&self) -> Option<String> {
        let host = &self.host;
        let cause = if self.ip().is_some() {
            return None;
        } else if host.matches(':').count() == 1 {
            "has a port, which belongs in controlPlaneEndpoint.port"
        } else if host.contains(':') {
            "is no IPv6 address"
        } else if host.chars().all(|letter| letter.is_ascii_digit() || letter == '.') {
            "is no IPv4 address, which has four numbers from 0 to 255"
        } else if host.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter)) {
            return None;
        } else {
            "is neither an IP address nor a DNS name"
        };
        Some(format!("controlPlaneEndpoint.host {host:?} {cause}"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// What Cluster API reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LibvirtClusterStatus {
    /// Whether the first provisioning is done.
    pub initialization: Option<Initialization>,
    /// The zones that have a host which the cluster may use.
    #[schemars(transform = schema::keyed(100, "name"))]
    pub failure_domains: Vec<FailureDomain>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The object's state. `Ready` names what is wrong or awaited.
    #[schemars(transform = schema::conditions)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Initialization {
    /// True once provisioned. It never goes back.
    #[serde(default)]
    pub provisioned: bool,
}

impl Initialization {
    pub const DONE: Option<Self> = Some(Self { provisioned: true });
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureDomain {
    /// The zone.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// Whether control-plane machines may go there.
    #[serde(default)]
    pub control_plane: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(host: &str, port: u16) -> Endpoint {
        Endpoint { host: host.to_owned(), port }
    }

    #[test]
    fn a_mistyped_address_is_named_with_its_cause() {
        for good in ["198.51.100.205", "2001:db8::1", "api.example", "7.example"] {
            assert_eq!(at(good, 6443).flaw(), None);
        }
        for (host, words) in [
            ("198.51.100.305", "no IPv4 address"),
            ("198.51.100", "no IPv4 address"),
            ("198.51.100.205:6443", "has a port"),
            ("api.example:6443", "has a port"),
            ("2001:db8:::1", "no IPv6 address"),
            ("198.51.100.205/24", "neither"),
        ] {
            assert!(at(host, 6443).flaw().unwrap().contains(words), "{host}");
        }
    }

    #[test]
    fn endpoints_are_compared_by_meaning() {
        assert!(at("2001:db8::1", 1).is_same_as(&at("2001:DB8:0::1", 1)));
        assert!(at("api.example", 1).is_same_as(&at("API.example", 1)));
        assert!(!at("api.example", 1).is_same_as(&at("api.example", 2)));
        assert!(!at("a.example", 1).is_same_as(&at("b.example", 1)));
    }
}
