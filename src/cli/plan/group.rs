//! The control planes, MachineDeployments and lone Machines in the files, each as a number of like machines.

use anyhow::{Context, Result};
use kube::Resource;
use serde_json::Value;

use super::desired::{Desired, key_of, parse, text};
use crate::api::capi::{CONTROL_PLANE_LABEL, DEPLOYMENT_NAME_LABEL, Machine, SET_NAME_LABEL};
use crate::api::{LibvirtMachine, LibvirtMachineSpec, LibvirtMachineTemplate, Object};
use crate::model::Key;

const AUTOSCALER_MINIMUM: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
pub const MOST_REPLICAS: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Members {
    ControlPlane,
    /// Machines whose label of this name has the group's name.
    Labelled(&'static str),
    Itself,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub key: Key,
    pub cluster: Key,
    pub members: Members,
    /// `None` leaves it as it is, as for an autoscaler.
    pub replicas: Option<usize>,
    pub least_replicas: usize,
    /// A number or a percentage.
    pub max_surge: Value,
    pub spec: LibvirtMachineSpec,
    pub version: Option<String>,
    pub zone: Option<String>,
    /// Something that the machines themselves do not show has changed, such as their kubeadm settings.
    pub is_changed: bool,
}

/// Whether all that `wanted` says is so in `live`, which also has the API server's defaults.
fn is_within(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Null, _) => true,
        (Value::Object(fields), _) => fields.iter().all(|(name, field)| is_within(field, &live[name])),
        (Value::Array(items), Value::Array(others)) => {
            items.len() == others.len() && items.iter().zip(others).all(|(item, other)| is_within(item, other))
        }
        (Value::Array(items), Value::Null) => items.is_empty(),
        _ => wanted == live,
    }
}

/// The first that is there: Cluster API's v1beta2 moved several fields.
fn either<'a>(object: &'a Value, pointers: [&str; 2]) -> &'a Value {
    pointers.into_iter().find_map(|pointer| object.pointer(pointer)).unwrap_or(&Value::Null)
}

impl Group {
    /// `settings` has the replicas and the rollout, and `machine` the version and the failure domain.
    pub fn new(
        of: &Value,
        key: Key,
        cluster: Key,
        members: Members,
        settings: &Value,
        machine: &Value,
        spec: LibvirtMachineSpec,
    ) -> Result<Self> {
        let replicas: Option<usize> = parse(&settings["replicas"], of).context("replicas")?;
        anyhow::ensure!(replicas <= Some(MOST_REPLICAS), "{key}: replicas must be at most {MOST_REPLICAS}");
        let surge = either(settings, ["/rollout/strategy/rollingUpdate/maxSurge", "/strategy/rollingUpdate/maxSurge"]);
        let on_delete = either(settings, ["/rollout/strategy/type", "/strategy/type"]) == "OnDelete";
        let minimum = [of, settings]
            .into_iter()
            .find_map(|object| text(&object["metadata"]["annotations"][AUTOSCALER_MINIMUM]).parse().ok());
        Ok(Self {
            key,
            cluster,
            members,
            replicas,
            least_replicas: minimum.unwrap_or(1).min(MOST_REPLICAS),
            max_surge: if on_delete {
                0.into()
            } else {
                settings.pointer("/rolloutStrategy/rollingUpdate/maxSurge").unwrap_or(surge).clone()
            },
            spec,
            version: machine["version"].as_str().map(str::to_owned),
            zone: machine["failureDomain"].as_str().map(str::to_owned),
            is_changed: false,
        })
    }

    pub fn surge(&self, replicas: usize) -> Result<usize> {
        let percent = || {
            Some(
                (text(&self.max_surge).strip_suffix('%')?.parse::<usize>().ok()?.saturating_mul(replicas))
                    .div_ceil(100),
            )
        };
        let number = if self.max_surge.is_null() {
            Some(1)
        } else {
            self.max_surge.as_u64().map(|count| count as usize).or(text(&self.max_surge).parse().ok())
        };
        number.or_else(percent).with_context(|| format!("{}: maxSurge must be a number or a percentage", self.key))
    }

    pub fn has(&self, owner: &Machine) -> bool {
        owner.cluster() == self.cluster
            && match self.members {
                Members::ControlPlane => owner.is_control_plane(),
                Members::Labelled(label) => owner.label(label) == Some(&self.key.name),
                Members::Itself => owner.key() == self.key,
            }
    }

    pub fn is_current(&self, machine: &LibvirtMachine, owner: &Machine) -> bool {
        let version =
            |version: &Option<String>| version.as_deref().map(|version| version.trim_start_matches('v').to_owned());
        let is_in_zone = self.members == Members::ControlPlane || owner.zone() == self.zone.as_deref();
        self.members == Members::Itself
            || (!self.is_changed
                && is_in_zone
                && machine.spec.as_templated() == self.spec
                && version(&owner.spec.version) == version(&self.version))
    }

    /// The Machine that Cluster API would make. `sibling` is one of the same revision, if there is any.
    pub fn new_owner(&self, sibling: Option<&Machine>) -> Machine {
        let mut owner = sibling.cloned().unwrap_or_default();
        owner.status.conditions.clear();
        owner.metadata.namespace = Some(self.key.namespace.clone());
        (owner.spec.cluster_name, owner.spec.version, owner.spec.failure_domain) =
            (self.cluster.name.clone(), self.version.clone(), self.zone.clone());
        let labels = match self.members {
            Members::ControlPlane => vec![CONTROL_PLANE_LABEL],
            Members::Labelled(label) => vec![label, SET_NAME_LABEL],
            Members::Itself => Vec::new(),
        };
        owner
            .metadata
            .labels
            .get_or_insert_with(|| labels.into_iter().map(|label| (label.to_owned(), self.key.name.clone())).collect());
        owner
    }
}

pub async fn machine_template(desired: &Desired<'_>, key: &Key) -> Result<Value> {
    desired.get(&LibvirtMachineTemplate::api_version(&()), "LibvirtMachineTemplate", key).await
}

pub async fn all(desired: &Desired<'_>, cluster_of_control_plane: impl Fn(&Key) -> Option<Key>) -> Result<Vec<Group>> {
    let mut groups = Vec::new();
    for object in &desired.files {
        let (key, spec, kind) = (key_of(object), &object["spec"], text(&object["kind"]));
        let (members, machine, bootstrap) = match kind {
            "MachineDeployment" => {
                (Members::Labelled(DEPLOYMENT_NAME_LABEL), &spec["template"]["spec"], "/spec/template/spec/bootstrap")
            }
            "MachineSet" => (Members::Labelled(SET_NAME_LABEL), &spec["template"]["spec"], "/spec/none"),
            "Machine" => (Members::Itself, spec, "/spec/none"),
            _ if kind.ends_with("ControlPlane") => (Members::ControlPlane, spec, "/spec/kubeadmConfigSpec"),
            _ => continue,
        };
        let references = [
            "/infrastructureRef",
            "/machineTemplate/spec/infrastructureRef",
            "/machineTemplate/infrastructureRef",
            "/infrastructureTemplate",
        ];
        let Some(reference) = references.into_iter().find_map(|pointer| machine.pointer(pointer)) else { continue };
        let source = key.sibling(text(&reference["name"]));
        let (source, pointer) = match text(&reference["kind"]) {
            "LibvirtMachineTemplate" => (machine_template(desired, &source).await?, "/spec/template/spec"),
            "LibvirtMachine" => {
                (desired.get(&LibvirtMachine::api_version(&()), "LibvirtMachine", &source).await?, "/spec")
            }
            _ => continue,
        };
        let machine_spec = parse(source.pointer(pointer).unwrap_or(&Value::Null), &source)?;
        let cluster =
            spec["clusterName"].as_str().map(|name| key.sibling(name)).or_else(|| cluster_of_control_plane(&key));
        let cluster = cluster.with_context(|| format!("{kind} {key} belongs to no Cluster"))?;
        let mut group = Group::new(object, key.clone(), cluster, members, spec, machine, machine_spec)?;
        if let Some(live) = desired.live(text(&object["apiVersion"]), kind, &key).await? {
            let part = |object: &Value, pointer: &str| object.pointer(pointer).cloned().unwrap_or_default();
            // A template under a new name rolls the machines even if it says the same.
            let pointers = references.map(|pointer| {
                format!("/spec{}{pointer}/name", if kind == "MachineDeployment" { "/template/spec" } else { "" })
            });
            group.is_changed = pointers
                .iter()
                .map(String::as_str)
                .chain([bootstrap])
                .any(|pointer| !is_within(&part(object, pointer), &part(&live, pointer)));
        }
        groups.push(group);
    }
    Ok(groups)
}
