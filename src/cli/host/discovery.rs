//! What a new host has to offer.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use crate::api::{DEFAULT, HostNetwork, HostPool, LibvirtHostSpec};
use crate::cli::output::aside;
use crate::hypervisor::Hypervisor;
use crate::model::{Virtualization, shorten};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// A pool to offer; may be repeated, and the first is `default` [default: every active dir pool]
    #[arg(long)]
    pool: Vec<String>,
    /// A Linux bridge to offer; may be repeated, and the first is `default`
    #[arg(long)]
    bridge: Vec<String>,
    /// A libvirt network to offer; may be repeated [default: every active one, unless --bridge is given]
    #[arg(long)]
    network: Vec<String>,
    /// Run guests without KVM
    #[arg(long)]
    emulated: bool,
}

/// A name that Kubernetes and our schema take.
pub fn tamed(name: &str) -> String {
    let plain: String = name.to_lowercase().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    shorten(plain.trim_matches('-'), 63)
}

/// `wanted`, all of which must be usable, or else all that are, with libvirt's own `default` first.
fn choose(kind: &str, wanted: &[String], mut usable: Vec<String>) -> Result<Vec<String>> {
    if let Some(missing) = wanted.iter().find(|name| !usable.contains(name)) {
        bail!("the host has no usable {kind} {missing}; it has: {}", usable.join(", "));
    }
    usable.sort_by_key(|name| (name != DEFAULT, name.clone()));
    Ok(if wanted.is_empty() { usable } else { wanted.to_vec() })
}

/// The first is `default`, which templates use; the others keep their names.
fn aliases<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut uses: BTreeMap<String, usize> = BTreeMap::new();
    let alias = |(index, name): (usize, &String)| {
        let plain = Some(tamed(name)).filter(|plain| index > 0 && !plain.is_empty()).unwrap_or(DEFAULT.into());
        match uses.entry(plain.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => plain,
            count => format!("{}-{count}", shorten(&plain, 59)),
        }
    };
    names.enumerate().map(alias).collect()
}

/// Of a host that `is_known`, only what a flag speaks of is given.
pub fn discover(host: &dyn Hypervisor, options: &Options, is_known: bool) -> Result<LibvirtHostSpec> {
    let facts = host.facts()?;
    let has_kvm = facts.guests.iter().any(|(offered, _)| *offered == Virtualization::Kvm);
    ensure!(
        has_kvm || options.emulated || is_known,
        "libvirt offers no KVM on this host: enable it, or give --emulated"
    );
    aside(format!("found libvirt {}, {} CPUs and {}", facts.version_text(), facts.cpu, facts.memory.rounded()));
    let names_network = !options.bridge.is_empty() || !options.network.is_empty();
    Ok(LibvirtHostSpec {
        virtualization: options.emulated.then_some(Virtualization::Emulated),
        storage_pools: if is_known && options.pool.is_empty() { Vec::new() } else { pools(host, options)? },
        networks: if is_known && !names_network { Vec::new() } else { networks(host, options)? },
        ..LibvirtHostSpec::default()
    })
}

fn pools(host: &dyn Hypervisor, options: &Options) -> Result<Vec<HostPool>> {
    let is_usable =
        |name: &String| host.pool(name).ok().flatten().is_some_and(|pool| pool.active && pool.kind == "dir");
    let pools = choose("pool", &options.pool, host.pool_names()?.into_iter().filter(is_usable).collect())?;
    ensure!(
        !pools.is_empty(),
        "the host has no active pool of type dir: make one with `virsh pool-define-as`, and start it"
    );
    aside(format!("pools: {}", pools.join(", ")));
    Ok(aliases(pools.iter())
        .into_iter()
        .zip(pools)
        .map(|(name, pool)| HostPool { name, pool, ..HostPool::default() })
        .collect())
}

fn networks(host: &dyn Hypervisor, options: &Options) -> Result<Vec<HostNetwork>> {
    let mut names = options.bridge.clone();
    if names.is_empty() || !options.network.is_empty() {
        // A host with only bridges may run no network daemon.
        let active = host.networks().unwrap_or_default().into_iter().filter(|(_, network)| network.active);
        names.extend(choose("network", &options.network, active.map(|(name, _)| name).collect())?);
    }
    ensure!(
        !names.is_empty(),
        "the host has no active libvirt network: give --bridge, or run `virsh net-start default` there"
    );
    aside(format!("networks: {}", names.join(", ")));
    let network = |(index, (name, own)): (usize, (String, String))| {
        let (bridge, network) = if index < options.bridge.len() { (Some(own), None) } else { (None, Some(own)) };
        HostNetwork { name, bridge, network, ..HostNetwork::default() }
    };
    Ok(aliases(names.iter()).into_iter().zip(names).enumerate().map(network).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libvirts_names_become_distinct_aliases() {
        let names = ["br0", "Fast_SSD", "fast ssd", "default", "数据"].map(str::to_owned);
        assert_eq!(aliases(names.iter()), ["default", "fast-ssd", "fast-ssd-2", "default-2", "default-3"]);
    }
}
