//! What a host's session is to connect to, watch and download.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;

use crate::api::latest::{LibvirtHost, LibvirtImage, LibvirtMachine};
use crate::api::{CloneMode, Distribution, MigrationStage, Object};
use crate::controllers::image_source;
use crate::controllers::services::Services;
use crate::fleet::HostConfig;
use crate::hypervisor::Endpoint;
use crate::model::{LinkProblem, LinkProblemKind};
use crate::placement::{HostView, PoolState};

/// `view` is the scheduler's, if it has one yet.
pub(super) fn derive(
    services: &Services,
    host: &LibvirtHost,
    view: Option<&HostView>,
    machines: &[Arc<LibvirtMachine>],
) -> HostConfig {
    let mut images = BTreeSet::new();
    let mut awaited = BTreeSet::new();
    for machine in machines {
        let Some(resolved) = machine.resolved() else { continue };
        let is_built = machine.spec.provider_id.is_some();
        if !is_built || machine.spec.root_disk.clone != Some(CloneMode::Full) {
            images.insert(resolved.image.volume_ref());
        }
        if !is_built && !machine.is_deleting() {
            awaited.insert(resolved.image.volume_ref());
        }
    }
    for migration in services.cache.migrations_on(&host.name_any()) {
        let record = migration.record();
        let Some(route) = record.route.as_ref().filter(|route| route.uses_image) else { continue };
        let Some(resolved) = route.to.resolved.as_ref().filter(|_| route.to.host == host.name_any()) else { continue };
        images.insert(resolved.image.volume_ref());
        if record.stage == MigrationStage::Preparing {
            awaited.insert(resolved.image.volume_ref());
        }
    }
    let mut downloads = BTreeMap::new();
    for image in services.cache.images.all() {
        let Ok(volume) = image.spec.volume_on(&host.spec, &services.settings.management_cluster) else { continue };
        let is_expected = view.is_some_and(|view| view.expected.contains_key(&image.name_any()));
        let is_wanted =
            awaited.contains(&volume) || is_expected || view.is_some_and(|view| is_prefetched(host, view, &image));
        if is_wanted
            && let Some(supply) = image_source::supply(services, &image, image.spec.source_in(host.spec.zone()))
        {
            downloads.insert(volume.clone(), supply);
        }
        images.insert(volume);
        images.extend(image.spec.original_on(&host.spec));
    }
    HostConfig {
        endpoint: endpoint(services, host),
        pools: host.spec.pools().iter().map(|pool| pool.pool.clone()).collect(),
        shared_pools: host.spec.shared_pools().map(|pool| (pool.pool.clone(), pool.name.clone())).collect(),
        images,
        may_remove_images: view.is_some_and(is_first_name),
        downloads,
    }
}

fn endpoint(services: &Services, host: &LibvirtHost) -> Result<Endpoint, LinkProblem> {
    match services.credentials(host.spec.credentials_ref.as_ref()) {
        Ok(credentials) => Endpoint::new(&host.spec.uri, credentials.as_ref()),
        Err(name) => {
            let message = format!("Secret {name} is not in the namespace {}", services.settings.own_namespace);
            Err(LinkProblem::new(LinkProblemKind::CredentialsNotFound, message))
        }
    }
}

/// Until the scheduler has seen the host connected, it cannot tell whether this is a second name of another.
fn is_first_name(view: &HostView) -> bool {
    view.link.inventory().is_some() && view.duplicate_of.is_none()
}

/// An image is fetched ahead only to a host that could boot it, and has a pool that we may write to.
fn is_prefetched(host: &LibvirtHost, view: &HostView, image: &LibvirtImage) -> bool {
    if image.spec.distribution != Some(Distribution::Prefetch) || host.is_deleting() || view.duplicate_of.is_some() {
        return false;
    }
    let (Some(summary), Some(pool)) = (view.summary(), host.spec.pools().first()) else { return false };
    summary.architectures.contains(&image.spec.architecture.unwrap_or_default())
        && *summary.pool_state(&pool.pool) == PoolState::Usable
}
