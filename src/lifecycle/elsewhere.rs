//! What the other hosts say of a VM, which an administrator may have migrated.

use uuid::Uuid;

use crate::model::{Claimant, Inventory, Link, Ownership, Power, StopCause};
use crate::safeguard::Safeguard;

/// A VM's domain on a host that is not its binding's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub host: String,
    pub power: Power,
    pub cause: Option<StopCause>,
    pub ownership: Ownership,
}

impl Sighting {
    fn on(host: String, inventory: &Inventory, claimant: &Claimant) -> Option<Self> {
        let domain = inventory.domains.get(&claimant.id.uuid)?;
        // A tenant can have a domain made with another's UUID, but not with another's name in it.
        if !domain.is_for(&claimant.id.machine) || Safeguard::OtherHostsAreAsked.is_off() {
            return None;
        }
        Some(Self { host, power: domain.state.power, cause: domain.cause, ownership: claimant.ownership(domain) })
    }

    /// Says whether a later migration left it behind.
    fn is_stale(&self) -> bool {
        self.cause == Some(StopCause::Migrated)
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.ownership, Ownership::Ours | Ownership::Adoptable)
    }

    /// Says whether its guest runs, or needs only to be resumed.
    pub(super) fn is_live(&self) -> bool {
        self.power != Power::Off && !matches!(self.cause, Some(StopCause::Migrating | StopCause::Busy))
    }
}

/// A host other than the binding's.
pub struct OtherHost {
    pub name: String,
    pub link: Link,
    /// It has answered before, and is not Lost.
    pub is_expected_back: bool,
}

/// What the other hosts say of a VM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Elsewhere {
    sightings: Vec<Sighting>,
    pub(super) is_any_connecting: bool,
    /// This names a host that does not answer, and is expected back.
    pub(super) silent_host: Option<String>,
}

impl Elsewhere {
    /// A host with one of `own_uuids` is the binding's under another name.
    pub fn of(claimant: &Claimant, own_uuids: &[Uuid], others: impl IntoIterator<Item = OtherHost>) -> Self {
        let mut elsewhere = Self::default();
        for OtherHost { name, link, is_expected_back } in others {
            match link {
                Link::Connecting => elsewhere.is_any_connecting = true,
                Link::Down { .. } if is_expected_back => elsewhere.silent_host = Some(name),
                Link::Down { .. } => {}
                Link::Up(inventory) if own_uuids.contains(&inventory.facts.uuid) => {}
                Link::Up(inventory) => elsewhere.sightings.extend(Sighting::on(name, &inventory, claimant)),
            }
        }
        elsewhere
    }

    /// Forgets the copies that a migration is to remove from these hosts, unless someone has started one.
    pub fn without_obsolete(mut self, hosts: &[String]) -> Self {
        self.sightings.retain(|sighting| sighting.power == Power::Running || !hosts.contains(&sighting.host));
        self
    }

    /// Gives the domain that may have the VM's newest disks.
    pub fn current(&self) -> Option<&Sighting> {
        self.sightings
            .iter()
            .filter(|sighting| !sighting.is_stale())
            .min_by_key(|sighting| sighting.power == Power::Off)
    }

    pub fn adoptable(&self) -> Option<&Sighting> {
        if Safeguard::AdoptMigratedDomain.is_off() {
            return None;
        }
        self.sightings.iter().find(|sighting| sighting.ownership == Ownership::Adoptable)
    }

    pub fn stale(&self) -> Option<&Sighting> {
        self.sightings.iter().find(|sighting| sighting.is_stale() && sighting.is_ours())
    }
}
