//! Replicas against a fake API server. Time is paused, so a sleep costs nothing and durations are exact.

use std::sync::Arc;

use k8s_openapi::jiff::SignedDuration;
use tokio::task::JoinHandle;

use super::fake_api_server::{FakeApiServer, NAMESPACE, Network};
use super::*;

const SECOND: Duration = Duration::from_secs(1);
const LEASE_DURATION: Duration = Duration::from_secs(LEASE_SECONDS as u64);
/// What has not happened in this time never will.
const FOREVER: Duration = Duration::from_secs(120);

struct Replica {
    election: Arc<Election>,
    network: Arc<Mutex<Network>>,
}

impl Replica {
    fn new(server: &FakeApiServer) -> Self {
        let network = Arc::new(Mutex::new(Network::Healthy));
        let election = Arc::new(Election::new(server.client(network.clone()), NAMESPACE));
        Self { election, network }
    }

    async fn leader(server: &FakeApiServer) -> Self {
        let replica = Self::new(server);
        replica.acquire().await;
        replica
    }

    fn set_network(&self, network: Network) {
        *self.network.lock() = network;
    }

    /// Returns how long it took to become the leader.
    async fn acquire(&self) -> Duration {
        let began = Instant::now();
        timeout(FOREVER, self.election.acquire()).await.expect("the replica never became the leader");
        began.elapsed()
    }

    /// Stands by for `time`, and fails if the replica becomes the leader meanwhile.
    async fn stand_by(&self, time: Duration) {
        assert!(timeout(time, self.election.acquire()).await.is_err(), "the standby became the leader");
        assert!(!self.is_leader());
    }

    /// Starts a task that ends when the Lease is lost.
    fn start_renewing(&self) -> JoinHandle<anyhow::Error> {
        let election = self.election.clone();
        tokio::spawn(async move { election.renew_until_lost().await })
    }

    fn is_leader(&self) -> bool {
        self.election.is_leader()
    }

    fn holds(&self, server: &FakeApiServer) -> bool {
        server.lease().holder_identity.as_ref() == Some(&self.election.identity)
    }
}

fn held_by_a_stranger() -> LeaseSpec {
    LeaseSpec {
        holder_identity: Some("stranger".into()),
        lease_duration_seconds: Some(LEASE_SECONDS),
        lease_transitions: Some(3),
        ..LeaseSpec::default()
    }
}

/// A standby acts at its first look after the time has come.
#[track_caller]
fn assert_within_a_poll_after(took: Duration, earliest: Duration) {
    assert!((earliest..=earliest + STANDBY_POLL_INTERVAL).contains(&took), "took {took:?}, and not {earliest:?}");
}

#[tokio::test(start_paused = true)]
async fn the_first_replica_of_a_fresh_install_leads_at_once() {
    let server = FakeApiServer::default();
    server.add_host(false);
    let replica = Replica::new(&server);
    assert!(!replica.is_leader());

    assert_eq!(replica.acquire().await, Duration::ZERO);
    assert!(replica.is_leader() && replica.holds(&server));
    let lease = server.lease();
    assert_eq!(lease.lease_duration_seconds, Some(LEASE_SECONDS));
    assert_eq!(lease.lease_transitions, Some(0));
    assert!(lease.acquire_time.is_some() && lease.acquire_time == lease.renew_time);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_renews_keeps_the_lease_and_changes_only_its_renew_time() {
    let server = FakeApiServer::default();
    let leader = Replica::leader(&server).await;
    let first = server.lease();
    let renewing = leader.start_renewing();

    Replica::new(&server).stand_by(FOREVER).await;
    assert!(leader.is_leader() && !renewing.is_finished());
    let last = server.lease();
    assert_ne!(last.renew_time, first.renew_time);
    assert_eq!(last, LeaseSpec { renew_time: last.renew_time.clone(), ..first });
}

#[tokio::test(start_paused = true)]
async fn a_lease_runs_out_by_the_observers_clock_whatever_the_holders_says() {
    for skew_hours in [-24, 0, 24] {
        for seconds in [LEASE_SECONDS, 40] {
            let server = FakeApiServer::default();
            server.set_lease(LeaseSpec {
                renew_time: Some(MicroTime(Timestamp::now() + SignedDuration::from_hours(skew_hours))),
                lease_duration_seconds: Some(seconds),
                ..held_by_a_stranger()
            });
            // The time before the standby's first look does not count.
            sleep(FOREVER).await;

            let standby = Replica::new(&server);
            assert_within_a_poll_after(standby.acquire().await, SECOND * seconds.unsigned_abs());
            assert!(standby.holds(&server));
            assert_eq!(server.lease().lease_transitions, Some(4));
            assert_eq!(server.lease().lease_duration_seconds, Some(LEASE_SECONDS));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_renewal_starts_the_standbys_wait_anew() {
    let server = FakeApiServer::default();
    server.set_lease(held_by_a_stranger());
    let standby = Replica::new(&server);
    standby.stand_by(LEASE_DURATION - SECOND).await;

    server.set_lease(LeaseSpec { renew_time: Some(MicroTime(Timestamp::UNIX_EPOCH)), ..held_by_a_stranger() });
    assert_within_a_poll_after(standby.acquire().await, LEASE_DURATION);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_leading_before_another_begins() {
    // In the last case its writes do arrive, but it never learns that.
    for outage in [Network::Refusing, Network::Silent, Network::DelayingAnswers(FOREVER)] {
        let server = FakeApiServer::default();
        let leader = Replica::leader(&server).await;
        leader.set_network(outage);
        let renewing = leader.start_renewing();
        let standby = Replica::new(&server);

        standby.stand_by(RENEW_DEADLINE - SECOND).await;
        assert!(leader.is_leader(), "{outage:?}");
        standby.stand_by(SECOND).await;
        assert!(!leader.is_leader(), "{outage:?}");

        standby.acquire().await;
        assert!(renewing.is_finished(), "{outage:?}");
        assert_eq!(renewing.await.unwrap().to_string(), format!("lost the Lease {LEASE_NAME}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_outlasts_an_outage_that_is_shorter_than_its_deadline() {
    let server = FakeApiServer::default();
    let leader = Replica::leader(&server).await;
    let renewing = leader.start_renewing();

    leader.set_network(Network::Refusing);
    sleep(RENEW_DEADLINE - RENEW_INTERVAL - SECOND).await;
    leader.set_network(Network::Healthy);
    sleep(FOREVER).await;
    assert!(leader.is_leader() && !renewing.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_paused_leader_knows_that_its_time_is_up_and_does_not_renew() {
    let server = FakeApiServer::default();
    let leader = Replica::leader(&server).await;
    let before = server.lease();

    sleep(RENEW_DEADLINE).await;
    assert!(!leader.is_leader());
    timeout(FOREVER, leader.start_renewing()).await.unwrap().unwrap();
    assert_eq!(server.lease(), before);
}

#[tokio::test(start_paused = true)]
async fn a_leader_knows_by_the_wall_clock_that_its_machine_was_suspended() {
    let leader = Replica::leader(&FakeApiServer::default()).await;
    leader.election.leads_until.lock().as_mut().unwrap().wall -= 2 * RENEW_DEADLINE;
    assert!(!leader.is_leader());
}

#[tokio::test(start_paused = true)]
async fn a_slow_answer_does_not_lengthen_the_term() {
    let replica = Replica::new(&FakeApiServer::default());
    replica.set_network(Network::DelayingAnswers(3 * SECOND));
    let took = replica.acquire().await;
    assert_eq!(took, 3 * SECOND);
    assert!(replica.is_leader());

    sleep(RENEW_DEADLINE - took).await;
    assert!(!replica.is_leader());
}

#[tokio::test(start_paused = true)]
async fn of_two_replicas_that_saw_the_lease_free_only_the_first_to_write_leads() {
    for lease_exists in [false, true] {
        let server = FakeApiServer::default();
        if lease_exists {
            server.set_lease(LeaseSpec::default());
        }
        let fast = Replica::new(&server);
        fast.set_network(Network::DelayingWrites(SECOND));
        let slow = Replica::new(&server);
        slow.set_network(Network::DelayingWrites(2 * SECOND));

        tokio::join!(fast.acquire(), slow.stand_by(5 * SECOND));
        assert_eq!(server.conflicts(), 1);
        assert!(fast.is_leader() && fast.holds(&server));
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_does_not_overwrite_a_takeover_and_the_leader_gives_up() {
    let server = FakeApiServer::default();
    let leader = Replica::leader(&server).await;
    leader.set_network(Network::DelayingWrites(SECOND));
    let renewing = leader.start_renewing();

    // The leader has read the Lease, and its write is on the way.
    sleep(RENEW_INTERVAL + SECOND / 2).await;
    server.set_lease(held_by_a_stranger());
    timeout(RENEW_INTERVAL + SECOND, renewing).await.expect("the leader went on").unwrap();
    assert!(!leader.is_leader());
    assert_eq!(server.conflicts(), 1);
    assert_eq!(server.lease(), held_by_a_stranger());
}

#[tokio::test(start_paused = true)]
async fn a_conflict_with_a_harmless_edit_does_not_end_the_term() {
    let server = FakeApiServer::default();
    let leader = Replica::leader(&server).await;
    leader.set_network(Network::DelayingWrites(SECOND));
    let renewing = leader.start_renewing();

    sleep(RENEW_INTERVAL + SECOND / 2).await;
    server.set_lease(server.lease());
    sleep(FOREVER).await;
    assert_eq!(server.conflicts(), 1);
    assert!(leader.is_leader() && !renewing.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_at_once_from_a_leader_that_resigns() {
    let server = FakeApiServer::default();
    let leader = Replica::leader(&server).await;
    let standby = Replica::new(&server);
    standby.stand_by(SECOND).await;

    leader.election.resign().await;
    assert!(!leader.is_leader());
    assert_eq!(server.lease().holder_identity, None);
    assert_eq!(standby.acquire().await, Duration::ZERO);
    assert_eq!(server.lease().lease_transitions, Some(1));
}

#[tokio::test(start_paused = true)]
async fn resigning_leaves_anothers_lease_alone() {
    let server = FakeApiServer::default();
    let former = Replica::leader(&server).await;
    let successor = Replica::leader(&server).await;

    former.election.resign().await;
    assert!(successor.holds(&server));
}

#[tokio::test(start_paused = true)]
async fn resigning_does_not_wait_long_for_a_silent_server() {
    let server = FakeApiServer::default();
    let leader = Replica::leader(&server).await;
    leader.set_network(Network::Silent);

    timeout(REQUEST_TIMEOUT + SECOND, leader.election.resign()).await.expect("resigning hung");
    assert!(!leader.is_leader() && leader.holds(&server));
}

#[tokio::test(start_paused = true)]
async fn a_standby_waits_out_a_lease_that_was_deleted() {
    let server = FakeApiServer::default();
    server.set_lease(held_by_a_stranger());
    let standby = Replica::new(&server);
    standby.stand_by(SECOND).await;

    server.delete_lease();
    assert_within_a_poll_after(standby.acquire().await, LEASE_DURATION - SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_finds_managed_hosts_and_no_lease_waits_for_the_old_leader_to_stop() {
    let server = FakeApiServer::default();
    let old = Replica::leader(&server).await;
    server.add_host(true);
    server.delete_lease();

    assert_within_a_poll_after(Replica::new(&server).acquire().await, RENEW_DEADLINE);
    assert!(!old.is_leader());
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_lease_is_deleted_makes_it_anew_and_goes_on() {
    let server = FakeApiServer::default();
    let leader = Replica::leader(&server).await;
    server.add_host(true);
    let renewing = leader.start_renewing();

    server.delete_lease();
    sleep(FOREVER).await;
    assert!(leader.is_leader() && leader.holds(&server) && !renewing.is_finished());
}
