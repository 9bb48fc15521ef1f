//! How a session tells the controllers that there is something new.

use uuid::Uuid;

/// A notice says which part of a host's snapshot changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Link,
    Domain(Uuid),
    /// Nothing in the snapshot changed, but the guest may have new addresses.
    Agent(Uuid),
    PoolsOrNetworks,
    Images,
    Volumes,
    Failures,
}

/// The sink is called with a host's name and a notice. It must not block.
pub type NoticeSink = Box<dyn Fn(&str, Notice) + Send + Sync>;
