//! Decides which host each machine goes on, and explains why a machine fits nowhere. It does no I/O.
//!
//! The [`Scheduler`] knows each host by a [`HostSummary`]. It searches them (`choose`), rules out those that will not
//! do (`filter`), and records the room that it grants (`ledger`).

mod amount;
mod catalog;
mod choose;
mod count;
mod dedicated;
mod demand;
mod devices;
mod explain;
mod filter;
mod followed;
mod forecasts;
mod holds;
mod hosts;
mod image;
mod ledger;
mod names;
mod obstacle;
mod peer;
mod publish;
mod reported;
mod request;
mod resources;
mod rights;
mod scheduler;
mod segment;
mod summary;
mod tally;
mod target;
mod usage;
mod view;
mod volume;
pub mod zones;

pub use amount::{Amount, Resource};
pub use catalog::Catalog;
pub use demand::Demand;
pub use explain::SURGE_ADVICE;
pub use followed::followed_binding;
pub use obstacle::{Obstacle, Part};
pub use peer::Peer;
pub use publish::placement_status;
pub use reported::{is_connected, reported_amount};
pub use request::{MachineFacts, Request};
pub use resources::Resources;
pub use scheduler::{Changes, Scheduler};
pub use segment::Segment;
pub use summary::{HostState, HostSummary, LEAST_FREE_SPACE, NetworkState, PoolState};
pub use tally::{Tally, lowest_limit};
pub use target::{MoveRequest, NoTarget, Target, immovable, transport_between};
pub use view::HostView;
pub use volume::{VolumeRequest, VolumeWish};

#[cfg(test)]
mod tests;
