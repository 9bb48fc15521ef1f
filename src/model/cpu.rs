//! The CPUs that a host can give its guests.

use std::collections::BTreeSet;

use super::{Architecture, Virtualization};

/// What a host offers under one kind of virtualization.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostCpu {
    pub architecture: Architecture,
    /// libvirt's name for the nearest model.
    pub model: String,
    /// A hash of the model and of every feature. Equal CPUs have equal ones.
    pub fingerprint: String,
    /// The named models of which it has every feature.
    pub usable_models: BTreeSet<String>,
}

/// Returns the model of a guest whose host names none. `None` is the host's own CPU.
pub fn default_cpu_model(virtualization: Virtualization, architecture: Architecture) -> Option<&'static str> {
    match (virtualization, architecture) {
        (Virtualization::Kvm, _) => None,
        // The oldest x86-64-v2 model: Enterprise Linux 9 panics on less, and newer ones emulate slower.
        (Virtualization::Emulated, Architecture::Amd64) => Some("Nehalem"),
        (Virtualization::Emulated, Architecture::Arm64) => Some("cortex-a72"),
    }
}
