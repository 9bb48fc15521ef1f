//! IPAddressClaims, for machines and for endpoints.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::services::Services;
use crate::api::capi::{CLUSTER_NAME_LABEL, IpAddressClaim, WATCH_FILTER_LABEL};
use crate::api::{CLAIMANT_ANNOTATION, CLAIMED_FOR_LABEL, GROUP, Object, PoolRef, READY};
use crate::cache::{Cache, Change, IndexKey};
use crate::guest::StaticAddress;
use crate::model::{Key, VmId, digest};

/// One address that a machine or an endpoint needs, and the name of its claim.
pub(super) struct WantedAddress<'a> {
    pub key: Key,
    pub pool: &'a PoolRef,
}

impl WantedAddress<'_> {
    /// Gives the address, or says what its claim waits for.
    pub(super) fn address(&self, cache: &Cache) -> Result<StaticAddress, String> {
        let claim = cache.claims.get(&self.key).filter(|claim| !claim.is_deleting());
        let name = claim.as_ref().map(|claim| self.key.sibling(&claim.status.address_ref.name));
        let Some(address) = name.and_then(|name| cache.addresses.get(&name)) else {
            return Err(self.describe_wait(claim.as_deref()));
        };
        let spec = &address.spec;
        let gateway = if spec.gateway.is_empty() { Ok(None) } else { spec.gateway.parse().map(Some) };
        match (spec.address.parse(), gateway) {
            (Ok(ip), Ok(gateway)) => Ok(StaticAddress { ip, prefix: spec.prefix, gateway }),
            _ => Err(format!("{} gave an address or a gateway that is no IP address", self.pool_name())),
        }
    }

    fn pool_name(&self) -> String {
        format!("{} {}", self.pool.kind, self.pool.name)
    }

    fn describe_wait(&self, claim: Option<&IpAddressClaim>) -> String {
        let pool = self.pool_name();
        let conditions = claim.map_or(&[][..], |claim| &claim.status.conditions);
        match conditions.iter().find(|each| each.kind == READY && each.status == "False") {
            Some(refusal) if refusal.reason == "PoolExhausted" => {
                format!("{pool} is exhausted; add addresses to it, or free some")
            }
            Some(refusal) => {
                format!("{pool} has given no address: {} {}", refusal.reason, refusal.message).trim_end().to_owned()
            }
            None => format!(
                "{pool} has given no address; check that it exists and is not exhausted, and that its IPAM provider runs"
            ),
        }
    }

    /// Makes the claim if it is missing, and hands it to `owner` if it is not.
    pub(super) async fn claim(
        &self,
        services: &Services,
        owner: &impl Resource<DynamicType = ()>,
        cluster: &str,
        claimed_for: &str,
    ) -> Result<()> {
        if let Some(claim) = services.cache.claims.get(&self.key) {
            return hand_over(services, &claim, owner).await;
        }
        let mut labels = json!({CLUSTER_NAME_LABEL: cluster, CLAIMED_FOR_LABEL: claimed_for});
        if let Some(filter) = owner.label(WATCH_FILTER_LABEL) {
            labels[WATCH_FILTER_LABEL] = json!(filter);
        }
        let claim = json!({
            "metadata": {
                "name": self.key.name,
                "labels": labels,
                "annotations": {CLAIMANT_ANNOTATION: owner.name_any()},
                "ownerReferences": [reference_to(owner)],
            },
            "spec": {"clusterName": cluster, "poolRef": self.pool},
        });
        services.api.create::<IpAddressClaim>(Some(&self.key.namespace), claim).await
    }
}

/// Gives the value of [`CLAIMED_FOR_LABEL`] on a VM's claims.
pub(super) fn label_for(vm: &VmId) -> String {
    digest(&vm.tag(), 32)
}

pub(super) fn of_vm(cache: &Cache, vm: &VmId) -> Vec<Arc<IpAddressClaim>> {
    cache.claims.find(&IndexKey::ClaimedFor(vm.machine.sibling(&label_for(vm))))
}

pub(super) fn is_owned_by(claim: &IpAddressClaim, owner: &impl Resource) -> bool {
    claim.owner_references().iter().any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref())
}

/// Makes `owner` the only object of ours that owns the claim.
pub(super) async fn hand_over(
    services: &Services,
    claim: &IpAddressClaim,
    owner: &impl Resource<DynamicType = ()>,
) -> Result<()> {
    if is_owned_by(claim, owner) {
        return Ok(());
    }
    let mut references = claim.owner_references().to_vec();
    references.retain(|reference| !reference.api_version.starts_with(GROUP));
    references.extend(reference_to(owner));
    services.api.patch(claim, json!({"metadata": {"ownerReferences": references}})).await
}

fn reference_to(owner: &impl Resource<DynamicType = ()>) -> Option<OwnerReference> {
    let reference = owner.controller_owner_ref(&())?;
    Some(OwnerReference { block_owner_deletion: Some(true), ..reference })
}

/// Names the LibvirtMachines or LibvirtClusters whose claim or address has changed.
pub(super) fn claimants_affected_by(cache: &Cache, change: &Change) -> Vec<Key> {
    match change {
        Change::IpAddressClaim(delta) => delta.versions().filter_map(claimant_of).collect(),
        Change::IpAddress(delta) => {
            let names = delta.versions().map(|address| address.key().sibling(&address.spec.claim_ref.name));
            names.filter_map(|name| claimant_of(&*cache.claims.get(&name)?)).collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn claimant_of(claim: &IpAddressClaim) -> Option<Key> {
    Some(claim.key().sibling(claim.annotations().get(CLAIMANT_ANNOTATION)?))
}
