//! Units, identities and what is known of a host. Uses nothing else of this crate.

mod address;
mod backoff;
mod boot;
mod domain;
mod identity;
mod image;
mod inventory;
mod log;
mod quantity;
mod stop;

pub use address::*;
pub use backoff::*;
pub use boot::*;
pub use domain::*;
pub use identity::*;
pub use image::*;
pub use inventory::*;
pub use log::*;
pub use quantity::*;
pub use stop::*;
