//! Turns a machine's bootstrap data into the files that its guest reads at the first boot.

use std::io;

use super::network::{self, GuestInterface};
use super::seed::MetaData;
use super::{ignition, seed};
use crate::model::{Payload, Sensitive};

/// The format decides how bootstrap data reaches the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootstrapFormat {
    /// This stands for anything that is read from a NoCloud seed, Talos's configuration included.
    CloudConfig,
    Ignition,
}

/// The content of a machine's bootstrap Secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BootstrapData {
    pub format: BootstrapFormat,
    pub value: Sensitive,
}

/// Builds the seed, and the Ignition configuration if the format needs one. Errors never quote the bootstrap data.
pub fn payload(bootstrap: &BootstrapData, meta_data: &MetaData, interfaces: &[GuestInterface]) -> io::Result<Payload> {
    let network_config = network::cloud_init(interfaces);
    match bootstrap.format {
        BootstrapFormat::CloudConfig => {
            Ok(Payload { seed: seed::build(&bootstrap.value.0, meta_data, &network_config)?, ignition: None })
        }
        BootstrapFormat::Ignition => {
            let config = ignition::config(&bootstrap.value, &meta_data.hostname, interfaces)?;
            // The seed still carries the metadata, and its user-data is empty.
            Ok(Payload { seed: seed::build(&[], meta_data, &network_config)?, ignition: Some(config) })
        }
    }
}

/// Builds a seed for cloud-init that also holds `files`. cloud-init copies the user data to the guest's disk, but not these.
pub fn payload_with_files(
    user_data: &str,
    meta_data: &MetaData,
    interfaces: &[GuestInterface],
    files: &[(&str, &str)],
) -> io::Result<Payload> {
    let seed = seed::build_with(user_data.as_bytes(), meta_data, &network::cloud_init(interfaces), files)?;
    Ok(Payload { seed, ignition: None })
}
