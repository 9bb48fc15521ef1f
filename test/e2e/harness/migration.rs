//! Migrations, and guests that show whether they were restarted or lost any data.

use super::*;

/// A boot sector that stores the CPU's clock at 0x7e00, and halts.
pub const STAMPING: [u8; 14] = [
    0x31, 0xc0, 0x8e, 0xd8, // xor ax, ax; mov ds, ax
    0x0f, 0x31, 0x66, 0xa3, 0x00, 0x7e, // rdtsc; mov [0x7e00], eax
    0xfa, 0xf4, 0xeb, 0xfd, // cli; hlt, for ever
];

/// What a host that is reached by its socket needs to take part in migrations.
pub fn plaintext(host: &Host) -> Value {
    json!({"migration": {"transport": "Plaintext", "address": host.address()}})
}

/// A machine whose guest has stamped its memory, and has data on its root disk.
pub struct Guest {
    pub machine: Value,
    stamp: String,
    data_mib: u32,
}

impl Lab {
    /// The hosts of these names, each with the image `stamping`. Only the first is Active.
    pub fn add_migration_hosts<const N: usize>(&self, names: [&str; N], spec: impl Fn(&Host) -> Value) -> [Host; N] {
        let hosts = names.map(|name| self.boot_host(name));
        self.stage_boot_sector(&hosts, "stamping", &STAMPING);
        for (index, host) in hosts.iter().enumerate() {
            let mode = if index == 0 { "Active" } else { "Cordoned" };
            self.register(&host.name, host, 8, merged(json!({"mode": mode}), spec(host)));
            self.wait_ready(HOST, &host.name);
        }
        hosts
    }

    #[track_caller]
    pub fn edit_host(&self, name: &str, spec: Value) {
        self.patch(HOST, name, json!({"spec": spec}));
        self.wait_ready(HOST, name);
    }

    #[track_caller]
    pub fn activate(&self, name: &str) {
        self.edit_host(name, json!({"mode": "Active"}));
    }

    /// The machine must land on `host`.
    #[track_caller]
    pub fn add_guest(&self, name: &str, host: &Host, data_mib: u32, spec: Value) -> Guest {
        Guest::on(host, self.provision(name, merged(json!({"image": "stamping"}), spec)), data_mib)
    }

    /// Gives the name of the new LibvirtMigration.
    #[track_caller]
    pub fn add_migration(&self, machine: &str, spec: Value) -> String {
        let name = format!("{machine}-{}", &uuid::Uuid::new_v4().simple().to_string()[..8]);
        let machine = json!({"machine": {"namespace": self.namespace, "name": machine}});
        name_of(&self.create(MIGRATION, &name, json!({"spec": merged(machine, spec)})))
    }

    /// The migration, once it has succeeded or failed.
    #[track_caller]
    pub fn wait_for_end(&self, migration: &str) -> Value {
        wait_for(&format!("the end of {migration}"), || {
            let found = self.get(MIGRATION, migration);
            let has_ended = ["Succeeded", "Failed"].contains(&&*text(&found["status"]["phase"]));
            if has_ended { Ok(found) } else { Err(found["status"].to_string()) }
        })
    }

    #[track_caller]
    pub fn migrate(&self, machine: &str, spec: Value) -> Value {
        let ended = self.wait_for_end(&self.add_migration(machine, spec));
        assert_eq!(ended["status"]["phase"], "Succeeded", "{}", ready_message(&ended));
        ended
    }

    #[track_caller]
    pub fn assert_refused(&self, machine: &str, spec: Value, words: &str) {
        let ended = self.wait_for_end(&self.add_migration(machine, spec));
        assert_eq!(ended["status"]["phase"], "Failed");
        assert_has(&ready_message(&ended), words);
    }

    /// Gives the one of `hosts` that has the machine, after checking that it runs there and left nothing elsewhere.
    #[track_caller]
    pub fn only_host_of<'a>(&self, name: &str, hosts: &'a [Host]) -> &'a Host {
        let machine = self.wait_ready(MACHINE, name);
        let uuid = uuid_of(&machine);
        for other in hosts.iter().filter(|host| host.name != host_of(&machine)) {
            let left: Vec<_> = [other.domains(), other.volumes(), other.logs()].concat();
            assert!(left.iter().all(|each| !each.contains(&uuid)), "{left:?} is left on {}", other.name);
        }
        let host = hosts.iter().find(|host| host.name == host_of(&machine)).unwrap();
        assert_has(&host.virsh("list --uuid --persistent --autostart --state-running"), &uuid);
        host
    }
}

impl Host {
    pub fn monitor(&self, machine: &Value, command: &str) -> String {
        self.try_virsh(&["qemu-monitor-command", "--hmp", &uuid_of(machine), command], "").unwrap()
    }

    /// Writes through the machine's QEMU, as its guest would.
    pub fn write_disk(&self, machine: &Value, disk: u32, data_mib: u32) {
        for command in [&format!("write -P 0xab 8M {data_mib}M"), "flush"] {
            self.monitor(
                machine,
                &format!("qemu-io -d /machine/peripheral/virtio-disk{disk}/virtio-backend \"{command}\""),
            );
        }
    }

    /// Checks what [`Self::write_disk`] wrote, and that the file is little larger than that.
    #[track_caller]
    pub fn assert_disk(&self, machine: &Value, ending: &str, data_mib: u32) {
        let path = format!("/var/lib/libvirt/images/capi-{}-*{ending}", uuid_of(machine));
        self.sh(&format!("qemu-io -r -U -c 'read -P 0xab 8M {data_mib}M' -c 'read -P 0 4M 4M' {path}"));
        let length: u32 = self.sh(&format!("du -m --apparent-size {path} | cut -f1")).parse().unwrap();
        assert!(length <= data_mib + 6, "{ending} has grown to {length} MiB");
    }

    /// What the image `stamping` has stored, once it has.
    pub fn boot_stamp(&self, machine: &Value) -> String {
        wait_for("the guest to boot", || {
            let stamp = self.monitor(machine, "xp /1wx 0x7e00");
            let has_halted = self.monitor(machine, "info registers").contains("EIP=00007c");
            if has_halted && !stamp.ends_with("0x00000000") { Ok(stamp) } else { Err(stamp) }
        })
    }
}

impl Guest {
    pub fn on(host: &Host, machine: Value, data_mib: u32) -> Self {
        let stamp = host.boot_stamp(&machine);
        host.write_disk(&machine, 0, data_mib);
        Self { machine, stamp, data_mib }
    }

    /// As [`Lab::only_host_of`], and the guest has neither booted again nor lost its data.
    #[track_caller]
    pub fn assert_intact<'a>(&self, lab: &Lab, hosts: &'a [Host]) -> &'a Host {
        let host = lab.only_host_of(&name_of(&self.machine), hosts);
        assert_eq!(host.boot_stamp(&self.machine), self.stamp, "the guest has booted again");
        host.assert_disk(&self.machine, "root.qcow2", self.data_mib);
        host
    }
}
