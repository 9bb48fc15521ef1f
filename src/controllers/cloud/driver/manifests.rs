//! The objects that make up the CSI driver of one cluster.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::api::CSI_DRIVER;
use crate::model::Key;

/// A sidecar that loses its Lease ends, and so reads a kubeconfig that has been renewed. The Lease is far away.
const SIDECAR_FLAGS: [&str; 9] = [
    "--csi-address=/csi/csi.sock",
    "--kubeconfig=/workload/value",
    "--timeout=60s",
    "--retry-interval-max=30s",
    "--leader-election",
    "--leader-election-namespace=kube-system",
    "--leader-election-lease-duration=90s",
    "--leader-election-renew-deadline=60s",
    "--leader-election-retry-period=15s",
];

/// All that the objects depend on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::controllers::cloud) struct Driver {
    pub cluster: Key,
    pub image: String,
    pub sidecar_repository: String,
    /// The zone of each VM, by its UUID.
    pub zones: BTreeMap<String, String>,
}

impl Driver {
    pub(super) fn in_management_cluster(&self) -> Result<Vec<DynamicObject>> {
        let mut objects = self.render(include_str!("management.yaml"))?;
        for object in &mut objects {
            object.metadata.namespace = Some(self.cluster.namespace.clone());
        }
        Ok(objects)
    }

    pub(super) fn in_workload_cluster(&self) -> Result<Vec<DynamicObject>> {
        let mut objects = self.render(include_str!("workload.yaml"))?;
        for object in objects.iter_mut().filter(|object| kind_of(object) == "ConfigMap") {
            object.data["data"] = json!(self.zones);
        }
        Ok(objects)
    }

    fn render(&self, yaml: &str) -> Result<Vec<DynamicObject>> {
        let mut objects = Value::Array(serde_saphyr::from_multiple(yaml)?);
        self.fill_in(&mut objects);
        Ok(serde_json::from_value(objects)?)
    }

    /// Words are replaced after the parsing, so that no value can change the structure.
    fn fill_in(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                *text = text
                    .replace("$(NAME)", "$(CLUSTER)-libvirt-csi")
                    .replace("$(CLUSTER)", &self.cluster.name)
                    .replace("$(NAMESPACE)", &self.cluster.namespace)
                    .replace("$(DRIVER)", CSI_DRIVER)
                    .replace("$(IMAGE)", &self.image)
                    .replace("$(SIDECARS)", &self.sidecar_repository);
            }
            Value::Array(items) => {
                if let Some(index) = items.iter().position(|item| item == "$(SIDECAR_FLAGS)") {
                    items.splice(index..=index, SIDECAR_FLAGS.map(Value::from));
                }
                items.iter_mut().for_each(|item| self.fill_in(item));
            }
            Value::Object(fields) => fields.values_mut().for_each(|field| self.fill_in(field)),
            _ => {}
        }
    }
}

pub(super) fn kind_of(object: &DynamicObject) -> &str {
    object.types.as_ref().map_or("", |types| &types.kind)
}
