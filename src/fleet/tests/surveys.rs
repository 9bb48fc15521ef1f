//! How the snapshot follows a host that is connected.

use uuid::Uuid;

use super::fixture::*;
use crate::fleet::Notice;
use crate::fleet::snapshot::State;
use crate::hypervisor::fake::{CallFault, POOL};
use crate::hypervisor::{HostError, HostEvent, Hypervisor, VolumeSpec};
use crate::model::{
    Bytes, Domain, Key, LOG_POOL, LinkProblem, LinkProblemKind, Mark, NetworkAddress, Owner, Power, Provenance, VmId,
    VolumeRef, VolumeRole,
};

#[tokio::test(start_paused = true)]
async fn an_event_reaches_the_snapshot_and_wakes_its_machine() {
    let fixture = Fixture::connected().await;
    let listings = fixture.connector.calls("domain_states");
    fixture.set_power(Power::Off);
    fixture.connector.send(HostEvent::Domain(VM));
    fixture.run_for(MOMENT).await;
    assert_eq!(fixture.power_in_snapshot(), Power::Off);
    assert_eq!(fixture.take_notices(), [Notice::Domain(VM)]);
    assert_eq!(fixture.connector.calls("domain_states"), listings, "one event had all domains listed");
}

#[tokio::test(start_paused = true)]
async fn a_lost_event_is_made_up_for_by_the_resync() {
    let fixture = Fixture::connected().await;
    fixture.set_power(Power::Off);
    fixture.run_for(seconds(4)).await;
    assert_eq!(fixture.power_in_snapshot(), Power::Running);
    fixture.run_for(seconds(1)).await;
    assert_eq!(fixture.power_in_snapshot(), Power::Off);
    assert_eq!(fixture.take_notices(), [Notice::Domain(VM)]);

    let newcomer = Uuid::from_u128(8);
    fixture.connector.host.0.lock().domains = [(newcomer, Domain::default())].into();
    fixture.run_for(seconds(5)).await;
    assert!(fixture.inventory().domains.keys().eq([&newcomer]));
    assert_eq!(fixture.take_notices(), [Notice::Domain(VM), Notice::Domain(newcomer)]);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_has_no_event_and_leaves_the_state_is_found_within_a_minute() {
    let fixture = Fixture::connected().await;
    fixture.connector.host.0.lock().domains.get_mut(&VM).unwrap().name = "renamed".into();
    fixture.run_for(seconds(60)).await;
    assert_eq!(fixture.inventory().domains[&VM].name, "renamed");
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_fills_slowly_is_news_only_now_and_then_and_room_that_is_gained_always_is() {
    let fixture = Fixture::connected().await;
    let free = || fixture.inventory().pool(POOL).unwrap().available;
    let mut announced = free();
    let mut notices = 0;
    for used in 1..=100 {
        let before = free();
        fixture.connector.host.0.lock().pool_used = Bytes::mib(200 * used);
        fixture.run_for(seconds(30)).await;
        assert_eq!(before - free(), Bytes::mib(200));
        if fixture.take_notices().contains(&Notice::PoolsOrNetworks) {
            announced = free();
            notices += 1;
        }
        assert!((announced - free()).0 < announced.0 / 100);
    }
    assert_eq!(notices, 5);

    fixture.connector.host.0.lock().pool_used = Bytes::mib(200 * 100 - 1);
    fixture.run_for(seconds(30)).await;
    assert_eq!(fixture.take_notices(), [Notice::PoolsOrNetworks]);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_does_not_change_wakes_nothing() {
    let fixture = Fixture::connected().await;
    fixture.connector.send(HostEvent::Domain(VM));
    fixture.connector.send(HostEvent::PoolsOrNetworks);
    fixture.run_for(seconds(90)).await;
    assert_eq!(fixture.take_notices(), []);
}

#[tokio::test(start_paused = true)]
async fn a_migration_is_remembered_until_the_domain_starts_here_again() {
    let fixture = Fixture::connected().await;
    fixture.connector.host.0.lock().domains.clear();
    fixture.connector.send(HostEvent::MigratedAway(VM));
    fixture.run_for(seconds(10)).await;
    assert!(fixture.inventory().domains.is_empty());
    assert!(fixture.inventory().departed.contains(&VM));

    fixture.connector.send(HostEvent::Started(VM));
    assert!(fixture.inventory().departed.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_is_refused_gets_one_new_connection_and_the_host_stays_up() {
    let fixture = Fixture::connected().await;
    fixture.connector.inject("volume_names", CallFault::Fail(HostError::Refused("no".into())));
    fixture.connector.send(HostEvent::PoolsOrNetworks);
    for _ in 0..600 {
        fixture.run_for(MOMENT).await;
        assert!(fixture.is_up());
    }
    assert_eq!(fixture.inventory().unreadable_pools[POOL], "no");
    assert_eq!(fixture.connector.calls("connect"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_log_is_removed_once_two_refreshes_have_found_no_vm_for_it() {
    let fixture = Fixture::connected().await;
    let host = &fixture.connector.host;
    let log_of = |uuid| VmId { uuid, machine: Key::new("a", "web") }.volume_name(VolumeRole::Console);
    for name in [log_of(VM), log_of(Uuid::from_u128(8))] {
        host.create_volume(&VolumeRef { pool: LOG_POOL.into(), name }, &VolumeSpec::File).unwrap();
    }
    fixture.run_for(seconds(40)).await;
    assert_eq!(host.volume_names(LOG_POOL).unwrap().len(), 2);
    fixture.run_for(seconds(30)).await;
    assert_eq!(host.volume_names(LOG_POOL).unwrap(), [log_of(VM)]);
}

#[tokio::test(start_paused = true)]
async fn failures_are_counted_and_forgotten_after_ten_minutes() {
    let fixture = Fixture::connected().await;
    for uuid in [VM, Uuid::from_u128(8), VM] {
        fixture.session().note_failure(uuid, "no");
    }
    fixture.run_for(seconds(595)).await;
    let failures = fixture.inventory().failures.clone().unwrap();
    assert_eq!(failures.count, 3);
    assert!(failures.are_of_several_machines);
    fixture.run_for(seconds(15)).await;
    assert_eq!(fixture.inventory().failures, None);
}

#[tokio::test(start_paused = true)]
async fn a_domain_is_counted_once_for_each_snapshot_that_has_it() {
    let fixture = Fixture::connected().await;
    let count = || fixture.fleet.shared.census.count(VM);
    assert_eq!(count(), 1);
    fixture.set_power(Power::Off);
    fixture.run_until(|| fixture.power_in_snapshot() == Power::Off).await;
    assert_eq!(count(), 1);

    let mut other_host = State::new(fixture.fleet.shared.census.clone());
    other_host.set_link(fixture.fleet.link(HOST));
    assert!(fixture.fleet.is_on_several_hosts(VM));
    other_host.record_domain(VM, None);
    other_host.record_domain(VM, None);
    assert_eq!(count(), 1);
    other_host.record_domain(VM, Some(Domain::default()));
    assert_eq!(count(), 2);
    drop(other_host);
    assert!(!fixture.fleet.is_on_several_hosts(VM));

    fixture.connector.reject(LinkProblem::new(LinkProblemKind::Unreachable, "no"));
    fixture.connector.send(HostEvent::Closed);
    fixture.run_until(|| !fixture.is_up()).await;
    assert_eq!(count(), 0);
    fixture.connector.recover();
    fixture.run_until(|| fixture.is_up()).await;
    assert_eq!(count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_domain_is_found_by_the_marks_that_it_has_now() {
    let fixture = Fixture::connected().await;
    let fleet = &fixture.fleet;
    let address = NetworkAddress { network: "default".into(), ip: "192.0.2.7".parse().unwrap() };
    let made_for = |origin: &str| {
        let mut owner = Owner::new(Key::new("team", "m"), "management");
        owner.provenance = Provenance { origin: Some(origin.into()), addresses: vec![address.clone()] };
        Some(Domain { owner: Some(owner), ..Domain::default() })
    };
    let stray = Uuid::from_u128(77);
    let mut other_host = State::new(fleet.shared.census.clone());
    assert_eq!(fleet.count_settled(), 1);
    other_host.set_link(fleet.link(HOST));
    assert_eq!(fleet.count_settled(), 2);

    other_host.record_domain(stray, made_for("first"));
    assert_eq!(fleet.domains_with(Mark::Origin("first")), [stray]);
    other_host.record_domain(stray, made_for("second"));
    assert!(fleet.domains_with(Mark::Origin("first")).is_empty());
    assert_eq!(fleet.domains_with(Mark::Origin("second")), [stray]);
    assert_eq!(fleet.domains_with(Mark::Address(address.ip)), [stray]);

    drop(other_host);
    assert!(fleet.domains_with(Mark::Address(address.ip)).is_empty());
    assert_eq!(fleet.count_settled(), 1);
}
