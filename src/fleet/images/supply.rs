//! Where a host's copy of an image comes from.

use super::download::Download;

/// A supply is a server, or the other hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Supply {
    Server(Download),
    Hosts(Original),
}

/// An original is a volume that some host has, and that the others get copies of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Original {
    pub name: String,
    pub digest: String,
}
