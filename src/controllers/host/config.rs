//! What a host's session is to connect to, watch and download.

use std::sync::Arc;

use crate::api::{CloneMode, Distribution, LibvirtHost, LibvirtImage, LibvirtMachine, Object};
use crate::controllers::{Context, credentials, image_source};
use crate::fleet::HostConfig;
use crate::hypervisor::Endpoint;
use crate::model::{LinkProblem, LinkProblemKind, VolumeRef};
use crate::placement::{HostView, PoolState};

pub fn derive(context: &Context, host: &LibvirtHost, machines: &[Arc<LibvirtMachine>]) -> HostConfig {
    let missing = |name| {
        let message = format!("Secret {name} is not in the namespace {}", context.settings.own_namespace);
        LinkProblem::new(LinkProblemKind::CredentialsNotFound, message)
    };
    let credentials = credentials::read(context, host.spec.credentials_ref.as_ref()).map_err(missing);
    let mut config = HostConfig {
        endpoint: credentials.and_then(|credentials| Endpoint::new(&host.spec.uri, credentials.as_ref())),
        pools: host.spec.pools().iter().map(|pool| pool.pool.clone()).collect(),
        images: machines
            .iter()
            .filter(|machine| needs_its_image(machine))
            .filter_map(|machine| image_of(machine))
            .collect(),
        may_remove_images: context.scheduler.host(&host.key().name).is_some_and(is_first_name),
        downloads: Default::default(),
    };
    let awaited: Vec<_> = machines
        .iter()
        .filter(|machine| machine.spec.provider_id.is_none() && !machine.is_deleting())
        .filter_map(|machine| image_of(machine))
        .collect();
    for image in context.cache.images.all() {
        let Ok(volume) = image.spec.volume_on(&host.spec, &context.settings.management_cluster) else { continue };
        if awaited.contains(&volume) || is_prefetched(context, host, &image) {
            config.downloads.extend(
                image_source::download(context, &image, image.spec.source_in(host.spec.zone()))
                    .map(|download| (volume.clone(), download)),
            );
        }
        config.images.insert(volume);
    }
    config
}

/// Until the scheduler has seen the host connected, it cannot tell.
fn is_first_name(view: Arc<HostView>) -> bool {
    view.link.inventory().is_some() && view.duplicate_of.is_none()
}

fn image_of(machine: &LibvirtMachine) -> Option<VolumeRef> {
    Some(machine.resolved()?.image.volume_ref())
}

fn needs_its_image(machine: &LibvirtMachine) -> bool {
    machine.spec.provider_id.is_none() || machine.spec.root_disk.clone != Some(CloneMode::Full)
}

/// Only to a host that could boot the image and has a pool that we may write to.
fn is_prefetched(context: &Context, host: &LibvirtHost, image: &LibvirtImage) -> bool {
    let is_fit = |view: Arc<HostView>| {
        let Some((summary, pool)) = view.summary().zip(host.spec.pools().first()) else { return false };
        view.duplicate_of.is_none()
            && summary.architectures.contains(&image.spec.architecture.unwrap_or_default())
            && *summary.pool_state(&pool.pool) == PoolState::Usable
    };
    image.spec.distribution == Some(Distribution::Prefetch)
        && !host.is_deleting()
        && context.scheduler.host(&host.key().name).is_some_and(is_fit)
}
