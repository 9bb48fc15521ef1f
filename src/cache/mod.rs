//! Watches and indexes: one trimmed store for each kind.

mod delta;
mod kinds;
mod store;
mod stores;
mod watch;

pub use delta::Delta;
pub use kinds::{Cached, IndexKey};
#[cfg(feature = "testing")]
pub use store::Store;
pub use stores::{Cache, Change, Holds};
pub use watch::fill;
