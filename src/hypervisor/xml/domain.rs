//! A machine's domain definition.

use super::element::Element;
use super::tuning::{self, DATA_IO_THREAD, ROOT_IO_THREAD};
use super::{metadata, scsi};
use crate::model::{
    Architecture, Attachment, Bytes, Disk, DiskFile, DiskFormat, DomainSpec, Firmware, Hardware, Nic, Virtualization,
    default_cpu_model, is_logical_volume,
};

/// Fedora CoreOS and Flatcar look for their configuration under these keys.
const IGNITION_KEYS: [&str; 2] = ["opt/com.coreos/config", "opt/org.flatcar-linux/config"];
/// This much holds a 128 GiB BAR and its neighbours. OVMF's own 32 GiB is too small for a data-centre GPU.
const MMIO_WINDOW_MIB_PER_CARD: usize = 256 * 1024;

/// Writes the XML that defines a machine's domain.
pub fn domain(spec: &DomainSpec) -> String {
    let hardware = &spec.hardware;
    let mmio_window = mmio_window(hardware);
    Element::new("domain")
        .attr("type", domain_type(hardware.virtualization))
        .attr_if(mmio_window.is_some(), "xmlns:qemu", "http://libvirt.org/schemas/domain/qemu/1.0")
        .child(Element::text("name", spec.id.domain_name()))
        .child(Element::text("uuid", spec.id.uuid))
        .child(Element::new("metadata").child(metadata::with_namespace(&spec.owner())))
        .child(memory(hardware.memory))
        .optional_child(tuning::memory_backing(&hardware.tuning))
        .child(tuning::vcpu(hardware.cpu, &hardware.tuning.shared_cpus))
        .child_if(hardware.tuning.has_io_threads, Element::text("iothreads", DATA_IO_THREAD))
        .children(tuning::pinning(&hardware.tuning))
        .optional_child(spec.ignition_path.as_deref().map(ignition))
        .child(os(hardware))
        .child(features(hardware))
        .child(cpu(hardware))
        .child(Element::new("clock").attr("offset", "utc"))
        .child(devices(spec))
        .optional_child(mmio_window)
        .to_string()
}

pub(super) fn memory(amount: Bytes) -> Element {
    Element::text("memory", amount.0).attr("unit", "bytes")
}

/// Gives one socket. libvirt's default of a socket for each vCPU makes the guest schedule as if no cache were shared.
pub(super) fn topology(vcpus: u64) -> Element {
    Element::new("topology").attr("sockets", 1).attr("cores", vcpus).attr("threads", 1)
}

fn ignition(path: &str) -> Element {
    let entries = IGNITION_KEYS.map(|key| Element::new("entry").attr("name", key).attr("file", path));
    Element::new("sysinfo").attr("type", "fwcfg").children(entries)
}

pub(crate) fn domain_type(virtualization: Virtualization) -> &'static str {
    if virtualization == Virtualization::Kvm { "kvm" } else { "qemu" }
}

/// Returns libvirt's name for the architecture, and the machine type that we use with it.
pub(crate) fn platform(architecture: Architecture) -> (&'static str, &'static str) {
    match architecture {
        Architecture::Amd64 => ("x86_64", "q35"),
        Architecture::Arm64 => ("aarch64", "virt"),
    }
}

fn os(hardware: &Hardware) -> Element {
    let (arch, machine) = platform(hardware.architecture);
    let os = Element::new("os").child(Element::text("type", "hvm").attr("arch", arch).attr("machine", machine));
    match hardware.firmware {
        // With `useserial`, the console's log says when there is nothing to boot.
        Firmware::Bios => os.child(Element::new("bios").attr("useserial", "yes")),
        Firmware::Uefi | Firmware::UefiSecureBoot => os.attr("firmware", "efi").child(efi_features(hardware)),
    }
}

fn efi_features(hardware: &Hardware) -> Element {
    let enabled = if hardware.firmware == Firmware::UefiSecureBoot { "yes" } else { "no" };
    let feature = |name| Element::new("feature").attr("enabled", enabled).attr("name", name);
    Element::new("firmware").child(feature("enrolled-keys")).child(feature("secure-boot"))
}

fn features(hardware: &Hardware) -> Element {
    let interrupts = match (hardware.architecture, hardware.virtualization) {
        (Architecture::Amd64, _) => Element::new("apic"),
        (Architecture::Arm64, Virtualization::Kvm) => Element::new("gic").attr("version", "host"),
        (Architecture::Arm64, Virtualization::Emulated) => Element::new("gic").attr("version", 3),
    };
    Element::new("features")
        .child(Element::new("acpi"))
        .child(interrupts)
        .child_if(hardware.firmware == Firmware::UefiSecureBoot, Element::new("smm").attr("state", "on"))
}

pub(super) fn cpu(hardware: &Hardware) -> Element {
    let custom = |model| Element::new("cpu").attr("mode", "custom").child(model);
    let cpu = match (&hardware.cpu_model, default_cpu_model(hardware.virtualization, hardware.architecture)) {
        // libvirt's own check before the start knows the host less well than QEMU, which has called the model usable.
        (Some(name), _) => custom(Element::text("model", name).attr("fallback", "forbid")).attr("check", "none"),
        (None, Some(name)) => custom(Element::text("model", name)).attr("check", "none"),
        (None, None) => Element::new("cpu").attr("mode", "host-passthrough"),
    };
    cpu.child(topology(hardware.cpu))
}

/// Widens OVMF's window for PCI devices. libvirt reserves `opt/ovmf/` in its own fw_cfg element, so this has to be a
/// QEMU argument.
fn mmio_window(hardware: &Hardware) -> Option<Element> {
    let is_ovmf = hardware.firmware != Firmware::Bios && hardware.architecture == Architecture::Amd64;
    if !is_ovmf || hardware.pci_addresses.is_empty() {
        return None;
    }
    // A card's other functions, such as its audio, have small BARs.
    let cards = hardware.pci_addresses.iter().filter(|address| address.ends_with(".0")).count().max(1);
    let size = cards.next_power_of_two() * MMIO_WINDOW_MIB_PER_CARD;
    let arguments = ["-fw_cfg".to_owned(), format!("name=opt/ovmf/X-PciMmio64Mb,string={size}")];
    let arguments = arguments.map(|value| Element::new("qemu:arg").attr("value", value));
    Some(Element::new("qemu:commandline").children(arguments))
}

fn devices(spec: &DomainSpec) -> Element {
    let hardware = &spec.hardware;
    let is_amd64 = hardware.architecture == Architecture::Amd64;
    // The seed is a virtio disk, because slim cloud kernels have no IDE or SATA driver.
    let seed_file = DiskFile { path: spec.seed_path.clone(), format: DiskFormat::Raw };
    let seed = Disk { serial: None, chain: vec![seed_file], is_open_ended: false };
    let console_log =
        spec.console_path.as_ref().map(|path| Element::new("log").attr("file", path).attr("append", "on"));
    let agent = Element::new("target").attr("type", "virtio").attr("name", "org.qemu.guest_agent.0");
    let tpm = Element::new("tpm")
        .attr("model", if is_amd64 { "tpm-crb" } else { "tpm-tis" })
        .child(Element::new("backend").attr("type", "emulator").attr("version", "2.0"));
    let video = Element::new("video").child(Element::new("model").attr("type", "vga"));
    let entropy = Element::text("backend", "/dev/urandom").attr("model", "random");
    let scsi_driver = Element::new("driver").attr("iothread", DATA_IO_THREAD);
    Element::new("devices")
        .children(spec.disks.iter().enumerate().map(|(index, each)| disk(index, each, Access::ReadWrite, hardware)))
        .child(disk(spec.disks.len(), &seed, Access::ReadOnly, hardware))
        .child(scsi::controller(0).child_if(hardware.tuning.has_io_threads, scsi_driver))
        .child(Element::new("controller").attr("type", "usb").attr("model", "none"))
        .children(hardware.nics.iter().map(|nic| interface(nic, hardware)))
        .child(Element::new("serial").attr("type", "pty").optional_child(console_log))
        .child(Element::new("channel").attr("type", "unix").child(agent))
        .child_if(hardware.tpm, tpm)
        // GRUB in some cloud images resets the machine if it finds no display adapter.
        .child_if(is_amd64, video)
        .children(hardware.pci_addresses.iter().map(|address| host_device(address)))
        .child(tuning::balloon(hardware))
        .child(Element::new("rng").attr("model", "virtio").child(entropy))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    ReadWrite,
    ReadOnly,
}

/// Gives a disk by its path and spells out its chain, since AppArmor denies a disk given as pool and volume.
fn disk(index: usize, disk: &Disk, access: Access, hardware: &Hardware) -> Element {
    let element = Element::new("disk");
    let Some((file, backing)) = disk.chain.split_first() else { return element };
    let driver = match access {
        Access::ReadOnly => Element::new("driver").attr("name", "qemu").attr("type", &file.format),
        Access::ReadWrite => tuning::disk_driver(&file.format, hardware.tuning.cache_of(disk)).attr_if(
            hardware.tuning.has_io_threads,
            "iothread",
            if index == 0 { ROOT_IO_THREAD } else { DATA_IO_THREAD },
        ),
    };
    let letter = ('a'..='z').nth(index).unwrap_or('z');
    element
        .attr("type", if is_logical_volume(&file.path) { "block" } else { "file" })
        .attr("device", "disk")
        .child(driver)
        .child(source(&file.path))
        .optional_child(backing_chain(backing, disk.is_open_ended))
        .child(Element::new("target").attr("dev", format!("vd{letter}")).attr("bus", "virtio"))
        .optional_child(tuning::disk_limits(&hardware.tuning.limits))
        .child_if(access == Access::ReadOnly, Element::new("readonly"))
        .optional_child(disk.serial.as_ref().map(|serial| Element::text("serial", serial)))
        .child_if(index == 0, Element::new("boot").attr("order", 1))
}

pub(super) fn source(path: &str) -> Element {
    Element::new("source").attr(if is_logical_volume(path) { "dev" } else { "file" }, path)
}

/// Nests each backing file in the one before it.
pub(super) fn backing_chain(files: &[DiskFile], is_open_ended: bool) -> Option<Element> {
    // An empty element ends the chain. Without one, libvirt follows it further.
    let mut chain = if is_open_ended { None } else { Some(Element::new("backingStore")) };
    for file in files.iter().rev() {
        let layer = Element::new("backingStore")
            .attr("type", "file")
            .child(Element::new("format").attr("type", &file.format))
            .child(Element::new("source").attr("file", &file.path))
            .optional_child(chain);
        chain = Some(layer);
    }
    chain
}

/// The MTU is set only inside the guest: libvirt would give it to the tap, and a bridge takes its smallest port's.
fn interface(nic: &Nic, hardware: &Hardware) -> Element {
    Element::new("interface")
        .attr("type", interface_type(nic))
        .child(Element::new("mac").attr("address", &nic.mac))
        .children(attachment(nic))
        .child(Element::new("model").attr("type", "virtio"))
        .optional_child(tuning::interface_driver(hardware))
        .optional_child(tuning::interface_limits(&hardware.tuning.limits))
        // Nothing boots from the network, and not every host has the boot ROMs.
        .child(Element::new("rom").attr("enabled", "no"))
}

pub(super) fn interface_type(nic: &Nic) -> &'static str {
    match nic.attachment {
        Attachment::Bridge(_) => "bridge",
        Attachment::Network(_) => "network",
    }
}

/// Gives the elements that say what an interface is plugged into.
pub(super) fn attachment(nic: &Nic) -> Vec<Element> {
    let (Attachment::Bridge(name) | Attachment::Network(name)) = &nic.attachment;
    let mut elements = vec![Element::new("source").attr(interface_type(nic), name)];
    elements.extend(nic.vlan.map(|id| Element::new("vlan").child(Element::new("tag").attr("id", id))));
    elements
}

/// Passes through the PCI device at an address such as `0000:65:00.1`.
pub(super) fn host_device(pci_address: &str) -> Element {
    let mut address = Element::new("address");
    for (name, digits) in ["domain", "bus", "slot", "function"].into_iter().zip(pci_address.split([':', '.'])) {
        address = address.attr(name, format!("0x{digits}"));
    }
    Element::new("hostdev")
        .attr("mode", "subsystem")
        .attr("type", "pci")
        .attr("managed", "yes")
        .child(Element::new("source").child(address))
}
