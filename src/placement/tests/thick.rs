//! Pools of type `logical`.

use super::migrations::{over_ssh, request, target};
use super::*;
use crate::api::MigrationMethod::{Cold, Live};

/// The host also has the pool `fast`, of 100 GiB, of which that much is free.
fn with_pool(name: &str, kind: PoolKind, free_gib: u64) -> Inventory {
    let mut inventory = inventory(name, 64);
    let (capacity, available) = (Bytes::gib(100), Bytes::gib(free_gib));
    inventory.pools.insert("fast".into(), Some(Pool { kind, active: true, capacity, available, ..Pool::default() }));
    inventory.sharing.insert("fast".into(), Sharing::Alone);
    inventory
}

fn pools(order: [&str; 2]) -> Value {
    over_ssh(json!({"storagePools": order.map(|name| json!({"name": name, "pool": name, "overcommit": 10}))}))
}

fn on_fast() -> MachineFacts {
    wants(json!({"rootDisk": {"storagePool": "fast", "size": "20Gi"}}))
}

#[test]
fn thick_disks_get_only_what_is_free_whatever_the_overcommit() {
    let mut world = World::new(&[]);
    world.host("a", pools(["default", "fast"]), with_pool("a", PoolKind::Logical, 50));
    let first = world.set("first", on_fast()).binding("first");
    world.set("second", on_fast()).binding("second");
    assert!(world.set("third", on_fast()).refusal("third").contains("1 short of storage in pool fast"));

    // A disk that has been made is not counted again for the free space that it has taken.
    let mut inventory = with_pool("a", PoolKind::Logical, 30);
    let disks = vec![DiskUse { pool: "fast".into(), size: Bytes::gib(20) }];
    let domain = Domain { owner: Some(Owner::new(key("first"), "")), disks, ..Domain::default() };
    inventory.domains.insert(first.uuid, Arc::new(domain));
    world.host("a", pools(["default", "fast"]), inventory);
    assert!(world.refusal("third").contains("1 short of storage in pool fast"));
    world.set("second", None).binding("third");
}

#[test]
fn a_logical_pool_is_refused_as_the_first_and_when_it_is_shared() {
    let mut world = World::new(&[]);
    let mut inventory = with_pool("a", PoolKind::Logical, 100);
    world.host("a", pools(["fast", "default"]), inventory.clone());
    assert!(world.set("m", on_fast()).refusal("m").contains("cannot be a host's first pool"));
    for sharing in [Sharing::AsDeclared, Sharing::Shared] {
        inventory.sharing.insert("fast".into(), sharing);
        world.host("a", pools(["default", "fast"]), inventory.clone());
        assert!(world.refusal("m").contains("1 with pool fast of type logical and shared"));
    }
}

#[test]
fn a_thick_disk_moves_only_live_and_only_to_another_logical_pool() {
    let mut world = World::new(&[]);
    let add = |world: &mut World, name: &str, kind| {
        let mut inventory = with_pool(name, kind, 100);
        let cpu = HostCpu { fingerprint: "same".into(), ..HostCpu::default() };
        inventory.facts.cpus.insert(Virtualization::Kvm, cpu.into());
        world.host(name, pools(["default", "fast"]), inventory);
    };
    add(&mut world, "a", PoolKind::Logical);
    let live = request(&mut world, on_fast(), Live);
    add(&mut world, "b", PoolKind::Dir);
    assert!(target(&world, &live).contains("1 with another type of pool fast"));
    add(&mut world, "c", PoolKind::Logical);
    let found = world.scheduler.find_target(&live).unwrap();
    assert_eq!((&*found.binding.host, found.uses_image), ("c", false));
    assert!(target(&world, &MoveRequest { method: Cold, ..live }).contains("can only be moved live"));
}
