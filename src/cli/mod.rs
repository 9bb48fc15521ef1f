//! The operator's commands.

pub mod manifests;
