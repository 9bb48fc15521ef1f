//! The choice of a migration's target, also among CPUs and devices that the lab does not have.

use super::*;
use crate::api::MigrationMethod::{self, Cold, Live};
use crate::api::latest::MigrationTransport;

fn with_cpu(name: &str, memory_gib: u64, model: &str) -> Inventory {
    let usable_models = ["Westmere", model].map(str::to_owned).into();
    let cpu = HostCpu { model: model.into(), fingerprint: model.into(), usable_models, ..HostCpu::default() };
    let mut inventory = inventory(name, memory_gib);
    inventory.facts.cpus.insert(Virtualization::Kvm, cpu.into());
    inventory
}

pub(super) fn over_ssh(extra: Value) -> Value {
    merged(json!({"uri": "qemu+ssh://host/system"}), extra)
}

/// Places the machine `m`, and returns its request for any other host.
pub(super) fn request(world: &mut World, facts: MachineFacts, method: MigrationMethod) -> MoveRequest {
    let demand = Demand::clone(&facts.request.as_ref().unwrap().demand);
    MoveRequest {
        demand,
        from: Binding::clone(&world.set("m", facts).binding("m")),
        method,
        host: None,
        cpu_model: None,
        dedication: None,
        machine_type: None,
        stands_alone: false,
        avoided: Default::default(),
        busy: Default::default(),
        unclean: Default::default(),
    }
}

pub(super) fn target(world: &World, request: &MoveRequest) -> String {
    world.scheduler.find_target(request).map_or_else(|refusal| refusal.message().to_owned(), |found| found.binding.host)
}

#[test]
fn a_guest_with_its_hosts_cpu_moves_live_only_to_an_equal_one() {
    let mut world = World::new(&[]);
    world.host("a", over_ssh(json!({})), with_cpu("a", 8, "EPYC"));
    let live = request(&mut world, wants(json!({})), Live);
    world.host("b", over_ssh(json!({})), with_cpu("b", 64, "Haswell"));
    assert!(target(&world, &live).contains("1 with another CPU"));
    assert_eq!(target(&world, &MoveRequest { method: Cold, ..live.clone() }), "b");
    let named = |model: &str| MoveRequest { cpu_model: Some(model.into()), ..live.clone() };
    assert_eq!(target(&world, &named("Westmere")), "b");
    assert!(target(&world, &named("EPYC")).contains("1 without the CPU model EPYC"));
    world.host("c", over_ssh(json!({})), with_cpu("c", 8, "EPYC"));
    assert_eq!(target(&world, &live), "c");
}

#[test]
fn a_machine_with_a_device_moves_only_cold_and_gets_the_targets_device() {
    let with_device =
        |address: &str| over_ssh(json!({"devices": [{"name": "l4", "units": [{"pciAddresses": [address]}]}]}));
    let mut world = World::new(&[]);
    world.host("a", with_device("0000:65:00.0"), with_cpu("a", 8, "EPYC"));
    let cold = request(&mut world, wants(json!({"instanceType": "gpu"})), Cold);
    world.host("b", over_ssh(json!({})), with_cpu("b", 8, "EPYC"));
    assert!(target(&world, &cold).contains("1 without device l4"));
    world.host("b", with_device("0000:41:00.0"), with_cpu("b", 8, "EPYC"));
    let devices = world.scheduler.find_target(&cold).unwrap().binding.resolved.unwrap().devices;
    assert_eq!(devices[0].pci_addresses, ["0000:41:00.0"]);
    assert!(target(&world, &MoveRequest { method: Live, ..cold }).contains("can only be moved cold"));
}

#[test]
fn a_migration_keeps_to_its_zone_and_to_anti_affinity_and_holds_its_room() {
    let required = || in_group(wants(json!({"placement": {"antiAffinity": "Required"}})), 1);
    let mut world = World::new(&[]);
    world.host("a", over_ssh(json!({})), with_cpu("a", 8, "EPYC"));
    let moving = request(&mut world, required(), Live);
    world.host("b", over_ssh(json!({})), with_cpu("b", 8, "EPYC"));
    assert_eq!(world.set("peer", required()).binding("peer").host, "b");
    world.host("c", over_ssh(json!({"zone": "other"})), with_cpu("c", 8, "EPYC"));
    let refusal = target(&world, &moving);
    assert!(refusal.contains("1 ruled out by anti-affinity") && refusal.contains("1 in another zone"), "{refusal}");

    world.host("c", over_ssh(json!({})), with_cpu("c", 8, "EPYC"));
    assert_eq!(world.scheduler.reserve_target("first", &moving).unwrap().binding.host, "c");
    assert!(world.set("new", required()).refusal("new").contains("3 ruled out by anti-affinity"));
}

#[test]
fn two_hosts_use_the_safer_of_their_transports_or_none() {
    let between = |source: &str, target: &str| {
        let spec = |scheme: &str| from_value(json!({"uri": format!("qemu+{scheme}://host/system")})).unwrap();
        transport_between(&spec(source), &spec(target))
    };
    assert_eq!(between("ssh", "ssh"), Some(MigrationTransport::Relayed));
    assert_eq!(between("ssh", "tls"), Some(MigrationTransport::Tls));
    assert_eq!(between("tcp", "tls"), Some(MigrationTransport::Tls));
    assert_eq!(between("tcp", "tcp"), Some(MigrationTransport::Plaintext));
    assert_eq!(between("ssh", "tcp"), None);
}
