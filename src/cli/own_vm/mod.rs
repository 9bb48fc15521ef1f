//! A VM that a command makes for itself, and that runs one script. All of it blocks.

mod transcript;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use self::transcript::{State, Transcript};
use super::output::print_stderr;
use crate::fleet::console::ConsoleTail;
use crate::fleet::job::{Belongings, Blueprint, DiskPlan, IfMigrated, VmOps};
use crate::guest::{self, GuestInterface, MetaData, StaticAddress};
use crate::hypervisor::{Detail, DomainCommand, Hypervisor};
use crate::model::{
    Architecture, Attachment, Bytes, Claimant, Firmware, Hardware, Key, Nic, Power, Provenance, StopCause,
    Virtualization, VmId, VolumeRef, VolumeRole,
};

const VCPUS: u64 = 2;
const INTERFACE: &str = "eth0";
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Even an emulated guest has started cloud-init's commands by then.
const BEGINS_WITHIN: Duration = Duration::from_secs(15 * 60);
const CONSOLE_BYTES: u64 = 1 << 20;

/// Where on a host the VM goes, and as what kind of machine.
#[derive(Clone)]
pub(super) struct Site {
    /// libvirt's name for the pool.
    pub pool: String,
    pub attachment: Attachment,
    pub vlan: Option<u16>,
    /// Without one, the guest uses DHCP.
    pub address: Option<StaticAddress>,
    pub nameservers: Vec<String>,
    pub virtualization: Virtualization,
    pub cpu_model: Option<String>,
    pub architecture: Architecture,
    pub firmware: Firmware,
}

/// What the VM is made of.
pub(super) struct Contents<'a> {
    pub image: &'a VolumeRef,
    pub full_clone: bool,
    pub disk_size: Bytes,
    pub memory: Bytes,
    pub cloud_config: Value,
    /// Files for the seed, beside cloud-init's own.
    pub files: &'a [(&'a str, &'a str)],
}

/// What the guest does once its script has succeeded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    ShutsDown,
    KeepsRunning,
}

pub(super) struct OwnVm {
    claimant: Claimant,
    pub site: Site,
}

/// Returns the words with which a guest is to begin its reports.
pub(super) fn new_marker() -> String {
    format!("step-{:08x}", Uuid::new_v4().as_fields().0)
}

/// Returns the entry of `runcmd` that runs a script once cloud-init has ended, with its output on the console.
pub(super) fn run_after_cloud_init(script: &str) -> Value {
    json!([
        "systemd-run",
        "--no-block",
        "--unit=capi-libvirt",
        "--property=After=cloud-final.service",
        "--property=StandardOutput=journal+console",
        "sh",
        script
    ])
}

impl OwnVm {
    /// `owner` stands for the namespace and the management cluster, so that no manager takes the VM for its own.
    ///
    /// Its UUID follows from `identity`, so a command finds what a killed one has left.
    pub(super) fn new(owner: &str, name: &str, identity: &str, site: Site) -> Self {
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&Sha256::digest(format!("{owner}/{identity}"))[..16]);
        let id = VmId { uuid: uuid::Builder::from_random_bytes(bytes).into_uuid(), machine: Key::new(owner, name) };
        Self { claimant: Claimant { id, management_cluster: owner.to_owned(), may_adopt: false }, site }
    }

    pub(super) fn id(&self) -> &VmId {
        &self.claimant.id
    }

    pub(super) fn in_pool(&self, name: String) -> VolumeRef {
        VolumeRef { pool: self.site.pool.clone(), name }
    }

    pub(super) fn root_disk(&self) -> VolumeRef {
        self.in_pool(self.id().volume_name(VolumeRole::Root))
    }

    pub(super) fn ops<'a>(&'a self, host: &'a dyn Hypervisor) -> VmOps<'a> {
        VmOps { host, claimant: &self.claimant, permit: &|| true }
    }

    /// Makes the VM and lets it run. It does not come back with its host, so a killed command's VM can be forgotten.
    pub(super) fn start(&self, host: &dyn Hypervisor, contents: &Contents<'_>) -> Result<()> {
        let (id, site) = (self.id(), self.site.clone());
        let meta_data = MetaData {
            id: id.clone(),
            hostname: id.hostname(),
            zone: String::new(),
            host: String::new(),
            instance_type: String::new(),
            control_plane_endpoint_host: String::new(),
            kubernetes_version: None,
        };
        let interface = GuestInterface {
            name: INTERFACE.to_owned(),
            mac: id.mac(INTERFACE),
            addresses: site.address.into_iter().collect(),
            nameservers: site.nameservers,
            ..GuestInterface::default()
        };
        let user_data = format!("#cloud-config\n{:#}\n", contents.cloud_config);
        self.ops(host).create(&Blueprint {
            hardware: Hardware {
                virtualization: site.virtualization,
                architecture: site.architecture,
                firmware: site.firmware,
                cpu: VCPUS,
                cpu_model: site.cpu_model,
                memory: contents.memory,
                tpm: false,
                nics: vec![Nic { mac: id.mac(INTERFACE), attachment: site.attachment, vlan: site.vlan }],
                pci_addresses: Vec::new(),
                tuning: Default::default(),
            },
            image: contents.image.clone(),
            full_clone: contents.full_clone,
            file_pool: contents.image.pool.clone(),
            root_disk: DiskPlan { name: "root".to_owned(), pool: site.pool, size: contents.disk_size },
            data_disks: Vec::new(),
            payload: guest::payload_with_files(&user_data, &meta_data, &[interface], contents.files)?,
            provenance: Provenance::default(),
            log_access: host.facts()?.log_access,
        })?;
        Ok(host.command(id.uuid, &DomainCommand::Resume)?)
    }

    /// Prints the script's steps until it has succeeded. An error has the end of the console.
    pub(super) fn follow(
        &self,
        host: &dyn Hypervisor,
        marker: &str,
        ending: Ending,
        timeout: Duration,
        cancel: &CancellationToken,
    ) -> Result<()> {
        let began = Instant::now();
        let mut transcript = Transcript::new(marker);
        let mut console = ConsoleTail::open(host, self.id(), &self.site.pool, CONSOLE_BYTES)?;
        let mut wait = || loop {
            // The domain is read first, so that the console has all that a stopped guest has said.
            let domain = host.domain(self.id().uuid, Detail::Brief)?.context("the VM was removed")?;
            for step in transcript.read(&console.read_lines(host)?) {
                print_stderr(format!("{step} ({}s)", began.elapsed().as_secs()));
            }
            match (&transcript.state, domain.state.power, domain.cause) {
                (State::Failed { cause }, ..) => return Err(anyhow!(cause.clone())),
                (State::Done, ..) if ending == Ending::KeepsRunning => return Ok(()),
                (State::Done, Power::Off, Some(StopCause::ShutDown)) => return Ok(()),
                (_, _, Some(StopCause::DiskError)) => bail!("the VM cannot write to its disk; the pool may be full"),
                (_, Power::Off, _) => bail!("the VM stopped before its work had ended"),
                (State::Booting, ..) if began.elapsed() >= BEGINS_WITHIN => {
                    bail!("the VM has not begun its work; the image needs cloud-init, systemd and a serial console")
                }
                _ => {}
            }
            ensure!(began.elapsed() < timeout, "the VM took longer than --timeout");
            ensure!(!cancel.is_cancelled(), "the command was interrupted");
            std::thread::sleep(LOOK_EVERY);
        };
        wait().map_err(|error| anyhow!("{error:#}. The VM's console ends:\n{}", transcript.end()))
    }

    /// Removes the domain, its disks and its log, if they are there.
    pub(super) fn remove(&self, host: &dyn Hypervisor) -> Result<()> {
        let bound_pools = BTreeSet::from([self.site.pool.clone()]);
        let belongings = Belongings { bound_pools, log_access: host.facts()?.log_access, ..Belongings::default() };
        let kept = self.ops(host).tear_down(&belongings, IfMigrated::Refuse)?;
        if let Some((volume, user)) = kept.first_key_value() {
            bail!("the domain {user} uses {volume}");
        }
        Ok(())
    }
}
