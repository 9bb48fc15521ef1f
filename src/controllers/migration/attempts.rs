//! The migrations that the manager makes for one purpose: one at a time for a machine, and ever more seldom if they fail.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;

use crate::api::latest::LibvirtMachine;
use crate::api::request::pruned;
use crate::api::{LibvirtMigration, LibvirtMigrationSpec, MADE_FOR_LABEL, MigrationMethod, Object};
use crate::controllers::services::Services;
use crate::model::{Key, backoff, digest, shorten};

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);

pub(super) struct Attempts {
    purpose: &'static str,
    /// When each migration was first seen to have ended, by its name.
    ended_at: Mutex<HashMap<String, Instant>>,
}

impl Attempts {
    pub(super) fn new(purpose: &'static str) -> Self {
        Self { purpose, ended_at: Mutex::default() }
    }

    /// Makes the machine's next migration, or says when that is due. A new `occasion` begins without a back-off.
    ///
    /// The name follows from the arguments, so a creation that is repeated makes no second one.
    pub(super) async fn make(
        &self,
        services: &Services,
        machine: &LibvirtMachine,
        occasion: &str,
    ) -> Result<Option<Instant>> {
        let key = machine.key();
        let name_of = |attempt: usize| {
            let id = format!("{} {:?} {occasion} {attempt}", self.purpose, machine.uid());
            format!("{}-{}", shorten(&key.name, 50), digest(&id, 10))
        };
        let mut attempt = 0;
        while let Some(earlier) = services.cache.migrations.get(&Key::global(name_of(attempt))) {
            if !earlier.record().stage.is_decided() {
                return Ok(None);
            }
            attempt += 1;
        }
        if attempt > 0 {
            let now = services.now();
            let ended_at = *self.ended_at.lock().entry(name_of(attempt - 1)).or_insert(now);
            let due = ended_at + backoff(FIRST_RETRY, LONGEST_RETRY, attempt);
            if due > now {
                return Ok(Some(due));
            }
        }
        let spec = pruned(LibvirtMigrationSpec::new(key.clone(), None, MigrationMethod::Live));
        let metadata = json!({"name": name_of(attempt), "labels": {MADE_FOR_LABEL: self.purpose}});
        services.api.create::<LibvirtMigration>(None, json!({"metadata": metadata, "spec": spec})).await?;
        Ok(None)
    }

    pub(super) fn forget(&self, migration: &str) {
        self.ended_at.lock().remove(migration);
    }
}
