//! The CustomResourceDefinitions, from the Rust types.

use kube::CustomResourceExt;
use schemars::Schema;
use serde_json::{Value, json};

use super::latest::{
    LibvirtCluster, LibvirtClusterTemplate, LibvirtHost, LibvirtImage, LibvirtInstanceType, LibvirtMachine,
};
use super::{
    ARRIVED, LibvirtMachineTemplate, LibvirtMigration, LibvirtQuery, LibvirtQuota, LibvirtTombstone, LibvirtVolume,
    MIGRATING, capi, schema,
};

const IMMUTABLE_MACHINE_FIELDS: &[&str] =
    &["instanceType", "instanceTypePreference", "image", "rootDisk", "dataDisks", "interfaces", "placement", "tpm"];

/// Returns the definition of each of our kinds.
pub fn all() -> Vec<Value> {
    // Transition rules go on here, not on the types: templates share those, and must accept a ClusterClass's dry run.
    let mut cluster = definition::<LibvirtCluster>(None);
    edit_spec(&mut cluster, schema::endpoint_is_frozen);
    let mut machine = definition::<LibvirtMachine>(None);
    edit_spec(&mut machine, |spec| {
        schema::frozen(
            IMMUTABLE_MACHINE_FIELDS,
            "is immutable: replace the machine, by giving its owner a new template",
        )(spec);
        schema::frozen_once_set("providerID")(spec);
    });
    edit(&mut machine, "", |root| schema::binding_moves_only_by_migration(root, MIGRATING, ARRIVED));
    let mut migration = definition::<LibvirtMigration>(None);
    edit_spec(&mut migration, |spec| {
        schema::frozen(&["machine", "host", "method"], "is immutable: delete the migration, and make another")(spec);
    });
    let mut volume = definition::<LibvirtVolume>(Some(capi::MOVE_LABEL));
    edit_spec(&mut volume, |spec| {
        schema::frozen(&["storagePool", "zone"], "is immutable: make another volume")(spec);
        schema::volume_keeps_its_data(spec);
    });
    vec![
        cluster,
        definition::<LibvirtClusterTemplate>(None),
        definition::<LibvirtHost>(Some(capi::MOVE_HIERARCHY_LABEL)),
        definition::<LibvirtImage>(Some(capi::MOVE_HIERARCHY_LABEL)),
        definition::<LibvirtInstanceType>(Some(capi::MOVE_LABEL)),
        machine,
        definition::<LibvirtMachineTemplate>(None),
        migration,
        definition::<LibvirtQuery>(None),
        definition::<LibvirtQuota>(Some(capi::MOVE_LABEL)),
        definition::<LibvirtTombstone>(None),
        volume,
    ]
}

/// Derives a kind's definition, and adds the labels and the columns that all kinds have.
fn definition<K: CustomResourceExt>(move_label: Option<&str>) -> Value {
    let mut crd = json!(K::crd());
    crd["metadata"]["labels"] = json!({
        "cluster.x-k8s.io/provider": "infrastructure-libvirt",
        "cluster.x-k8s.io/v1beta2": "v1alpha1",
        "clusterctl.cluster.x-k8s.io": "",
    });
    if let Some(label) = move_label {
        crd["metadata"]["labels"][label] = json!("");
    }
    let names = &mut crd["spec"]["names"];
    names["categories"] = json!(["cluster-api", "libvirt"]);
    let kind = names["singular"].as_str().unwrap_or_default();
    names["shortNames"] = json!([kind.replace("libvirt", "lv").replace("instancetype", "type")]);

    let version = &mut crd["spec"]["versions"][0];
    let root = &mut version["schema"]["openAPIV3Schema"];
    tidy(root);
    let has_conditions = root.pointer("/properties/status/properties/conditions").is_some();
    let mut columns = version["additionalPrinterColumns"].as_array().cloned().unwrap_or_default();
    if has_conditions {
        for (name, field, priority) in [("Ready", "status", 0), ("Reason", "reason", 0), ("Message", "message", 1)] {
            let path = format!(".status.conditions[?(@.type=='Ready')].{field}");
            columns.push(json!({"name": name, "type": "string", "jsonPath": path, "priority": priority}));
        }
    }
    columns.push(json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}));
    version["additionalPrinterColumns"] = json!(columns);
    crd
}

fn edit_spec(crd: &mut Value, change: impl FnOnce(&mut Schema)) {
    edit(crd, "/properties/spec", change);
}

/// Changes the part of a kind's schema that the JSON pointer `path` names.
fn edit(crd: &mut Value, path: &str, change: impl FnOnce(&mut Schema)) {
    let part = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].pointer_mut(path);
    if let Some(Ok(part)) = part.map(<&mut Schema>::try_from) {
        change(part);
    }
}

/// Removes what Rust's `Option` and `Default` put in a schema: defaults belong to the code, and a null is no value.
fn tidy(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    keywords.remove("default");
    keywords.remove("nullable");
    if keywords.get("format").and_then(Value::as_str).is_some_and(|format| format.starts_with("uint")) {
        keywords.insert("format".into(), json!("int32"));
    }
    if let Some(Value::Array(variants)) = keywords.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                for property in properties.values_mut() {
                    tidy(property);
                }
            }
            ("items" | "additionalProperties", inner) => tidy(inner),
            ("minimum" | "maximum", bound) => *bound = json!(bound.as_f64().map(|bound| bound as i64)),
            _ => {}
        }
    }
}
