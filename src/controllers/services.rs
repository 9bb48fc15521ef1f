//! What all controllers share. None of it is any controller's memory.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;
use uuid::Uuid;

use super::events::Events;
use super::hosts::Hosts;
use super::metrics::Metrics;
use super::trigger::Triggers;
use super::writer::Writer;
use crate::api::capi::{MANAGED_BY_ANNOTATION, WATCH_FILTER_LABEL};
use crate::api::latest::LibvirtCluster;
use crate::api::{Object, SecretRef};
use crate::cache::Cache;
use crate::fleet::Permit;
use crate::hypervisor::Credentials;
use crate::model::{Key, Sensitive};
use crate::placement::Catalog;

/// What the manager's flags tell the controllers.
#[derive(Clone, Debug)]
pub struct Settings {
    pub namespace: Option<String>,
    pub watch_filter: Option<String>,
    /// This namespace holds the credentials.
    pub own_namespace: String,
    pub management_cluster: String,
    /// The metrics may name namespaces.
    pub tenant_metrics: bool,
    /// The image of the CSI driver, if one is known.
    pub csi_image: Option<String>,
    pub csi_sidecar_repository: String,
    /// The VM that this process runs in, if it is known to run in one.
    pub own_vm: Option<Uuid>,
    /// This has the process hand over the Lease and end. There is none without an election.
    pub resignation: Option<Arc<Notify>>,
    /// The limit applies to each controller separately.
    pub max_concurrent_reconciles: usize,
}

/// A controller's way to the outside.
pub struct Services {
    pub settings: Settings,
    pub cache: Arc<Cache>,
    pub api: Writer,
    pub hosts: Arc<dyn Hosts>,
    pub events: Events,
    pub triggers: Triggers,
    pub is_leader: Permit,
    pub metrics: Metrics,
    pub clock: Box<dyn Fn() -> Instant + Send + Sync>,
}

impl Services {
    pub fn now(&self) -> Instant {
        (self.clock)()
    }

    pub fn catalog(&self) -> Catalog {
        let cache = &self.cache;
        let management_cluster = &self.settings.management_cluster;
        Catalog::new(management_cluster, cache.instance_types.all(), cache.images.all(), cache.quotas.all())
    }

    /// Hosts, types, images and quotas serve every manager, so the filter is not asked of them.
    pub fn passes_filter(&self, object: &impl Object) -> bool {
        self.settings.watch_filter.as_deref().is_none_or(|wanted| object.label(WATCH_FILTER_LABEL) == Some(wanted))
    }

    /// Says whether this manager reconciles the cluster, and not another or some outside system.
    pub fn manages(&self, cluster: &LibvirtCluster) -> bool {
        self.passes_filter(cluster) && !cluster.is_annotated(MANAGED_BY_ANNOTATION)
    }

    /// Reads a host's or an image's Secret. The error is the name of one that does not exist.
    pub fn credentials(&self, reference: Option<&SecretRef>) -> Result<Option<Credentials>, String> {
        let Some(SecretRef { name }) = reference else { return Ok(None) };
        let secret = self.cache.secrets.get(&Key::new(&self.settings.own_namespace, name)).ok_or(name)?;
        let entries = secret.data.iter().flatten();
        Ok(Some(entries.map(|(key, value)| (key.clone(), Sensitive(value.0.clone()))).collect()))
    }
}
