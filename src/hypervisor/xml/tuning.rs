//! The parts of a domain's definition that decide how fast it is. `docs/tuning.md` gives the reason for each.

use roxmltree::Node;

use super::element::Element;
use super::nodes::{child, children};
use super::read::number;
use crate::model::{Bytes, CpuSet, Dedication, DiskCache, DiskFormat, Hardware, Limits, Tuning, Virtualization};

/// The root disk has one thread, so that pulling an image does not hold up the disks of etcd and of the Pods.
pub(super) const ROOT_IO_THREAD: u8 = 1;
pub(super) const DATA_IO_THREAD: u8 = 2;
/// Each queue of an interface is a thread on the host.
const MOST_NETWORK_QUEUES: u64 = 8;
/// libvirt takes this size for huge pages whose size is not stated, on most hosts.
const USUAL_PAGE_SIZE: Bytes = Bytes::mib(2);

pub(super) fn vcpu(count: u64, shared_cpus: &CpuSet) -> Element {
    Element::text("vcpu", count).attr_if(!shared_cpus.0.is_empty(), "cpuset", shared_cpus)
}

/// Gives the elements that tie a domain to its own CPUs and its NUMA node.
pub(super) fn pinning(tuning: &Tuning) -> Vec<Element> {
    let Some(Dedication { cell, cpus, page_size, .. }) = &tuning.dedication else { return Vec::new() };
    // A node that others have filled must not get a guest killed. Huge pages are counted, so they are there.
    let mode = if page_size.is_some() { "strict" } else { "preferred" };
    let memory = Element::new("memory").attr("mode", mode).attr("nodeset", cell);
    let mut elements = vec![Element::new("numatune").child(memory)];
    if !cpus.is_empty() {
        let pins =
            cpus.iter().enumerate().map(|(vcpu, cpu)| Element::new("vcpupin").attr("vcpu", vcpu).attr("cpuset", cpu));
        elements.push(Element::new("cputune").children(pins));
    }
    elements
}

pub(super) fn memory_backing(tuning: &Tuning) -> Option<Element> {
    let size = tuning.dedication.as_ref()?.page_size?;
    let page = Element::new("page").attr("size", size.0 >> 10).attr("unit", "KiB");
    Some(Element::new("memoryBacking").child(Element::new("hugepages").child(page)))
}

/// Reads what anyone's domain has to itself. A vCPU that may run on several CPUs has none of them.
pub(super) fn dedication(domain: Node<'_, '_>, memory: Bytes) -> Option<Dedication> {
    let pins = children(domain, "cputune").flat_map(|cputune| children(cputune, "vcpupin"));
    let cpus: Vec<u32> = pins.filter_map(|pin| pin.attribute("cpuset")?.parse().ok()).collect();
    let huge_pages = child(domain, "memoryBacking").and_then(|backing| child(backing, "hugepages"));
    let page_size = huge_pages.map(|pages| {
        let stated = child(pages, "page").and_then(|page| number(page.attribute("size")?));
        stated.map_or(USUAL_PAGE_SIZE, Bytes::kib)
    });
    if cpus.is_empty() && page_size.is_none() {
        return None;
    }
    let nodes = child(domain, "numatune").and_then(|numatune| child(numatune, "memory")?.attribute("nodeset"));
    let cell = nodes.and_then(|nodes| CpuSet::parse(nodes).0.first().copied()).unwrap_or(0);
    Some(Dedication { cell, cpus, memory, page_size })
}

/// Gives the `<driver>` of a disk that is written to.
pub(super) fn disk_driver(format: &DiskFormat, cache: DiskCache) -> Element {
    let driver = Element::new("driver").attr("name", "qemu").attr("type", format).attr("discard", "unmap");
    match cache {
        DiskCache::None => driver.attr("cache", "none").attr("io", "native"),
        DiskCache::WriteBack => driver.attr("cache", "writeback"),
    }
}

pub(super) fn disk_limits(limits: &Limits) -> Option<Element> {
    let iops = limits.disk_iops.map(|iops| Element::text("total_iops_sec", iops));
    let bandwidth = limits.disk_bandwidth.map(|bandwidth| Element::text("total_bytes_sec", bandwidth.0));
    (iops.is_some() || bandwidth.is_some())
        .then(|| Element::new("iotune").optional_child(iops).optional_child(bandwidth))
}

/// Reads the limits of a `<disk>`.
pub(super) fn limits_of(disk: Node<'_, '_>) -> Limits {
    let limit = |name| number(child(child(disk, "iotune")?, name)?.text()?);
    Limits {
        disk_iops: limit("total_iops_sec").and_then(|iops| iops.try_into().ok()),
        disk_bandwidth: limit("total_bytes_sec").map(Bytes),
        network_bandwidth: None,
    }
}

pub(super) fn interface_driver(hardware: &Hardware) -> Option<Element> {
    // A host without KVM rarely has vhost-net either.
    let is_emulated = hardware.virtualization == Virtualization::Emulated;
    let queues = hardware.cpu.min(MOST_NETWORK_QUEUES);
    let driver = Element::new("driver").attr_if(is_emulated, "name", "qemu").attr_if(queues > 1, "queues", queues);
    (is_emulated || queues > 1).then_some(driver)
}

pub(super) fn interface_limits(limits: &Limits) -> Option<Element> {
    // libvirt counts in thousands of bytes, in 32 bits.
    let average = (limits.network_bandwidth?.0 / 1000).min(u32::MAX.into());
    let directions = ["inbound", "outbound"].map(|name| Element::new(name).attr("average", average));
    Some(Element::new("bandwidth").children(directions))
}

/// The balloon is never inflated. It only lets the guest say which pages it has freed.
pub(super) fn balloon(hardware: &Hardware) -> Element {
    let keeps_its_memory = hardware.tuning.dedication.is_some() || !hardware.pci_addresses.is_empty();
    if keeps_its_memory {
        Element::new("memballoon").attr("model", "none")
    } else {
        Element::new("memballoon").attr("model", "virtio").attr("freePageReporting", "on")
    }
}
