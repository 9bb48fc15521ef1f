//! libvirt's XML: what we write, and the parts that we read.

pub(super) mod cpu;
pub(super) mod definition;
pub(super) mod departure;
mod domain;
mod element;
pub(super) mod metadata;
mod nodes;
pub(super) mod read;
mod relocate;
mod resize;
pub(super) mod scsi;
mod storage;
mod tuning;

pub use domain::domain;
pub(super) use domain::{domain_type, platform};
pub(super) use relocate::{Start, relocated};
pub(super) use resize::resized;
pub(super) use storage::pool;
pub use storage::volume;
