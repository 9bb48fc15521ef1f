//! Units, identities and what is known of a host. It uses no other layer.

mod address;
mod backoff;
mod boot;
mod cpu;
mod domain;
mod former_names;
mod identity;
mod image;
mod inventory;
mod log;
mod numa;
mod quantity;
mod shape;
mod spelling;
mod stop;
mod storage;
mod tuning;
mod volume;

pub use address::*;
pub use backoff::*;
pub use boot::*;
pub use cpu::*;
pub use domain::*;
pub use former_names::*;
pub use identity::*;
pub use image::*;
pub use inventory::*;
pub use log::*;
pub use numa::*;
pub use quantity::*;
pub use shape::*;
pub use spelling::*;
pub use stop::*;
pub use storage::*;
pub use tuning::*;
pub use volume::*;
