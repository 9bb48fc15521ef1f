//! Kubernetes Events, and the same words in the log. They are sent aside, and dropped rather than waited for.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Resource};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::{Context, with_deadline};
use crate::api::{Condition, Object, PAUSED, Reason};
use crate::model::shorten;

const BACKLOG: usize = 512;
/// A step's Event would otherwise compete with the write that follows the step.
const GIVE_WAY_FOR: Duration = Duration::from_millis(100);
/// The API server's limit, in bytes.
const LONGEST_MESSAGE: usize = 1024;
const COMPONENT: &str = "capi-libvirt";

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

    /// One for each condition whose reason is new.
    pub fn of_transitions<'a>(old: &'a [Condition], new: &'a [Condition]) -> impl Iterator<Item = Self> + 'a {
        new.iter().filter_map(|condition| {
            let before = old.iter().find(|each| each.type_ == condition.type_);
            let is_news = before.map_or(condition.type_ != PAUSED || condition.status == "True", |before| {
                before.reason != condition.reason
            });
            let message =
                condition.message.strip_prefix(&format!("{}: ", condition.reason)).unwrap_or(&condition.message);
            is_news.then(|| Self {
                is_warning: Reason::named(&condition.reason).is_some_and(Reason::is_fault),
                reason: condition.reason.clone(),
                message: if message.is_empty() {
                    format!("{} is {}", condition.type_, condition.status)
                } else {
                    message.to_owned()
                },
            })
        })
    }
}

/// With when it is due.
type Queued = (Instant, Box<Event>);

pub struct Events {
    sender: mpsc::Sender<Queued>,
    receiver: Mutex<Option<mpsc::Receiver<Queued>>>,
}

impl Default for Events {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Self { sender, receiver: Mutex::new(Some(receiver)) }
    }
}

impl Events {
    pub fn tell<K: Resource<DynamicType = ()>>(&self, object: &K, Note { is_warning, reason, mut message }: Note) {
        let (kind, key, now) = (K::kind(&()), object.key(), Some(Time(Timestamp::now())));
        if is_warning {
            tracing::warn!(%kind, object = %key, reason, "{message}");
        } else {
            tracing::info!(%kind, object = %key, reason, "{message}");
        }
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        // Kubernetes keeps the Events of cluster-scoped objects there.
        let namespace = object.meta().namespace.clone().or(Some("default".into()));
        let event = Box::new(Event {
            metadata: ObjectMeta {
                name: Some(format!("{}.{:x}", shorten(&key.name, 200), Timestamp::now().as_nanosecond())),
                namespace,
                ..ObjectMeta::default()
            },
            involved_object: object.object_ref(&()),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason),
            message: Some(message),
            source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        });
        let _ = self.sender.try_send((Instant::now() + GIVE_WAY_FOR, event));
    }
}

pub async fn send(context: Arc<Context>) {
    let Some(mut backlog) = context.events.receiver.lock().take() else { return };
    while let Some((due, event)) = backlog.recv().await {
        sleep_until(due).await;
        let events = Api::<Event>::namespaced(context.client.clone(), &event.key().namespace);
        // A namespace that is being deleted refuses them.
        if (context.is_leader)()
            && let Err(error) = with_deadline(events.create(&PostParams::default(), &event)).await
        {
            tracing::debug!("dropped an Event: {error:#}");
        }
    }
}
