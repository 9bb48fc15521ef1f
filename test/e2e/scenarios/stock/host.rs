//! A virtual machine that is a host, with libvirt as its distribution ships it.

use std::fs;
use std::time::Duration;

use regex::Regex;

use crate::harness::*;

/// The host is emulated, and its guest twice over.
pub const PATIENCE: Duration = Duration::from_secs(300);
/// Anyone may read it, but no policy lets a guest.
const FORBIDDEN: &str = "/srv/forbidden";

const PLAIN_DOMAIN: &str = "<domain type='qemu'>
  <name>plain</name><memory unit='MiB'>64</memory><os><type machine='q35'>hvm</type></os>
  <devices>
    <disk type='file'><source file='/var/lib/libvirt/images/plain'/><target dev='vda' bus='virtio'/></disk>
    <interface type='network'><source network='default'/><model type='virtio'/><driver name='qemu'/></interface>
    <serial type='pty'/>
  </devices>
</domain>";

pub struct StockHost {
    /// The security module, which is also its name. A second host has `-twin` after it.
    module: &'static str,
}

impl StockHost {
    pub fn boot(module: &'static str) -> Self {
        let host = Self { module };
        run(&env("LAB"), &["stock", "start", module]);
        host
    }

    fn file(&self, name: &str) -> String {
        lab_path("stock").join(self.module).join(name).display().to_string()
    }

    pub fn register(&self, lab: &Lab, name: &str) {
        let address = fs::read_to_string(self.file("address")).unwrap();
        let keys = format!("--ssh-key {} --known-hosts {}", self.file("ssh-privatekey"), self.file("known_hosts"));
        let add = format!("host add qemu+ssh://{ACCOUNT}@{}/system --name {name} {keys} --emulated", address.trim());
        println!("{}", lab.cli(&format!("{add} --timeout 300s")).exits(0));
    }

    /// As its administrator.
    fn try_sh(&self, script: &str) -> Result<String, String> {
        let arguments = ["stock", "exec", self.module, "bash", "-euo", "pipefail", "-c", script];
        try_run(&env("LAB"), &arguments, "").map(|output| output.trim().to_owned())
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap()
    }

    /// The policy that the kernel holds, and a checksum of each file in `/etc`. That leaves out the provider's own pool,
    /// and the AppArmor profile that libvirt writes for every domain and keeps after it is undefined.
    pub fn settings(&self) -> Vec<String> {
        let policy = match self.module {
            "apparmor" => "cat /sys/kernel/security/apparmor/profiles",
            _ => "getenforce; getsebool -a; sha256sum /sys/fs/selinux/policy",
        };
        let files = "find /etc -type f ! -name capi-libvirt-logs.xml ! -path '/etc/apparmor.d/libvirt/libvirt-*' -exec sha256sum {} +";
        self.sh(&format!("{files}; {policy}")).lines().map(str::to_owned).collect()
    }

    /// Of every boot, from the audit log and from the kernel's.
    pub fn denials(&self) -> Vec<String> {
        let logs = self.sh("cat /var/log/audit/audit.log*; journalctl --output=cat _TRANSPORT=kernel");
        let is_denial = |line: &&str| line.contains("apparmor=\"DENIED\"") || line.contains("avc:  denied");
        logs.lines().filter(is_denial).map(str::to_owned).collect()
    }

    /// The kinds of denial that SELinux logs with no provider there, for a plain domain of the administrator's.
    pub fn usual_denials(&self) -> Vec<String> {
        self.sh(&format!(
            "virsh vol-create-as default plain 1M
             virsh define /dev/stdin <<<\"{PLAIN_DOMAIN}\"
             virsh start plain
             virsh destroy plain
             virsh undefine plain --remove-all-storage"
        ));
        self.denials().iter().map(|line| kind_of_denial(line)).collect()
    }

    /// Has the guest's QEMU run a command of qemu-io on its first data disk.
    pub fn on_data_disk(&self, uuid: &str, command: &str) {
        let io = format!("qemu-io -d /machine/peripheral/virtio-disk1/virtio-backend \"{command}\"");
        self.sh(&format!("virsh qemu-monitor-command --hmp {uuid} '{io}'"));
    }

    pub fn reboot(&self) {
        const BOOT: &str = "cat /proc/sys/kernel/random/boot_id";
        let before = self.sh(&format!("{BOOT}; systemd-run --quiet --on-active=1 systemctl reboot"));
        wait_up_to(2 * PATIENCE, "the host to boot again", || match self.try_sh(BOOT)? {
            boot if boot == before => Err("it has not gone down".into()),
            _ => Ok(()),
        });
    }

    /// Has the guest's QEMU open a file that only the security module keeps from it.
    pub fn assert_confined(&self, uuid: &str) {
        let label = self.sh("tr -d '\\0' </proc/$(pgrep --uid libvirt-qemu qemu-system)/attr/current");
        if self.module.starts_with("apparmor") {
            assert_eq!(label, format!("libvirt-{uuid} (enforce)"));
        } else {
            assert!(label.starts_with("system_u:system_r:svirt_") && label.contains(":s0:c"), "{label}");
        }
        // SELinux lets a guest read most files that anyone may, but not those of another guest.
        let relabel = match self.module {
            "selinux" => format!("chcon --type svirt_image_t --range s0:c1,c2 {FORBIDDEN}"),
            _ => String::new(),
        };
        let disk = json!({"driver": "file", "node-name": "probe", "filename": FORBIDDEN, "read-only": true});
        let request = json!({"execute": "blockdev-add", "arguments": disk});
        let answer = self.sh(&format!(
            "echo text >{FORBIDDEN}
             {relabel}
             setpriv --reuid libvirt-qemu --regid libvirt-qemu --clear-groups test -r {FORBIDDEN}
             virsh qemu-monitor-command {uuid} '{request}'"
        ));
        assert_has(&answer, "Permission denied");
    }
}

impl Drop for StockHost {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = "grep -hiF denied /var/log/audit/audit.log | tail -n 40 || true; journalctl --priority warning --lines 20";
            eprintln!("--- the host's last words\n{}", self.try_sh(script).unwrap_or_else(|error| error));
        }
        let _ = try_run(&env("LAB"), &["stock", "remove", self.module], "");
    }
}

/// Who was denied what on which type of thing, from a line of SELinux's.
pub fn kind_of_denial(line: &str) -> String {
    let fields = Regex::new(r"(\{.*\}).* scontext=\w+:\w+:(\w+).* tcontext=\w+:\w+:(\w+).* tclass=(\w+)").unwrap();
    let (_, [access, subject, object, class]) = fields.captures(line).expect(line).extract();
    format!("{subject} {access} {object}:{class}")
}

pub fn boot_twins() -> [StockHost; 2] {
    std::thread::scope(|scope| {
        let booting = ["apparmor", "apparmor-twin"].map(|name| scope.spawn(move || StockHost::boot(name)));
        booting.map(|thread| thread.join().unwrap())
    })
}
