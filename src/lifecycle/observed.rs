//! Everything that one pass knows of a machine.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::elsewhere::Elsewhere;
use super::migration::Migrations;
use super::owners::Owners;
use super::progress::Progress;
use crate::api::latest::{Clash, HostMode, LibvirtMachine};
use crate::api::{Binding, Finding, Verdict};
use crate::model::{Claimant, Domain, Inventory, Link, NetworkAddress, Ownership};

/// The state of a machine's IPAddressClaims.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressClaims {
    pub any_missing: bool,
    /// A restore drops owner references, and the claim would then outlive the machine.
    pub any_unowned: bool,
    /// This says what the first claim without an address waits for.
    pub waiting_for: Option<String>,
    /// There is one list for each interface.
    pub addresses: Vec<Vec<IpAddr>>,
}

impl AddressClaims {
    /// Returns each address that has been given out, with the network of its interface.
    pub fn on_networks(&self, machine: &LibvirtMachine) -> Vec<NetworkAddress> {
        let mut all = Vec::new();
        for (interface, addresses) in machine.spec.interfaces().iter().zip(&self.addresses) {
            all.extend(addresses.iter().map(|ip| NetworkAddress { network: interface.network().to_owned(), ip: *ip }));
        }
        all
    }
}

/// Why a guest that has never run must not start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Conflict {
    /// Another VM is this machine already, or has one of its addresses or its cluster's endpoint.
    Found { finding: Finding, clash: Option<Clash> },
    /// A host that could have such a VM has not been looked at yet.
    Unknown,
}

/// What the administrator has said of the binding's host.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostPolicy {
    pub mode: HostMode,
    /// The host's mode is Lost, or it has been silent for `lostAfterSeconds`.
    pub is_lost: bool,
    pub shutdown_grace: Duration,
}

/// The input of the planner: the objects, the hosts' snapshots and this process's memory, at one instant.
pub struct Observed<'a> {
    pub machine: &'a LibvirtMachine,
    pub owners: &'a Owners,
    pub verdict: Option<&'a Verdict>,
    /// The connection to the binding's host. It is `None` if there is no such LibvirtHost.
    pub link: Option<&'a Link>,
    pub policy: HostPolicy,
    pub elsewhere: &'a Elsewhere,
    pub migrations: &'a Migrations,
    pub claims: &'a AddressClaims,
    pub conflict: Option<&'a Conflict>,
    /// The LibvirtImage still leads to the volume in the binding.
    pub image_is_offered: bool,
    /// Another host has that volume. This is looked up only while its download is failing.
    pub image_is_on_another_host: bool,
    pub has_tombstone: bool,
    /// A volume was taken from the VM while its host was Lost, and has yet to be detached from it.
    pub has_forfeited_volume: bool,
    pub progress: &'a Progress,
    pub management_cluster: &'a str,
    pub now: Instant,
}

/// The binding's host, as far as it concerns this machine.
pub(super) enum Host<'a> {
    /// The first attempt to reach it has not ended.
    Connecting,
    Unreachable {
        cause: String,
        since: Option<Instant>,
    },
    Up {
        inventory: &'a Inventory,
        domain: Option<(&'a Domain, Ownership)>,
    },
}

impl<'a> Observed<'a> {
    pub fn claimant(&self) -> Option<Claimant> {
        Some(Claimant {
            id: self.machine.vm()?,
            management_cluster: self.management_cluster.to_owned(),
            may_adopt: !self.machine.has_adopted(),
        })
    }

    pub(super) fn host(&self, binding: &Binding) -> Host<'a> {
        let name = &binding.host;
        let inventory = match self.link {
            None => return Host::Unreachable { cause: format!("LibvirtHost {name} does not exist"), since: None },
            Some(Link::Connecting) => return Host::Connecting,
            Some(Link::Down { since, .. }) => {
                // The link's own message can name addresses and accounts, which are not the tenant's to see.
                let cause = format!("LibvirtHost {name} does not answer; its Ready condition says why");
                return Host::Unreachable { cause, since: Some(*since) };
            }
            Some(Link::Up(inventory)) => inventory,
        };
        if let Some(domain) = inventory.domains.get(&binding.uuid)
            && let Some(ownership) = self.ownership_of(domain)
        {
            return Host::Up { inventory, domain: Some((domain, ownership)) };
        }
        // Finding nothing on some other host says nothing of the domain.
        if binding.resolved.as_ref().is_some_and(|resolved| resolved.host_uuid != inventory.facts.uuid) {
            let cause = format!(
                "LibvirtHost {name} now leads to a host with another UUID than the machine was placed on; if it is the same host, set host_uuid to spec.binding.resolved.hostUUID in its libvirtd.conf or virtqemud.conf"
            );
            return Host::Unreachable { cause, since: None };
        }
        Host::Up { inventory, domain: None }
    }

    pub(super) fn inventory(&self) -> Option<&'a Inventory> {
        self.link?.inventory()
    }

    /// Gives the domain with the binding's UUID on the binding's host, whoever it belongs to.
    pub(super) fn domain(&self) -> Option<&'a Domain> {
        let binding = self.machine.spec.binding.as_ref()?;
        self.inventory()?.domains.get(&binding.uuid).map(Arc::as_ref)
    }

    pub(super) fn ownership_of(&self, domain: &Domain) -> Option<Ownership> {
        Some(self.claimant()?.ownership(domain))
    }
}
