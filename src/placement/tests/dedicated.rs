//! Dedicated cores and huge pages.

use super::migrations::{over_ssh, request, target};
use super::*;
use crate::api::MigrationMethod;

/// Two NUMA nodes, each with four cores of two threads and with three pages of 1 GiB. CPUs 0 and 8 are one core.
fn with_cells(name: &str) -> Inventory {
    let cell = |id: u32| Cell {
        id,
        memory: Bytes::gib(5),
        cores: (4 * id..4 * id + 4).map(|first| Core { cpus: vec![first, first + 8] }).collect(),
        huge_pages: vec![HugePages { size: Bytes::gib(1), total: Bytes::gib(3) }],
    };
    let mut inventory = inventory(name, 16);
    inventory.facts.cpu = 16;
    inventory.facts.cells = Arc::new(vec![cell(0), cell(1)]);
    inventory
}

fn of_type(name: &str) -> MachineFacts {
    wants(json!({"instanceType": name}))
}

fn dedication(world: &mut World, machine: &str) -> Dedication {
    let binding = world.binding(machine);
    world.scheduler.host(&binding.host).unwrap().usage.dedication_of(binding.uuid).unwrap().clone()
}

#[test]
fn a_machine_gets_whole_cores_of_one_node_and_none_of_the_shared_ones() {
    let mut world = World::new(&[]);
    // Node 0 has one whole core and a half, and node 1 has all four.
    world.host("a", json!({"dedicatedCPUs": "2-7,11-15", "overcommit": {"cpu": 1}}), with_cells("a"));
    let [first, second] = ["first", "second"].map(|name| dedication(world.set(name, of_type("pinned")), name));
    assert_eq!((first.cell, first.cpus, second.cell, second.cpus), (1, vec![4, 12, 5], 1, vec![6, 14, 7]));
    let refusal = world.set("third", of_type("pinned")).refusal("third");
    assert!(refusal.contains("InstanceTypeUnavailable") && refusal.contains("1 short of dedicated cores"), "{refusal}");
    assert_eq!(world.scheduler.host("a").unwrap().free(), Shape { vcpus: 6, memory: Bytes::gib(12) });
    assert_eq!(dedication(world.set("first", None), "third").cpus, [4, 12, 5]);
}

#[test]
fn the_cores_that_any_domain_is_pinned_to_are_taken() {
    let mut inventory = with_cells("a");
    let pinned = Dedication { cpus: vec![12], ..Dedication::default() };
    let domain =
        Domain { dedication: Some(Box::new(pinned)), ..Domain::clone(&foreign_domain(1, Power::Running, true)) };
    inventory.domains.insert(Uuid::max(), Arc::new(domain));
    let mut world = World::new(&[]);
    world.host("a", json!({"dedicatedCPUs": "4-7,12-15"}), inventory);
    assert_eq!(dedication(world.set("m", of_type("pinned")), "m").cpus, [5, 13, 6]);
}

#[test]
fn huge_pages_come_whole_from_one_node_and_take_no_ordinary_memory() {
    let mut world = World::new(&[]);
    world.host("a", json!({}), with_cells("a"));
    let given = ["first", "second"].map(|name| dedication(world.set(name, of_type("paged")), name));
    assert_eq!(given.map(|each| (each.cell, each.memory)), [(0, Bytes::gib(2)), (1, Bytes::gib(2))]);
    assert!(world.set("third", of_type("paged")).refusal("third").contains("1 short of huge pages of 1Gi"));
    assert_eq!(world.scheduler.host("a").unwrap().free().memory, Bytes::gib(16));
}

#[test]
fn a_migration_needs_the_like_on_its_target_and_keeps_it_from_others() {
    let mut world = World::new(&[]);
    world.host("a", over_ssh(json!({"dedicatedCPUs": "4-5,12-13"})), with_cells("a"));
    let mut moving = request(&mut world, of_type("pinned"), MigrationMethod::Cold);
    moving.dedication = Some(dedication(&mut world, "m"));
    world.host("b", over_ssh(json!({})), with_cells("b"));
    assert!(target(&world, &moving).contains("1 short of dedicated cores"));
    world.host("b", over_ssh(json!({"dedicatedCPUs": "0-1,8-9"})), with_cells("b"));
    let found = world.scheduler.reserve_target("move", &moving).unwrap();
    assert_eq!(found.dedication.unwrap().cpus, [0, 8, 1]);
    world.scheduler.set_migration("move", Some(found.binding), None);
    assert!(world.set("other", of_type("pinned")).refusal("other").contains("2 short of dedicated cores"));
}
