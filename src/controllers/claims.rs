//! IPAddressClaims, for machines and for endpoints.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::Context;
use crate::api::capi::{CLUSTER_NAME_LABEL, IpAddressClaim, WATCH_FILTER_LABEL};
use crate::api::{CLAIMANT_ANNOTATION, CLAIMED_FOR_LABEL, GROUP, Object, PoolRef, READY};
use crate::cache::{Cache, IndexKey};
use crate::guest::StaticAddress;
use crate::model::{Key, VmId, digest};

/// One address that something needs.
pub struct Wanted<'a> {
    pub key: Key,
    pub pool: &'a PoolRef,
}

/// The value of [`CLAIMED_FOR_LABEL`] on a VM's claims.
pub fn label_for(vm: &VmId) -> String {
    digest(&vm.tag(), 32)
}

pub fn of_vm(cache: &Cache, vm: &VmId) -> Vec<Arc<IpAddressClaim>> {
    cache.claims.find(&IndexKey::ClaimedFor(vm.machine.sibling(&label_for(vm))))
}

pub fn is_owned_by(claim: &IpAddressClaim, owner: &impl Resource) -> bool {
    claim.owner_references().iter().any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref())
}

fn reference_to(owner: &impl Resource<DynamicType = ()>) -> Option<OwnerReference> {
    owner.controller_owner_ref(&()).map(|reference| OwnerReference { block_owner_deletion: Some(true), ..reference })
}

impl Wanted<'_> {
    /// The address, or what the claim waits for.
    pub fn address(&self, cache: &Cache) -> Result<StaticAddress, String> {
        let pool = format!("{} {}", self.pool.kind, self.pool.name);
        let claim = cache.claims.get(&self.key).filter(|claim| !claim.is_deleting());
        let Some(address) =
            claim.as_ref().and_then(|claim| cache.addresses.get(&self.key.sibling(&claim.status.address_ref.name)))
        else {
            let refusal = claim.as_ref().and_then(|claim| {
                claim.status.conditions.iter().find(|each| each.kind == READY && each.status == "False")
            });
            return Err(match refusal {
                Some(refusal) if refusal.reason == "PoolExhausted" => {
                    format!("{pool} is exhausted; add addresses to it, or free some")
                }
                Some(refusal) => {
                    format!("{pool} has given no address: {} {}", refusal.reason, refusal.message).trim_end().to_owned()
                }
                None => format!(
                    "{pool} has given no address; check that it exists and is not exhausted, and that its IPAM provider runs"
                ),
            });
        };
        let spec = &address.spec;
        let gateway =
            Some(&spec.gateway).filter(|gateway| !gateway.is_empty()).map(|gateway| gateway.parse()).transpose();
        match (spec.address.parse(), gateway) {
            (Ok(ip), Ok(gateway)) => Ok(StaticAddress { ip, prefix: spec.prefix, gateway }),
            _ => Err(format!("{pool} gave an address or a gateway that is no IP address")),
        }
    }
}

impl Context {
    /// Makes the claim if it is missing, and `owner`'s if it is not.
    pub(super) async fn claim(
        &self,
        wanted: &Wanted<'_>,
        owner: &impl Resource<DynamicType = ()>,
        cluster: &str,
        claimed_for: &str,
    ) -> Result<()> {
        if let Some(claim) = self.cache.claims.get(&wanted.key) {
            return self.hand_over(&claim, owner).await;
        }
        let mut labels = json!({CLUSTER_NAME_LABEL: cluster, CLAIMED_FOR_LABEL: claimed_for});
        if let Some(filter) = owner.label(WATCH_FILTER_LABEL) {
            labels[WATCH_FILTER_LABEL] = json!(filter);
        }
        let annotations = json!({CLAIMANT_ANNOTATION: owner.name_any()});
        let metadata = json!({"name": wanted.key.name, "labels": labels, "annotations": annotations, "ownerReferences": [reference_to(owner)]});
        let claim = json!({"metadata": metadata, "spec": {"clusterName": cluster, "poolRef": wanted.pool}});
        self.create::<IpAddressClaim>(Some(&wanted.key.namespace), claim).await
    }

    pub(super) async fn hand_over(
        &self,
        claim: &IpAddressClaim,
        owner: &impl Resource<DynamicType = ()>,
    ) -> Result<()> {
        if is_owned_by(claim, owner) {
            return Ok(());
        }
        let others =
            claim.owner_references().iter().filter(|reference| !reference.api_version.starts_with(GROUP)).cloned();
        self.patch(
            claim,
            json!({"metadata": {"ownerReferences": others.chain(reference_to(owner)).collect::<Vec<_>>()}}),
        )
        .await
    }
}
