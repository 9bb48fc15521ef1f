//! Our kinds, and thin views of Cluster API's.
//!
//! Doc comments on these types become the descriptions that `kubectl explain` prints. Defaults are
//! applied by accessors and never by the schema, so that a GitOps tool sees no drift.
//!
//! Other programs use this module. They write its structs as literals and match on its enums, so a new field or variant
//! breaks them (`test/compatibility.rs`). A type that has to grow gets its new form in [`latest`]. The items
//! that the documentation hides are not offered to them.

// Clippy takes two printer columns of one type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

mod binding;
pub mod capi;
mod cluster;
mod condition;
mod conditioned;
pub mod crd;
mod host;
mod host_status;
mod image;
mod instance_type;
pub mod latest;
mod machine;
mod machine_methods;
mod migration;
mod migration_record;
mod names;
mod network;
mod object;
mod query;
mod quota;
pub mod request;
mod schema;
mod selector;
mod template;
mod tombstone;
mod volume;

pub use binding::*;
pub use cluster::*;
pub use condition::*;
pub use conditioned::Conditioned;
pub use host::*;
pub use host_status::*;
pub use image::*;
pub use instance_type::*;
pub use machine::*;
pub use migration::*;
#[doc(hidden)]
pub use migration_record::*;
pub use names::{DEFAULT, FINALIZER, GROUP, LEASE_NAME, PROVIDER_NAMESPACE};
pub use network::*;
pub use object::Object;
pub use query::*;
pub use quota::*;
pub use selector::*;
pub use template::*;
pub use tombstone::*;
pub use volume::*;
