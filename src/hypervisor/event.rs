//! What a host reports without being asked.

use std::sync::Arc;

use uuid::Uuid;

/// An event says only where to look. The facts are then read afresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostEvent {
    /// The domain's state, definition or metadata changed.
    Domain(Uuid),
    Started(Uuid),
    MigratedAway(Uuid),
    /// A guest agent came or went, so the guest's addresses may have changed.
    Agent(Uuid),
    /// A pool or a network changed, or a pool was refreshed.
    PoolsOrNetworks,
    /// The connection ended, and no more events will come.
    Closed,
}

/// A sink receives a host's events. It may be called from any thread.
pub type EventSink = Arc<dyn Fn(HostEvent) + Send + Sync>;
