//! Today's form of the types that have grown since v0.1.0.
//!
//! The types of the same names in [`super`] keep their first form, since programs write them as literals and match on
//! all of their variants. Those here may grow again.

mod cluster;
mod finding;
mod host;
mod host_status;
mod image;
mod instance_type;

pub use cluster::*;
pub use finding::Finding;
pub use host::*;
pub use host_status::*;
pub use image::*;
pub use instance_type::*;
