//! Image copies on one host.
//!
//! `copies` decides which to make and which to remove. A `transfer` reads an image from a server through `fetch`
//! or from another host through `holders`, and writes it through `store`. Hosts that download the same file do so in one
//! `gathering`. `import` and `pin` serve the commands.

mod body;
mod cleanup;
pub(super) mod copies;
mod digest;
pub(super) mod download;
mod fetch;
mod format;
pub(super) mod gathering;
mod holders;
mod http;
pub(crate) mod import;
mod layers;
mod limits;
mod lock;
pub(super) mod metered;
pub(crate) mod pin;
mod registry;
mod store;
pub(super) mod supply;
mod transfer;
mod unpack;
mod volume_reader;
mod writer;
