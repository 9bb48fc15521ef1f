//! `manifests`: the install, for those who have the binary and no checkout.

use anyhow::{Result, ensure};
use regex::Regex;
use serde_json::{Value, json};

use super::output::Report;
use crate::api::{PROVIDER_NAMESPACE, crd};

/// The name of the manager's Deployment and of its ServiceAccount.
pub(super) const MANAGER_NAME: &str = "capi-libvirt-controller-manager";

/// These hold the same objects as `config/default`, which a test compares.
const FILES: [&str; 11] = [
    include_str!("../../config/manager/namespace.yaml"),
    include_str!("../../config/rbac/service-account.yaml"),
    include_str!("../../config/rbac/cluster-role.yaml"),
    include_str!("../../config/rbac/role.yaml"),
    include_str!("../../config/rbac/tenant-role.yaml"),
    include_str!("../../config/rbac/autoscaler-role.yaml"),
    include_str!("../../config/rbac/csi-role.yaml"),
    include_str!("../../config/admission/csi-deployment.yaml"),
    include_str!("../../config/admission/volume-binding.yaml"),
    include_str!("../../config/admission/machine-template-immutability.yaml"),
    include_str!("../../config/manager/deployment.yaml"),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The manager's container image
    #[arg(long)]
    image: Option<String>,
}

/// Returns every object of the install.
pub(super) fn objects() -> Result<Vec<Value>> {
    let mut objects = crd::all();
    for file in FILES {
        objects.extend(serde_saphyr::from_multiple::<Value>(file)?);
    }
    for object in &mut objects {
        object["metadata"]["labels"]["cluster.x-k8s.io/provider"] = json!("infrastructure-libvirt");
    }
    Ok(objects)
}

pub(super) fn run(options: &Options, namespace: &str) -> Result<Report> {
    ensure!(
        Regex::new("^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")?.is_match(namespace),
        "--provider-namespace: {namespace:?} is no name for a namespace, which has up to 63 small letters, digits and dashes"
    );
    let mut objects = objects()?;
    for object in &mut objects {
        move_to(object, namespace);
    }
    if let Some(wanted) = &options.image
        && let Some(image) =
            objects.iter_mut().find_map(|each| each.pointer_mut("/spec/template/spec/containers/0/image"))
    {
        *image = json!(wanted);
    }
    Report::of_objects(objects)
}

/// Puts `namespace` wherever an object names the usual one. The roles keep their names, as they do under clusterctl.
fn move_to(value: &mut Value, namespace: &str) {
    match value {
        Value::String(text) if text == PROVIDER_NAMESPACE => *text = namespace.to_owned(),
        Value::Array(items) => items.iter_mut().for_each(|item| move_to(item, namespace)),
        Value::Object(fields) => fields.values_mut().for_each(|field| move_to(field, namespace)),
        _ => {}
    }
}
