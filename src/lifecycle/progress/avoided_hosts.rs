//! The hosts that have lately failed to build a machine.

use std::time::{Duration, Instant};

const AVOID_FOR: Duration = Duration::from_secs(600);

/// The hosts to avoid, each with the time from which it was avoided. The latest is last.
#[derive(Clone, Debug, Default)]
pub struct AvoidedHosts(Vec<(String, Instant)>);

impl AvoidedHosts {
    pub fn add(&mut self, host: &str, now: Instant) {
        self.0.retain(|(name, since)| name != host && now < *since + AVOID_FOR);
        self.0.push((host.to_owned(), now));
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Gives `None` unless `host` is the last that was added.
    pub fn avoids_until(&self, host: &str) -> Option<Instant> {
        match self.0.last() {
            Some((name, since)) if name == host => Some(*since + AVOID_FOR),
            _ => None,
        }
    }
}
