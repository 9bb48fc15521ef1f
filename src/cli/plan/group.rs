//! A control plane, a MachineDeployment or a lone Machine, as a number of machines that are alike.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::json::{first_of, parse, text};
use crate::api::capi::{CONTROL_PLANE_LABEL, Machine, SET_NAME_LABEL};
use crate::api::latest::LibvirtMachine;
use crate::api::{LibvirtMachineSpec, Object};
use crate::model::Key;

const AUTOSCALER_MINIMUM: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
const MOST_REPLICAS: usize = 10_000;

// Cluster API has moved these fields between its kinds and its versions.
const MAX_SURGE: [&str; 3] = [
    "/rolloutStrategy/rollingUpdate/maxSurge",
    "/rollout/strategy/rollingUpdate/maxSurge",
    "/strategy/rollingUpdate/maxSurge",
];
const STRATEGY_TYPE: [&str; 2] = ["/rollout/strategy/type", "/strategy/type"];

/// Which of a cluster's Machines belong to a group.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::cli) enum Members {
    ControlPlane,
    /// The Machines whose label of this name has the group's name.
    Labelled(&'static str),
    /// The one Machine that has the group's name.
    Itself,
}

/// The machines that the files want one owner to have.
#[derive(Clone, Debug)]
pub(in crate::cli) struct Group {
    pub key: Key,
    pub cluster: Key,
    pub members: Members,
    /// `None` leaves the number as it is, as for an autoscaler.
    pub replicas: Option<usize>,
    /// The number that a new group without `replicas` starts with.
    pub least_replicas: usize,
    pub spec: LibvirtMachineSpec,
    /// Something has changed that the machines themselves do not show, such as their kubeadm settings.
    pub is_changed: bool,
    /// This is a number, a percentage, or null for the default.
    max_surge: Value,
    version: Option<String>,
    zone: Option<String>,
}

/// The places in the files that describe one group.
pub(in crate::cli) struct Description<'a> {
    /// The whole object, which errors name.
    pub object: &'a Value,
    /// The part that has the replicas and the rollout.
    pub settings: &'a Value,
    /// The part that has the version and the failure domain.
    pub machine: &'a Value,
}

impl Group {
    pub(in crate::cli) fn new(
        key: Key,
        cluster: Key,
        members: Members,
        spec: LibvirtMachineSpec,
        description: Description<'_>,
    ) -> Result<Self> {
        let Description { object, settings, machine } = description;
        let replicas: Option<usize> = parse(&settings["replicas"], object).context("replicas")?;
        ensure!(replicas.unwrap_or(0) <= MOST_REPLICAS, "{key}: replicas must be at most {MOST_REPLICAS}");
        let minimum = autoscaler_minimum(object).or(autoscaler_minimum(settings));
        let max_surge = if first_of(settings, &STRATEGY_TYPE) == "OnDelete" {
            Value::from(0)
        } else {
            first_of(settings, &MAX_SURGE).clone()
        };
        Ok(Self {
            key,
            cluster,
            members,
            replicas,
            least_replicas: minimum.unwrap_or(1).min(MOST_REPLICAS),
            spec,
            is_changed: false,
            max_surge,
            version: machine["version"].as_str().map(str::to_owned),
            zone: machine["failureDomain"].as_str().map(str::to_owned),
        })
    }

    /// Returns how many machines a rollout may have beyond `replicas`.
    pub(super) fn surge(&self, replicas: usize) -> Result<usize> {
        let surge = match &self.max_surge {
            Value::Null => Some(1),
            Value::String(text) => match text.strip_suffix('%') {
                Some(percent) => percent.parse().ok().map(|percent| replicas.saturating_mul(percent).div_ceil(100)),
                None => text.parse().ok(),
            },
            other => other.as_u64().map(|count| count as usize),
        };
        surge.with_context(|| format!("{}: maxSurge must be a number or a percentage", self.key))
    }

    pub(super) fn has(&self, owner: &Machine) -> bool {
        if owner.cluster() != self.cluster {
            return false;
        }
        match self.members {
            Members::ControlPlane => owner.is_control_plane(),
            Members::Labelled(label) => owner.label(label) == Some(&self.key.name),
            Members::Itself => owner.key() == self.key,
        }
    }

    /// Returns whether a machine of the group is as the files want it, so that no rollout replaces it.
    pub(super) fn is_current(&self, machine: &LibvirtMachine, owner: &Machine) -> bool {
        let is_in_zone = match self.members {
            Members::Itself => return true,
            Members::ControlPlane => true,
            Members::Labelled(_) => owner.zone() == self.zone.as_deref(),
        };
        let has_version = owner.spec.version.as_deref().map(without_v) == self.version.as_deref().map(without_v);
        !self.is_changed && is_in_zone && has_version && machine.spec.as_templated() == self.spec
    }

    /// Returns the Machine that Cluster API would make. `sibling` is one of the same revision, if there is any.
    pub(in crate::cli) fn new_owner(&self, sibling: Option<&Machine>) -> Machine {
        let mut owner = sibling.cloned().unwrap_or_default();
        owner.status.conditions.clear();
        owner.metadata.namespace = Some(self.key.namespace.clone());
        owner.spec.cluster_name.clone_from(&self.cluster.name);
        owner.spec.version.clone_from(&self.version);
        owner.spec.failure_domain.clone_from(&self.zone);
        if owner.metadata.labels.is_none() {
            let labels = match self.members {
                Members::ControlPlane => vec![CONTROL_PLANE_LABEL],
                Members::Labelled(label) => vec![label, SET_NAME_LABEL],
                Members::Itself => Vec::new(),
            };
            let labels = labels.into_iter().map(|label| (label.to_owned(), self.key.name.clone()));
            owner.metadata.labels = Some(labels.collect());
        }
        owner
    }
}

fn autoscaler_minimum(object: &Value) -> Option<usize> {
    text(&object["metadata"]["annotations"][AUTOSCALER_MINIMUM]).parse().ok()
}

fn without_v(version: &str) -> &str {
    version.trim_start_matches('v')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn surge_of_ten(settings: Value) -> Option<usize> {
        let description = Description { object: &Value::Null, settings: &settings, machine: &Value::Null };
        let group = Group::new(Key::default(), Key::default(), Members::Itself, Default::default(), description);
        group.unwrap().surge(10).ok()
    }

    #[test]
    fn a_surge_is_a_number_or_a_percentage_that_is_rounded_up() {
        let with =
            |surge: Value| surge_of_ten(json!({"rollout": {"strategy": {"rollingUpdate": {"maxSurge": surge}}}}));
        assert_eq!([json!(0), json!("2"), json!("25%"), json!("many")].map(with), [Some(0), Some(2), Some(3), None]);
        assert_eq!(surge_of_ten(json!({})), Some(1));
        assert_eq!(surge_of_ten(json!({"strategy": {"type": "OnDelete"}})), Some(0));
    }
}
