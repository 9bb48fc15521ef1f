//! Today's form of the types that have grown since v0.1.0.
//!
//! The types of the same names in [`super`] keep their first form, since programs write them as literals and match on
//! all of their variants. Those here may grow again.

/// Has a type dereference to its field `first`, which is the type of the same name in its first form.
macro_rules! dereferences_to_first {
    ($name:ident) => {
        impl std::ops::Deref for $name {
            type Target = crate::api::$name;

            fn deref(&self) -> &Self::Target {
                &self.first
            }
        }

        impl std::ops::DerefMut for $name {
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.first
            }
        }
    };
}

mod cluster;
mod finding;
mod host;
mod host_status;
mod image;
mod instance_type;
mod machine;

pub use cluster::*;
pub use finding::Finding;
pub use host::*;
pub use host_status::*;
pub use image::*;
pub use instance_type::*;
pub use machine::*;
