//! Requests to a workload cluster, whose server is the tenant's.

use std::fmt::Debug;

use anyhow::{Result, bail, ensure};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::request::{FIELD_MANAGER, with_deadline};
use crate::controllers::services::Services;

const PER_PAGE: u32 = 250;
const MOST_PAGES: usize = 40;
const LONGEST_QUOTE: usize = 120;

pub(super) struct Workload<'a> {
    pub services: &'a Services,
    pub client: Client,
}

impl Workload<'_> {
    pub(super) fn ensure_leader(&self) -> Result<()> {
        ensure!((self.services.is_leader)(), "this manager no longer leads");
        Ok(())
    }

    /// Gives what `keep` makes of every object. It fails rather than give a part, which would look like a deletion.
    pub(super) async fn list<K, T>(&self, params: ListParams, mut keep: impl FnMut(K) -> Option<T>) -> Result<Vec<T>>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let mut next = params.limit(PER_PAGE);
        let mut kept = Vec::new();
        for _ in 0..MOST_PAGES {
            let page = with_deadline(Api::<K>::all(self.client.clone()).list(&next)).await?;
            kept.extend(page.items.into_iter().take(PER_PAGE as usize).filter_map(&mut keep));
            next.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if next.continue_token.is_none() {
                return Ok(kept);
            }
        }
        bail!("it has more than {} {}", PER_PAGE as usize * MOST_PAGES, K::plural(&()))
    }

    /// Applies a merge patch to an object, or to one of its subresources.
    pub(super) async fn patch<K>(&self, api: &Api<K>, name: &str, subresource: Option<&str>, patch: Value) -> Result<()>
    where
        K: Resource + Clone + Debug + DeserializeOwned,
    {
        self.ensure_leader()?;
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let patch = Patch::Merge(patch);
        match subresource {
            Some(subresource) => with_deadline(api.patch_subresource(subresource, name, &params, &patch)).await?,
            None => with_deadline(api.patch(name, &params, &patch)).await?,
        };
        Ok(())
    }
}

/// Makes the tenant's text fit for a message.
pub(super) fn quote(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(LONGEST_QUOTE).collect()
}
