//! Finds the groups of the control planes, MachineDeployments, MachineSets and Machines in the files.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::desired::Desired;
use super::group::{Description, Group, Members};
use super::json::{first_of, is_within, key_of, parse, text};
use crate::api::capi::{DEPLOYMENT_NAME_LABEL, SET_NAME_LABEL};
use crate::api::latest::LibvirtMachine;
use crate::api::{LibvirtMachineSpec, LibvirtMachineTemplate};
use crate::cli::snapshot::Snapshot;
use crate::model::Key;

/// The places where the kinds and versions of owners name the infrastructure of their machines.
const INFRASTRUCTURE_REFERENCES: [&str; 4] = [
    "/infrastructureRef",
    "/machineTemplate/spec/infrastructureRef",
    "/machineTemplate/infrastructureRef",
    "/infrastructureTemplate",
];

pub(super) async fn groups(desired: &Desired<'_>, snapshot: &Snapshot, notes: &mut Vec<String>) -> Result<Vec<Group>> {
    let mut groups = Vec::new();
    for object in &desired.files {
        let kind = text(&object["kind"]);
        let makes_machines = members_of(kind).is_some() || kind == "MachinePool";
        match group_of(object, desired, snapshot).await? {
            Some(group) => groups.push(group),
            None if makes_machines => {
                notes.push(format!("{kind} {} names no LibvirtMachineTemplate, so it is not counted", key_of(object)));
            }
            None => {}
        }
    }
    Ok(groups)
}

fn members_of(kind: &str) -> Option<Members> {
    match kind {
        "MachineDeployment" => Some(Members::Labelled(DEPLOYMENT_NAME_LABEL)),
        "MachineSet" => Some(Members::Labelled(SET_NAME_LABEL)),
        "Machine" => Some(Members::Itself),
        _ if kind.ends_with("ControlPlane") => Some(Members::ControlPlane),
        _ => None,
    }
}

/// Returns `None` for an object that makes no libvirt machines.
async fn group_of(object: &Value, desired: &Desired<'_>, snapshot: &Snapshot) -> Result<Option<Group>> {
    let key = key_of(object);
    let kind = text(&object["kind"]);
    let settings = &object["spec"];
    let Some(members) = members_of(kind) else { return Ok(None) };
    let machine = match members {
        Members::Labelled(_) => &settings["template"]["spec"],
        Members::ControlPlane | Members::Itself => settings,
    };
    let Some(spec) = machine_spec(desired, &key, first_of(machine, &INFRASTRUCTURE_REFERENCES)).await? else {
        return Ok(None);
    };
    let cluster = match settings["clusterName"].as_str() {
        Some(name) => key.sibling(name),
        None => {
            cluster_of_control_plane(snapshot, &key).with_context(|| format!("{kind} {key} belongs to no Cluster"))?
        }
    };
    let mut group = Group::new(key, cluster, members, spec, Description { object, settings, machine })?;
    if let Some(live) = desired.live(text(&object["apiVersion"]), kind, &group.key).await? {
        let differs = |pointer: &str| !is_within(first_of(object, &[pointer]), first_of(&live, &[pointer]));
        group.is_changed = fields_that_roll(kind).iter().any(|pointer| differs(pointer));
    }
    Ok(Some(group))
}

/// Follows an owner's reference to its infrastructure. It returns `None` for that of another provider.
async fn machine_spec(desired: &Desired<'_>, owner: &Key, reference: &Value) -> Result<Option<LibvirtMachineSpec>> {
    let key = owner.sibling(text(&reference["name"]));
    match text(&reference["kind"]) {
        "LibvirtMachineTemplate" => {
            let template = desired.get_kind::<LibvirtMachineTemplate>(&key).await?;
            parse(&template["spec"]["template"]["spec"], &template).map(Some)
        }
        "LibvirtMachine" => {
            let machine = desired.get_kind::<LibvirtMachine>(&key).await?;
            parse(&machine["spec"], &machine).map(Some)
        }
        kind if kind.to_lowercase().starts_with("libvirt") => {
            bail!("{owner}: infrastructureRef.kind is {kind}; it must be LibvirtMachineTemplate or LibvirtMachine")
        }
        _ => Ok(None),
    }
}

fn cluster_of_control_plane(snapshot: &Snapshot, control_plane: &Key) -> Option<Key> {
    let (key, _) = snapshot.capi_clusters.iter().find(|(key, cluster)| {
        key.namespace == control_plane.namespace && cluster.spec.control_plane_ref.name == control_plane.name
    })?;
    Some(key.clone())
}

/// Returns pointers to the fields whose change starts a rollout, though the machines do not show them.
fn fields_that_roll(kind: &str) -> Vec<String> {
    let machine = if kind == "MachineDeployment" { "/spec/template/spec" } else { "/spec" };
    // A template under a new name rolls the machines even if it says the same.
    let mut pointers: Vec<_> =
        INFRASTRUCTURE_REFERENCES.iter().map(|reference| format!("{machine}{reference}/name")).collect();
    if kind == "MachineDeployment" {
        pointers.push(format!("{machine}/bootstrap"));
    } else if kind.ends_with("ControlPlane") {
        pointers.push(format!("{machine}/kubeadmConfigSpec"));
    }
    pointers
}
