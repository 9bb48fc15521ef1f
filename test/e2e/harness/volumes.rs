//! LibvirtVolumes, and the data that shows whether one has come through whole.

use super::*;

const DEFAULT_POOL: &str = "/var/lib/libvirt/images";

pub fn serial_of(volume: &Value) -> String {
    text(&volume["status"]["serial"])
}

pub fn file_of(volume: &Value) -> String {
    format!("capi-volume-{}.qcow2", serial_of(volume))
}

impl Lab {
    /// A volume of 1Gi for the Cluster `c`, unless `spec` says otherwise.
    #[track_caller]
    pub fn add_volume(&self, name: &str, spec: Value) {
        self.create(VOLUME, name, json!({"spec": merged(json!({"clusterName": "c", "size": "1Gi"}), spec)}));
    }

    /// An empty `machine` detaches it.
    #[track_caller]
    pub fn give_volume(&self, name: &str, machine: &str) {
        self.patch(VOLUME, name, json!({"spec": {"machine": Some(machine).filter(|name| !name.is_empty())}}));
    }

    /// The volume, once just that machine has it and nothing is left to do. An empty `machine` stands for none.
    #[track_caller]
    pub fn wait_attached(&self, name: &str, machine: &str) -> Value {
        wait_for(&format!("{name} to be attached to {machine:?}"), || {
            let volume = self.get(VOLUME, name);
            let ready = condition(&volume, "Ready");
            let is_done = ready["status"] == "True"
                && ready["observedGeneration"] == volume["metadata"]["generation"]
                && text(&ready["message"]).is_empty()
                && text(&volume["status"]["attachedTo"]) == machine;
            if is_done { Ok(volume) } else { Err(volume.to_string()) }
        })
    }

    #[track_caller]
    pub fn attach(&self, name: &str, machine: &str) -> Value {
        self.give_volume(name, machine);
        self.wait_attached(name, machine)
    }
}

impl Host {
    /// The files of LibvirtVolumes in the default pool.
    pub fn volume_files(&self) -> Vec<String> {
        self.volumes().into_iter().filter(|name| name.starts_with("capi-volume-")).collect()
    }

    /// Whether the running domain has the volume, and whether its definition has.
    pub fn has_attached(&self, machine: &Value, volume: &Value) -> [bool; 2] {
        ["", "--inactive"]
            .map(|flag| self.virsh(&format!("dumpxml {} {flag}", uuid_of(machine))).contains(&file_of(volume)))
    }

    /// Fills `mib` of the volume with a byte through the machine's QEMU, as its guest would.
    #[track_caller]
    pub fn write_volume(&self, machine: &Value, volume: &Value, byte: u8, mib: u32) {
        let alias = format!("string(//disk[serial='{}']/alias/@name)", serial_of(volume));
        let device = pipe("xmllint", &["--xpath", &alias, "-"], &self.xml(machine));
        for command in [&format!("write -P {byte} 8M {mib}M"), "flush"] {
            assert_eq!(self.monitor(machine, &format!("qemu-io -d {} \"{command}\"", device.trim())), "");
        }
    }

    /// Checks what [`Self::write_volume`] wrote, in the default pool.
    #[track_caller]
    pub fn assert_volume(&self, volume: &Value, byte: u8, mib: u32) {
        self.assert_volume_in(DEFAULT_POOL, volume, byte, mib);
    }

    #[track_caller]
    pub fn assert_volume_in(&self, folder: &str, volume: &Value, byte: u8, mib: u32) {
        let reads = format!("-c 'read -P {byte} 8M {mib}M' -c 'read -P 0 0 8M'");
        self.sh(&format!("qemu-io -f qcow2 -r -U {reads} {folder}/{}", file_of(volume)));
    }
}
