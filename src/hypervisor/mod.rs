//! What the provider asks of a host, and libvirt's way of doing it.
//!
//! Every call blocks, and one that fails may still take effect later.

mod credentials;
mod endpoint;
mod error;
mod event;
#[cfg(feature = "testing")]
pub mod fake;
mod forward;
mod libvirt;
mod measured;
mod migration;
mod not_connected;
mod pool_watch;
mod traits;
mod types;
pub mod xml;

pub use credentials::Credentials;
pub use endpoint::Endpoint;
pub use error::{HostError, HostResult};
pub use event::{EventSink, HostEvent};
pub use libvirt::{Libvirt, exit_at_once};
pub use measured::{Measured, Recorder};
pub use migration::{Channel, DepartingDisk, Departure, LiveMigration, Outgoing, Relocation};
pub use not_connected::NotConnected;
pub use pool_watch::{PoolWatch, StoppedPools};
pub use traits::{Connector, Hypervisor};
pub use types::{AddressSource, Detail, DomainCommand, Extent, Holes, Scope, SeenAddress, Volume, VolumeSpec};
