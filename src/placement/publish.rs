//! Writes the part of a host's status that only placement needs. `reported` reads it back.

use super::catalog::Catalog;
use super::summary::{HostSummary, tags_on_bridges};
use super::view::HostView;
use crate::api::latest::{HostPlacement, LibvirtNetwork, MOST_NETWORKS};
use crate::model::Inventory;

/// Returns what the rest of the status does not tell of the host's summary.
pub fn placement_status(
    view: &HostView,
    summary: &HostSummary,
    inventory: &Inventory,
    catalog: &Catalog,
) -> HostPlacement {
    let mut placement = HostPlacement {
        file_systems: summary.file_systems.clone(),
        thick_pools: summary.pools.keys().filter(|pool| summary.is_thick(pool)).cloned().collect(),
        networks: networks(view, inventory),
        tags_on_bridges: tags_on_bridges(&inventory.facts),
        has_domain_of_unknown_size: view.usage.has_domain_of_unknown_size,
        keeps_failing: summary.keeps_failing,
        cells: summary.cells.clone(),
        dedications: view.usage.dedications().cloned().collect(),
        ..HostPlacement::default()
    };
    for (pool, size) in &view.taken_elsewhere {
        placement.taken_elsewhere.insert(pool.clone(), size.to_string());
    }
    for (namespace, tally) in &view.usage.unbound {
        placement.unbound.insert(namespace.clone(), tally.to_amounts());
    }
    for (name, image) in &catalog.images {
        let Ok(volume) = image.spec.volume_on(&view.host.spec, &catalog.management_cluster) else { continue };
        if let Some(length) = summary.copy_lengths.get(&volume.name) {
            placement.download_sizes.insert(name.clone(), length.to_string());
        }
        if let Some(Some(found)) = summary.images.get(&volume)
            && let Some(format) = &found.unsupported_format
        {
            placement.unsupported_images.insert(name.clone(), format.to_string());
        }
    }
    placement
}

fn networks(view: &HostView, inventory: &Inventory) -> Vec<LibvirtNetwork> {
    if inventory.unreadable_networks.is_some() {
        return Vec::new();
    }
    let mut networks = Vec::new();
    for (name, network) in &inventory.networks {
        networks.push(LibvirtNetwork { name: name.clone(), active: network.active, kind: network.kind });
    }
    let is_offered = |name: &String| view.host.spec.networks().iter().any(|each| each.network.as_ref() == Some(name));
    networks.sort_by_key(|network| !is_offered(&network.name));
    networks.truncate(MOST_NETWORKS);
    networks
}
