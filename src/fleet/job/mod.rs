//! The things done to one machine's VM. Each looks first, touches only what is ours, and may be repeated.

mod create;
mod power;

use std::collections::BTreeSet;
use std::net::IpAddr;

pub use create::{Blueprint, DiskPlan};

use super::survey::unless_refused;
use crate::hypervisor::{AddressSource, DomainCommand, HostError, HostResult, Hypervisor, SeenAddress};
use crate::model::{Claim, Domain, Owner, Power, Standing, VolumeRef, VolumeRole};

/// A seed holds one Secret of 1 MiB at most.
const LARGEST_SEED: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobError {
    #[error("stopped, since the machine is paused or has changed, or this manager no longer leads")]
    Withdrawn,
    #[error("the domain with this UUID is not this machine's")]
    NotOurs,
    #[error("{step}: {error}")]
    Failed { step: &'static str, error: HostError },
}

impl JobError {
    /// A call may still land.
    pub fn leaves_doubt(&self) -> bool {
        matches!(self, Self::Failed { error: HostError::Disconnected(_), .. })
    }
}

pub type JobResult<T = ()> = Result<T, JobError>;

fn refused<T>(step: &'static str, cause: impl Into<String>) -> JobResult<T> {
    Err(JobError::Failed { step, error: HostError::Refused(cause.into()) })
}

/// Gives the offset and the bytes that erase the bootstrap data in a file.
pub type Eraser = fn(&[u8]) -> Option<(u64, Vec<u8>)>;

/// Acts on one VM, and asks `permit` again before each change.
pub struct Operator<'a> {
    pub host: &'a dyn Hypervisor,
    pub claim: &'a Claim,
    pub permit: &'a dyn Fn() -> bool,
}

impl Operator<'_> {
    fn read<T>(&self, step: &'static str, call: impl FnOnce(&dyn Hypervisor) -> HostResult<T>) -> JobResult<T> {
        call(self.host).map_err(|error| JobError::Failed { step, error })
    }

    fn change(&self, step: &'static str, call: impl FnOnce(&dyn Hypervisor) -> HostResult<()>) -> JobResult {
        if !(self.permit)() {
            return Err(JobError::Withdrawn);
        }
        tracing::debug!(machine = %self.claim.id.machine, "{step}");
        self.read(step, call)
    }

    fn command(&self, step: &'static str, command: &DomainCommand) -> JobResult {
        self.change(step, |host| host.command(self.claim.id.uuid, command))
    }

    fn own_domain(&self) -> JobResult<Option<Domain>> {
        match self.read("reading the domain", |host| host.domain(self.claim.id.uuid))? {
            Some(domain) if !matches!(self.claim.standing(&domain), Standing::Ours | Standing::Adoptable) => {
                Err(JobError::NotOurs)
            }
            domain => Ok(domain),
        }
    }

    fn existing_domain(&self) -> JobResult<Domain> {
        self.own_domain()?.map_or_else(|| refused("reading the domain", "it does not exist"), Ok)
    }

    fn volume_ref(&self, pool: &str, role: VolumeRole<'_>) -> VolumeRef {
        VolumeRef { pool: pool.to_owned(), name: self.claim.id.volume_name(role) }
    }

    /// Writes the metadata as this management cluster's, with `change` made to it.
    fn stamp(&self, domain: &Domain, change: impl FnOnce(&mut Owner)) -> JobResult {
        let mut owner = domain.owner.clone().ok_or(JobError::NotOurs)?;
        owner.management_cluster.clone_from(&self.claim.management_cluster);
        change(&mut owner);
        self.command("writing the domain's metadata", &DomainCommand::Stamp(owner))
    }

    pub fn adopt(&self) -> JobResult {
        self.stamp(&self.existing_domain()?, |_| ())
    }

    /// In place, since QEMU holds the files open.
    pub fn scrub(&self, pools: &BTreeSet<String>, erasers: [(VolumeRole<'_>, Eraser); 2]) -> JobResult {
        const STEP: &str = "overwriting the bootstrap data";
        let domain = self.existing_domain()?;
        for volume in self.own_volumes(pools)? {
            if let Some((_, eraser)) = erasers.iter().find(|(role, _)| self.claim.id.volume_name(*role) == volume.name)
            {
                let content = self.read(STEP, |host| host.read_volume(&volume, 0, LARGEST_SEED))?;
                let Some((offset, filler)) = eraser(&content) else { return refused(STEP, "the seed is damaged") };
                self.change(STEP, |host| host.write_volume(&volume, offset, &mut &filler[..]))?;
            }
        }
        self.stamp(&domain, |owner| owner.scrubbed = true)
    }

    /// Succeeds only once a second look finds nothing left.
    pub fn tear_down(&self, pools: &BTreeSet<String>) -> JobResult {
        if let Some(domain) = self.own_domain()? {
            if domain.state.power != Power::Off {
                self.command("stopping the domain", &DomainCommand::Destroy)?;
            }
            if domain.state.persistent {
                self.command("undefining the domain", &DomainCommand::Undefine)?;
            }
        }
        for volume in self.own_volumes(pools)? {
            self.change("deleting a volume", |host| host.delete_volume(&volume))?;
        }
        if self.own_domain()?.is_some() || !self.own_volumes(pools)?.is_empty() {
            return refused("checking that nothing is left", "the domain or a volume is still there");
        }
        Ok(())
    }

    fn own_volumes(&self, pools: &BTreeSet<String>) -> JobResult<Vec<VolumeRef>> {
        let (prefix, mut volumes) = (self.claim.id.volume_prefix(), Vec::new());
        for pool in pools {
            let names = self.read("listing volumes", |host| host.volume_names(pool))?;
            volumes.extend(
                names
                    .into_iter()
                    .filter(|name| name.starts_with(&prefix))
                    .map(|name| VolumeRef { pool: pool.clone(), name }),
            );
        }
        Ok(volumes)
    }

    /// Up to `limit` bytes of the serial console's log, which is beside the root disk in `pool`.
    pub fn read_console(&self, pool: &str, offset: u64, limit: u64) -> JobResult<Vec<u8>> {
        let volume = self.volume_ref(pool, VolumeRole::Console);
        self.read("reading the console's log", |host| {
            // A stream costs libvirt a process, and the length only a call.
            let length = host.volume_length(&volume)?.saturating_sub(offset).min(limit);
            if length == 0 { Ok(Vec::new()) } else { host.read_volume(&volume, offset, length) }
        })
    }

    /// Whether any of these interfaces has an address; `None` if no agent answers.
    pub fn agent_has_address(&self, macs: &[String]) -> Option<bool> {
        let seen = self.host.addresses(self.claim.id.uuid, AddressSource::Agent).ok()?;
        Some(macs.iter().any(|mac| !node_addresses(&seen, mac, None).is_empty()))
    }

    /// For each MAC, the addresses from the first source that has any. One source's error hides no other.
    pub fn find_addresses(&self, macs: &[String], endpoint: Option<IpAddr>) -> JobResult<Vec<Vec<IpAddr>>> {
        let mut found = vec![Vec::new(); macs.len()];
        for source in [AddressSource::Agent, AddressSource::Lease, AddressSource::Arp] {
            if found.iter().all(|addresses| !addresses.is_empty()) {
                break;
            }
            let seen =
                self.read("looking for addresses", |host| unless_refused(host.addresses(self.claim.id.uuid, source)))?;
            for (mac, addresses) in macs.iter().zip(&mut found).filter(|(_, addresses)| addresses.is_empty()) {
                *addresses = node_addresses(&seen, mac, endpoint);
            }
        }
        Ok(found)
    }
}

/// The guest decides what its agent says, so the list is bounded.
fn node_addresses(seen: &[SeenAddress], mac: &str, endpoint: Option<IpAddr>) -> Vec<IpAddr> {
    let is_routable = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => !ip.is_link_local() && !ip.is_loopback(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local() && !ip.is_loopback(),
    };
    let own: Vec<_> =
        seen.iter().filter(|each| each.mac == mac && is_routable(each.ip) && Some(each.ip) != endpoint).collect();
    // A /32 beside an ordinary address is a virtual IP: a Service's, or an endpoint's that we know only by name.
    let has_subnet = own.iter().any(|each| each.ip.is_ipv4() && each.prefix < 32);
    let sorted: BTreeSet<_> =
        own.iter().filter(|each| !(has_subnet && each.ip.is_ipv4() && each.prefix == 32)).map(|each| each.ip).collect();
    sorted.into_iter().take(16).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_nodes_own_addresses_are_reported() {
        let seen = [
            ("m", "192.0.2.5", 24),
            ("m", "192.0.2.10", 24),
            ("m", "192.0.2.77", 32),
            ("m", "fe80::1", 64),
            ("m", "2001:db8::5", 128),
            ("cni", "10.244.0.1", 24),
        ]
        .map(|(mac, ip, prefix)| SeenAddress { mac: mac.into(), ip: ip.parse().unwrap(), prefix });
        let found = node_addresses(&seen, "m", "192.0.2.10".parse().ok());
        assert_eq!(found, ["192.0.2.5", "2001:db8::5"].map(|ip| ip.parse::<IpAddr>().unwrap()));
    }
}
