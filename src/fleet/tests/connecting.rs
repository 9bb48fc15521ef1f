//! How a host comes up, goes down and comes back.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::time::Instant;

use super::fixture::*;
use crate::fleet::{Download, HostConfig, Notice, Origin, Supply};
use crate::hypervisor::fake::{CallFault, POOL};
use crate::hypervisor::{Endpoint, HostError, HostEvent, Hypervisor, VolumeSpec};
use crate::model::{Link, LinkProblem, LinkProblemKind, Power, Sharing, Transfer, VolumeRef, copy_name, digest};

fn no_route() -> LinkProblem {
    LinkProblem::new(LinkProblemKind::Unreachable, "no route to host")
}

fn wrong_key() -> LinkProblem {
    LinkProblem::new(LinkProblemKind::AuthenticationFailed, "permission denied")
}

/// Returns the times between the next attempts to connect, in tenths of a second.
async fn reconnect_delays(fixture: &Fixture, count: usize) -> Vec<u128> {
    let mut delays = Vec::new();
    for _ in 0..count {
        let attempts = fixture.connector.calls("connect");
        let delay = fixture.run_until(|| fixture.connector.calls("connect") > attempts).await;
        delays.push((delay.as_millis() + 50) / 100);
    }
    delays
}

async fn rejected_with(problem: LinkProblem) -> Fixture {
    let fixture = Fixture::start();
    fixture.connector.reject(problem);
    fixture.run_until(|| fixture.connector.calls("connect") == 1).await;
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_new_host_is_connected_and_surveyed() {
    let fixture = Fixture::start();
    assert_eq!(fixture.fleet.link(HOST), Link::Connecting);
    fixture.run_for(MOMENT).await;

    let inventory = fixture.inventory();
    assert_eq!(inventory.facts.uuid, HOST_UUID);
    assert_eq!(inventory.domains[&VM].state.power, Power::Running);
    assert!(inventory.pool(POOL).unwrap().active);
    assert!(inventory.networks["default"].active);
    assert!(inventory.image(&golden()).is_some());
    assert_eq!(inventory.sharing[POOL], Sharing::Alone);
    assert!(fixture.connector.host.0.lock().logs.is_some(), "the pool of the logs was not made");
    assert_eq!(fixture.take_notices(), [Notice::Link, Notice::PoolsOrNetworks]);
    assert_eq!(fixture.connector.calls("connect"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_a_killed_manager_left_is_removed() {
    let fixture = Fixture::start();
    let name = format!("capi-probe-{}", digest(&format!("{HOST_UUID}/{POOL}"), 16));
    let probe = VolumeRef { pool: POOL.into(), name };
    fixture.connector.host.create_volume(&probe, &VolumeSpec::File).unwrap();
    fixture.run_for(MOMENT).await;
    assert_eq!(fixture.inventory().sharing[POOL], Sharing::Alone);
    assert!(fixture.connector.host.volume(&probe).unwrap().is_none());
}

/// A host counts as Lost once its link has been silent for `lostAfterSeconds` without a break.
#[tokio::test(start_paused = true)]
async fn a_host_that_stops_answering_stays_silent_until_it_comes_back() {
    let fixture = Fixture::connected().await;
    fixture.connector.reject(no_route());
    fixture.connector.send(HostEvent::Closed);
    let stopped_at = Instant::now();
    fixture.run_for(MOMENT).await;
    assert_eq!(fixture.take_notices(), [Notice::Link]);

    for _ in 0..300 {
        let Link::Down { problem, since } = fixture.fleet.link(HOST) else { panic!("the host is not down") };
        assert_eq!(problem.kind, LinkProblemKind::Unreachable);
        assert!(problem.is_silence);
        assert!(since.duration_since(stopped_at.into_std()) < MOMENT);
        fixture.run_for(seconds(1)).await;
    }
    assert_eq!(fixture.problem(), no_route());
    assert_eq!(fixture.take_notices(), [Notice::Link], "only a new cause is worth a notice");

    fixture.set_power(Power::Off);
    fixture.connector.recover();
    assert!(fixture.run_until(|| fixture.is_up()).await < seconds(5) + MOMENT);
    assert_eq!(fixture.power_in_snapshot(), Power::Off);
    assert!(fixture.take_notices().contains(&Notice::Link));
}

#[tokio::test(start_paused = true)]
async fn a_daemon_that_hangs_is_reported_after_a_minute_and_holds_one_thread() {
    let fixture = Fixture::connected().await;
    fixture.connector.inject("domain_states", CallFault::Hang);
    fixture.run_until(|| fixture.connector.hung_calls() == 1).await;
    fixture.run_for(seconds(59)).await;
    assert!(fixture.is_up());
    fixture.run_for(seconds(2)).await;
    assert_eq!(fixture.problem().message, "libvirt has not answered for 60 s");
    assert!(fixture.problem().is_silence);

    fixture.run_for(seconds(180)).await;
    assert_eq!(fixture.connector.hung_calls(), 1);
    assert_eq!(fixture.connector.calls("connect"), 1);

    fixture.connector.recover();
    assert!(fixture.run_until(|| fixture.is_up()).await < seconds(1));
    assert_eq!(fixture.connector.calls("connect"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_daemon_that_hangs_at_the_start_is_reported_after_15_seconds() {
    let fixture = Fixture::start();
    fixture.connector.inject("facts", CallFault::Hang);
    fixture.run_for(seconds(14)).await;
    assert_eq!(fixture.fleet.link(HOST), Link::Connecting);
    fixture.run_for(seconds(2)).await;
    assert!(fixture.problem().is_silence);

    fixture.connector.recover();
    fixture.run_for(MOMENT).await;
    assert!(fixture.is_up());
    assert_eq!(fixture.connector.calls("connect"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_silence() {
    for (error, is_silence) in [(HostError::Refused("no".into()), false), (HostError::Disconnected("no".into()), true)]
    {
        let fixture = Fixture::connected().await;
        fixture.connector.inject("domain_states", CallFault::Fail(error));
        fixture.run_for(seconds(10)).await;
        let expected = LinkProblem { kind: LinkProblemKind::Unreachable, message: "no".into(), is_silence };
        assert_eq!(fixture.problem(), expected);
        fixture.fleet.forget(HOST);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_host_is_tried_less_and_less_often_down_to_every_5_seconds() {
    let fixture = rejected_with(no_route()).await;
    assert_eq!(reconnect_delays(&fixture, 7).await, [2, 4, 8, 16, 32, 50, 50]);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_rejects_the_key_is_tried_down_to_once_a_minute() {
    let fixture = rejected_with(wrong_key()).await;
    assert_eq!(reconnect_delays(&fixture, 11).await, [2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]);
    assert!(!fixture.problem().is_silence);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_lasted_resets_the_backoff() {
    let fixture = rejected_with(no_route()).await;
    fixture.run_for(seconds(20)).await;
    fixture.connector.recover();
    fixture.run_for(seconds(20)).await;

    fixture.connector.reject(no_route());
    fixture.connector.send(HostEvent::Closed);
    assert_eq!(reconnect_delays(&fixture, 2).await, [2, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_nudge_ends_the_wait_to_reconnect() {
    let fixture = rejected_with(wrong_key()).await;
    fixture.run_for(seconds(30)).await;
    fixture.connector.recover();
    fixture.run_for(seconds(1)).await;
    assert_eq!(fixture.problem(), wrong_key());

    fixture.session().nudge();
    fixture.run_for(MOMENT).await;
    assert!(fixture.is_up());
}

#[tokio::test(start_paused = true)]
async fn a_corrected_uri_is_tried_at_once_and_only_two_attempts_hang() {
    let fixture = Fixture::start();
    fixture.connector.inject("connect", CallFault::Hang);
    fixture.run_for(MOMENT).await;
    for name in ["second", "third", "fourth"] {
        let endpoint = Endpoint::new(&format!("qemu+tcp://{name}.invalid/system"), None);
        fixture.fleet.configure(HOST, HostConfig { endpoint, ..config() });
        fixture.run_for(MOMENT).await;
        assert_eq!(fixture.connector.hung_calls(), 2);
    }
    fixture.connector.recover();
    fixture.run_for(MOMENT).await;
    assert!(fixture.is_up());
    assert_eq!(fixture.connector.open_connections(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_host_without_an_endpoint_is_down_and_is_not_tried() {
    let fixture = Fixture::connected().await;
    let problem = LinkProblem::new(LinkProblemKind::CredentialsNotFound, "the Secret is gone");
    fixture.fleet.configure(HOST, HostConfig { endpoint: Err(problem.clone()), ..config() });
    fixture.run_for(seconds(10)).await;
    assert_eq!(fixture.problem(), problem);
    assert_eq!(fixture.connector.calls("connect"), 1);
    assert_eq!(fixture.connector.open_connections(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_tasks_of_a_removed_host_end() {
    let fixture = Fixture::connected().await;
    // This transfer fails before it asks any server, and then waits to try again.
    let copy = VolumeRef { pool: POOL.into(), name: copy_name("here", "content") };
    let origin = Origin::Http { url: String::new(), digest: String::new() };
    let mut config = config();
    config.images.insert(copy.clone());
    config.downloads.insert(copy.clone(), Supply::Server(Download { origin, credentials: Err("missing".into()) }));
    fixture.fleet.configure(HOST, config);
    fixture.run_for(MOMENT).await;
    let failure = Transfer::Failed("Secret missing is not in the provider's namespace".into());
    assert_eq!(fixture.inventory().transfers[&copy.name], failure);
    let tasks = || Handle::current().metrics().num_alive_tasks();
    assert_eq!(tasks(), 3, "the supervisor, the transfer and the fleet's check for shared pools");

    let session = Arc::downgrade(&fixture.session());
    fixture.fleet.forget(HOST);
    fixture.run_for(MOMENT).await;
    assert_eq!(tasks(), 1);
    assert_eq!(session.strong_count(), 0);
    assert_eq!(fixture.connector.open_connections(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_is_removed_while_it_is_down_is_not_tried_again() {
    let fixture = rejected_with(no_route()).await;
    let session = Arc::downgrade(&fixture.session());
    fixture.fleet.forget(HOST);
    fixture.run_for(seconds(10)).await;
    assert_eq!(fixture.connector.calls("connect"), 1);
    assert_eq!(session.strong_count(), 0);
}
