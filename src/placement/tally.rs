//! What a namespace takes, to compare with its quotas.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};
use std::sync::Arc;

use crate::api::{Amounts, LibvirtQuota, Resolved};
use crate::model::{Bytes, Quantity, Shape};

/// What a namespace takes, by the names that a LibvirtQuota uses. It has no entry for an amount of zero.
///
/// The sums are wider than any amount, so that taking away an absurd binding restores them exactly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<String, u128>);

impl Tally {
    /// Every machine takes some of each of these.
    pub const BASIC_RESOURCES: [&str; 4] = ["machines", "cpu", "memory", "storage"];

    pub(super) fn new(machines: u64, shape: Shape, storage: Bytes) -> Self {
        let mut tally = Self::default();
        tally.add("machines", machines.into());
        tally.add("cpu", shape.vcpus.into());
        tally.add("memory", shape.memory.0.into());
        tally.add("storage", storage.0.into());
        tally
    }

    pub fn of_binding(resolved: &Resolved) -> Self {
        let mut tally = Self::new(1, resolved.shape(), resolved.storage());
        for device in &resolved.devices {
            tally.add_devices(&device.name, 1);
        }
        tally
    }

    pub(super) fn of_amounts(amounts: &Amounts) -> Self {
        let mut tally = Self::default();
        for (resource, amount) in amounts {
            tally.add(resource, amount.parse().map_or(0, Quantity::floor).into());
        }
        tally
    }

    pub(super) fn to_amounts(&self) -> Amounts {
        self.0.keys().map(|resource| (resource.clone(), Self::text(resource, self.get(resource)))).collect()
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

    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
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

    /// Describes the first limit that would be exceeded if the namespace took `more`.
    pub(super) fn limit_exceeded_by(&self, more: &Self, quotas: &[Arc<LibvirtQuota>]) -> Option<String> {
        for quota in quotas {
            for (resource, limit) in &quota.spec.hard {
                let wanted = more.get(resource);
                if wanted > 0 && self.get(resource).saturating_add(wanted) > limit.floor() {
                    let name = quota.metadata.name.as_deref().unwrap_or_default();
                    let limit = Self::text(resource, limit.floor());
                    let wanted = Self::text(resource, wanted);
                    return Some(format!(
                        "exceeds LibvirtQuota {name}'s limit on {resource} ({limit}) by asking for {wanted} more"
                    ));
                }
            }
        }
        None
    }
}

/// Returns the limit on a resource that holds when all of `quotas` apply.
pub fn lowest_limit(quotas: &[Arc<LibvirtQuota>], resource: &str) -> Option<u64> {
    quotas.iter().filter_map(|quota| quota.spec.hard.get(resource)).map(|limit| limit.floor()).min()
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
