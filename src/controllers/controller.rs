//! What every controller is made of.

use std::time::Instant;

use super::trigger::Trigger;
use crate::model::Key;

/// A pass that succeeds says when to look again if no trigger comes first.
pub type Reconciled = anyhow::Result<Option<Instant>>;

/// Keeps the objects of one kind as they should be.
pub trait Controller: Send + Sync + 'static {
    /// Logs and metrics call it this.
    const NAME: &'static str;

    /// Says which of its objects `trigger` concerns. It must not block.
    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups);

    /// Makes one pass over an object. It reads the facts afresh, and never runs twice at once for one key.
    fn reconcile(&self, key: Key) -> impl Future<Output = Reconciled> + Send;
}

/// How soon an object is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Now,
    /// It waits a moment, in case the trigger is the first of a burst.
    Soon,
    /// Its status sums up other objects. The more such objects wait, the longer each does.
    Summary,
}

/// The objects that one trigger wakes.
#[derive(Debug, Default)]
pub struct Wakeups(pub Vec<(Key, Urgency)>);

impl Wakeups {
    pub fn now(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.add(keys, Urgency::Now);
    }

    pub fn soon(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.add(keys, Urgency::Soon);
    }

    pub fn summary(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.add(keys, Urgency::Summary);
    }

    fn add(&mut self, keys: impl IntoIterator<Item = Key>, urgency: Urgency) {
        self.0.extend(keys.into_iter().map(|key| (key, urgency)));
    }
}
