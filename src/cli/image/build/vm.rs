//! The throwaway VM of a build, from its cloud image to the finished volume. All of it blocks.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use super::recipe::{Recipe, cloud_config};
use crate::cli::image::source::Pinned;
use crate::cli::output::print_stderr;
use crate::cli::own_vm::{Contents, Ending, OwnVm, Site, new_marker};
use crate::fleet::{Meter, import};
use crate::hypervisor::{Hypervisor, VolumeSpec};
use crate::model::{Bytes, Image, VmId, VolumeRef, build_base_name};

pub(super) const MEMORY: Bytes = Bytes::gib(2);
/// The cloud image, the VM's disk and the result are in the pool together.
pub(super) const FREE_SPACE: Bytes = Bytes::gib(10);
/// The disk is this much larger than the cloud image. No machine's root disk can be smaller than the two together.
const ROOM_TO_INSTALL: Bytes = Bytes::gib(4);
const OWNER: &str = "image-build";

pub(in crate::cli) struct BuildVm {
    vm: OwnVm,
    base: VolumeRef,
    pub result: VolumeRef,
}

impl BuildVm {
    /// Builds with the same `identity` are one build, and each removes what the last has left.
    pub(in crate::cli) fn new(name: &str, identity: &str, site: Site, result: String) -> Self {
        let vm = OwnVm::new(OWNER, name, identity, site);
        Self { base: vm.in_pool(build_base_name(identity)), result: vm.in_pool(result), vm }
    }

    pub(in crate::cli) fn id(&self) -> &VmId {
        self.vm.id()
    }

    /// Makes the volume `result`, and returns its checksum.
    pub(in crate::cli) fn build(
        &self,
        host: &dyn Hypervisor,
        base: &Pinned,
        recipe: &Recipe,
        timeout: Duration,
        cancel: &CancellationToken,
    ) -> Result<String> {
        self.clean_up(host, false).context("removing what an earlier build has left")?;
        let progress = |share| print_stderr(format!("copying the cloud image: {share}"));
        base.store(host, &self.base, Meter { cancel, progress: &progress }).context("copying the cloud image")?;
        let stored = Image::whole_copy(&self.base.name, &host.volume_names(&self.base.pool)?);
        let size = stored.context("the cloud image is gone from the host")?.size + ROOM_TO_INSTALL;

        print_stderr("starting the VM");
        let marker = new_marker();
        let contents = Contents {
            image: &self.base,
            full_clone: false,
            disk_size: size,
            memory: MEMORY,
            cloud_config: cloud_config(),
            files: &[("settings", &recipe.settings(&marker))],
        };
        self.vm.start(host, &contents)?;
        self.vm.follow(host, &marker, Ending::ShutsDown, timeout, cancel)?;

        print_stderr(format!("writing the image to {}", self.result.name));
        let copy = VolumeSpec::CopyOf { source: self.vm.root_disk(), size };
        host.create_volume(&self.result, &copy).context("writing the image")?;
        let progress = |share| print_stderr(format!("taking its checksum: {share}"));
        import::digest_of_volume(host, &self.result, Meter { cancel, progress: &progress })
    }

    /// Removes all that the build has made, but for the result of one that `has_succeeded`.
    pub(in crate::cli) fn clean_up(&self, host: &dyn Hypervisor, has_succeeded: bool) -> Result<()> {
        self.vm.remove(host)?;
        import::delete(host, &self.base)?;
        if !has_succeeded {
            host.delete_volume(&self.result)?;
        }
        Ok(())
    }
}
