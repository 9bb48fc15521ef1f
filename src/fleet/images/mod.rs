//! Image copies on one host.
//!
//! `copies` decides which to make and which to remove. A `transfer` reads an image through `fetch`, and writes it
//! through `store`.

mod body;
mod cleanup;
pub(super) mod copies;
mod digest;
pub(super) mod download;
mod fetch;
mod format;
mod http;
mod layers;
mod limits;
mod lock;
mod registry;
mod store;
mod transfer;
mod unpack;
mod writer;
