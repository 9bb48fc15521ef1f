//! Addressing, which a machine's interface or its host's network may give.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Addressing {
    /// IPAM pools, each of which gives the interface one static address. Without any, it uses DHCP.
    #[serde(default)]
    #[schemars(transform = schema::list(4))]
    pub addresses_from_pools: Vec<PoolRef>,
    /// DNS servers.
    #[serde(default)]
    #[schemars(transform = schema::list_of(8, schema::ip_address))]
    pub nameservers: Vec<String>,
    /// DNS search domains.
    #[serde(default)]
    #[schemars(transform = schema::list_of(8, schema::object_name))]
    pub search_domains: Vec<String>,
    /// Static routes, beside the default route through a pool's gateway.
    #[serde(default)]
    #[schemars(transform = schema::list(32))]
    pub routes: Vec<Route>,
    /// The largest packet, in bytes.
    #[schemars(range(min = 576, max = 65535))]
    pub mtu: Option<u16>,
}

impl Addressing {
    /// Fills in from the host's network. An interface with pools of its own may be on another subnet,
    /// where the host's routes and DNS would be wrong, so it inherits only the MTU.
    pub fn or(&self, host: &Self) -> Self {
        let inherited = if self.addresses_from_pools.is_empty() { host } else { self };
        Self {
            addresses_from_pools: inherited.addresses_from_pools.clone(),
            nameservers: own_or_inherited(&self.nameservers, &inherited.nameservers),
            search_domains: own_or_inherited(&self.search_domains, &inherited.search_domains),
            routes: own_or_inherited(&self.routes, &inherited.routes),
            mtu: self.mtu.or(host.mtu),
        }
    }
}

fn own_or_inherited<T: Clone>(own: &[T], inherited: &[T]) -> Vec<T> {
    if own.is_empty() { inherited.to_vec() } else { own.to_vec() }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolRef {
    /// The pool's API group, such as `ipam.cluster.x-k8s.io`.
    #[schemars(transform = schema::object_name)]
    pub api_group: String,
    /// The pool's kind, such as `InClusterIPPool`.
    #[schemars(transform = schema::text(63, "^[A-Za-z][A-Za-z0-9]*$"))]
    pub kind: String,
    /// The pool's name.
    #[schemars(transform = schema::object_name)]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::rule("!isCIDR(self.to) || !isIP(self.via) || cidr(self.to).ip().family() == ip(self.via).family()", "to and via must both be IPv4 or both IPv6"))]
pub struct Route {
    /// The destination network, such as `203.0.113.0/24`.
    #[schemars(length(max = 49))]
    #[schemars(transform = schema::rule("isCIDR(self)", "must be a network such as 203.0.113.0/24"))]
    pub to: String,
    /// The next hop.
    #[schemars(transform = schema::ip_address)]
    pub via: String,
    /// Lower metrics are preferred.
    #[schemars(range(min = 0, max = 65535))]
    pub metric: Option<u16>,
}

/// Each IPAddressClaim that we make says in this label which VM or endpoint the address is for.
pub const CLAIMED_FOR_LABEL: &str = "libvirt.infrastructure.cluster.x-k8s.io/claimed-for";
/// Each IPAddressClaim that we make names its LibvirtMachine or LibvirtCluster in this annotation, which outlasts a
/// lost owner reference.
pub const CLAIMANT_ANNOTATION: &str = "libvirt.infrastructure.cluster.x-k8s.io/claimant";
