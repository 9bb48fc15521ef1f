//! A restore that takes a machine back to before it was placed, while its VM runs on.

use std::sync::Arc;
use std::time::Duration;

use capi_libvirt::api::latest::LibvirtMachine;
use capi_libvirt::api::{ORIGIN_ANNOTATION, Object};
use kube::ResourceExt;

use super::api::new_machine;
use super::late::ROUNDS_WITHOUT_TIME;
use super::manager::Kind;
use super::world::World;
use super::{HOSTS, host_index};

const OLD_PLANE: usize = 0;
const NEW_PLANE: usize = 1;

fn only_machine(world: &World, plane: usize) -> Arc<LibvirtMachine> {
    world.planes[plane].api.machines.values().next().unwrap().clone()
}

/// Unlike a round, this surveys no host.
fn make_passes(world: &mut World) {
    for _ in 0..ROUNDS_WITHOUT_TIME {
        let plane = &mut world.planes[NEW_PLANE];
        plane.manager.catch_up(&plane.api);
        plane.manager.schedule();
        for request in plane.manager.due() {
            world.reconcile(NEW_PLANE, &request);
        }
    }
}

#[test]
fn a_machine_gets_no_second_vm_when_the_host_of_its_first_answers_during_the_search() {
    let mut world = World::new(0);
    world.fault_every = 0;
    let mut backup = new_machine("m", None);
    // A static address would lead to the first VM too.
    backup.spec.interfaces.clear();
    world.planes[OLD_PLANE].api.create(backup.clone(), "first".into());
    for _ in 0..ROUNDS_WITHOUT_TIME {
        world.round(OLD_PLANE);
    }
    let original = only_machine(&world, OLD_PLANE);
    let first_vm = original.vm().unwrap().uuid;
    let slow_host = host_index(original.host().unwrap());
    assert_eq!(world.running_copies(first_vm), 1);

    backup.annotations_mut().insert(ORIGIN_ANNOTATION.into(), "first".into());
    world.planes[NEW_PLANE].api.create(backup, "restored".into());
    // It is placed while that host is silent, and a new manager takes over before anything is made.
    world.hosts[slow_host].set_reachable(false);
    for host in 0..HOSTS.len() {
        world.survey(NEW_PLANE, host);
    }
    make_passes(&mut world);
    assert!(only_machine(&world, NEW_PLANE).host().is_some());
    world.restart(NEW_PLANE);
    world.hosts[slow_host].set_reachable(true);
    for host in (0..HOSTS.len()).filter(|host| *host != slow_host) {
        world.survey(NEW_PLANE, host);
    }
    make_passes(&mut world);
    assert_eq!(world.planes[NEW_PLANE].manager.queued_jobs(), 0, "it did not wait for the host");

    let sessions = world.planes[NEW_PLANE].manager.sessions.clone();
    *sessions.answers_during_search.lock() = Some(slow_host);
    world.reconcile(NEW_PLANE, &(Kind::Machine, original.key()));
    assert!(sessions.each[slow_host].is_connected());
    assert_eq!(world.planes[NEW_PLANE].manager.queued_jobs(), 0, "a second VM is to be made");

    world.pass_time(Duration::from_secs(60));
    make_passes(&mut world);
    assert_eq!(only_machine(&world, NEW_PLANE).clash().and_then(|clash| clash.vm), Some(first_vm));
}
