//! A Cluster of a ClusterClass, as far as the class's patches decide its machines.

use anyhow::{Context, Result, bail};
use kube::Resource;
use serde_json::{Value, json};

use super::desired::{Desired, key_of, parse, text};
use super::group::{Group, Members, machine_template};
use crate::api::{LibvirtCluster, LibvirtClusterTemplate};
use crate::model::Key;

const DEPLOYMENT_LABEL: &str = "topology.cluster.x-k8s.io/deployment-name";

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

struct Expansion<'a> {
    desired: &'a Desired<'a>,
    topology: &'a Value,
    class: Value,
}

/// Its LibvirtCluster and its groups; `None` if the class is another provider's.
pub async fn expand(desired: &Desired<'_>, cluster: &Value) -> Result<Option<(LibvirtCluster, Vec<Group>)>> {
    let (key, topology) = (key_of(cluster), &cluster["spec"]["topology"]);
    let name = topology["classRef"]["name"]
        .as_str()
        .context("spec.topology.classRef.name is missing; the Cluster must be of v1beta2")?;
    let class = Key::new(topology["classRef"]["namespace"].as_str().unwrap_or(&key.namespace), name);
    let expansion =
        Expansion { desired, topology, class: desired.get("cluster.x-k8s.io/v1beta2", "ClusterClass", &class).await? };
    let spec = &expansion.class["spec"];
    let reference = &spec["infrastructure"]["templateRef"];
    if reference["kind"] != "LibvirtClusterTemplate" {
        return Ok(None);
    }
    let template = desired
        .get(
            &LibvirtClusterTemplate::api_version(&()),
            "LibvirtClusterTemplate",
            &class.sibling(text(&reference["name"])),
        )
        .await?;
    let template = expansion.patched(template, &Value::Null, |resources| resources["infrastructureCluster"] == true)?;
    let infrastructure = json!({"metadata": {"namespace": key.namespace, "name": key.name}, "spec": template["spec"]["template"].get("spec").unwrap_or(&json!({}))});

    let (settings, mut groups) = (&topology["controlPlane"], Vec::new());
    if let Some(reference) = spec.pointer("/controlPlane/machineInfrastructure/templateRef") {
        let machine = expansion.machine(reference, settings, |resources| resources["controlPlane"] == true).await?;
        groups.push(Group::new(
            cluster,
            key.sibling("control-plane"),
            key.clone(),
            Members::ControlPlane,
            settings,
            topology,
            parse(&machine, cluster)?,
        )?);
    }
    for settings in items(&topology["workers"]["machineDeployments"]) {
        let of_class =
            items(&spec["workers"]["machineDeployments"]).iter().find(|each| each["class"] == settings["class"]);
        let of_class =
            of_class.with_context(|| format!("ClusterClass {class} has no worker class {}", settings["class"]))?;
        let is_selected = |resources: &Value| {
            let matches = |pattern: &str| match pattern.split_once('*') {
                Some((start, end)) => {
                    text(&settings["class"]).starts_with(start) && text(&settings["class"]).ends_with(end)
                }
                None => settings["class"] == pattern,
            };
            items(&resources["machineDeploymentClass"]["names"]).iter().map(text).any(matches)
        };
        let machine = expansion.machine(&of_class["infrastructure"]["templateRef"], settings, is_selected).await?;
        let mut settings = settings.clone();
        for inherited in ["rollout", "failureDomain"] {
            settings[inherited] = settings.get(inherited).unwrap_or(&of_class[inherited]).clone();
        }
        settings["version"] = topology["version"].clone();
        let name = key.sibling(text(&settings["name"]));
        groups.push(Group::new(
            cluster,
            name,
            key.clone(),
            Members::Labelled(DEPLOYMENT_LABEL),
            &settings,
            &settings,
            parse(&machine, cluster)?,
        )?);
    }
    Ok(Some((parse(&infrastructure, &template)?, groups)))
}

impl Expansion<'_> {
    async fn machine(
        &self,
        reference: &Value,
        settings: &Value,
        is_selected: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let template = machine_template(self.desired, &key_of(&self.class).sibling(text(&reference["name"]))).await?;
        Ok(self.patched(template, &settings["variables"]["overrides"], is_selected)?["spec"]["template"]["spec"].take())
    }

    fn variable(&self, path: &str, overrides: &Value) -> Option<Value> {
        let mut parts = path.split('.');
        let name = parts.next()?;
        let named = |list: &Value| items(list).iter().find(|each| each["name"] == name).cloned();
        let given =
            named(overrides).or(named(&self.topology["variables"])).map(|mut variable| variable["value"].take());
        let value = given
            .or_else(|| named(&self.class["spec"]["variables"])?.pointer("/schema/openAPIV3Schema/default").cloned())?;
        parts.try_fold(value, |value, part| value.get(part).cloned())
    }

    fn patched(&self, mut template: Value, overrides: &Value, is_selected: impl Fn(&Value) -> bool) -> Result<Value> {
        for patch in items(&self.class["spec"]["patches"]) {
            let what = format!("the patch {} of ClusterClass {}", text(&patch["name"]), key_of(&self.class));
            let kind = template["kind"].clone();
            let applies = |definition: &&Value| {
                definition["selector"]["kind"] == kind && is_selected(&definition["selector"]["matchResources"])
            };
            let mut operations: Vec<_> = items(&patch["definitions"])
                .iter()
                .filter(applies)
                .flat_map(|each| items(&each["jsonPatches"]))
                .cloned()
                .collect();
            let has_go = !patch["enabledIf"].is_null()
                || operations.iter().any(|operation| !operation["valueFrom"]["template"].is_null());
            if !patch["external"].is_null() || (has_go && !operations.is_empty()) {
                bail!("{what} has a Go template or is external, so only Cluster API can tell its machines");
            }
            for operation in &mut operations {
                if let Some(path) = operation["valueFrom"]["variable"].as_str() {
                    operation["value"] =
                        self.variable(path, overrides).with_context(|| format!("{what} needs the variable {path}"))?;
                }
            }
            let operations: json_patch::Patch = serde_json::from_value(json!(operations)).context(what.clone())?;
            json_patch::patch(&mut template, &operations).context(what)?;
        }
        Ok(template)
    }
}
