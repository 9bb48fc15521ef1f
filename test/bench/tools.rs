//! The same job by the tools that people script it with.

use std::fs;
use std::time::Duration;

use capi_libvirt::model::VolumeRole;

use super::floor::{POOL_FOLDER, Parts};
use super::process::timed;
use crate::harness::*;

fn remove_all(host: &Host) {
    host.domains().iter().for_each(|uuid| drop(host.virsh(&format!("destroy {uuid}; undefine {uuid}"))));
    host.sh(&format!("cd {POOL_FOLDER}; rm -f capi-* installed.qcow2; virsh pool-refresh default"));
}

/// On the host itself, so that the time it takes to get there is not counted.
fn time_on(host: &Host, script: &str) -> Duration {
    let mut nanoseconds = String::new();
    timed(|| nanoseconds = host.sh(&format!("began=$(date +%s%N); ({script}) >&2; echo $(($(date +%s%N) - began))")));
    assert_eq!(host.running().len(), 1);
    remove_all(host);
    Duration::from_nanos(nanoseconds.parse().unwrap())
}

fn write_cloud_init(host: &Host) {
    fs::write(host.path("run/user-data"), "#cloud-config\n").unwrap();
    fs::write(host.path("run/meta-data"), "instance-id: m\n").unwrap();
}

pub fn virsh_script(host: &Host) -> Duration {
    let parts = Parts::fresh();
    for (name, xml) in [("root", &parts.root_xml), ("seed", &parts.seed_xml), ("domain", &parts.domain_xml)] {
        fs::write(host.path(&format!("run/{name}.xml")), xml).unwrap();
    }
    write_cloud_init(host);
    let (seed, uuid) = (parts.id.volume_name(VolumeRole::Seed), parts.id.uuid);
    let script = format!(
        "cd /run
         genisoimage -quiet -o seed.iso -V cidata -J -r user-data meta-data
         virsh vol-create default root.xml
         virsh vol-create default seed.xml
         virsh vol-upload --pool default {seed} seed.iso
         virsh define domain.xml
         virsh start {uuid}"
    );
    time_on(host, &script)
}

pub fn virt_install(host: &Host) -> Duration {
    write_cloud_init(host);
    let kind = if env("LAB_VIRTUALIZATION") == "KVM" { "kvm" } else { "qemu" };
    let script = format!(
        "HOME=/run PATH=/usr/sbin:/usr/bin virt-install --connect qemu:///system --name installed --memory 64 --vcpus 1 --virt-type {kind} \
         --import --osinfo generic --graphics none --noautoconsole --network bridge=br0,model=virtio,driver.name=qemu,xpath.set=./rom/@enabled=no \
         --disk path={POOL_FOLDER}/installed.qcow2,size=20,bus=virtio,backing_store={POOL_FOLDER}/empty.qcow2,backing_format=qcow2 \
         --cloud-init user-data=/run/user-data,meta-data=/run/meta-data"
    );
    time_on(host, &script)
}
