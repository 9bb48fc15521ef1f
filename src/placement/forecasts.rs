//! Guesses the host of a machine that waits for its bootstrap data, so that its image is on its way there meanwhile.
//!
//! A guess holds no room. One that turns out wrong has cost a download.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use uuid::Uuid;

use super::catalog::Catalog;
use super::choose::{Choice, Search};
use super::demand::Demand;
use super::hosts::Hosts;
use super::request::MachineFacts;
use super::summary::PoolState;
use super::view::HostView;
use crate::model::Key;

#[derive(Default)]
pub(super) struct Forecasts {
    wanted: BTreeMap<Key, Arc<Demand>>,
    /// A machine that would fit nowhere has `None`, and is not looked at again.
    made: HashMap<Key, Option<Forecast>>,
}

struct Forecast {
    host: String,
    image: String,
}

impl Forecasts {
    /// Takes note of a machine. Returns the host on which it is no longer expected, if there is one.
    ///
    /// A guess stands until the machine has its binding, so that the download is not given up in between.
    pub(super) fn set(
        &mut self,
        key: &Key,
        facts: Option<&MachineFacts>,
        views: &mut BTreeMap<String, HostView>,
    ) -> Option<String> {
        self.wanted.remove(key);
        if let Some(facts) = facts.filter(|facts| facts.binding.is_none() && !facts.is_settled) {
            if let Some(demand) = facts.forecast.as_ref().filter(|_| !self.made.contains_key(key)) {
                self.wanted.insert(key.clone(), demand.clone());
            }
            return None;
        }
        let Forecast { host, image } = self.made.remove(key)??;
        let expected = &mut views.get_mut(&host)?.expected;
        *expected.get_mut(&image)? -= 1;
        expected.retain(|_, count| *count > 0);
        Some(host)
    }

    /// Makes the guesses that can be made now, and returns their hosts.
    pub(super) fn make(&mut self, catalog: &Catalog, hosts: &mut Hosts) -> Vec<String> {
        let mut changed = Vec::new();
        for (key, demand) in std::mem::take(&mut self.wanted) {
            let image = &demand.spec.image;
            if hosts.views.values().any(|view| is_looking_for(view, catalog, image)) {
                self.wanted.insert(key, demand);
                continue;
            }
            // The machines of a group will spread out, so each guess is of another host while there is one.
            let guessed = hosts.views.values().filter(|view| view.expected.contains_key(image));
            let avoided: Vec<_> = guessed.map(|view| view.name().to_owned()).collect();
            let tally = hosts.tally(&key.namespace);
            let search = Search {
                catalog,
                hosts: &hosts.views,
                demand: &demand,
                tally,
                existing: None,
                avoided: &avoided,
                new_uuid: Uuid::nil,
            };
            match search.run() {
                Choice::Bind(binding) => {
                    if let Some(view) = hosts.views.get_mut(&binding.host) {
                        *view.expected.entry(image.clone()).or_default() += 1;
                    }
                    changed.push(binding.host.clone());
                    self.made.insert(key, Some(Forecast { host: binding.host.clone(), image: image.clone() }));
                }
                Choice::Refuse(_) => drop(self.made.insert(key, None)),
                Choice::Undecided => drop(self.wanted.insert(key, demand)),
            }
        }
        changed
    }
}

/// A host is passed over until it has looked for a new image, and all guesses would then be of the quickest one.
fn is_looking_for(view: &HostView, catalog: &Catalog, image: &str) -> bool {
    let (Some(summary), Some(image)) = (view.summary(), catalog.images.get(image)) else { return false };
    let Ok(volume) = image.spec.volume_on(&view.host.spec, &catalog.management_cluster) else { return false };
    *summary.pool_state(&volume.pool) == PoolState::Usable && !summary.images.contains_key(&volume)
}
