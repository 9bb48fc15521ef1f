//! The two VMs of `up`: the one that builds the golden image, and the one that is the management cluster.

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::cloud_config::cloud_config;
use super::options::Options;
use super::state::{Folder, Original, State};
use crate::cli::image::build::vm::BuildVm;
use crate::cli::image::source::Pinned;
use crate::cli::output::print_stderr;
use crate::cli::own_vm::{Contents, Ending, OwnVm, Site, new_marker};
use crate::fleet::{Meter, import};
use crate::guest::StaticAddress;
use crate::hypervisor::{Detail, Hypervisor};
use crate::model::{
    Architecture, Attachment, Bytes, Firmware, Power, Virtualization, VolumeRef, built_name, original_name,
};

/// The management VM's metadata has this in place of a management cluster.
pub(in crate::cli) const OWNER: &str = "management";
pub(super) const IMAGE_NAME: &str = "k8s";
const DISK_SIZE: Bytes = Bytes::gib(30);

/// The two never run at once, so they share one address.
fn site(state: &State) -> Site {
    let network = &state.network;
    let (ip, gateway) = (network.management().into(), Some(network.gateway.into()));
    Site {
        pool: state.pool.clone(),
        attachment: Attachment::of(network.bridge.as_deref(), Some(&state.name)),
        vlan: None,
        address: Some(StaticAddress { ip, prefix: network.prefix, gateway }),
        nameservers: vec![network.nameserver.to_string()],
        virtualization: if state.emulated { Virtualization::Emulated } else { Virtualization::Kvm },
        cpu_model: None,
        architecture: Architecture::Amd64,
        firmware: Firmware::Bios,
    }
}

pub(super) fn management_vm(state: &State) -> OwnVm {
    OwnVm::new(OWNER, &state.name, &state.id, site(state))
}

fn build_vm(state: &State) -> BuildVm {
    BuildVm::new(IMAGE_NAME, &state.id, site(state), built_name(IMAGE_NAME, &state.id))
}

pub(super) fn uuids(state: &State) -> [Uuid; 2] {
    [management_vm(state).id().uuid, build_vm(state).id().uuid]
}

fn uploaded(state: &State) -> VolumeRef {
    VolumeRef { pool: state.pool.clone(), name: original_name(&state.id) }
}

/// Builds the golden image from `source`, or uploads that if it is one already.
pub(super) fn make_image(host: &dyn Hypervisor, state: &State, source: &Pinned, options: &Options) -> Result<Original> {
    // An earlier run may have had another source.
    remove_image(host, state)?;
    let cancel = &CancellationToken::new();
    if options.image.is_some() {
        let volume = uploaded(state);
        let progress = |share| print_stderr(format!("uploading: {share}"));
        source.store(host, &volume, Meter { cancel, progress: &progress })?;
        let checksum = import::digest_of_volume(host, &volume, Meter { cancel, progress: &drop })?;
        return Ok(Original { volume: volume.name, checksum });
    }
    let vm = build_vm(state);
    let built = vm.build(host, source, &options.recipe, options.timeout, cancel);
    let removed = vm.clean_up(host, built.is_ok());
    let checksum = built?;
    removed?;
    Ok(Original { volume: vm.result.name, checksum })
}

pub(super) fn remove_image(host: &dyn Hypervisor, state: &State) -> Result<()> {
    build_vm(state).clean_up(host, false)?;
    import::delete(host, &uploaded(state))
}

/// Ends with a VM that has a control plane, runs, and starts with its host.
pub(super) fn start_management(
    host: &dyn Hypervisor,
    state: &mut State,
    folder: &Folder,
    options: &Options,
) -> Result<()> {
    let vm = management_vm(state);
    if !state.has_control_plane {
        let is_running =
            host.domain(vm.id().uuid, Detail::Brief)?.is_some_and(|domain| domain.state.power == Power::Running);
        if !is_running {
            // cloud-init would not take up a first boot that was cut short.
            vm.remove(host)?;
            state.marker = new_marker();
            folder.save(state)?;
            let image = state.image.as_ref().context("the golden image is missing")?;
            let contents = Contents {
                image: &vm.in_pool(image.volume.clone()),
                full_clone: true,
                disk_size: DISK_SIZE,
                memory: state.memory,
                cloud_config: cloud_config(state, folder, &options.recipe)?,
                files: &[],
            };
            vm.start(host, &contents)?;
        }
        let cancel = &CancellationToken::new();
        if let Err(error) = vm.follow(host, &state.marker, Ending::KeepsRunning, options.timeout, cancel) {
            // It holds nothing yet, and the next run may have better flags.
            let _ = vm.remove(host);
            return Err(error);
        }
        state.has_control_plane = true;
        folder.save(state)?;
    }
    vm.ops(host).start(None).context("starting the management cluster's VM")
}
