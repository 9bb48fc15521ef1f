//! The throwaway VM of a build, from its cloud image to the finished volume. All of it blocks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::recipe::{Recipe, user_data};
use super::transcript::{State, Transcript};
use crate::api::Object;
use crate::api::latest::LibvirtImage;
use crate::cli::image::hosts::Place;
use crate::cli::image::source::Pinned;
use crate::cli::output::print_stderr;
use crate::fleet::console::ConsoleTail;
use crate::fleet::job::{Belongings, Blueprint, DiskPlan, IfMigrated, VmOps};
use crate::fleet::{Meter, import};
use crate::guest::{self, GuestInterface, MetaData};
use crate::hypervisor::{DomainCommand, Hypervisor, VolumeSpec};
use crate::model::{
    Attachment, Bytes, Claimant, Hardware, Image, Key, Nic, Payload, Power, Provenance, StopCause, VmId, VolumeRef,
    VolumeRole, build_base_name,
};

pub(super) const MEMORY: Bytes = Bytes::gib(2);
/// The cloud image, the VM's disk and the result are in the pool together.
pub(super) const FREE_SPACE: Bytes = Bytes::gib(10);
/// The disk is this much larger than the cloud image. No machine's root disk can be smaller than the two together.
const ROOM_TO_INSTALL: Bytes = Bytes::gib(4);
const VCPUS: u64 = 2;
/// This stands for the namespace and the management cluster, so that no manager takes the VM for its own.
const OWNER: &str = "image-build";
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Even an emulated guest has started cloud-init's commands by then.
const BEGINS_WITHIN: Duration = Duration::from_secs(15 * 60);
const CONSOLE_BYTES: u64 = 1 << 20;

/// Its names follow from the image's, so a build finds what a killed one has left.
pub(super) struct BuildVm {
    claimant: Claimant,
    hardware: Hardware,
    base: VolumeRef,
    /// This name is new each time, since another management cluster may use an earlier result.
    pub result: VolumeRef,
}

impl BuildVm {
    pub(super) fn new(management_cluster: &str, image: &LibvirtImage, place: &Place, network: &str) -> Self {
        let name = image.key().name;
        let build = format!("{management_cluster}/{name}");
        let mut random = [0; 16];
        random.copy_from_slice(&Sha256::digest(&build)[..16]);
        let id = VmId { uuid: uuid::Builder::from_random_bytes(random).into_uuid(), machine: Key::new(OWNER, name) };

        let spec = &place.host.spec;
        let network = spec.network(network).cloned().unwrap_or_default();
        let attachment = match network.bridge {
            Some(bridge) => Attachment::Bridge(bridge),
            None => Attachment::Network(network.network.unwrap_or_default()),
        };
        let hardware = Hardware {
            virtualization: spec.virtualization.unwrap_or_default(),
            architecture: image.spec.architecture.unwrap_or_default(),
            firmware: image.spec.firmware(),
            cpu: VCPUS,
            cpu_model: spec.named_cpu_model().map(str::to_owned),
            memory: MEMORY,
            tpm: false,
            nics: vec![Nic { mac: id.mac("eth0"), attachment, vlan: network.vlan }],
            pci_addresses: Vec::new(),
        };
        let in_pool = |name: String| VolumeRef { pool: place.pool.pool.clone(), name };
        let now = Timestamp::now().strftime("%Y%m%d-%H%M%S");
        Self {
            hardware,
            base: in_pool(build_base_name(&build)),
            result: in_pool(format!("capi-built-{:.63}-{now}.qcow2", id.machine.name)),
            claimant: Claimant { id, management_cluster: OWNER.to_owned(), may_adopt: false },
        }
    }

    pub(super) fn domain_name(&self) -> String {
        self.claimant.id.domain_name()
    }

    fn ops<'a>(&'a self, host: &'a dyn Hypervisor) -> VmOps<'a> {
        VmOps { host, claimant: &self.claimant, permit: &|| true }
    }

    /// Makes the volume `result`, and returns its checksum.
    pub(super) fn build(
        &self,
        host: &dyn Hypervisor,
        base: &Pinned,
        recipe: &Recipe,
        timeout: Duration,
        cancel: &CancellationToken,
    ) -> Result<String> {
        self.remove_vm(host).context("removing what an earlier build has left")?;
        let size = self.store_base(host, base, cancel)? + ROOM_TO_INSTALL;

        print_stderr("starting the VM");
        let marker = format!("build-{:08x}", Uuid::new_v4().as_fields().0);
        self.ops(host).create(&Blueprint {
            hardware: self.hardware.clone(),
            image: self.base.clone(),
            full_clone: false,
            root_disk: DiskPlan { name: "root".to_owned(), pool: self.base.pool.clone(), size },
            data_disks: Vec::new(),
            payload: self.payload(&recipe.settings(&marker))?,
            provenance: Provenance::default(),
            log_access: host.facts()?.log_access,
        })?;
        // Without autostart, so that the VM of a killed build does not come back with its host.
        host.command(self.claimant.id.uuid, &DomainCommand::Resume)?;
        let mut transcript = Transcript::new(&marker);
        if let Err(error) = self.follow(host, &mut transcript, timeout, cancel) {
            bail!("{error:#}. The VM's console ends:\n{}", transcript.end());
        }

        print_stderr(format!("writing the image to {}", self.result.name));
        let root = VolumeRef { pool: self.base.pool.clone(), name: self.claimant.id.volume_name(VolumeRole::Root) };
        host.create_volume(&self.result, &VolumeSpec::CopyOf { source: root, size }).context("writing the image")?;
        let progress = |share| print_stderr(format!("taking its checksum: {share}"));
        import::digest_of_volume(host, &self.result, Meter { cancel, progress: &progress })
    }

    /// Returns the size that a guest sees of the cloud image.
    fn store_base(&self, host: &dyn Hypervisor, base: &Pinned, cancel: &CancellationToken) -> Result<Bytes> {
        let progress = |share| print_stderr(format!("copying the cloud image: {share}"));
        let meter = Meter { cancel, progress: &progress };
        match base {
            Pinned::Remote { download, .. } => import::download(host, &self.base, download, meter),
            Pinned::Local(file) => file.store(host, &self.base, meter),
        }
        .context("copying the cloud image")?;
        let stored = Image::whole_copy(&self.base.name, &host.volume_names(&self.base.pool)?);
        Ok(stored.context("the cloud image is gone from the host")?.size)
    }

    fn payload(&self, settings: &str) -> Result<Payload> {
        let id = &self.claimant.id;
        let meta_data = MetaData {
            id: id.clone(),
            hostname: OWNER.to_owned(),
            zone: String::new(),
            host: String::new(),
            instance_type: String::new(),
            control_plane_endpoint_host: String::new(),
            kubernetes_version: None,
        };
        let interface = GuestInterface { name: "eth0".to_owned(), mac: id.mac("eth0"), ..GuestInterface::default() };
        Ok(guest::payload_with_files(&user_data(), &meta_data, &[interface], &[("settings", settings)])?)
    }

    /// Succeeds only if the guest has said that it is sealed, and has then shut itself down.
    fn follow(
        &self,
        host: &dyn Hypervisor,
        transcript: &mut Transcript,
        timeout: Duration,
        cancel: &CancellationToken,
    ) -> Result<()> {
        let began = Instant::now();
        let id = &self.claimant.id;
        let mut console = ConsoleTail::open(host, id, &self.base.pool, CONSOLE_BYTES)?;
        loop {
            // The domain is read first, so that the console has all that a stopped guest has said.
            let domain = host.domain(id.uuid)?.context("the VM was removed")?;
            for step in transcript.read(&console.read_lines(host)?) {
                print_stderr(format!("{step} ({}s)", began.elapsed().as_secs()));
            }
            match (&transcript.state, domain.state.power, domain.cause) {
                (State::Failed { cause }, ..) => return Err(anyhow!(cause.clone())),
                (State::Sealed, Power::Off, Some(StopCause::ShutDown)) => return Ok(()),
                (_, _, Some(StopCause::DiskError)) => bail!("the VM cannot write to its disk; the pool may be full"),
                (_, Power::Off, _) => bail!("the VM stopped before the build had ended"),
                (State::Booting, ..) if began.elapsed() >= BEGINS_WITHIN => {
                    bail!("the build has not begun; the image needs cloud-init, systemd and a serial console")
                }
                _ => {}
            }
            ensure!(began.elapsed() < timeout, "the build took longer than --timeout");
            ensure!(!cancel.is_cancelled(), "the build was interrupted");
            std::thread::sleep(LOOK_EVERY);
        }
    }

    /// Removes all that the build has made, but for the result of one that `has_succeeded`.
    pub(super) fn clean_up(&self, host: &dyn Hypervisor, has_succeeded: bool) -> Result<()> {
        self.remove_vm(host)?;
        if !has_succeeded {
            host.delete_volume(&self.result)?;
        }
        Ok(())
    }

    fn remove_vm(&self, host: &dyn Hypervisor) -> Result<()> {
        let pools = BTreeSet::from([self.base.pool.clone()]);
        let belongings =
            Belongings { bound_pools: pools, log_access: host.facts()?.log_access, ..Belongings::default() };
        let kept = self.ops(host).tear_down(&belongings, IfMigrated::Refuse)?;
        if let Some((volume, user)) = kept.first_key_value() {
            bail!("the domain {user} uses {volume}");
        }
        import::delete(host, &self.base)
    }
}
