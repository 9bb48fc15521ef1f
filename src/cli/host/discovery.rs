//! What a new host has to offer.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::{offers, reserve};
use crate::api::LibvirtHostSpec;
use crate::api::{DEFAULT, HostNetwork, HostPool, HostReserve};
use crate::cli::output::print_stderr;
use crate::hypervisor::{HostError, Hypervisor};
use crate::model::{Bytes, HostFacts, Virtualization, shorten};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// A pool to offer; may be repeated, and the first is `default` [default: the pool `default` or that of /var/lib/libvirt/images, then the other dir pools]
    #[arg(long)]
    pool: Vec<String>,
    /// A Linux bridge to offer; may be repeated, and the first is `default`
    #[arg(long)]
    bridge: Vec<String>,
    /// A libvirt network to offer; may be repeated [default: `default`, then every other active one, unless --bridge is given]
    #[arg(long)]
    network: Vec<String>,
    /// Run guests without KVM
    #[arg(long)]
    emulated: bool,
}

/// Turns any name into one that Kubernetes and our schema accept.
pub(super) fn sanitize_name(name: &str) -> String {
    let plain: String = name.to_lowercase().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    shorten(plain.trim_matches('-'), 63)
}

/// Returns the names that tenants use. The first is `default`, which templates use, and the others keep their own.
fn aliases(names: &[String]) -> Vec<String> {
    let mut uses: BTreeMap<String, usize> = BTreeMap::new();
    let mut aliases = Vec::new();
    for name in names {
        let mut alias = sanitize_name(name);
        if aliases.is_empty() || alias.is_empty() {
            alias = DEFAULT.to_owned();
        }
        let count = uses.entry(alias.clone()).or_default();
        *count += 1;
        if *count > 1 {
            alias = format!("{}-{count}", shorten(&alias, 59));
        }
        aliases.push(alias);
    }
    aliases
}

/// Looks at a host and returns what it offers. Of one that `is_known`, it returns only what a flag speaks of.
pub(super) fn discover(host: &dyn Hypervisor, options: &Options, is_known: bool) -> Result<LibvirtHostSpec> {
    let facts = host.facts()?;
    let has_kvm = facts.guests.iter().any(|(offered, _)| *offered == Virtualization::Kvm);
    ensure!(
        has_kvm || options.emulated || is_known,
        "libvirt offers no KVM on this host: enable it, or give --emulated"
    );
    print_stderr(format!("found libvirt {}, {} CPUs and {}", facts.version_text(), facts.cpu, facts.memory.rounded()));
    let names_network = !options.bridge.is_empty() || !options.network.is_empty();
    let pools = if is_known && options.pool.is_empty() { Ok(Vec::new()) } else { pools(host, options) };
    let networks = if is_known && !names_network { Ok(Vec::new()) } else { networks(host, options) };
    // A freshly installed host lacks both.
    if let (Err(no_pool), Err(no_network)) = (&pools, &networks) {
        bail!("{no_pool:#}\n{no_network:#}");
    }
    Ok(LibvirtHostSpec {
        virtualization: options.emulated.then_some(Virtualization::Emulated),
        storage_pools: pools?,
        networks: networks?,
        reserved: if is_known { HostReserve::default() } else { reserved(&facts) },
        ..LibvirtHostSpec::default()
    })
}

fn reserved(facts: &HostFacts) -> HostReserve {
    let memory = reserve::recommended(facts.memory, facts.huge_pages);
    let mut purpose = "the host itself and QEMU's own memory".to_owned();
    if facts.huge_pages > Bytes(0) {
        purpose = format!("{} of huge pages, {purpose}", facts.huge_pages.rounded());
    }
    print_stderr(format!("reserved: {}, for {purpose}", memory.rounded()));
    HostReserve { memory: Some(memory), ..HostReserve::default() }
}

fn pools(host: &dyn Hypervisor, options: &Options) -> Result<Vec<HostPool>> {
    let mut found = BTreeMap::new();
    for name in host.pool_names().context("listing the host's pools")? {
        match host.pool(&name) {
            Ok(Some(pool)) => {
                found.insert(name, pool);
            }
            Ok(None) => {}
            Err(HostError::Refused(cause)) => print_stderr(format!("pool {name} cannot be read: {cause}")),
            Err(error) => return Err(error.into()),
        }
    }
    let pools = offers::pools(&options.pool, &found)?;
    print_stderr(format!("pools: {}", pools.join(", ")));
    let named = aliases(&pools).into_iter().zip(pools);
    Ok(named.map(|(name, pool)| HostPool { name, pool, ..HostPool::default() }).collect())
}

fn networks(host: &dyn Hypervisor, options: &Options) -> Result<Vec<HostNetwork>> {
    let mut names = options.bridge.clone();
    if names.is_empty() || !options.network.is_empty() {
        let found = host.networks().context("listing libvirt's networks (for a host without them, give --bridge)")?;
        names.extend(offers::networks(&options.network, &found)?);
    }
    print_stderr(format!("networks: {}", names.join(", ")));
    let mut networks = Vec::new();
    for (alias, name) in aliases(&names).into_iter().zip(names) {
        let mut network = HostNetwork { name: alias, ..HostNetwork::default() };
        // The bridges come first.
        if networks.len() < options.bridge.len() {
            network.bridge = Some(name);
        } else {
            network.network = Some(name);
        }
        networks.push(network);
    }
    Ok(networks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libvirts_names_become_distinct_aliases() {
        let names = ["br0", "Fast_SSD", "fast ssd", "default", "数据"].map(str::to_owned);
        assert_eq!(aliases(&names), ["default", "fast-ssd", "fast-ssd-2", "default-2", "default-3"]);
    }
}
