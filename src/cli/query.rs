//! Asks the manager, for someone who may not read the hosts.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::management::{Management, request};
use crate::api::latest::LibvirtHost;
use crate::api::{LibvirtQuery, LibvirtQuerySpec};

const PATIENCE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("the manager has not answered in {} s, so it may not be running", PATIENCE.as_secs())]
pub(super) struct Unanswered;

/// A LibvirtQuery in the caller's namespace.
pub(super) struct Query {
    api: Api<LibvirtQuery>,
    object: LibvirtQuery,
}

impl Query {
    pub(super) async fn ask(management: &Management, spec: LibvirtQuerySpec) -> Result<Self> {
        let api = Api::namespaced(management.client.clone(), &management.namespace);
        let mut object = LibvirtQuery::new("", spec);
        object.metadata.name = None;
        object.metadata.generate_name = Some("query-".to_owned());
        let what = format!("asking the manager in the namespace {} (-n names another)", management.namespace);
        let object = request(&what, api.create(&PostParams::default(), &object)).await?;
        Ok(Self { api, object })
    }

    pub(super) async fn ask_again(&mut self) -> Result<()> {
        let patch = Patch::Merge(json!({"spec": {"round": self.object.spec.round.unwrap_or(0) + 1}}));
        let name = self.object.name_any();
        self.object = request("asking the manager", self.api.patch(&name, &PatchParams::default(), &patch)).await?;
        Ok(())
    }

    pub(super) async fn answer(&self) -> Result<String> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            tokio::time::sleep(LOOK_EVERY).await;
            let query = request("reading the manager's answer", self.api.get(&self.object.name_any())).await?;
            let Some(status) = query.status.filter(|status| status.observed_generation == query.metadata.generation)
            else {
                continue;
            };
            match status.error {
                Some(error) => bail!(error),
                None => return Ok(status.answer.unwrap_or_default()),
            }
        }
        Err(Unanswered.into())
    }

    /// If this fails, the manager deletes the query later.
    pub(super) async fn close(self) {
        let _ = request("", self.api.delete(&self.object.name_any(), &DeleteParams::default())).await;
    }
}

/// Returns the hosts as the caller's namespace may see them.
pub(super) async fn hosts(management: &Management) -> Result<Vec<LibvirtHost>> {
    let query = Query::ask(management, LibvirtQuerySpec::of_hosts()).await?;
    let answer = query.answer().await;
    query.close().await;
    Ok(serde_json::from_str(&answer?)?)
}
