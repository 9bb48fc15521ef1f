//! Looks for a VM that a new guest would clash with. Of two machines that clash, the later one waits.

mod addresses;
mod endpoints;
mod twins;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::api::latest::{LibvirtHost, LibvirtMachine};
use crate::api::{ConditionExt, Conditioned, Object, Reason};
use crate::controllers::scheduler::SchedulerHandle;
use crate::controllers::services::Services;
use crate::lifecycle::{AddressClaims, Conflict, Owners};
use crate::model::{Key, Link};
use crate::placement::{Segment, is_connected};

/// One search, for a machine that has been granted room and has no provider ID.
pub(super) struct Search<'a> {
    pub services: &'a Services,
    pub scheduler: &'a SchedulerHandle,
    pub machine: &'a LibvirtMachine,
    pub owners: &'a Owners,
    pub claims: &'a AddressClaims,
    /// When this process began to lead.
    pub leads_since: Timestamp,
}

impl Search<'_> {
    pub(super) fn run(&self) -> Option<Conflict> {
        if self.has_started() {
            return None;
        }
        let addresses = self.claims.on_networks(self.machine);
        // This is asked first, since a host that answered during the search may have been left out of it.
        let needs_every_host = self.may_be_restored() || !addresses.is_empty();
        let awaits_a_host = needs_every_host && self.is_any_host_awaited();
        let found = twins::find(self)
            .or_else(|| addresses.iter().find_map(|address| addresses::find(self, address)))
            .or_else(|| endpoints::find(self));
        if found.is_none() && awaits_a_host {
            return Some(Conflict::Unknown);
        }
        found
    }

    /// A restore can bring back a binding without its provider ID. That VM runs already, and is only adopted.
    fn has_started(&self) -> bool {
        let Some(binding) = &self.machine.spec.binding else { return false };
        let link = self.services.hosts.link(&binding.host);
        let domain = link.inventory().and_then(|inventory| inventory.domains.get(&binding.uuid));
        domain.is_some_and(|domain| domain.is_for(&self.machine.key()) && domain.has_started())
    }

    fn may_be_restored(&self) -> bool {
        let is_older = self.machine.creation_timestamp().is_some_and(|created| created.0 < self.leads_since);
        is_older || self.machine.origin() != self.machine.metadata.uid.as_deref()
    }

    fn is_any_host_awaited(&self) -> bool {
        let hosts = &self.services.cache.hosts;
        self.services.hosts.count_settled() != hosts.count() && hosts.all().iter().any(|host| self.is_awaited(host))
    }

    /// A host that was last reported to be down is not waited for.
    fn is_awaited(&self, host: &LibvirtHost) -> bool {
        let may_answer = is_connected(host) || host.ready().is_none_or(|ready| ready.has_reason(Reason::Connecting));
        may_answer && self.services.hosts.link(&host.name_any()) == Link::Connecting
    }

    /// Says whether one of this machine's networks may be the same as a network of some host.
    fn may_meet(&self, network: &str, other_host: &str, other_network: &str) -> bool {
        let own = self.machine.host().and_then(|host| self.scheduler.host(host));
        let (Some(own), Some(other)) = (own, self.scheduler.host(other_host)) else { return false };
        Segment { host: &own, network }.may_meet(Segment { host: &other, network: other_network })
    }

    fn gives_way_to(&self, other: &LibvirtMachine) -> bool {
        let age = |machine: &LibvirtMachine| (machine.creation_timestamp(), machine.key());
        other.spec.provider_id.is_some() || age(other) < age(self.machine)
    }

    /// Names an object in a message, unless it is another tenant's.
    fn describe(&self, kind: &str, other: &Key) -> String {
        if other.namespace == self.machine.key().namespace {
            format!("{kind} {}", other.name)
        } else {
            format!("a {kind} of another namespace")
        }
    }
}
