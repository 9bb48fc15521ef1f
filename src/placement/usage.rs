//! What is taken of a host.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::peer::Peer;
use super::resources::Resources;
use super::tally::Tally;
use crate::model::Dedication;

/// The sum of every holding on a host, and of every other domain there that runs or is set to autostart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub machines: usize,
    pub taken: Resources,
    pub(super) has_domain_of_unknown_size: bool,
    pub(super) peers: Vec<Peer>,
    /// What each VM has to itself. Its vCPUs and its memory are in `taken` too.
    pub(super) dedications: Vec<(Uuid, Dedication)>,
    /// What the domains of each namespace take beyond their bindings, or without any.
    pub(super) unbound: BTreeMap<String, Tally>,
}

impl Usage {
    pub(super) fn dedications(&self) -> impl Iterator<Item = &Dedication> {
        self.dedications.iter().map(|(_, dedication)| dedication)
    }

    pub fn dedication_of(&self, vm: Uuid) -> Option<&Dedication> {
        self.dedications.iter().find(|(uuid, _)| *uuid == vm).map(|(_, dedication)| dedication)
    }
}
