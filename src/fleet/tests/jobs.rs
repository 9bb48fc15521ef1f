//! How a session runs jobs.

use uuid::Uuid;

use super::fixture::*;
use crate::fleet::{Lane, Notice};
use crate::hypervisor::fake::CallFault;
use crate::hypervisor::{AddressSource, DomainCommand, HostError, HostEvent, HostResult, Hypervisor};
use crate::model::{Bytes, Power, Shape};

fn destroy(host: &dyn Hypervisor) -> HostResult<()> {
    host.command(VM, &DomainCommand::Destroy)
}

#[tokio::test(start_paused = true)]
async fn the_snapshot_shows_what_a_job_did_when_it_returns() {
    let fixture = Fixture::connected().await;
    let job = fixture.spawn_job(Lane::Stop, destroy);
    fixture.run_until(|| job.is_finished()).await;
    assert_eq!(fixture.power_in_snapshot(), Power::Off);
    assert_eq!(fixture.take_notices(), [Notice::Domain(VM)]);
    assert_eq!(job.await.unwrap(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_hung_look_does_not_delay_a_change() {
    let fixture = Fixture::connected().await;
    fixture.connector.inject("addresses", CallFault::Hang);
    let looks: Vec<_> =
        (0..5).map(|_| fixture.spawn_job(Lane::Look, |host| host.addresses(VM, AddressSource::Agent))).collect();
    fixture.run_for(MOMENT).await;
    assert_eq!(fixture.connector.hung_calls(), 1);

    for lane in [Lane::Storage, Lane::Power, Lane::Stop] {
        fixture.set_power(Power::Running);
        let change = fixture.spawn_job(lane, destroy);
        assert!(fixture.run_until(|| change.is_finished()).await < MOMENT);
        assert_eq!(change.await.unwrap(), Ok(()));
        assert_eq!(fixture.power_in_snapshot(), Power::Off);
    }
    assert!(!looks.iter().any(|look| look.is_finished()));

    fixture.connector.recover();
    fixture.run_for(MOMENT).await;
    assert!(looks.iter().all(|look| look.is_finished()));
}

#[tokio::test(start_paused = true)]
async fn a_survey_that_a_job_overtook_does_not_bring_back_its_older_reading() {
    let fixture = Fixture::connected().await;
    // The survey reads the domain, and then hangs before it has recorded that.
    fixture.connector.inject("domain_states", CallFault::Hang);
    fixture.session().nudge();
    fixture.run_until(|| fixture.connector.hung_calls() == 1).await;
    let shape = Shape { vcpus: 2, memory: Bytes::gib(1) };
    let job = fixture.spawn_job(Lane::Power, move |host| host.command(VM, &DomainCommand::Resize(shape)));
    fixture.run_until(|| job.is_finished()).await;
    assert_eq!(fixture.take_notices(), [Notice::Domain(VM)]);

    fixture.connector.recover();
    fixture.run_for(MOMENT).await;
    assert_eq!(fixture.inventory().domains[&VM].defined_size, shape);
    assert_eq!(fixture.take_notices(), []);
}

#[tokio::test(start_paused = true)]
async fn no_job_runs_on_another_host_or_on_one_that_is_down() {
    let fixture = Fixture::connected().await;
    let session = fixture.session();
    let not_connected = Err(HostError::Disconnected("the host is not connected".into()));
    assert_eq!(session.run(Uuid::max(), Lane::Stop, Some(VM), destroy).await, not_connected);

    fixture.connector.send(HostEvent::Closed);
    fixture.run_until(|| !fixture.is_up()).await;
    assert_eq!(session.run(HOST_UUID, Lane::Stop, Some(VM), destroy).await, not_connected);
    assert_eq!(fixture.connector.calls("command"), 0);
}
