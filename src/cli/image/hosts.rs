//! Choosing the host on which an image is stored or built.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use crate::api::DEFAULT;
use crate::api::latest::{HostPool, LibvirtHost};
use crate::cli::management::Management;
use crate::cli::snapshot::Snapshot;
use crate::cli::trial::Trial;
use crate::model::{Architecture, Bytes};
use crate::placement::{HostView, NetworkState, PoolState};

/// What the work needs of a host.
#[derive(Default)]
pub(super) struct Needs<'a> {
    /// The pool, as the LibvirtHost names it. Without one, the host's first is used.
    pub pool: Option<&'a str>,
    pub free_space: Bytes,
    pub vm: Option<VmNeeds<'a>>,
}

pub(super) struct VmNeeds<'a> {
    pub architecture: Architecture,
    pub memory: Bytes,
    pub network: &'a str,
}

/// A host, with the pool that is to be written to.
pub(super) struct Place {
    pub host: Arc<LibvirtHost>,
    pub pool: HostPool,
}

/// Takes the host that is `named`, or else the one with the most free memory.
pub(super) async fn choose(management: &Management, named: Option<&str>, needs: &Needs<'_>) -> Result<Place> {
    if let Some(name) = named {
        management.host(name).await?;
    }
    let snapshot = Snapshot::take(management).await?;
    let trial = Trial::new(&snapshot);
    let mut views: Vec<_> = trial.hosts().filter(|view| named.is_none_or(|name| name == view.name())).collect();
    ensure!(!views.is_empty(), "no LibvirtHost is registered; add one with `capi-libvirt host add`");
    views.sort_by_key(|view| Reverse(view.free().memory));
    let mut causes = Vec::new();
    for view in views {
        match usable_pool(view, needs) {
            Ok(pool) => return Ok(Place { host: view.host.clone(), pool }),
            Err(cause) => causes.push(format!("{}: {cause}", view.name())),
        }
    }
    bail!("no host can take the image:\n  {}", causes.join("\n  "))
}

fn usable_pool(view: &HostView, needs: &Needs<'_>) -> Result<HostPool> {
    let spec = &view.host.spec;
    let Some(summary) = view.summary() else { bail!("it does not answer") };
    ensure!(spec.is_active(), "it is {:?}", spec.mode());
    let pool = match needs.pool {
        Some(name) => spec.pool(name),
        None => spec.pools().first(),
    };
    let Some(pool) = pool else { bail!("it has no pool {}", needs.pool.unwrap_or(DEFAULT)) };
    ensure!(*summary.pool_state(&pool.pool) == PoolState::Usable, "its pool {} cannot be written to", pool.name);
    let free = summary.pool_space(&pool.pool).map(|space| space.available).unwrap_or_default();
    ensure!(
        free >= needs.free_space,
        "its pool {} has {} free, and {} is needed",
        pool.name,
        free.rounded(),
        needs.free_space
    );

    if let Some(VmNeeds { architecture, memory, network }) = &needs.vm {
        ensure!(summary.architectures.contains(architecture), "it cannot run {architecture}");
        let free = view.free().memory;
        ensure!(free >= *memory, "it has {} of memory free, and the build needs {memory}", free.rounded());
        ensure!(spec.network(network).is_some(), "it has no network {network}; give --network");
        ensure!(summary.network_state(network) == NetworkState::Usable, "its network {network} cannot be used");
    }
    Ok(pool.clone())
}
