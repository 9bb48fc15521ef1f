//! A controller for each kind, and the scheduler task. No pass waits on a host.
//!
//! Each controller owns its memory, and says in its `watch` which triggers wake which of its objects. It reaches the
//! API server, the hosts and the clock only through [`Services`], so the simulation can run it unchanged.

mod api_server;
mod claims;
mod cloud;
mod cluster;
mod controller;
mod credentials;
mod drain;
mod events;
mod host;
mod hosts;
mod image;
mod image_source;
mod instance_type;
mod machine;
mod metrics;
mod migration;
mod nodes;
mod owners;
mod published;
mod query;
mod queue;
mod quota;
mod run;
mod scheduler;
mod services;
mod state_metrics;
mod template;
mod tombstone;
mod trigger;
mod volume;
mod writer;

#[cfg(test)]
pub(crate) use host::derive_host_status;
pub use metrics::Metrics;
#[cfg(test)]
pub(crate) use query::as_seen_by;
pub use run::run;
pub use services::Settings;

/// The parts that the simulation puts together.
#[cfg(feature = "testing")]
pub mod parts {
    pub use super::api_server::{ApiServer, Verb, Write};
    pub use super::controller::{Controller, Reconciled, Wakeups};
    pub use super::events::Events;
    pub use super::host::Silences;
    pub use super::hosts::{HostSession, HostWork, Hosts, JobLabel};
    pub use super::machine::{MachineController, MachineMemory};
    pub use super::migration::{
        EvacuationController, FollowingController, MigrationController, MigrationJob, MigrationMemory, MigrationTask,
        Party,
    };
    pub use super::scheduler::{SchedulerHandle, SchedulerTask};
    pub use super::services::Services;
    pub use super::tombstone::TombstoneController;
    pub use super::trigger::{Trigger, Triggers};
    pub use super::volume::{VolumeController, VolumeJob, VolumeTask};
    pub use super::writer::Writer;
}
