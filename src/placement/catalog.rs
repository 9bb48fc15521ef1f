//! The instance types, images and quotas that placement works with.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::latest::{LibvirtImage, LibvirtInstanceType};
use crate::api::{LibvirtQuota, Object};

/// Everything that the administrator has defined, except for the hosts.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub management_cluster: String,
    pub instance_types: BTreeMap<String, Arc<LibvirtInstanceType>>,
    pub images: BTreeMap<String, Arc<LibvirtImage>>,
    /// The quotas of each namespace that has any.
    pub quotas: BTreeMap<String, Vec<Arc<LibvirtQuota>>>,
}

impl Catalog {
    pub fn new(
        management_cluster: &str,
        instance_types: Vec<Arc<LibvirtInstanceType>>,
        images: Vec<Arc<LibvirtImage>>,
        quotas: Vec<Arc<LibvirtQuota>>,
    ) -> Self {
        let mut by_namespace: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for quota in quotas {
            by_namespace.entry(quota.key().namespace).or_default().push(quota);
        }
        Self {
            management_cluster: management_cluster.to_owned(),
            instance_types: instance_types.into_iter().map(|each| (each.key().name, each)).collect(),
            images: images.into_iter().map(|image| (image.key().name, image)).collect(),
            quotas: by_namespace,
        }
    }

    pub fn quotas_of(&self, namespace: &str) -> &[Arc<LibvirtQuota>] {
        self.quotas.get(namespace).map(Vec::as_slice).unwrap_or_default()
    }
}
