//! LibvirtQuery: answers a tenant's command with what the tenant may know, and no more.

mod console;
mod controller;
mod hosts;

pub(super) use controller::QueryController;
#[cfg(test)]
pub(crate) use hosts::as_seen_by;
