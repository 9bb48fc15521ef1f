//! One pass over a LibvirtQuery, and what wakes it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::{console, hosts};
use crate::api::{LibvirtQuery, LibvirtQueryStatus, Object, QueryTopic};
use crate::cache::Change;
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::fleet::Fleet;
use crate::fleet::console::ConsoleTail;
use crate::model::Key;

/// A command deletes its query, unless it is killed first.
const KEPT_FOR: Duration = Duration::from_secs(120);
/// A namespace reads one console at a time, so that it cannot keep a host busy. Its other queries ask again after this.
const WAIT_FOR_TURN: Duration = Duration::from_millis(250);

/// Reconciles LibvirtQueries.
pub(crate) struct QueryController {
    services: Arc<Services>,
    fleet: Arc<Fleet>,
    memory: Arc<Mutex<HashMap<Key, Conversation>>>,
}

/// What is remembered of one query.
struct Conversation {
    uid: Option<String>,
    generation: Option<i64>,
    asked_at: Instant,
    is_reading: bool,
    /// The LibvirtMachine whose console was read last, and how far.
    tail: Option<(String, ConsoleTail)>,
}

impl Controller for QueryController {
    const NAME: &'static str = "query";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        if let Trigger::Object(Change::LibvirtQuery(delta)) = trigger {
            wakeups.now([delta.key()]);
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let services = &self.services;
        let Some(query) = services.cache.queries.get(&key) else {
            self.memory.lock().remove(&key);
            return Ok(None);
        };
        let now = services.now();
        let expiry = self.asked_at(&query, now) + KEPT_FOR;
        if expiry <= now {
            services.api.delete(&*query).await?;
            return Ok(None);
        }
        if query.status.as_ref().is_some_and(|status| status.observed_generation == query.metadata.generation) {
            return Ok(Some(expiry));
        }
        match query.spec.topic {
            QueryTopic::Hosts => {
                reply(services, &query, hosts::answer(&services.cache, &key.namespace)).await?;
                Ok(Some(expiry))
            }
            QueryTopic::Console => {
                self.read_console(query);
                Ok(Some(now + WAIT_FOR_TURN))
            }
        }
    }
}

impl QueryController {
    pub(crate) fn new(services: Arc<Services>, fleet: Arc<Fleet>) -> Self {
        Self { services, fleet, memory: Arc::default() }
    }

    /// Returns when this process first saw the query as it is now.
    fn asked_at(&self, query: &LibvirtQuery, now: Instant) -> Instant {
        let metadata = &query.metadata;
        let fresh = || Conversation {
            uid: metadata.uid.clone(),
            generation: metadata.generation,
            asked_at: now,
            is_reading: false,
            tail: None,
        };
        let mut memory = self.memory.lock();
        let conversation = memory.entry(query.key()).or_insert_with(fresh);
        if conversation.uid != metadata.uid {
            *conversation = fresh();
        } else if conversation.generation != metadata.generation {
            conversation.generation = metadata.generation;
            conversation.asked_at = now;
        }
        conversation.asked_at
    }

    /// Has the console read and the reply written in the background, unless the namespace is reading one already.
    fn read_console(&self, query: Arc<LibvirtQuery>) {
        let key = query.key();
        let name = query.spec.machine.clone().unwrap_or_default();
        let mut memory = self.memory.lock();
        if memory.iter().any(|(other, each)| other.namespace == key.namespace && each.is_reading) {
            return;
        }
        let Some(conversation) = memory.get_mut(&key) else { return };
        conversation.is_reading = true;
        let tail = conversation.tail.clone().filter(|(machine, _)| *machine == name).map(|(_, tail)| tail);

        let (services, fleet, memory) = (self.services.clone(), self.fleet.clone(), self.memory.clone());
        tokio::spawn(async move {
            let (answer, tail) = match console::read(&services.cache, &fleet, &key.sibling(&name), tail).await {
                Ok((text, tail)) => (Ok(text), Some((name, tail))),
                Err(error) => (Err(error), None),
            };
            let written = reply(&services, &query, answer).await;
            if let Some(conversation) = memory.lock().get_mut(&key).filter(|each| each.uid == query.metadata.uid) {
                conversation.is_reading = false;
                // What was not delivered is read again.
                if written.is_ok() {
                    conversation.tail = tail;
                }
            }
        });
    }
}

async fn reply(services: &Services, query: &LibvirtQuery, answer: Result<String>) -> Result<()> {
    let mut status = LibvirtQueryStatus { observed_generation: query.metadata.generation, ..Default::default() };
    match answer {
        Ok(answer) => status.answer = Some(answer),
        Err(error) => status.error = Some(error.to_string()),
    }
    services.api.write_status(query, &query.status, status).await
}
