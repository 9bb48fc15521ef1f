//! What to do about each reason that a LibvirtMachine can have.

use super::addresses::Claimed;
use super::scope::Scope;
use super::tenant;
use super::waits::fix_for_address;
use crate::api::capi::Machine;
use crate::api::latest::LibvirtMachine;
use crate::api::{DriftPolicy, Object, Reason};
use crate::model::Key;

pub(super) fn fix_for(scope: &Scope<'_>, claimed: &Claimed, machine: &LibvirtMachine, reason: Reason) -> String {
    if let Some(fix) = tenant::fix_for(reason).filter(|_| scope.snapshot.is_tenants) {
        return fix.to_owned();
    }
    let owner = scope.snapshot.owner_of(machine);
    let Key { namespace, name } = machine.key();
    let host = machine.host().unwrap_or_default();
    let image = &machine.spec.image;
    let owner_name = owner.map_or(name.clone(), |owner| owner.key().name);
    let kubectl = format!("kubectl -n {namespace}");
    let console = format!("capi-libvirt -n {namespace} console {name}");
    let replace = format!("{kubectl} delete machine {owner_name}");
    let describe = format!("{kubectl} describe libvirtmachine {name}");
    // A control plane starts no rollout while it waits for a machine, so that one has to go by hand.
    let correct = format!(
        "correct it in a LibvirtMachineTemplate of a new name and point the machine's owner at that, \
         or in the Cluster's variables if it has a class.\nThen, unless a rollout has replaced it: {replace}"
    );
    match reason {
        Reason::WaitingForClusterInfrastructure => format!("{kubectl} get libvirtclusters,machines"),
        Reason::WaitingForBootstrapData if owner.is_some_and(names_bootstrap_secret) => {
            format!("{kubectl} get secrets,kubeadmconfigs")
        }
        Reason::WaitingForBootstrapData => {
            format!("workers wait for the control plane; otherwise: {kubectl} describe kubeadmconfigs")
        }
        Reason::WaitingForImage => format!("kubectl describe libvirtimage {image}"),
        Reason::WaitingForIPAddress => {
            claimed.fix_for_clash(scope, machine).unwrap_or_else(|| fix_for_address(&namespace))
        }
        Reason::InstanceTypeNotFound => {
            format!("make that type. Or choose one of `kubectl get libvirtinstancetypes`, and {correct}")
        }
        Reason::ImageNotFound => {
            format!("make that image. Or choose one of `kubectl get libvirtimages`, and {correct}")
        }
        Reason::InvalidConfiguration => correct,
        Reason::WaitingForEndpoint => {
            let cluster = owner.map_or("", |owner| &owner.spec.cluster_name);
            format!(
                "an endpoint cannot change, so make the cluster again with another, after: {kubectl} delete cluster {cluster}"
            )
        }
        Reason::InstanceTypeUnavailable => {
            "add a host, scale something down, or raise a host's overcommit: capi-libvirt capacity".to_owned()
        }
        Reason::NoEligibleHost if scope.snapshot.is_tenants => {
            format!("ask an administrator about the hosts. If the machine asks for the wrong thing, {correct}")
        }
        Reason::NoEligibleHost => format!(
            "mend one of those causes on a host: capi-libvirt host list\nIf the machine asks for the wrong thing, {correct}"
        ),
        Reason::QuotaExceeded => format!("raise the limit, or scale down: {kubectl} edit libvirtquotas"),
        Reason::DomainNotRunning => format!(
            "{console}\n\
             To have Repair try at once: {kubectl} annotate --overwrite libvirtmachine {name} retry=$(date +%s)"
        ),
        Reason::NetworkUnavailable => format!(
            "on {host}, start the network if it is inactive: sudo virsh -c qemu:///system net-start NETWORK\n\
             Then have the guest plugged in again: sudo systemctl restart libvirtd (or virtqemud), \
             or stop and start the VM"
        ),
        Reason::DomainConflict => match machine.clash().and_then(|clash| clash.vm) {
            Some(uuid) => format!("drain its Node if it has one, and then: {}", scope.command_to_remove(uuid)),
            None => format!("do as the message says, and start no second copy of the VM meanwhile: {describe}"),
        },
        Reason::DomainMissing => replace,
        Reason::Drifted if machine.spec.drift_policy == Some(DriftPolicy::Report) => format!(
            r#"undo the change, or: {kubectl} patch libvirtmachine {name} --type merge -p '{{"spec": {{"driftPolicy": "Repair"}}}}'"#
        ),
        Reason::HostUnreachable => format!(
            "bring its host back; or give that up, and have the machine replaced:\n\
             capi-libvirt host lost {host}; {replace}"
        ),
        Reason::NoBootableDisk | Reason::KernelPanic => {
            format!("check LibvirtImage {image} and its firmware, with the whole log: {console}\nThen: {replace}")
        }
        Reason::NoAddress | Reason::DNSFailed | Reason::ImagePullFailed => {
            format!("mend the guest's network, DNS or registry, with the whole log: {console}\nThen: {replace}")
        }
        Reason::CloudInitFailed | Reason::IgnitionFailed | Reason::KubeadmFailed => {
            format!("mend the bootstrap configuration, with the whole log: {console}\nThen: {replace}")
        }
        _ => describe,
    }
}

pub(super) fn names_bootstrap_secret(owner: &Machine) -> bool {
    owner.spec.bootstrap.data_secret_name.as_ref().is_some_and(|name| !name.is_empty())
}
