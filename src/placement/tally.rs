//! What a namespace takes, to compare with its quotas.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};
use std::sync::Arc;

use crate::api::{LibvirtQuota, Resolved};
use crate::model::{Bytes, Shape};

/// What a namespace takes, by the names that a LibvirtQuota uses. It has no entry for an amount of zero.
///
/// The sums are wider than any amount, so that taking away an absurd binding restores them exactly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<String, u128>);

impl Tally {
    pub(super) fn new(machines: u64, shape: Shape, storage: Bytes) -> Self {
        let mut tally = Self::default();
        tally.add("machines", machines.into());
        tally.add("cpu", shape.vcpus.into());
        tally.add("memory", shape.memory.0.into());
        tally.add("storage", storage.0.into());
        tally
    }

    pub(super) fn of_binding(resolved: &Resolved) -> Self {
        let mut tally = Self::new(1, resolved.shape(), resolved.storage());
        for device in &resolved.devices {
            tally.add_devices(&device.name, 1);
        }
        tally
    }

    pub(super) fn add_devices(&mut self, name: &str, units: usize) {
        self.add(&format!("devices/{name}"), units as u128);
    }

    fn add(&mut self, resource: &str, amount: u128) {
        if amount > 0 {
            *self.0.entry(resource.to_owned()).or_default() += amount;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, resource: &str) -> u64 {
        let amount = self.0.get(resource).copied().unwrap_or(0);
        u64::try_from(amount).unwrap_or(u64::MAX)
    }

    /// Writes an amount of a quota's resource as a Kubernetes quantity.
    pub fn text(resource: &str, amount: u64) -> String {
        match resource {
            "memory" | "storage" => Bytes(amount).to_string(),
            _ => amount.to_string(),
        }
    }

    /// Returns the resources of which this is more than `quota` allows.
    pub fn over<'a>(&self, quota: &'a LibvirtQuota) -> Vec<&'a str> {
        let passed = quota.spec.hard.iter().filter(|(resource, limit)| self.get(resource) > limit.floor());
        passed.map(|(resource, _)| resource.as_str()).collect()
    }

    /// Describes the first limit that would be passed if the namespace took `more`.
    pub(super) fn limit_passed_by(&self, more: &Self, quotas: &[Arc<LibvirtQuota>]) -> Option<String> {
        for quota in quotas {
            for (resource, limit) in &quota.spec.hard {
                let wanted = more.get(resource);
                if wanted > 0 && self.get(resource).saturating_add(wanted) > limit.floor() {
                    let name = quota.metadata.name.as_deref().unwrap_or_default();
                    let limit = Self::text(resource, limit.floor());
                    return Some(format!("would pass LibvirtQuota {name}'s limit on {resource} ({limit})"));
                }
            }
        }
        None
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, more: &Self) {
        for (resource, amount) in &more.0 {
            self.add(resource, *amount);
        }
    }
}

impl SubAssign<&Self> for Tally {
    fn sub_assign(&mut self, less: &Self) {
        for (resource, amount) in &less.0 {
            if let Some(total) = self.0.get_mut(resource) {
                *total = total.saturating_sub(*amount);
            }
        }
        self.0.retain(|_, total| *total > 0);
    }
}
