//! A Cluster of a ClusterClass, as far as the class's patches decide its machines.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::desired::Desired;
use super::group::{Description, Group, Members};
use super::json::{items, key_of, parse, text};
use crate::api::latest::{LibvirtCluster, LibvirtClusterTemplate};
use crate::api::{LibvirtMachineSpec, LibvirtMachineTemplate};
use crate::model::Key;

const DEPLOYMENT_LABEL: &str = "topology.cluster.x-k8s.io/deployment-name";

/// What Cluster API would make of a Cluster's topology.
pub(super) struct Expanded {
    pub infrastructure: LibvirtCluster,
    pub groups: Vec<Group>,
}

/// Expands a Cluster that has a topology. It returns `None` if the class is another provider's.
pub(super) async fn expand(desired: &Desired<'_>, cluster: &Value) -> Result<Option<Expanded>> {
    let key = key_of(cluster);
    let topology = &cluster["spec"]["topology"];
    let reference = &topology["classRef"];
    let name =
        reference["name"].as_str().context("spec.topology.classRef.name is missing; the Cluster must be of v1beta2")?;
    let class_key = Key::new(reference["namespace"].as_str().unwrap_or(&key.namespace), name);
    let class = desired.get("cluster.x-k8s.io/v1beta2", "ClusterClass", &class_key).await?;
    let expansion = Expansion { desired, cluster, topology, class_key, class };

    let Some(template) = expansion.cluster_template().await? else { return Ok(None) };
    let mut groups = Vec::new();
    groups.extend(expansion.control_plane().await?);
    for settings in items(&topology["workers"]["machineDeployments"]) {
        groups.push(expansion.workers(settings).await?);
    }
    let spec = template["spec"]["template"].get("spec").cloned().unwrap_or(json!({}));
    let infrastructure = json!({"metadata": {"namespace": key.namespace, "name": key.name}, "spec": spec});
    Ok(Some(Expanded { infrastructure: parse(&infrastructure, &template)?, groups }))
}

/// The part of a cluster whose template is being patched.
#[derive(Clone, Copy)]
enum Role<'a> {
    Infrastructure,
    ControlPlane,
    Workers { class: &'a str },
}

impl Role<'_> {
    /// Returns whether a patch's `matchResources` selects this part.
    fn is_selected_by(self, resources: &Value) -> bool {
        match self {
            Self::Infrastructure => resources["infrastructureCluster"] == true,
            Self::ControlPlane => resources["controlPlane"] == true,
            Self::Workers { class } => {
                let patterns = items(&resources["machineDeploymentClass"]["names"]);
                patterns.iter().any(|pattern| matches_pattern(class, text(pattern)))
            }
        }
    }
}

fn matches_pattern(name: &str, pattern: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern,
    }
}

/// A Cluster together with its ClusterClass.
struct Expansion<'a> {
    desired: &'a Desired<'a>,
    cluster: &'a Value,
    topology: &'a Value,
    class_key: Key,
    class: Value,
}

impl Expansion<'_> {
    /// Returns the patched LibvirtClusterTemplate, if the class has one.
    async fn cluster_template(&self) -> Result<Option<Value>> {
        let reference = &self.class["spec"]["infrastructure"]["templateRef"];
        if reference["kind"] != "LibvirtClusterTemplate" {
            return Ok(None);
        }
        let key = self.class_key.sibling(text(&reference["name"]));
        let template = self.desired.get_kind::<LibvirtClusterTemplate>(&key).await?;
        self.patch(template, Role::Infrastructure, &Value::Null).map(Some)
    }

    /// Returns the control plane's group, if the class gives it machines.
    async fn control_plane(&self) -> Result<Option<Group>> {
        let Some(reference) = self.class.pointer("/spec/controlPlane/machineInfrastructure/templateRef") else {
            return Ok(None);
        };
        let settings = &self.topology["controlPlane"];
        let spec = self.machine_spec(reference, Role::ControlPlane, settings).await?;
        let cluster = key_of(self.cluster);
        let description = Description { object: self.cluster, settings, machine: self.topology };
        Group::new(cluster.sibling("control-plane"), cluster, Members::ControlPlane, spec, description).map(Some)
    }

    /// Returns the group of one entry of the topology's `machineDeployments`.
    async fn workers(&self, settings: &Value) -> Result<Group> {
        let classes = items(&self.class["spec"]["workers"]["machineDeployments"]);
        let Some(worker_class) = classes.iter().find(|each| each["class"] == settings["class"]) else {
            bail!("ClusterClass {} has no worker class {}", self.class_key, settings["class"]);
        };
        let role = Role::Workers { class: text(&settings["class"]) };
        let spec = self.machine_spec(&worker_class["infrastructure"]["templateRef"], role, settings).await?;

        let mut settings = settings.clone();
        for inherited in ["rollout", "failureDomain"] {
            if settings.get(inherited).is_none() {
                settings[inherited] = worker_class[inherited].clone();
            }
        }
        settings["version"] = self.topology["version"].clone();
        let cluster = key_of(self.cluster);
        let key = cluster.sibling(text(&settings["name"]));
        let description = Description { object: self.cluster, settings: &settings, machine: &settings };
        Group::new(key, cluster, Members::Labelled(DEPLOYMENT_LABEL), spec, description)
    }

    async fn machine_spec(&self, reference: &Value, role: Role<'_>, settings: &Value) -> Result<LibvirtMachineSpec> {
        let key = self.class_key.sibling(text(&reference["name"]));
        let template = self.desired.get_kind::<LibvirtMachineTemplate>(&key).await?;
        let template = self.patch(template, role, &settings["variables"]["overrides"])?;
        parse(&template["spec"]["template"]["spec"], self.cluster)
    }

    /// Applies the class's patches to a template. `overrides` are the variables that its part sets for itself.
    fn patch(&self, mut template: Value, role: Role<'_>, overrides: &Value) -> Result<Value> {
        for patch in items(&self.class["spec"]["patches"]) {
            let what = format!("the patch {} of ClusterClass {}", text(&patch["name"]), self.class_key);
            let mut operations = Vec::new();
            for definition in items(&patch["definitions"]) {
                let selector = &definition["selector"];
                if selector["kind"] == template["kind"] && role.is_selected_by(&selector["matchResources"]) {
                    operations.extend_from_slice(items(&definition["jsonPatches"]));
                }
            }
            let needed_variable = patch["enabledIf"].as_str().and_then(tested_variable);
            if needed_variable.is_some_and(|path| !self.variable(path, overrides).is_some_and(is_truthy)) {
                continue;
            }
            let has_go_template = (!patch["enabledIf"].is_null() && needed_variable.is_none())
                || operations.iter().any(|operation| !operation["valueFrom"]["template"].is_null());
            if !patch["external"].is_null() || (has_go_template && !operations.is_empty()) {
                bail!("{what} has a Go template or is external, so only Cluster API can tell its machines");
            }
            for operation in &mut operations {
                if let Some(path) = operation["valueFrom"]["variable"].as_str() {
                    let value = self.variable(path, overrides);
                    operation["value"] = value.with_context(|| format!("{what} needs the variable {path}"))?.clone();
                }
            }
            let operations: json_patch::Patch = serde_json::from_value(json!(operations)).context(what.clone())?;
            json_patch::patch(&mut template, &operations).context(what)?;
        }
        Ok(template)
    }

    /// Returns the value of a variable, or of a field of one, as in `disk.size`.
    fn variable<'a>(&'a self, path: &str, overrides: &'a Value) -> Option<&'a Value> {
        let mut parts = path.split('.');
        let name = parts.next()?;
        let mut value = match named(overrides, name).or(named(&self.topology["variables"], name)) {
            Some(variable) => &variable["value"],
            None => named(&self.class["spec"]["variables"], name)?.pointer("/schema/openAPIV3Schema/default")?,
        };
        for field in parts {
            value = value.get(field)?;
        }
        Some(value)
    }
}

/// Reads the one Go template that is understood, `{{ if .variable }}true{{ end }}`, and returns its variable.
fn tested_variable(template: &str) -> Option<&str> {
    let path = template.trim().strip_prefix("{{ if .")?.strip_suffix(" }}true{{ end }}")?;
    if path.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '.') { Some(path) } else { None }
}

/// Returns whether a Go template takes the value for true.
fn is_truthy(value: &Value) -> bool {
    ![json!(null), json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}

fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    items(list).iter().find(|item| item["name"] == name)
}
