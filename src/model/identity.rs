//! Every name on a host derives from these, so a step that is repeated finds its own leftovers.
//! They are stored formats: a change here strands running machines.

use std::fmt::{self, Write};
use std::net::IpAddr;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{NetworkAddress, Shape};

const LONGEST_LABEL: usize = 63;

/// A Kubernetes object's name. The namespace is empty for cluster-scoped kinds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn global(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    /// Returns the key of another name in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(&self.namespace, name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// What a domain's metadata says about whose it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub machine: Key,
    /// The UID of the management cluster's `kube-system` namespace.
    pub management_cluster: String,
    /// The bootstrap data on the host has been overwritten.
    pub scrubbed: bool,
    /// The domain was stopped for its host's maintenance, and is to be started after it.
    pub parked: bool,
    /// The vCPUs and memory that placement granted. Not every stored domain has them.
    pub size: Option<Shape>,
    /// The guest's host name, where that is not simply the machine's name with dashes for dots.
    pub hostname: Option<String>,
    pub provenance: Provenance,
}

/// What lets a VM be accounted for after a restore has lost its binding. Domains of the first release have none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Provenance {
    /// This tells its LibvirtMachine from any other that has had the same name.
    pub origin: Option<String>,
    pub addresses: Vec<NetworkAddress>,
}

/// A part of a provenance, by which a domain can be looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark<'a> {
    Origin(&'a str),
    Address(IpAddr),
}

impl Provenance {
    pub(crate) fn marks(&self) -> impl Iterator<Item = Mark<'_>> {
        let addresses = self.addresses.iter().map(|address| Mark::Address(address.ip));
        self.origin.as_deref().map(Mark::Origin).into_iter().chain(addresses)
    }
}

impl Owner {
    pub fn new(machine: Key, management_cluster: impl Into<String>) -> Self {
        Self {
            machine,
            management_cluster: management_cluster.into(),
            scrubbed: false,
            parked: false,
            size: None,
            hostname: None,
            provenance: Provenance::default(),
        }
    }
}

/// One machine's VM: both parts must match before anything on a host is touched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VmId {
    pub uuid: Uuid,
    pub machine: Key,
}

impl VmId {
    pub fn provider_id(&self) -> String {
        format!("libvirt://{}", self.uuid)
    }

    pub fn short_uuid(&self) -> String {
        format!("{:08x}", self.uuid.as_fields().0)
    }

    /// libvirt makes file and socket names from this, so it is kept short.
    pub fn domain_name(&self) -> String {
        let Key { namespace, name } = &self.machine;
        format!("{}_{}_{}", shorten(namespace, 40), shorten(name, 63), self.short_uuid())
    }

    /// Returns the host name of a new guest. It is one DNS label, since cloud-init would cut a dotted name.
    /// A name that loses its dots gains a hash, so that `web.1` and `web-1` do not share a Node.
    pub fn hostname(&self) -> String {
        let name = &self.machine.name;
        if name.contains('.') { with_digest(name, LONGEST_LABEL).replace('.', "-") } else { self.dashed_name() }
    }

    /// Returns what a new domain's metadata has to say of the host name.
    pub fn hostname_to_record(&self) -> Option<String> {
        let hostname = self.hostname();
        if hostname == self.dashed_name() { None } else { Some(hostname) }
    }

    /// Returns the host name that the guest was given. For some names only its domain's metadata can tell.
    pub fn given_hostname(&self, owner: Option<&Owner>) -> Option<String> {
        if self.hostname_to_record().is_none() {
            return Some(self.dashed_name());
        }
        Some(owner?.hostname.clone().unwrap_or_else(|| self.dashed_name()))
    }

    fn dashed_name(&self) -> String {
        shorten(&self.machine.name, LONGEST_LABEL).replace('.', "-")
    }

    /// Returns a name for this UUID *and* this machine, so that copying another's UUID claims nothing.
    pub fn tag(&self) -> String {
        format!("{}-{}", self.uuid, digest(&self.machine.to_string(), 16))
    }

    /// Volumes carry no metadata, so their owner is in their name.
    pub fn volume_prefix(&self) -> String {
        format!("capi-{}-", self.tag())
    }

    pub fn volume_name(&self, role: VolumeRole<'_>) -> String {
        let prefix = self.volume_prefix();
        match role {
            VolumeRole::Root => format!("{prefix}root.qcow2"),
            VolumeRole::Data(name) => format!("{prefix}data-{name}.qcow2"),
            VolumeRole::Seed => format!("{prefix}seed.iso"),
            VolumeRole::Ignition => format!("{prefix}ignition.json"),
            VolumeRole::Console => format!("{prefix}console.log"),
        }
    }

    /// Returns the name that a disk has in a pool of type `logical`.
    pub fn logical_volume_name(&self, role: VolumeRole<'_>) -> String {
        let name = self.volume_name(role);
        name.strip_suffix(".qcow2").map_or(name.clone(), |stem| format!("{stem}{LOGICAL_ENDING}"))
    }

    /// Returns what a volume is to this VM, or `None` if it is not named as one of this VM's.
    pub fn role_of<'a>(&self, volume: &'a str) -> Option<VolumeRole<'a>> {
        role_of_ending(volume.strip_prefix(&self.volume_prefix())?)
    }

    /// Returns the names of the console's log and of its older parts, from the newest to the oldest.
    pub fn console_log_names(&self) -> Vec<String> {
        let newest = self.volume_name(VolumeRole::Console);
        let mut names = vec![newest.clone()];
        names.extend((0..OLDER_CONSOLE_LOGS).map(|number| format!("{newest}.{number}")));
        names
    }

    /// Returns an interface's MAC address. It has 40 free bits, since libvirt's usual 24 collide at a few thousand machines.
    pub fn mac(&self, interface: &str) -> String {
        let hash = Sha256::digest(format!("{}/{interface}", self.uuid));
        let bytes: Vec<_> = hash[..5].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("52:{}", bytes.join(":"))
    }
}

/// Returns the UUID of the VM that a volume is named for.
///
/// A name that only begins like ours, as a backup's or a clone's does, is named for none.
pub fn volume_owner(volume: &str) -> Option<Uuid> {
    let (uuid, rest) = volume.strip_prefix("capi-")?.split_at_checked(36)?;
    let (hash, ending) = rest.strip_prefix('-')?.split_once('-')?;
    let is_hash = hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !is_hash || role_of_ending(ending).is_none() {
        return None;
    }
    uuid.parse().ok()
}

/// Returns whether one of a VM's own disks, given by its name or its path, is a logical volume.
pub fn is_logical_volume(disk: &str) -> bool {
    disk.ends_with(LOGICAL_ENDING)
}

/// Reads the part of a volume's name that follows [`VmId::volume_prefix`].
fn role_of_ending(ending: &str) -> Option<VolumeRole<'_>> {
    match ending {
        "root.qcow2" | "root.lv" => return Some(VolumeRole::Root),
        "seed.iso" => return Some(VolumeRole::Seed),
        "ignition.json" => return Some(VolumeRole::Ignition),
        "console.log" => return Some(VolumeRole::Console),
        _ => {}
    }
    if let Some(digits) = ending.strip_prefix("console.log.") {
        let is_number = digits.parse::<u8>().is_ok_and(|number| number.to_string() == digits);
        return is_number.then_some(VolumeRole::Console);
    }
    let disk = ending.strip_prefix("data-")?;
    let disk = disk.strip_suffix(".qcow2").or(disk.strip_suffix(LOGICAL_ENDING))?;
    if disk.contains('.') { None } else { Some(VolumeRole::Data(disk)) }
}

/// It is not `.raw`, since people give that ending to their own copies of a disk.
const LOGICAL_ENDING: &str = ".lv";
/// How many older parts of a log virtlogd keeps, unless it is told otherwise.
const OLDER_CONSOLE_LOGS: u8 = 3;

/// What one of a VM's volumes is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeRole<'a> {
    Root,
    Data(&'a str),
    Seed,
    Ignition,
    /// The console's log, or an older part of it. virtlogd adds a number to the name of a log that has reached 2 MiB.
    Console,
}

/// Returns the last part of a path on a host.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns all but the last part of a path on a host.
pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// Writes bytes as hex digits in lower case.
pub fn hex(bytes: &[u8]) -> String {
    let mut digits = String::with_capacity(2 * bytes.len());
    for byte in bytes {
        // Writing to a string does not fail.
        let _ = write!(digits, "{byte:02x}");
    }
    digits
}

/// Returns the first `length` hex digits of the text's SHA-256.
pub fn digest(text: &str, length: usize) -> String {
    let mut digits = hex(&Sha256::digest(text));
    digits.truncate(length);
    digits
}

/// Cuts a name to `limit` characters, keeping different names different.
pub fn shorten(name: &str, limit: usize) -> String {
    if name.len() <= limit { name.to_owned() } else { with_digest(name, limit) }
}

/// Returns as much of the name as fits in `limit` characters before a hash of all of it.
fn with_digest(name: &str, limit: usize) -> String {
    let head: String = name.chars().take(limit - 9).collect();
    format!("{}-{}", head.trim_end_matches(['.', '-']), digest(name, 8))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn id(namespace: &str, name: &str) -> VmId {
        VmId { uuid: uuid::uuid!("0123abcd-0000-4000-8000-000000000001"), machine: Key::new(namespace, name) }
    }

    #[test]
    fn stored_names_do_not_change() {
        let id = id("team-a", "web-0");
        assert_eq!(id.domain_name(), "team-a_web-0_0123abcd");
        assert_eq!(id.provider_id(), "libvirt://0123abcd-0000-4000-8000-000000000001");
        assert_eq!(
            id.volume_name(VolumeRole::Root),
            "capi-0123abcd-0000-4000-8000-000000000001-4ce59422ffabc470-root.qcow2"
        );
        for (role, ending) in [(VolumeRole::Root, "root.lv"), (VolumeRole::Data("etcd"), "data-etcd.lv")] {
            let name = id.logical_volume_name(role);
            assert_eq!(name, format!("{}{ending}", id.volume_prefix()));
            assert_eq!(id.role_of(&name), Some(role));
        }
        assert_eq!(volume_owner(&id.volume_name(VolumeRole::Seed)), Some(id.uuid));
        assert_eq!(volume_owner(&format!("capi-{}-backup-of-root.qcow2", id.uuid)), None);
        for ending in ["root.qcow2.bak", "root.raw", "root-clone.qcow2", "data-etcd.old.qcow2", "console.log.gz"] {
            assert_eq!(volume_owner(&format!("{}{ending}", id.volume_prefix())), None);
        }
        assert_eq!(id.mac("eth0"), "52:57:84:c9:f4:80");
    }

    #[test]
    fn a_volume_has_a_role_only_for_its_own_vm() {
        let own = id("team-a", "web");
        for role in [VolumeRole::Root, VolumeRole::Data("etcd"), VolumeRole::Seed, VolumeRole::Ignition] {
            assert_eq!(own.role_of(&own.volume_name(role)), Some(role));
            assert_eq!(id("team-b", "web").role_of(&own.volume_name(role)), None);
        }
        for name in own.console_log_names() {
            assert_eq!(own.role_of(&name), Some(VolumeRole::Console));
        }
        assert_eq!(own.role_of(&format!("{}console.log.01", own.volume_prefix())), None);
    }

    #[test]
    fn a_copied_uuid_names_other_volumes() {
        assert_ne!(id("team-a", "web").volume_prefix(), id("team-b", "web").volume_prefix());
    }

    #[test]
    fn a_dot_and_a_dash_give_two_host_names() {
        let names = ["web-1-a", "web.1-a", "web-1.a", "web.1.a"];
        let hostnames: HashSet<_> = names.iter().map(|name| id("a", name).hostname()).collect();
        assert_eq!(hostnames.len(), names.len());
        assert_eq!(id("a", "web-1").hostname(), "web-1");
        assert_eq!(id("a", "web.1").hostname(), "web-1-f2059589");
    }

    #[test]
    fn a_guest_keeps_the_host_name_that_it_was_given() {
        let dotted = id("a", "web.1");
        let stored = Owner::new(dotted.machine.clone(), "here");
        let new = Owner { hostname: dotted.hostname_to_record(), ..stored.clone() };
        assert_eq!(dotted.given_hostname(Some(&stored)).unwrap(), "web-1");
        assert_eq!(dotted.given_hostname(Some(&new)).unwrap(), dotted.hostname());
        assert_eq!(dotted.given_hostname(None), None);
        for unchanged in [id("a", "web-1"), id("a", &["web"; 20].join("."))] {
            assert_eq!(unchanged.hostname_to_record(), None);
            assert_eq!(unchanged.given_hostname(None).unwrap(), unchanged.hostname());
        }
    }

    #[test]
    fn long_names_stay_distinct_and_valid() {
        let mut hostnames = HashSet::new();
        for length in 1..=252 {
            let id = id(&"n".repeat(63), &format!("{}x", &"a.".repeat(126)[..length]));
            assert!(id.domain_name().len() <= 113);
            assert!(id.hostname().len() <= 63 && !id.hostname().contains('.'));
            assert!(hostnames.insert(id.hostname()));
        }
    }

    #[test]
    fn any_two_machines_get_distinct_plain_names() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut label = |longest| {
            let middle: String = (0..random.usize(..longest))
                .map(|_| random.choice("ab0-.".as_bytes()).map(|c| *c as char).unwrap())
                .collect();
            format!("a{middle}z")
        };
        let mut machines = HashSet::new();
        let mut prefixes = HashSet::new();
        for _ in 0..2000 {
            let id = id(&label(61), &label(251));
            let hostname = id.hostname();
            let volume = id.volume_name(VolumeRole::Data("etcd"));
            assert!(hostname.len() <= 63 && !hostname.contains('.') && !hostname.ends_with('-'), "{hostname}");
            assert!(id.domain_name().len() <= 113 && volume.len() <= 255 && volume_owner(&volume) == Some(id.uuid));
            assert_eq!(prefixes.insert(id.volume_prefix()), machines.insert(id.machine));
        }
    }

    #[test]
    fn a_fuzzed_volume_name_has_an_owner_only_if_it_holds_its_uuid() {
        crate::fuzz::text_mutations(&[&id("a", "b").volume_name(VolumeRole::Root)], |name| {
            assert!(volume_owner(name).is_none_or(|uuid| name.to_lowercase().starts_with(&format!("capi-{uuid}-"))));
        });
    }
}
