//! A real libvirtd, looked at from outside the provider: through virsh and through its files.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// On every host: unprivileged, and in the group libvirt.
pub const ACCOUNT: &str = "capi";

pub struct Host {
    pub name: String,
}

impl Lab {
    pub fn boot_host(&self, name: &str) -> Host {
        self.hosts.borrow_mut().push(name.to_owned());
        let host = Host { name: name.to_owned() };
        host.lab("create");
        host.add_neighbours();
        host.lab("start");
        host
    }

    /// With room for `tiny_machines`, unless `spec` says otherwise.
    pub fn register(&self, name: &str, host: &Host, tiny_machines: u32, spec: Value) {
        let base = json!({
            "uri": host.socket_uri(),
            "virtualization": env("LAB_VIRTUALIZATION"),
            "capacity": {"cpu": 16, "memory": format!("{}Mi", 1024 + 64 * tiny_machines)},
            "networks": [{"name": "default", "bridge": "br0"}],
        });
        self.create(HOST, name, json!({"spec": merged(base, spec)}));
    }

    #[track_caller]
    pub fn add_host(&self, name: &str, tiny_machines: u32, spec: Value) -> Host {
        let host = self.boot_host(name);
        self.register(name, &host, tiny_machines, spec);
        self.wait_ready(HOST, name);
        host
    }

    /// An image of one sector, with `code` in the place of a boot loader.
    pub fn add_boot_sector_image(&self, host: &Host, name: &str, code: &[u8]) {
        self.stage_boot_sector(std::slice::from_ref(host), name, code);
    }

    /// As [`Self::add_boot_sector_image`], on each of `hosts`.
    pub fn stage_boot_sector(&self, hosts: &[Host], name: &str, code: &[u8]) {
        for host in hosts {
            fs::write(host.path("pool").join(name), boot_sector_disk(code)).unwrap();
            host.virsh("pool-refresh default");
        }
        self.create(IMAGE, name, json!({"spec": {"source": {"volume": {"name": name}}}}));
    }

    /// The image `silent` boots, and then halts for ever.
    pub fn add_silent_image(&self, host: &Host) {
        self.add_boot_sector_image(host, "silent", &[0xfa, 0xf4, 0xeb, 0xfd]);
    }

    /// The fields by which the host is reached over SSH.
    pub fn by_ssh(&self, host: &Host) -> Value {
        self.create(CREDENTIALS, &host.name, json!({"stringData": host.ssh_credentials()}));
        json!({"uri": host.uri("ssh"), "credentialsRef": {"name": host.name}})
    }

    /// As the README does it.
    pub fn add_ssh_host(&self, name: &str, spec: Value) -> Host {
        let host = self.boot_host(name);
        self.register(name, &host, 4, merged(self.by_ssh(&host), spec));
        self.wait_ready(HOST, name);
        host
    }
}

pub fn boot_sector_disk(code: &[u8]) -> Vec<u8> {
    let mut disk = vec![0; 1 << 20];
    disk[..code.len()].copy_from_slice(code);
    disk[510..512].copy_from_slice(&[0x55, 0xaa]);
    disk
}

pub fn credential(name: &str) -> String {
    fs::read_to_string(lab_path("credentials").join(name)).unwrap()
}

pub fn tls_credentials() -> Value {
    json!({"tls.crt": credential("tls.crt"), "tls.key": credential("tls.key"), "ca.crt": credential("ca.crt")})
}

/// One that every host has from the start, or that every host of a migration is given.
pub fn is_the_labs_volume(name: &str) -> bool {
    ["empty.qcow2", "golden.qcow2", "stamping"].contains(&name) || name.starts_with(NEIGHBOUR)
}

fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    sorted(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()))
}

/// The hosts have a domain for each of `machines`, and no other.
#[track_caller]
pub fn assert_domains_are(hosts: &[Host], machines: &[Value]) {
    assert_eq!(sorted(hosts.iter().flat_map(Host::domains)), sorted(machines.iter().map(uuid_of)));
}

#[track_caller]
pub fn assert_valid_domain(xml: &str) {
    pipe("xmllint", &["--noout", "--relaxng", "/usr/share/libvirt/schemas/domain.rng", "-"], xml);
}

impl Host {
    pub fn lab(&self, verb: &str) {
        run(&env("LAB"), &["host", verb, &self.name]);
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        run(&env("LAB"), &["host", "exec", &self.name, "bash", "-euo", "pipefail", "-c", script]).trim().to_owned()
    }

    /// Whether its QEMU is 9.0 or later.
    pub fn has_new_qemu(&self) -> bool {
        self.sh("qemu-system-x86_64 -machine help").contains("pc-q35-9.0")
    }

    pub fn path(&self, path: &str) -> PathBuf {
        lab_path("hosts").join(&self.name).join(path)
    }

    pub fn socket(&self) -> PathBuf {
        self.path("run/libvirt/libvirt-sock")
    }

    pub fn socket_uri(&self) -> String {
        format!("qemu+unix:///system?socket={}", self.socket().display())
    }

    pub fn uri(&self, transport: &str) -> String {
        let user = if transport == "ssh" { format!("{ACCOUNT}@") } else { String::new() };
        format!("qemu+{transport}://{user}{}/system", self.address())
    }

    pub fn address(&self) -> String {
        fs::read_to_string(self.path("address")).unwrap().trim().to_owned()
    }

    /// Slows the host's link in both directions, for every transport but the unix socket, and for its guests.
    /// Open connections last. `shape(0, None)` ends it, and so does a power cut.
    pub fn shape(&self, round_trip_ms: u32, kbit_per_second: Option<u32>) {
        let rate = kbit_per_second.unwrap_or(0);
        run(&env("LAB"), &["host", "shape", &self.name, &round_trip_ms.to_string(), &rate.to_string()]);
    }

    pub fn hide_kvm(&self) {
        self.sh("if [ -e /dev/kvm ]; then mount --bind /dev/null /dev/kvm; fi; rm -f /var/cache/libvirt/qemu/capabilities/*");
        self.lab("restart-libvirtd");
    }

    pub fn ssh_credentials(&self) -> Value {
        json!({"ssh-privatekey": credential("ssh-privatekey"), "known_hosts": fs::read_to_string(self.path("known_hosts")).unwrap()})
    }

    pub fn try_virsh(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        try_run("virsh", &[&["--quiet", "--connect", &self.socket_uri()], arguments].concat(), input)
            .map(|output| output.trim().to_owned())
    }

    #[track_caller]
    pub fn virsh(&self, command: &str) -> String {
        self.try_virsh(&[command], "").unwrap()
    }

    pub fn define(&self, verb: &str, xml: &str) {
        self.try_virsh(&[verb, "/dev/stdin"], xml).unwrap();
    }

    fn uuids(&self, flag: &str) -> Vec<String> {
        let listing = self.virsh(&format!("list --uuid {flag}"));
        listing.split_whitespace().filter(|uuid| !uuid.starts_with(NEIGHBOUR_UUID)).map(str::to_owned).collect()
    }

    /// Their UUIDs, less the neighbours'.
    pub fn domains(&self) -> Vec<String> {
        self.uuids("--all")
    }

    pub fn running(&self) -> Vec<String> {
        self.uuids("--state-running")
    }

    pub fn xml(&self, machine: &Value) -> String {
        self.virsh(&format!("dumpxml {}", uuid_of(machine)))
    }

    /// The address that the network `default` has leased. dnsmasq answers first, and records it afterwards.
    #[track_caller]
    pub fn wait_for_lease(&self) -> String {
        wait_for("a DHCP lease", || {
            let leases = self.virsh("net-dhcp-leases default");
            leases.split_whitespace().find_map(|word| word.strip_suffix("/24")).map(str::to_owned).ok_or(leases)
        })
    }

    /// The files in the default pool, less those that the lab put there.
    pub fn volumes(&self) -> Vec<String> {
        let mut names = file_names(&self.path("pool"));
        names.retain(|name| !is_the_labs_volume(name));
        names
    }

    /// The host's `/var/log/libvirt/qemu/capi-libvirt`, which only the provider makes.
    pub fn logs_folder(&self) -> PathBuf {
        lab_path("logs/hosts").join(&self.name).join("qemu/capi-libvirt")
    }

    /// The files in the pool of console logs.
    pub fn logs(&self) -> Vec<String> {
        if self.logs_folder().exists() { file_names(&self.logs_folder()) } else { Vec::new() }
    }

    /// For a failed scenario, since the logs go with the host. Guests that never reached a kernel are left out.
    pub fn print_consoles(&self) {
        for name in self.logs() {
            let log = std::fs::read(self.logs_folder().join(&name)).unwrap_or_default();
            let log = String::from_utf8_lossy(&log);
            if log.contains("Linux version") {
                eprintln!("--- the end of {name}\n{}", last_lines(&log));
            }
        }
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!((self.domains(), self.volumes(), self.logs()), (vec![], vec![], vec![]), "left on {}", self.name);
    }

    /// The path of the machine's volume whose name ends so.
    pub fn volume(&self, machine: &Value, ending: &str) -> String {
        let prefix = format!("capi-{}-", uuid_of(machine));
        let name = self.volumes().into_iter().find(|name| name.starts_with(&prefix) && name.ends_with(ending)).unwrap();
        self.path("pool").join(name).display().to_string()
    }

    /// The path of the machine's console log.
    pub fn log(&self, machine: &Value) -> String {
        let prefix = format!("capi-{}-", uuid_of(machine));
        let name = self.logs().into_iter().find(|name| name.starts_with(&prefix) && name.ends_with(".log")).unwrap();
        self.logs_folder().join(name).display().to_string()
    }

    /// Appends to the console's log, as if the guest had written it.
    pub fn say(&self, machine: &Value, words: &str) {
        let log = pipe("xmllint", &["--xpath", "string(//serial/log/@file)", "-"], &self.xml(machine));
        let log = log.trim();
        // The firmware's banner begins a new boot, which would annul some of what was said before it.
        wait_until_eq(|| self.sh(&format!("cat '{log}'")).contains("Booting from Hard Disk"), true);
        pipe(&env("LAB"), &["host", "exec", &self.name, "sh", "-c", &format!("cat >>'{log}'")], words);
    }

    pub fn seed_file(&self, machine: &Value, name: &str) -> String {
        run("isoinfo", &["-R", "-i", &self.volume(machine, "seed.iso"), "-x", &format!("/{name}")])
    }

    /// As cloud-init's own YAML reader sees it.
    pub fn seed_yaml(&self, machine: &Value, name: &str) -> Value {
        let script = "import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)";
        serde_json::from_str(&pipe("/usr/bin/python3", &["-c", script], &self.seed_file(machine, name))).unwrap()
    }

    /// What cloud-init's own renderer makes of the seed.
    pub fn rendered_user_data(&self, machine: &Value) -> String {
        let [data, user_data] = ["instance-data.json", "user-data"].map(|name| self.path(name).display().to_string());
        fs::write(&data, json!({"ds": {"meta_data": self.seed_yaml(machine, "meta-data")}}).to_string()).unwrap();
        fs::write(&user_data, self.seed_file(machine, "user-data")).unwrap();
        let rendered = run("cloud-init", &["devel", "render", "--instance-data", &data, &user_data]);
        assert!(!rendered.contains("CI_MISSING_JINJA_VAR"));
        rendered
    }

    /// A pool on a file system of its own, at `/run/NAME`.
    pub fn add_pool(&self, name: &str, size: &str) {
        self.sh(&format!("mount --mkdir -t tmpfs -o size={size},mode=711 {name} /run/{name}"));
        self.start_pool(name);
    }

    /// As [`Self::add_pool`], on a real ext4 with its `lost+found`, and the 5% that only root may use.
    pub fn add_ext4_pool(&self, name: &str, size: &str) {
        let disk = self.path(&format!("{name}.ext4")).display().to_string();
        run("mkfs.ext4", &["-q", "-b", "4096", &disk, size]);
        self.sh(&format!("mount --mkdir -o loop {disk} /run/{name}"));
        self.start_pool(name);
    }

    fn start_pool(&self, name: &str) {
        self.virsh(&format!(
            "pool-define-as {name} dir --target /run/{name}; pool-start {name}; pool-autostart {name}"
        ));
    }

    /// Defines a domain that is not the provider's.
    pub fn add_foreign_domain(&self, name: &str, memory_mib: u32) {
        self.define("define", &format!("<domain type='qemu'><name>{name}</name><memory unit='MiB'>{memory_mib}</memory><os><type>hvm</type></os></domain>"));
    }

    /// Runs a script in a booted guest, through its agent.
    pub fn in_guest(&self, machine: &Value, script: &str) -> Result<String, String> {
        let ask = |request: Value| -> Result<Value, String> {
            let answer = self
                .try_virsh(&["qemu-agent-command", "--timeout", "60", &uuid_of(machine), &request.to_string()], "")?;
            Ok(serde_json::from_str::<Value>(&answer).unwrap()["return"].take())
        };
        let started = ask(
            json!({"execute": "guest-exec", "arguments": {"path": "/bin/sh", "arg": ["-ec", script], "capture-output": true}}),
        )?;
        let ended = wait_up_to(Duration::from_secs(300), script, || {
            match ask(json!({"execute": "guest-exec-status", "arguments": started})) {
                Ok(status) if status["exited"] == false => Err("still running".into()),
                other => Ok(other),
            }
        })?;
        let stream = |name: &str| String::from_utf8(BASE64_STANDARD.decode(text(&ended[name])).unwrap()).unwrap();
        if ended["exitcode"] == 0 { Ok(stream("out-data")) } else { Err(stream("out-data") + &stream("err-data")) }
    }
}
