//! How long each host has been silent, and so whether it counts as Lost.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use parking_lot::Mutex;

use crate::api::latest::{HostMode, LibvirtHost};
use crate::controllers::services::Services;
use crate::controllers::trigger::{Trigger, Triggers};
use crate::lifecycle::OtherHost;
use crate::model::Link;

#[derive(Default)]
struct Silence {
    since: Option<Instant>,
    /// It has lasted `lostAfterSeconds`.
    has_timed_out: bool,
}

/// The silence of each host, by name. Anyone may read it, and only the host controller times it.
#[derive(Default)]
pub struct Silences(Mutex<HashMap<String, Silence>>);

impl Silences {
    /// A host is Lost by its mode, or by its silence.
    pub fn is_lost(&self, host: &LibvirtHost) -> bool {
        host.spec.mode() == HostMode::Lost
            || self.0.lock().get(&host.name_any()).is_some_and(|silence| silence.has_timed_out)
    }

    /// Describes the hosts that a VM could have been migrated to from the one of this name.
    pub fn hosts_other_than(&self, services: &Services, name: &str) -> impl Iterator<Item = OtherHost> {
        let hosts = services.cache.hosts.all().into_iter();
        hosts.filter(move |host| host.metadata.name.as_deref() != Some(name)).map(|host| {
            let name = host.name_any();
            let link = services.hosts.link(&name);
            let is_expected_back = link.inventory().is_none() && has_ever_answered(&host) && !self.is_lost(&host);
            OtherHost { name, link, is_expected_back }
        })
    }

    /// Says when the host will count as Lost. A refusal is an answer, and Maintenance is an excuse.
    pub(super) fn time(&self, triggers: &Triggers, host: &LibvirtHost, link: &Link, now: Instant) -> Option<Instant> {
        let is_silent = matches!(link, Link::Down { problem, .. } if problem.is_silence);
        let mut silences = self.0.lock();
        let silence = silences.entry(host.name_any()).or_default();
        if is_silent && host.spec.mode() != HostMode::Maintenance {
            silence.since.get_or_insert(now);
        } else {
            silence.since = None;
        }
        let due = match (silence.since, host.spec.lost_after_seconds) {
            (Some(since), Some(seconds)) => Some(since + Duration::from_secs(seconds.into())),
            _ => None,
        };
        let has_timed_out = due.is_some_and(|due| due <= now);
        if silence.has_timed_out != has_timed_out {
            silence.has_timed_out = has_timed_out;
            triggers.send(Trigger::Silence(host.name_any()));
        }
        due.filter(|due| *due > now)
    }

    pub(super) fn forget(&self, host: &str) {
        self.0.lock().remove(host);
    }
}

pub(super) fn has_ever_answered(host: &LibvirtHost) -> bool {
    host.status.as_ref().is_some_and(|status| status.host_uuid.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::Instant;

    use super::*;
    use crate::fleet::tests::fixture::{Fixture, HOST, MOMENT, seconds};
    use crate::hypervisor::HostEvent;
    use crate::model::{LinkProblem, LinkProblemKind};

    /// Cuts the host's connection, and fails each new one.
    async fn cut_off(fixture: &Fixture, kind: LinkProblemKind) {
        fixture.connector.reject(LinkProblem::new(kind, "no"));
        fixture.connector.send(HostEvent::Closed);
        fixture.run_for(MOMENT).await;
    }

    /// Times the silence as a pass of the host controller does, with `lostAfterSeconds: 60`.
    fn is_lost(silences: &Silences, triggers: &Triggers, fixture: &Fixture) -> bool {
        let host = LibvirtHost::new(HOST, serde_json::from_value(json!({"uri": "", "lostAfterSeconds": 60})).unwrap());
        silences.time(triggers, &host, &fixture.fleet.link(HOST), Instant::now().into_std());
        silences.is_lost(&host)
    }

    #[tokio::test(start_paused = true)]
    async fn a_host_that_stops_answering_becomes_lost_and_comes_back() {
        let fixture = Fixture::connected().await;
        let silences = Silences::default();
        let (triggers, mut sent) = Triggers::channel();
        cut_off(&fixture, LinkProblemKind::Unreachable).await;
        for _ in 0..6 {
            assert!(!fixture.is_up());
            assert!(!is_lost(&silences, &triggers, &fixture));
            fixture.run_for(seconds(10)).await;
        }
        assert!(sent.is_empty());
        assert!(is_lost(&silences, &triggers, &fixture));
        assert!(matches!(sent.try_recv(), Ok(Trigger::Silence(host)) if host == HOST));

        fixture.connector.recover();
        fixture.run_until(|| fixture.is_up()).await;
        assert!(!is_lost(&silences, &triggers, &fixture));
        assert!(matches!(sent.try_recv(), Ok(Trigger::Silence(host)) if host == HOST));
    }

    #[tokio::test(start_paused = true)]
    async fn a_host_that_rejects_the_key_never_becomes_lost() {
        let fixture = Fixture::connected().await;
        let silences = Silences::default();
        let (triggers, sent) = Triggers::channel();
        cut_off(&fixture, LinkProblemKind::AuthenticationFailed).await;
        for _ in 0..12 {
            assert!(!fixture.is_up());
            assert!(!is_lost(&silences, &triggers, &fixture));
            fixture.run_for(seconds(10)).await;
        }
        assert!(sent.is_empty());
    }
}
