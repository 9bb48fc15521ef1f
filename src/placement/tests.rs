mod dedicated;
mod migrations;
mod thick;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, from_value, json};
use uuid::Uuid;

use super::*;
use crate::api::latest::{LibvirtHost, LibvirtImage, LibvirtInstanceType};
use crate::api::{Binding, LibvirtQuota, Reason, Tenant, Verdict, VolumeBinding, VolumeLocation};
use crate::model::*;

fn merged(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

fn inventory(name: &str, memory_gib: u64) -> Inventory {
    let uuid = Uuid::from_u128(name.bytes().fold(0, |sum, byte| sum * 256 + u128::from(byte)));
    let guests = [(Virtualization::Kvm, Architecture::Amd64)].into();
    let pool = Pool {
        kind: PoolKind::Dir,
        path: "/pool".into(),
        active: true,
        autostart: true,
        capacity: Bytes::gib(1000),
        available: Bytes::gib(1000),
        withheld: Bytes(0),
    };
    let golden = VolumeRef { pool: "default".into(), name: "golden".into() };
    Inventory {
        facts: HostFacts {
            uuid,
            libvirt_version: 9_000_000,
            cpu: 8,
            memory: Bytes::gib(memory_gib + 1),
            huge_pages: Bytes(0),
            cells: Arc::default(),
            guests,
            qemu_is_root: false,
            log_access: LogAccess::Full,
            cpus: Default::default(),
            machine_types: Default::default(),
        },
        pools: [("default".into(), Some(pool))].into(),
        sharing: [("default".into(), Sharing::Alone)].into(),
        images: [(golden, Some(Image { format: DiskFormat::Qcow2, size: Bytes::gib(2) }))].into(),
        networks: [("default".into(), Network { active: true, ..Network::default() })].into(),
        ..Inventory::default()
    }
}

fn foreign_domain(memory_gib: u64, power: Power, autostart: bool) -> Arc<Domain> {
    let state = DomainState { power, autostart, persistent: true };
    Arc::new(Domain {
        name: "theirs".into(),
        state,
        cpu: 1,
        memory: Bytes::gib(memory_gib),
        defined_size: Shape { vcpus: 1, memory: Bytes::gib(memory_gib) },
        ..Domain::default()
    })
}

fn key(name: &str) -> Key {
    Key::new("team", name)
}

fn wants(spec: Value) -> MachineFacts {
    let spec = from_value(merged(json!({"instanceType": "small", "image": "os"}), spec)).unwrap();
    let demand = Demand { spec, tenant: Tenant { namespace: "team".into(), labels: None }, ..Demand::default() };
    let request = Request { demand: Arc::new(demand), is_control_plane: false, created: 0, avoided: Vec::new() };
    MachineFacts { request: Some(request), ..MachineFacts::default() }
}

fn in_group(mut facts: MachineFacts, revision: u64) -> MachineFacts {
    facts.peer = Some(Peer { group: 1, revision, outgoing: false, is_deleting: false });
    Arc::make_mut(&mut facts.request.as_mut().unwrap().demand).peer = facts.peer;
    facts
}

struct World {
    scheduler: Scheduler,
    catalog: Catalog,
    now: Instant,
}

impl World {
    fn new(hosts: &[(&str, u64)]) -> Self {
        let types = [
            ("small", json!({"cpu": 1, "memory": "2Gi"})),
            ("large", json!({"cpu": 8, "memory": "16Gi"})),
            ("pinned", json!({"cpu": 3, "memory": "2Gi", "cpuPolicy": "Dedicated"})),
            ("paged", json!({"cpu": 1, "memory": "1500Mi", "hugePageSize": "1Gi"})),
            ("gpu", json!({"cpu": 1, "memory": "1Gi", "devices": [{"name": "l4"}]})),
        ];
        let image = json!({"source": {"volume": {"name": "golden"}}, "kubernetesVersion": "v1.34.3"});
        let catalog = Catalog {
            instance_types: types
                .map(|(name, spec)| (name.into(), Arc::new(LibvirtInstanceType::new(name, from_value(spec).unwrap()))))
                .into(),
            images: [("os".into(), Arc::new(LibvirtImage::new("os", from_value(image).unwrap())))].into(),
            ..Catalog::default()
        };
        let mut world = Self { scheduler: Scheduler::default(), catalog, now: Instant::now() };
        world.scheduler.set_catalog(world.catalog.clone());
        for (name, memory) in hosts {
            world.host(name, json!({}), inventory(name, *memory));
        }
        world
    }

    fn host(&mut self, name: &str, spec: Value, inventory: Inventory) {
        self.link(name, spec, Link::Up(Arc::new(inventory)));
    }

    fn link(&mut self, name: &str, spec: Value, link: Link) {
        let host = LibvirtHost::new(name, from_value(merged(json!({"uri": ""}), spec)).unwrap());
        self.scheduler.set_host(name, Some((Arc::new(host), link)));
    }

    fn quota(&mut self, hard: Value) {
        let quota = LibvirtQuota::new("q", from_value(json!({"hard": hard})).unwrap());
        self.catalog.quotas.insert("team".into(), vec![Arc::new(quota)]);
        self.scheduler.set_catalog(self.catalog.clone());
    }

    fn set(&mut self, name: &str, facts: impl Into<Option<MachineFacts>>) -> &mut Self {
        self.scheduler.set_machine(&key(name), facts.into(), self.now);
        self
    }

    fn verdict(&mut self, name: &str) -> Option<Verdict> {
        self.scheduler.pass(self.now);
        self.scheduler.verdict(&key(name)).map(|(_, verdict)| verdict.clone())
    }

    fn binding(&mut self, name: &str) -> Arc<Binding> {
        match self.verdict(name) {
            Some(Verdict::Granted(binding)) => binding,
            other => panic!("{name} is not placed: {other:?}"),
        }
    }

    fn refusal(&mut self, name: &str) -> String {
        match self.verdict(name) {
            Some(Verdict::Refused(finding)) => finding.message.clone(),
            other => panic!("{name} is not refused: {other:?}"),
        }
    }
}

#[test]
fn a_refusal_reads_like_the_kubernetes_schedulers() {
    let mut world = World::new(&[("a", 8), ("b", 8)]);
    world.host("c", json!({"mode": "Cordoned"}), inventory("c", 64));
    assert_eq!(
        world.set("m", wants(json!({"instanceType": "large"}))).refusal("m"),
        "InstanceTypeUnavailable: large (8 vCPU, 16Gi) fits 0/3 hosts: 2 short of memory, 1 cordoned"
    );
}

#[test]
fn each_cause_is_named() {
    let cases = [
        (
            json!({}),
            json!({"instanceType": "smal"}),
            "InstanceTypeNotFound: there is no LibvirtInstanceType smal; the nearest names are small,",
        ),
        (json!({}), json!({"image": "so"}), "ImageNotFound: there is no LibvirtImage so; the nearest name is os"),
        (
            json!({}),
            json!({"rootDisk": {"size": "1Gi"}}),
            "InvalidConfiguration: rootDisk.size is smaller than the image, which is 2Gi",
        ),
        (json!({}), json!({"rootDisk": {"size": "1001Gi"}}), "1 short of storage in pool default"),
        (
            json!({}),
            json!({"rootDisk": {"size": "600Gi"}, "dataDisks": [{"name": "d", "size": "600Gi"}]}),
            "1 short of storage in pool default",
        ),
        (
            json!({}),
            json!({"rootDisk": {"storagePool": "fast"}}),
            "NoEligibleHost: small (1 vCPU, 2Gi) fits 0/1 hosts: 1 without pool fast",
        ),
        (
            json!({}),
            json!({"interfaces": [{"name": "eth0", "network": "dmz"}]}),
            "1 without network dmz; no host has the network dmz, only default",
        ),
        (
            json!({}),
            json!({"placement": {"hostSelector": {"matchLabels": {"a": "b"}}}}),
            "1 not matching the host selector",
        ),
        (json!({}), json!({"instanceType": "gpu"}), "1 without device l4"),
        (
            json!({"instanceTypes": ["large"]}),
            json!({}),
            "NoEligibleHost: small (1 vCPU, 2Gi) fits 0/1 hosts: 1 closed to this instance type",
        ),
        (json!({"allowedNamespaces": {}}), json!({}), "1 closed to this namespace"),
        (json!({"virtualization": "Emulated"}), json!({}), "1 without an emulator for amd64"),
        (json!({"reserved": {"cpu": 8}}), json!({}), "1 short of vCPUs"),
        (json!({"networks": [{"name": "default", "bridge": "br0", "vlan": 7}]}), json!({}), "1 unable to tag a VLAN"),
    ];
    for (host, machine, wanted) in cases {
        let mut world = World::new(&[]);
        world.host("a", host, inventory("a", 8));
        let message = world.set("m", wants(machine)).refusal("m");
        assert!(message.contains(wanted), "{message:?} lacks {wanted:?}");
    }
}

#[test]
fn a_fallback_is_used_only_once_the_first_type_is_known_not_to_fit() {
    let mut world = World::new(&[("a", 8)]);
    world.link("b", json!({}), Link::Connecting);
    assert_eq!(
        world.set("m", wants(json!({"instanceType": "large", "instanceTypePreference": ["small"]}))).verdict("m"),
        None
    );
    world.host("b", json!({}), inventory("b", 4));
    assert_eq!(world.binding("m").instance_type, "small");
}

#[test]
fn foreign_domains_count_while_they_run_or_autostart() {
    for (power, autostart, fits) in [
        (Power::Running, false, false),
        (Power::Paused, false, false),
        (Power::Off, true, false),
        (Power::Off, false, true),
    ] {
        let mut world = World::new(&[]);
        let mut host = inventory("a", 8);
        host.domains.insert(Uuid::nil(), foreign_domain(7, power, autostart));
        world.host("a", json!({}), host);
        assert_eq!(matches!(world.set("m", wants(json!({}))).verdict("m"), Some(Verdict::Granted(_))), fits);
    }
}

#[test]
fn the_control_plane_goes_first_then_the_oldest_and_a_misfit_blocks_nobody() {
    let mut world = World::new(&[("a", 4)]);
    for (name, instance_type, created, is_control_plane) in
        [("big", "large", 0, true), ("young", "small", 2, false), ("old", "small", 1, false), ("cp", "small", 3, true)]
    {
        let mut facts = wants(json!({"instanceType": instance_type}));
        facts.request = facts.request.map(|request| Request { created, is_control_plane, ..request });
        world.set(name, facts);
    }
    let placed = ["big", "young", "old", "cp"].map(|name| matches!(world.verdict(name), Some(Verdict::Granted(_))));
    assert_eq!(placed, [false, false, true, true]);
}

#[test]
fn peers_spread_before_room_decides_and_a_new_revision_ignores_the_old() {
    let mut world = World::new(&[("a", 64), ("b", 4)]);
    let required = |revision| in_group(wants(json!({"placement": {"antiAffinity": "Required"}})), revision);
    assert_eq!(world.set("m1", required(1)).binding("m1").host, "a");
    assert_eq!(world.set("m2", required(1)).binding("m2").host, "b");
    assert!(world.set("m3", required(1)).refusal("m3").contains("2 ruled out by anti-affinity"));
    assert_eq!(world.set("n1", required(2)).binding("n1").host, "a");
}

#[test]
fn room_that_a_rollout_frees_is_held_for_its_replacement_for_a_while() {
    for replacement_comes in [true, false] {
        let mut world = World::new(&[("a", 2)]);
        let binding = Some(world.set("old", in_group(wants(json!({})), 1)).binding("old"));
        world.set(
            "old",
            MachineFacts {
                binding,
                is_settled: true,
                is_being_rolled: true,
                request: None,
                ..in_group(wants(json!({})), 1)
            },
        );
        world.set("other", wants(json!({}))).set("old", None).refusal("other");
        if replacement_comes {
            world.set("new", in_group(wants(json!({})), 2)).binding("new");
        }
        world.now += Duration::from_secs(31);
        assert_eq!(matches!(world.verdict("other"), Some(Verdict::Granted(_))), !replacement_comes);
    }
}

#[test]
fn a_binding_written_by_hand_passes_the_checks_of_a_placement() {
    let mut world = World::new(&[("a", 2), ("b", 64)]);
    world.host("c", json!({"allowedNamespaces": {}}), inventory("c", 64));
    let claiming = |binding: Binding| MachineFacts { binding: Some(Arc::new(binding)), ..wants(json!({})) };
    let pin = |host: &str, uuid| {
        claiming(Binding {
            host: host.into(),
            uuid: Uuid::from_u128(uuid),
            instance_type: "small".into(),
            resolved: None,
        })
    };
    let granted = world.set("m1", pin("a", 1)).binding("m1");
    assert_eq!((&*granted.host, granted.uuid), ("a", Uuid::from_u128(1)));
    assert!(world.set("m2", pin("a", 2)).refusal("m2").contains("1 short of memory"));
    assert!(world.set("m3", pin("c", 3)).refusal("m3").contains("1 closed to this namespace"));
    assert!(world.set("m4", pin("a", 1)).refusal("m4").starts_with(Reason::DomainConflict.as_str()));

    let honest = (*world.set("m5", wants(json!({}))).binding("m5")).clone();
    assert_eq!(*world.set("m5", None).set("m5", claiming(honest.clone())).binding("m5"), honest);
    let mut forged = honest;
    forged.resolved.as_mut().unwrap().memory = Bytes::gib(32);
    assert_eq!(world.set("m5", claiming(forged.clone())).verdict("m5"), Some(Verdict::Revoked(forged.uuid)));
}

#[test]
fn after_a_restart_a_half_made_machine_keeps_the_room_that_its_own_domain_fills() {
    let binding = World::new(&[("a", 2)]).set("m", wants(json!({}))).binding("m");
    let mut world = World::new(&[]);
    let mut host = inventory("a", 2);
    let mut own = foreign_domain(2, Power::Paused, false);
    Arc::make_mut(&mut own).owner = Some(Owner::new(key("m"), ""));
    host.domains.insert(binding.uuid, own);
    world.host("a", json!({}), host);
    assert_eq!(
        world.set("m", MachineFacts { binding: Some(binding.clone()), ..wants(json!({})) }).binding("m"),
        binding
    );
}

#[test]
fn a_failing_machine_moves_only_if_another_host_would_take_it() {
    let mut world = World::new(&[("a", 8)]);
    let binding = world.set("m", wants(json!({}))).binding("m");
    let mut failing = MachineFacts { binding: Some(binding.clone()), ..wants(json!({})) };
    failing.request.as_mut().unwrap().avoided = vec!["a".into()];
    assert_eq!(world.set("m", failing.clone()).binding("m"), binding);
    world.host("b", json!({}), inventory("b", 2));
    assert_eq!(world.verdict("m"), Some(Verdict::Revoked(binding.uuid)));
    assert_eq!(world.set("m", MachineFacts { binding: None, ..failing }).binding("m").host, "b");
}

#[test]
fn a_machine_goes_back_to_a_host_that_failed_it_only_once_its_own_is_down() {
    let mut world = World::new(&[("b", 8)]);
    let binding = world.set("m", wants(json!({}))).binding("m");
    world.host("a", json!({}), inventory("a", 8));
    let mut failing = MachineFacts { binding: Some(binding.clone()), ..wants(json!({})) };
    failing.request.as_mut().unwrap().avoided = vec!["a".into(), "b".into()];
    assert_eq!(world.set("m", failing.clone()).binding("m"), binding);

    let problem = LinkProblem::new(LinkProblemKind::Unreachable, "no answer");
    world.link("b", json!({}), Link::Down { problem, since: world.now });
    assert_eq!(world.verdict("m"), Some(Verdict::Revoked(binding.uuid)));
    assert_eq!(world.set("m", MachineFacts { binding: None, ..failing }).binding("m").host, "a");
}

#[test]
fn one_libvirt_host_under_two_names_offers_its_room_once() {
    let mut world = World::new(&[("a", 2)]);
    world.host("b", json!({}), inventory("a", 2));
    world.set("m1", wants(json!({}))).binding("m1");
    assert!(
        world.set("m2", wants(json!({}))).refusal("m2").ends_with("1 short of memory, 1 a duplicate of another host")
    );
}

#[test]
fn a_device_goes_to_one_machine_at_a_time() {
    let mut world = World::new(&[]);
    let mut host = inventory("a", 64);
    let units = ["0000:65:00.0", "0000:B3:00.0"].map(|address| json!({"pciAddresses": [address]}));
    let mut theirs = foreign_domain(1, Power::Running, false);
    Arc::make_mut(&mut theirs).pci_addresses = vec!["0000:65:00.0".into()];
    host.domains.insert(Uuid::nil(), theirs);
    world.host("a", json!({"devices": [{"name": "l4", "units": units}]}), host);
    let gpu = || wants(json!({"instanceType": "gpu"}));
    assert_eq!(
        world.set("m1", gpu()).binding("m1").resolved.as_ref().unwrap().devices[0].pci_addresses,
        ["0000:b3:00.0"]
    );
    assert!(world.set("m2", gpu()).refusal("m2").ends_with("1 short of device l4"));
    world.set("m1", None).binding("m2");
}

#[test]
fn a_quota_is_exact_and_lets_a_smaller_fallback_in() {
    let mut world = World::new(&[("a", 64)]);
    world.quota(json!({"memory": "4Gi"}));
    let flexible = || wants(json!({"instanceType": "large", "instanceTypePreference": ["small"]}));
    assert_eq!(world.set("m1", flexible()).set("m2", flexible()).binding("m2").instance_type, "small");
    assert_eq!(
        world.set("m3", wants(json!({}))).refusal("m3"),
        "QuotaExceeded: small (1 vCPU, 2Gi) exceeds LibvirtQuota q's limit on memory (4Gi) by asking for 2Gi more"
    );
}

#[test]
fn no_history_overfills_a_host_or_leaves_a_machine_waiting_beside_room() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes = [("a", random.u64(0..24)), ("b", random.u64(0..24)), ("c", random.u64(0..24))];
        let mut world = World::new(&sizes);
        let mut alive = BTreeMap::new();
        for _ in 0..40 {
            let name = format!("m{}", random.u8(..16));
            if alive.remove(&name).is_some() {
                world.set(&name, None);
            } else {
                let (instance_type, memory) = if random.u8(..4) == 0 { ("large", 16) } else { ("small", 2) };
                world.set(&name, wants(json!({"instanceType": instance_type})));
                alive.insert(name, memory);
            }
            let mut free: BTreeMap<String, u64> = sizes.map(|(name, size)| (name.to_owned(), size)).into();
            let mut waiting = Vec::new();
            for (name, memory) in &alive {
                match world.verdict(name) {
                    Some(Verdict::Granted(binding)) => {
                        let left = free.get_mut(&binding.host).unwrap();
                        *left = left
                            .checked_sub(*memory)
                            .unwrap_or_else(|| panic!("seed {seed}: {} is overfull", binding.host));
                    }
                    _ => waiting.push(*memory),
                }
            }
            assert!(
                waiting.iter().all(|memory| free.values().all(|left| left < memory)),
                "seed {seed}: {waiting:?} wait beside {free:?}"
            );
        }
    }
}

#[test]
fn a_binding_that_placement_would_never_give_takes_only_the_room_of_its_domain() {
    let closed = json!({"allowedNamespaces": {}});
    let device = |extra| json!({"devices": [merged(json!({"name": "l4", "units": [{"pciAddresses": ["0000:65:00.0"]}]}), extra)]});
    let pool = json!({"storagePools": [merged(json!({"name": "default", "pool": "default"}), closed.clone())]});
    let cases = [
        (device(json!({})), json!({}), 1),
        (device(json!({})), json!({"memory": "512Mi"}), 0),
        (merged(device(json!({})), closed.clone()), json!({}), 0),
        (merged(device(json!({})), pool), json!({}), 0),
        (device(closed), json!({}), 0),
    ];
    for (host, quota, counted_gib) in cases {
        let mut world = World::new(&[]);
        world.host("a", device(json!({})), inventory("a", 8));
        let binding = world.set("m", wants(json!({"instanceType": "gpu"}))).binding("m");
        world.set("m", MachineFacts { binding: Some(binding.clone()), is_settled: true, ..MachineFacts::default() });
        world.scheduler.set_tenant("team", Some(Tenant { namespace: "team".into(), labels: None }));
        world.quota(quota);
        let mut taken = |inventory| {
            world.host("a", host.clone(), inventory);
            world.verdict("m");
            world.scheduler.host("a").unwrap().usage.taken.shape.memory
        };
        assert_eq!(taken(inventory("a", 8)), Bytes::gib(counted_gib), "{host}");
        let mut own = foreign_domain(1, Power::Off, false);
        Arc::make_mut(&mut own).owner = Some(Owner::new(key("m"), ""));
        assert_eq!(taken(Inventory { domains: [(binding.uuid, own)].into(), ..inventory("a", 8) }), Bytes::gib(1));
    }
}

#[test]
fn no_history_of_forged_sizes_and_dropped_objects_takes_a_namespace_past_its_quota() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut host = inventory("a", 64);
        let mut world = World::new(&[("a", 64)]);
        world.quota(json!({"memory": "6Gi"}));
        let mut placed: Vec<(String, Binding)> = Vec::new();
        for step in 0..20 {
            let name = format!("m{step}");
            let Some(Verdict::Granted(binding)) = world.set(&name, wants(json!({}))).verdict(&name) else {
                world.set(&name, None);
                let (victim, mut binding) = random.choice(&placed).unwrap().clone();
                binding.resolved.as_mut().unwrap().memory = Bytes::mib(random.u64(16..4096));
                let forged =
                    MachineFacts { binding: Some(Arc::new(binding)), is_settled: true, ..MachineFacts::default() };
                world.set(&victim, random.bool().then_some(forged));
                continue;
            };
            let mut domain = foreign_domain(2, random.choice([Power::Running, Power::Off]).unwrap(), false);
            Arc::make_mut(&mut domain).owner = Some(Owner::new(key(&name), ""));
            host.domains.insert(binding.uuid, domain);
            world.host("a", json!({}), host.clone());
            placed.push((name, Binding::clone(&binding)));
        }
        assert_eq!(host.domains.len(), 3, "seed {seed}");
    }
}

#[test]
fn a_host_is_passed_over_if_its_pool_cannot_hold_the_image_that_another_host_has() {
    let mut world = World::new(&[]);
    let source =
        json!({"http": {"url": "https://example.com/os.qcow2", "checksum": format!("sha256:{}", "0".repeat(64))}});
    let image = LibvirtImage::new("os", from_value(json!({"source": source})).unwrap());
    let copy = VolumeRef { pool: "default".into(), name: image.spec.volume_name(&image.spec.source, "") };
    world.catalog.images.insert("os".into(), Arc::new(image));
    world.scheduler.set_catalog(world.catalog.clone());

    let mut roomy = inventory("roomy", 64);
    roomy.images.insert(copy.clone(), None);
    roomy.pools.get_mut("default").unwrap().as_mut().unwrap().available = Bytes::gib(25);
    world.host("roomy", json!({}), roomy);
    let mut small = inventory("small", 4);
    small.images.insert(copy.clone(), Some(Image { format: DiskFormat::Qcow2, size: Bytes::gib(20) }));
    small.copy_lengths.insert(copy.name.clone(), Bytes::gib(1));
    world.host("small", json!({}), small.clone());
    assert_eq!(world.set("m", wants(json!({}))).binding("m").host, "roomy");

    small.copy_lengths.insert(copy.name, Bytes::gib(10));
    world.host("small", json!({}), small);
    assert_eq!(world.set("m", None).set("n", wants(json!({}))).binding("n").host, "small");
}

#[test]
fn a_migration_holds_room_on_a_second_host_and_no_more_quota() {
    let mut world = World::new(&[("a", 2)]);
    let binding = world.set("m", wants(json!({}))).binding("m");
    world.host("b", json!({}), inventory("b", 2));
    world.scheduler.set_migration("move", Some(Binding { host: "b".into(), ..Binding::clone(&binding) }), None);
    assert!(world.set("n", wants(json!({}))).refusal("n").ends_with("2 short of memory"));
    assert_eq!(world.scheduler.tally("team").get("memory"), Bytes::gib(2).0);
    assert_eq!(world.scheduler.host("b").unwrap().usage.machines, 0);

    world.scheduler.set_migration("move", None, None);
    assert_eq!(world.binding("n").host, "b");
}

#[test]
fn a_volume_holds_storage_on_each_of_its_hosts_and_counts_against_its_quota_once() {
    let mut world = World::new(&[("a", 8), ("b", 8)]);
    let on = |host: &str| VolumeLocation { host: host.into(), pool: "default".into(), ..VolumeLocation::default() };
    let binding = VolumeBinding { size: Bytes::gib(990), location: on("a"), ..VolumeBinding::default() };
    world.scheduler.set_volume(&key("data"), Some(VolumeBinding { incoming: Some(on("b")), ..binding.clone() }));
    assert!(world.set("m", wants(json!({}))).refusal("m").ends_with("2 short of storage in pool default"));
    assert_eq!(world.scheduler.tally("team").get("storage"), Bytes::gib(990).0);

    world.scheduler.set_volume(&key("data"), Some(binding));
    assert_eq!(world.binding("m").host, "b");
    assert_eq!(world.scheduler.tally("team").get("storage"), Bytes::gib(1010).0);
}

#[test]
fn a_host_that_is_known_by_its_status_is_placed_on_by_the_same_rules() {
    let units = ["0000:65:00.0", "0000:B3:00.0"].map(|address| json!({"pciAddresses": [address]}));
    let spec = json!({
        "uri": "",
        "storagePools": [{"name": "default", "pool": "default"}, {"name": "nfs", "pool": "nfs"}],
        "networks": [{"name": "default", "network": "default"}, {"name": "tagged", "network": "default", "vlan": 7}],
        "devices": [{"name": "l4", "units": units}],
    });
    let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
    let status = json!({
        "architectures": ["amd64"],
        "capacity": {"cpu": "8", "memory": "9Gi", "storage/default": "100Gi", "storage/nfs": "100Gi"},
        "allocated": {"cpu": "1", "memory": "7Gi", "storage/default": "70Gi", "devices/l4": "1"},
        "storagePools": [{"name": "default", "state": "Active", "free": "96Gi"}, {"name": "nfs", "state": "Shared"}],
        "networks": [{"name": "default", "state": "Active"}, {"name": "tagged", "state": "Unsupported"}],
        "conditions": [ready],
    });
    let host: Arc<LibvirtHost> =
        from_value(json!({"metadata": {"name": "a"}, "spec": spec, "status": status})).unwrap();
    let mut world = World::new(&[]);
    let state = HostState::of_status(&host, &world.catalog, &Resources::default());
    world.scheduler.set_reported_host(host, state);

    for (machine, wanted) in [
        (json!({}), "1 short of memory"),
        (json!({"instanceType": "gpu", "rootDisk": {"size": "31Gi"}}), "1 short of storage in pool default"),
        (json!({"rootDisk": {"storagePool": "nfs"}}), "1 with pool nfs shared with another host"),
        (json!({"interfaces": [{"name": "eth0", "network": "tagged"}]}), "1 unable to tag a VLAN on network tagged"),
    ] {
        let message = world.set("m", wants(machine)).refusal("m");
        assert!(message.contains(wanted), "{message:?} lacks {wanted:?}");
    }
    let binding = world.set("m", wants(json!({"instanceType": "gpu"}))).binding("m");
    assert_eq!(binding.resolved.as_ref().unwrap().devices[0].pci_addresses, ["0000:b3:00.0"]);
}
