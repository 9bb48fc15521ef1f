//! What other people keep on every host, which no scenario may find changed at its end.
//!
//! It is written and read as files, which costs next to nothing and needs no daemon.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::{MetadataExt, symlink};

use super::*;

/// Begins the name of each of their domains and volumes, and is the name of their pool.
pub const NEIGHBOUR: &str = "neighbour";
/// Begins the UUID of each of their domains.
pub(super) const NEIGHBOUR_UUID: &str = "6e656967-6862-";

/// In the host's folder: what the audit expects to see.
const RECORD: &str = "neighbours";
const DOMAINS: [&str; 2] = ["neighbour-db", "neighbour-web"];
const FILES: [&str; 8] = [
    "etc/libvirt/qemu/neighbour-db.xml",
    "etc/libvirt/qemu/neighbour-web.xml",
    "etc/libvirt/storage/neighbour.xml",
    "etc/libvirt/storage/autostart/neighbour.xml",
    "pool/neighbour-db.img",
    "pool/neighbour-installer.iso",
    "lib/neighbour/neighbour-web.qcow2",
    "lib/neighbour/neighbour-notes.txt",
];

fn domain_xml(name: &str, disk: &str, format: &str) -> String {
    let uuid = uuid::Uuid::new_v4().to_string();
    let rest_of_uuid = &uuid[NEIGHBOUR_UUID.len()..];
    format!(
        "<domain type='qemu'>
           <name>{name}</name>
           <uuid>{NEIGHBOUR_UUID}{rest_of_uuid}</uuid>
           <memory unit='GiB'>2</memory>
           <os><type arch='x86_64' machine='pc'>hvm</type></os>
           <devices>
             <emulator>/usr/bin/qemu-system-x86_64</emulator>
             <disk type='file'>
               <driver name='qemu' type='{format}'/><source file='{disk}'/><target dev='vda' bus='virtio'/>
             </disk>
           </devices>
         </domain>"
    )
}

impl Host {
    /// Two stopped domains, a pool, and files in that pool and in ours. libvirtd must not have started yet.
    pub(super) fn add_neighbours(&self) {
        if self.path(RECORD).exists() {
            return;
        }
        let write = |path: &str, content: &str| fs::write(self.path(path), content).unwrap();
        fs::create_dir(self.path("lib/neighbour")).unwrap();
        write(
            "etc/libvirt/storage/neighbour.xml",
            "<pool type='dir'><name>neighbour</name><target><path>/var/lib/libvirt/neighbour</path></target></pool>",
        );
        symlink("../neighbour.xml", self.path("etc/libvirt/storage/autostart/neighbour.xml")).unwrap();

        write("pool/neighbour-db.img", &"data".repeat(1024));
        write("pool/neighbour-installer.iso", &"boot".repeat(1024));
        write("lib/neighbour/neighbour-notes.txt", "Not a disk.\n");
        let web_disk = self.path("lib/neighbour/neighbour-web.qcow2");
        run("qemu-img", &["create", "-q", "-f", "qcow2", &web_disk.display().to_string(), "1M"]);

        let db = domain_xml("neighbour-db", "/var/lib/libvirt/images/neighbour-db.img", "raw");
        write("etc/libvirt/qemu/neighbour-db.xml", &db);
        let web = domain_xml("neighbour-web", "/var/lib/libvirt/neighbour/neighbour-web.qcow2", "qcow2");
        write("etc/libvirt/qemu/neighbour-web.xml", &web);

        write(RECORD, &FILES.map(|path| self.describe_file(path)).join("\n"));
    }

    fn describe_file(&self, path: &str) -> String {
        let (Ok(content), Ok(file)) = (fs::read(self.path(path)), fs::metadata(self.path(path))) else {
            return format!("{path} is gone");
        };
        let checksum = BuildHasherDefault::<DefaultHasher>::default().hash_one(content);
        format!("{path} has the checksum {checksum:x}, the owner {} and the mode {:o}", file.uid(), file.mode())
    }

    /// A sentence for each thing of the neighbours' that is not as they left it.
    pub fn harm_to_neighbours(&self) -> Vec<String> {
        // The scenario has removed this host.
        let Ok(record) = fs::read_to_string(self.path(RECORD)) else { return Vec::new() };
        let mut harm: Vec<_> = FILES.iter().map(|path| self.describe_file(path)).collect();
        harm.retain(|now| !record.lines().any(|before| before == now));

        // libvirt keeps a file in /run for each domain that is active.
        for name in DOMAINS {
            if self.path(&format!("run/libvirt/qemu/{name}.xml")).exists() {
                harm.push(format!("the domain {name} was started"));
            }
            if self.path(&format!("etc/libvirt/qemu/autostart/{name}.xml")).is_symlink() {
                harm.push(format!("the domain {name} was set to start with its host"));
            }
        }
        // Only the daemon knows which pools are active, and the scenario may have left it frozen or dead.
        let pools = try_run("timeout", &["5", "virsh", "--connect", &self.socket_uri(), "pool-list", "--name"], "");
        if pools.is_ok_and(|active| !active.split_whitespace().any(|name| name == NEIGHBOUR)) {
            harm.push("the pool neighbour was stopped".into());
        }
        harm.iter().map(|sentence| format!("on {}, {sentence}", self.name)).collect()
    }
}
