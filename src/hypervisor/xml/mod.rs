//! libvirt's XML: what we write, and the parts that we read.

pub(super) mod definition;
mod domain;
mod element;
pub(super) mod metadata;
pub(super) mod read;
mod resize;
mod storage;

pub use domain::domain;
pub(super) use resize::resized;
pub(super) use storage::pool;
pub use storage::volume;
