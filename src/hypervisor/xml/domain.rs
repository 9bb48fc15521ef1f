//! A machine's domain definition.

use super::{Element, METADATA_URI, owner_element};
use crate::model::{
    Architecture, Attachment, Disk, DiskFile, DiskFormat, DomainSpec, Firmware, Hardware, Nic, Virtualization,
};

/// Where Fedora CoreOS and Flatcar look for their configuration.
const IGNITION_KEYS: [&str; 2] = ["opt/com.coreos/config", "opt/org.flatcar-linux/config"];
/// Holds a 128 GiB BAR and its neighbours. OVMF's own 32 GiB is too small for a data-centre GPU.
const MMIO_WINDOW_MIB_PER_CARD: usize = 256 * 1024;

pub fn domain(spec: &DomainSpec) -> String {
    let hardware = &spec.hardware;
    let owner = spec.owner();
    let mmio_window = mmio_window(hardware);
    Element::new("domain")
        .attr("type", if hardware.virtualization == Virtualization::Kvm { "kvm" } else { "qemu" })
        .attr_if("xmlns:qemu", mmio_window.is_some().then_some("http://libvirt.org/schemas/domain/qemu/1.0"))
        .child(Element::text("name", spec.id.domain_name()))
        .child(Element::text("uuid", spec.id.uuid))
        .child(Element::new("metadata").child(owner_element("capi:machine", &owner).attr("xmlns:capi", METADATA_URI)))
        .child(Element::text("memory", hardware.memory.0).attr("unit", "bytes"))
        .child(Element::text("vcpu", hardware.cpu))
        .children(spec.ignition_path.as_deref().map(ignition))
        .child(os(hardware))
        .child(features(hardware))
        .child(cpu(hardware))
        .child(Element::new("clock").attr("offset", "utc"))
        .child(devices(spec))
        .children(mmio_window)
        .to_string()
}

fn ignition(path: &str) -> Element {
    let entries = IGNITION_KEYS.map(|key| Element::new("entry").attr("name", key).attr("file", path));
    Element::new("sysinfo").attr("type", "fwcfg").children(entries)
}

fn os(hardware: &Hardware) -> Element {
    let (arch, machine) = match hardware.architecture {
        Architecture::Amd64 => ("x86_64", "q35"),
        Architecture::Arm64 => ("aarch64", "virt"),
    };
    let os = Element::new("os").child(Element::text("type", "hvm").attr("arch", arch).attr("machine", machine));
    let secure = match hardware.firmware {
        // So that the console's log says when there is nothing to boot.
        Firmware::Bios => return os.child(Element::new("bios").attr("useserial", "yes")),
        Firmware::Uefi => "no",
        Firmware::UefiSecureBoot => "yes",
    };
    let wanted =
        ["enrolled-keys", "secure-boot"].map(|name| Element::new("feature").attr("enabled", secure).attr("name", name));
    os.attr("firmware", "efi").child(Element::new("firmware").children(wanted))
}

fn features(hardware: &Hardware) -> Element {
    let interrupts = match (hardware.architecture, hardware.virtualization) {
        (Architecture::Amd64, _) => Element::new("apic"),
        (Architecture::Arm64, Virtualization::Kvm) => Element::new("gic").attr("version", "host"),
        (Architecture::Arm64, Virtualization::Emulated) => Element::new("gic").attr("version", 3),
    };
    let smm = (hardware.firmware == Firmware::UefiSecureBoot).then(|| Element::new("smm").attr("state", "on"));
    Element::new("features").child(Element::new("acpi")).child(interrupts).children(smm)
}

fn cpu(hardware: &Hardware) -> Element {
    let model =
        |name| Element::new("cpu").attr("mode", "custom").attr("check", "none").child(Element::text("model", name));
    let cpu = match (hardware.virtualization, hardware.architecture) {
        (Virtualization::Kvm, _) => Element::new("cpu").attr("mode", "host-passthrough"),
        // The oldest x86-64-v2 model: Enterprise Linux 9 panics on less, and newer ones emulate slower.
        (Virtualization::Emulated, Architecture::Amd64) => model("Nehalem"),
        (Virtualization::Emulated, Architecture::Arm64) => model("cortex-a72"),
    };
    // libvirt's default of a socket for each vCPU makes the guest schedule as if no cache were shared.
    cpu.child(super::resize::topology(hardware.cpu))
}

/// libvirt reserves `opt/ovmf/` in its own fw_cfg element, so this has to be a QEMU argument.
fn mmio_window(hardware: &Hardware) -> Option<Element> {
    let is_ovmf = hardware.firmware != Firmware::Bios && hardware.architecture == Architecture::Amd64;
    (is_ovmf && !hardware.pci_addresses.is_empty()).then(|| {
        // A card's other functions, such as its audio, have small BARs.
        let cards = hardware.pci_addresses.iter().filter(|address| address.ends_with(".0")).count().max(1);
        let size = cards.next_power_of_two() * MMIO_WINDOW_MIB_PER_CARD;
        let arguments = ["-fw_cfg".to_owned(), format!("name=opt/ovmf/X-PciMmio64Mb,string={size}")];
        Element::new("qemu:commandline").children(arguments.map(|value| Element::new("qemu:arg").attr("value", value)))
    })
}

fn devices(spec: &DomainSpec) -> Element {
    let hardware = &spec.hardware;
    let is_amd64 = hardware.architecture == Architecture::Amd64;
    // On virtio, because slim cloud kernels have no IDE or SATA driver.
    let seed_file = DiskFile { path: spec.seed_path.clone(), format: DiskFormat::Raw };
    let seed = Disk { serial: None, chain: vec![seed_file], is_open_ended: false };
    let console_log =
        spec.console_path.as_ref().map(|path| Element::new("log").attr("file", path).attr("append", "on"));
    let agent = Element::new("target").attr("type", "virtio").attr("name", "org.qemu.guest_agent.0");
    let tpm = Element::new("tpm")
        .attr("model", if is_amd64 { "tpm-crb" } else { "tpm-tis" })
        .child(Element::new("backend").attr("type", "emulator").attr("version", "2.0"));
    Element::new("devices")
        .children(spec.disks.iter().enumerate().map(|(index, each)| disk(index, each, false)))
        .child(disk(spec.disks.len(), &seed, true))
        .child(Element::new("controller").attr("type", "usb").attr("model", "none"))
        .children(hardware.nics.iter().map(|nic| interface(nic, hardware.virtualization)))
        .child(Element::new("serial").attr("type", "pty").children(console_log))
        .child(Element::new("channel").attr("type", "unix").child(agent))
        .children(hardware.tpm.then_some(tpm))
        // GRUB in some cloud images resets the machine if it finds no display adapter.
        .children(is_amd64.then(|| Element::new("video").child(Element::new("model").attr("type", "vga"))))
        .children(hardware.pci_addresses.iter().map(|address| host_device(address)))
        .child(Element::new("memballoon").attr("model", "none"))
        .child(
            Element::new("rng")
                .attr("model", "virtio")
                .child(Element::text("backend", "/dev/urandom").attr("model", "random")),
        )
}

/// By path and with its chain spelled out: AppArmor denies a disk given as pool and volume.
fn disk(index: usize, disk: &Disk, read_only: bool) -> Element {
    let element = Element::new("disk").attr("type", "file").attr("device", "disk");
    let Some((file, backing)) = disk.chain.split_first() else { return element };
    // An empty element ends the chain. Without one, libvirt follows it further.
    let mut chain = (!disk.is_open_ended).then(|| Element::new("backingStore"));
    for file in backing.iter().rev() {
        let layer = Element::new("backingStore")
            .attr("type", "file")
            .child(Element::new("format").attr("type", &file.format))
            .child(Element::new("source").attr("file", &file.path));
        chain = Some(layer.children(chain));
    }
    let letter = ('a'..='z').nth(index).unwrap_or('z');
    element
        .child(
            Element::new("driver")
                .attr("name", "qemu")
                .attr("type", &file.format)
                .attr_if("discard", (!read_only).then_some("unmap")),
        )
        .child(Element::new("source").attr("file", &file.path))
        .children(chain)
        .child(Element::new("target").attr("dev", format!("vd{letter}")).attr("bus", "virtio"))
        .children(read_only.then(|| Element::new("readonly")))
        .children(disk.serial.as_ref().map(|serial| Element::text("serial", serial)))
        .children((index == 0).then(|| Element::new("boot").attr("order", 1)))
}

/// The MTU is set only inside the guest: libvirt would give it to the tap, and a bridge takes its smallest port's.
fn interface(nic: &Nic, virtualization: Virtualization) -> Element {
    let (kind, name) = match &nic.attachment {
        Attachment::Bridge(name) => ("bridge", name),
        Attachment::Network(name) => ("network", name),
    };
    Element::new("interface")
        .attr("type", kind)
        .child(Element::new("mac").attr("address", &nic.mac))
        .child(Element::new("source").attr(kind, name))
        .children(nic.vlan.map(|id| Element::new("vlan").child(Element::new("tag").attr("id", id))))
        .child(Element::new("model").attr("type", "virtio"))
        // A host without KVM rarely has vhost-net either.
        .children((virtualization == Virtualization::Emulated).then(|| Element::new("driver").attr("name", "qemu")))
        // Nothing boots from the network, and not every host has the boot ROMs.
        .child(Element::new("rom").attr("enabled", "no"))
}

fn host_device(address: &str) -> Element {
    let parts = ["domain", "bus", "slot", "function"].into_iter().zip(address.split([':', '.']));
    let address =
        parts.fold(Element::new("address"), |element, (name, digits)| element.attr(name, format!("0x{digits}")));
    Element::new("hostdev")
        .attr("mode", "subsystem")
        .attr("type", "pci")
        .attr("managed", "yes")
        .child(Element::new("source").child(address))
}
