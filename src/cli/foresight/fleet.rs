//! A seeded fleet with sick hosts, under the scheduler as the manager feeds it, and its objects as they would be stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use serde_json::{Value, from_value, json};
use uuid::Uuid;

use crate::api::capi::{CONTROL_PLANE_LABEL, DEPLOYMENT_NAME_LABEL, Machine};
use crate::api::latest::{LibvirtHost, LibvirtImage, LibvirtInstanceType, LibvirtMachine};
use crate::api::request::pruned;
use crate::api::{LibvirtMachineSpec, LibvirtQuota, Object, Verdict};
use crate::cli::snapshot::Snapshot;
use crate::controllers::derive_host_status;
use crate::lifecycle::drain::emptiest_zones;
use crate::model::*;
use crate::placement::{Catalog, Demand, MachineFacts, Peer, Request, Scheduler, zones};

pub(super) const NAMESPACES: [&str; 2] = ["red", "blue"];
const GOLDEN: &str = "golden";

pub(super) struct Fleet {
    pub random: Rng,
    pub hosts: BTreeMap<String, (LibvirtHost, Link)>,
    pub machines: BTreeMap<Key, (LibvirtMachine, Machine)>,
    catalog: Catalog,
    scheduler: Scheduler,
    now: Instant,
    clock: i64,
}

fn pool(gib: u64) -> Option<Pool> {
    let size = Bytes::gib(gib);
    Some(Pool { active: true, autostart: true, capacity: size, available: size, ..Pool::default() })
}

fn running(gib: u64) -> Domain {
    let state = DomainState { power: Power::Running, autostart: true, persistent: true };
    Domain { state, cpu: 1, memory: Bytes::gib(gib), ..Domain::default() }
}

fn healthy(random: &mut Rng) -> Inventory {
    let guests = [(Virtualization::Kvm, Architecture::Amd64)].into();
    let memory = Bytes::gib(1 + 4 * random.u64(2..8));
    let golden = VolumeRef { pool: "default".into(), name: GOLDEN.into() };
    let cores = (0..8).map(|cpu| Core { cpus: vec![cpu] }).collect();
    let huge_pages = vec![HugePages { size: Bytes::mib(2), total: Bytes::gib(random.u64(1..6)) }];
    let cells = Arc::new(vec![Cell { id: 0, memory, cores, huge_pages }]);
    Inventory {
        facts: HostFacts {
            uuid: Uuid::from_u128(random.u128(..)),
            cpu: 8,
            memory,
            cells,
            guests,
            ..HostFacts::default()
        },
        pools: [("default".into(), pool(256)), ("fast".into(), pool(256))].into(),
        sharing: [("default".into(), Sharing::Alone), ("fast".into(), Sharing::Alone)].into(),
        images: [(golden, Some(Image { format: DiskFormat::Qcow2, size: Bytes::gib(2) }))].into(),
        networks: [("default".into(), Network { active: true, ..Network::default() })].into(),
        ..Inventory::default()
    }
}

fn down(now: Instant) -> Link {
    Link::Down { problem: LinkProblem::new(LinkProblemKind::Unreachable, "off"), since: now }
}

fn ready(is_true: bool) -> Value {
    let status = if is_true { "True" } else { "False" };
    json!({"conditions": [{"type": "Ready", "status": status, "reason": "", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"}]})
}

impl Fleet {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let types = [
            ("small", json!({"cpu": 1, "memory": "2Gi"})),
            ("large", json!({"cpu": 1, "memory": "6Gi"})),
            ("pinned", json!({"cpu": 1, "memory": "1Gi", "cpuPolicy": "Dedicated", "hugePageSize": "2Mi"})),
        ];
        let types = types.map(|(name, spec)| Arc::new(LibvirtInstanceType::new(name, from_value(spec).unwrap())));
        let image = LibvirtImage::new("os", from_value(json!({"source": {"volume": {"name": GOLDEN}}})).unwrap());
        let mut quota = LibvirtQuota::new("q", from_value(json!({"hard": {"machines": random.u8(3..14)}})).unwrap());
        quota.metadata.namespace = Some(NAMESPACES[0].to_owned());
        let catalog = Catalog::new("here", types.into(), vec![Arc::new(image)], vec![Arc::new(quota)]);
        let (hosts, machines, scheduler) = Default::default();
        let mut fleet = Self { random, hosts, machines, catalog, scheduler, now: Instant::now(), clock: 0 };
        fleet.scheduler.set_catalog(fleet.catalog.clone());

        for index in 0..fleet.random.u8(3..8) {
            let pools = json!([{"name": "default", "pool": "default"}, {"name": "fast", "pool": "fast"}]);
            let spec = json!({"uri": "qemu+tcp://h/system", "zone": format!("z{}", fleet.random.u8(..3)), "storagePools": pools, "dedicatedCPUs": "5-7"});
            let link = Link::Up(Arc::new(healthy(&mut fleet.random)));
            fleet.set_host(LibvirtHost::new(&format!("h{index}"), from_value(spec).unwrap()), link);
        }
        for namespace in NAMESPACES.into_iter().take(fleet.random.usize(1..3)) {
            let cluster = Key::new(namespace, "old");
            let spec = fleet.any_spec();
            for _ in 0..[1, 3, 3, 3][fleet.random.usize(..4)] {
                fleet.add_control_plane_machine(&cluster, &spec);
            }
            let spec = fleet.any_spec();
            for _ in 0..fleet.random.u8(..4) {
                fleet.add(&spec, worker_of(&cluster));
            }
        }
        fleet.settle();
        for name in Vec::from_iter(fleet.hosts.keys().cloned()) {
            fleet.make_sick(&name);
        }
        fleet.settle();
        fleet
    }

    fn set_host(&mut self, host: LibvirtHost, link: Link) {
        let name = host.key().name;
        self.scheduler.set_host(&name, Some((Arc::new(host.clone()), link.clone())));
        self.hosts.insert(name, (host, link));
    }

    /// About half of the hosts stay well.
    fn make_sick(&mut self, name: &str) {
        let (mut host, link) = self.hosts[name].clone();
        let mut inventory = link.inventory().unwrap().clone();
        let stranger = Uuid::from_u128(self.random.u128(..));
        match self.random.u8(..26) {
            0 => return self.set_host(host, down(self.now)),
            1 => host.spec.mode = from_value(json!("Maintenance")).unwrap(),
            2 => host.spec.mode = from_value(json!("Cordoned")).unwrap(),
            3 => inventory.pools.get_mut("fast").unwrap().as_mut().unwrap().active = false,
            4 => inventory.networks.get_mut("default").unwrap().active = false,
            5 => host.spec.networks = from_value(json!([{"name": "default", "bridge": "br0", "vlan": 7}])).unwrap(),
            6 => inventory.images.values_mut().for_each(|image| *image = None),
            7 => inventory.images.values_mut().flatten().for_each(|image| image.format = "vmdk".into()),
            8 => _ = inventory.domains.insert(stranger, Arc::new(running(self.random.u64(1..12)))),
            9 => {
                let unreadable = Unreadable { cause: "sick".into(), has_size: false, has_files: false };
                inventory
                    .domains
                    .insert(stranger, Arc::new(Domain { unreadable: Some(unreadable.into()), ..running(0) }));
            }
            10 => {
                let owner = Owner::new(Key::new(NAMESPACES[0], "orphan"), "here");
                inventory.domains.insert(stranger, Arc::new(Domain { owner: Some(owner), ..running(2) }));
            }
            11 => {
                inventory.file_systems =
                    [("default".into(), "default".into()), ("fast".into(), "default".into())].into()
            }
            12 => {
                let (last_cause, last_at) = (String::new(), self.now);
                inventory.failures = Some(Failures {
                    count: 3,
                    first_machine: stranger,
                    are_of_several_machines: true,
                    last_cause,
                    last_at,
                });
            }
            13 => host.spec.allowed_namespaces = from_value(json!({"names": [NAMESPACES[1]]})).unwrap(),
            _ => {}
        }
        self.set_host(host, Link::Up(Arc::new(inventory)));
    }

    pub(super) fn any_spec(&mut self) -> LibvirtMachineSpec {
        let instance_type = self.random.choice(["small", "small", "small", "large", "large", "pinned"]);
        let mut spec = json!({"instanceType": instance_type, "image": "os"});
        if self.random.u8(..3) == 0 {
            spec["dataDisks"] = json!([{"name": "data", "size": "90Gi", "storagePool": "fast"}]);
        }
        if self.random.u8(..5) == 0 {
            spec["placement"] = json!({"antiAffinity": "Required"});
        }
        from_value(spec).unwrap()
    }

    /// Does as a control plane would: it chooses a zone, and waits for the machine before it makes another.
    pub(super) fn add_control_plane_machine(&mut self, cluster: &Key, spec: &LibvirtMachineSpec) -> Key {
        let members =
            self.machines.values().filter(|(_, owner)| owner.is_control_plane() && owner.cluster() == *cluster);
        let taken: Vec<_> = members.filter_map(|(machine, _)| Some(machine.resolved()?.zone.as_str())).collect();
        let hosts = self.hosts.values().map(|(host, link)| (host, link.inventory().is_some()));
        let domains =
            zones::failure_domains(&Default::default(), &Snapshot::default().tenant(&cluster.namespace), hosts);
        let offered = domains.iter().filter(|domain| domain.control_plane).map(|domain| domain.name.as_str());
        let mut owner = owner_of(cluster, CONTROL_PLANE_LABEL);
        owner.spec.failure_domain = emptiest_zones(offered, &taken).first().map(|zone| (*zone).to_owned());
        let key = self.add(spec, owner);
        self.settle();
        key
    }

    pub(super) fn add(&mut self, spec: &LibvirtMachineSpec, mut owner: Machine) -> Key {
        self.clock += 1;
        let key = owner.cluster().sibling(&format!("m{:03}", self.clock));
        owner.metadata.name = Some(key.name.clone());
        let reference =
            json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": key.name, "uid": ""});
        let created = k8s_openapi::jiff::Timestamp::from_second(self.clock).unwrap().to_string();
        let metadata = json!({"namespace": key.namespace, "name": key.name, "ownerReferences": [reference], "creationTimestamp": created});
        let machine: LibvirtMachine = from_value(json!({"metadata": metadata, "spec": spec.as_templated()})).unwrap();
        let demand = Demand::of(spec, &owner, None, Snapshot::default().tenant(&key.namespace));
        let request = Request { created: self.clock, ..Request::for_now(demand, owner.is_control_plane()) };
        let facts = MachineFacts { peer: Peer::of(&owner), request: Some(request), ..MachineFacts::default() };
        self.scheduler.set_machine(&key, Some(facts), self.now);
        self.machines.insert(key.clone(), (machine, owner));
        key
    }

    /// Has the scheduler judge all who wait, and starts those that it has placed.
    pub(super) fn settle(&mut self) {
        self.scheduler.pass(self.now);
        for (key, (machine, owner)) in &mut self.machines {
            let Some((_, Verdict::Granted(binding))) = self.scheduler.verdict(key) else { continue };
            machine.spec.binding = Some((**binding).clone());
            machine.spec.provider_id = machine.vm().map(|vm| vm.provider_id());
            let binding = Some(binding.clone());
            let facts = MachineFacts { binding, peer: Peer::of(owner), is_settled: true, ..MachineFacts::default() };
            self.scheduler.set_machine(key, Some(facts), self.now);
        }
    }

    /// Cuts the power of some hosts, and returns the machines that were on them.
    pub(super) fn lose(&mut self, hosts: &[&str]) -> Vec<(LibvirtMachine, Machine)> {
        for name in hosts {
            self.set_host(self.hosts[*name].0.clone(), down(self.now));
        }
        let is_lost = |_: &Key, (machine, _): &mut (LibvirtMachine, Machine)| {
            machine.host().is_some_and(|host| hosts.contains(&host))
        };
        let lost: Vec<_> = self.machines.extract_if(.., is_lost).collect();
        for (key, _) in &lost {
            self.scheduler.set_machine(key, None, self.now);
        }
        lost.into_iter().map(|(_, pair)| pair).collect()
    }

    pub(super) fn runs(&self, machine: &LibvirtMachine) -> bool {
        let Some((host, link)) = machine.host().map(|name| &self.hosts[name]) else { return false };
        link.inventory().is_some() && json!(host.spec.mode()) != "Maintenance"
    }

    /// Returns what a command would read. Every machine still says that it is Ready, as it does just after its host fails.
    pub(super) fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        let mut on_hosts = Vec::new();
        for (name, (host, link)) in &self.hosts {
            let mut host = host.clone();
            host.status = derive_host_status(&self.catalog, &host, self.scheduler.host(name).unwrap(), 0, 0, false);
            snapshot.hosts.insert(host.key(), from_value(pruned(host)).unwrap());
            if let Some(image) = link.inventory().and_then(|inventory| inventory.images.values().flatten().next()) {
                on_hosts.push(json!({"name": name, "zone": "", "state": "Present", "size": image.size}));
            }
        }
        let mut image = (*self.catalog.images["os"]).clone();
        image.status = from_value(json!({"hosts": on_hosts})).unwrap();
        snapshot.images.insert(image.key(), Arc::new(image));
        snapshot.instance_types = self.catalog.instance_types.values().map(|each| (each.key(), each.clone())).collect();
        snapshot.quotas = self.catalog.quotas.values().flatten().map(|each| (each.key(), each.clone())).collect();
        for (key, (machine, owner)) in self.machines.clone() {
            let is_ready = machine.spec.binding.is_some();
            let machine = LibvirtMachine { status: from_value(ready(is_ready)).unwrap(), ..machine };
            snapshot.machines.insert(key.clone(), Arc::new(machine));
            snapshot
                .capi_machines
                .insert(key, Arc::new(Machine { status: from_value(ready(is_ready)).unwrap(), ..owner }));
        }
        snapshot
    }
}

fn owner_of(cluster: &Key, label: &str) -> Machine {
    let metadata = json!({"namespace": cluster.namespace, "labels": {label: "group"}});
    from_value(json!({"metadata": metadata, "spec": {"clusterName": cluster.name}})).unwrap()
}

pub(super) fn worker_of(cluster: &Key) -> Machine {
    owner_of(cluster, DEPLOYMENT_NAME_LABEL)
}
