//! Kubernetes Events, and the same words in the log. They are sent aside, and dropped rather than waited for.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::api::request::with_deadline;
use crate::api::{Condition, ConditionExt, MigrationPhase, Object, PAUSED, Reason, volume_reason};
use crate::fleet::Permit;
use crate::model::shorten;

const BACKLOG: usize = 512;
/// A step's Event would otherwise compete with the write that follows the step.
const GIVE_WAY_FOR: Duration = Duration::from_millis(100);
/// This is the API server's limit, in bytes.
const LONGEST_MESSAGE: usize = 1024;
const COMPONENT: &str = "capi-libvirt";

/// What an Event says.
pub struct Note {
    is_warning: bool,
    reason: String,
    message: String,
}

impl Note {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { is_warning: false, reason: reason.into(), message: message.into() }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }

    /// Gives a note for each condition whose reason is new.
    pub fn of_transitions(old: &[Condition], new: &[Condition]) -> Vec<Self> {
        let is_news = |condition: &&Condition| match old.iter().find(|before| before.type_ == condition.type_) {
            Some(before) => before.reason != condition.reason,
            None => condition.type_ != PAUSED || condition.status == "True",
        };
        new.iter().filter(is_news).map(Self::of_condition).collect()
    }

    fn of_condition(condition: &Condition) -> Self {
        let message = match condition.message_without_reason() {
            "" => format!("{} is {}", condition.type_, condition.status),
            message => message.to_owned(),
        };
        let is_warning = Reason::named(&condition.reason).is_some_and(Reason::is_fault)
            || volume_reason::FAULTS.contains(&condition.reason.as_str())
            || condition.reason == MigrationPhase::Failed.as_str();
        Self { is_warning, reason: condition.reason.clone(), message }
    }
}

struct Queued {
    due: Instant,
    event: Box<Event>,
}

/// Takes the Events that controllers tell.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Queued>);

/// The Events that have yet to be sent.
pub struct Backlog(mpsc::Receiver<Queued>);

impl Events {
    pub fn channel() -> (Self, Backlog) {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        (Self(sender), Backlog(receiver))
    }

    pub fn tell<K: Resource<DynamicType = ()>>(&self, object: &K, note: Note) {
        let kind = K::kind(&());
        let Note { reason, message, .. } = &note;
        if note.is_warning {
            tracing::warn!(%kind, object = %object.key(), reason, "{message}");
        } else {
            tracing::info!(%kind, object = %object.key(), reason, "{message}");
        }
        if let Ok(place) = self.0.try_reserve() {
            place.send(Queued { due: Instant::now() + GIVE_WAY_FOR, event: Box::new(event_of(object, note)) });
        }
    }
}

fn event_of<K: Resource<DynamicType = ()>>(object: &K, note: Note) -> Event {
    let Note { is_warning, reason, mut message } = note;
    message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
    let now = Timestamp::now();
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{}.{:x}", shorten(&object.key().name, 200), now.as_nanosecond())),
            // Kubernetes keeps the Events of cluster-scoped objects there.
            namespace: object.meta().namespace.clone().or(Some("default".into())),
            ..ObjectMeta::default()
        },
        involved_object: object.object_ref(&()),
        type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(reason),
        message: Some(message),
        source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
        count: Some(1),
        first_timestamp: Some(Time(now)),
        last_timestamp: Some(Time(now)),
        ..Event::default()
    }
}

impl Backlog {
    pub async fn send(mut self, client: Client, is_leader: Permit) {
        while let Some(Queued { due, event }) = self.0.recv().await {
            sleep_until(due).await;
            let events = Api::<Event>::namespaced(client.clone(), &event.key().namespace);
            // A namespace that is being deleted refuses them.
            if is_leader()
                && let Err(error) = with_deadline(events.create(&PostParams::default(), &event)).await
            {
                tracing::debug!("dropped an Event: {error:#}");
            }
        }
    }
}
