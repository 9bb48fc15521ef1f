//! The names that all of our kinds share.

pub const GROUP: &str = "infrastructure.cluster.x-k8s.io";
pub const FINALIZER: &str = "libvirt.infrastructure.cluster.x-k8s.io/finalizer";
pub const LEASE_NAME: &str = "capi-libvirt-manager";
pub const PROVIDER_NAMESPACE: &str = "capi-libvirt-system";
/// The name that zones, pools and networks have unless they are given one.
pub const DEFAULT: &str = "default";

/// The API group of Cluster API's own kinds.
pub(super) const CAPI_GROUP: &str = "cluster.x-k8s.io";
