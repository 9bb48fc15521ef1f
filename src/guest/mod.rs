//! What a guest reads at boot, and what it says. No I/O.

mod console;
mod ignition;
mod network;
pub mod redact;
mod seed;
mod signs;

use std::io;

pub use console::ConsoleReader;
pub use network::{GuestInterface, GuestRoute, StaticAddress};
pub use seed::MetaData;

use crate::model::{Payload, Sensitive};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootstrapFormat {
    /// Anything that is read from a NoCloud seed, Talos's configuration included.
    CloudConfig,
    Ignition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BootstrapData {
    pub format: BootstrapFormat,
    pub value: Sensitive,
}

/// Errors never quote the bootstrap data.
pub fn payload(bootstrap: &BootstrapData, meta_data: &MetaData, interfaces: &[GuestInterface]) -> io::Result<Payload> {
    let (user_data, ignition) = match bootstrap.format {
        BootstrapFormat::CloudConfig => (&bootstrap.value.0[..], None),
        BootstrapFormat::Ignition => {
            (&[][..], Some(ignition::config(&bootstrap.value, &meta_data.hostname, interfaces)?))
        }
    };
    Ok(Payload { seed: seed::build(user_data, meta_data, &network::cloud_init(interfaces))?, ignition })
}

/// The offset in `seed` of its user-data, and as many harmless bytes to put there.
pub fn scrub_seed(seed: &[u8]) -> Option<(u64, Vec<u8>)> {
    let extent = seed::user_data_extent(seed)?;
    Some((extent.start as u64, padded(b"#cloud-config\n{}", extent.len())))
}

/// Ignition reads its configuration only at the first boot, but QEMU wants the file at every start.
pub fn scrub_ignition(length: usize) -> Vec<u8> {
    padded(b"{}", length)
}

fn padded(text: &[u8], length: usize) -> Vec<u8> {
    let mut bytes = if text.len() <= length { text.to_vec() } else { Vec::new() };
    bytes.resize(length, b'\n');
    bytes
}
