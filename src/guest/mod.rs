//! What a guest reads at boot, and what it says. No I/O.

mod console;
mod ignition;
mod network;
mod payload;
pub mod redact;
mod scrub;
mod seed;
mod signs;

pub use console::ConsoleReader;
pub use network::{GuestInterface, GuestRoute, StaticAddress};
pub use payload::{BootstrapData, BootstrapFormat, payload, payload_with_files};
pub use scrub::{scrub_ignition, scrub_seed};
pub use seed::MetaData;
