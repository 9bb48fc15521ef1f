//! A host's resources one by one, as its status and the metrics list them.

use std::fmt;

use crate::model::Bytes;

/// How much of one resource a host offers, and how much of that is taken. Memory and storage are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Amount {
    pub resource: Resource,
    pub allocatable: u64,
    pub allocated: u64,
}

/// Something that a host has. It prints as its name in a LibvirtHost's status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Memory,
    /// The logical CPUs of the cores that are given out whole.
    DedicatedCpu,
    /// All the memory that is set aside as huge pages.
    HugePages,
    /// The memory in huge pages of this size.
    PagesOf(Bytes),
    /// The pool that has this name in the host's spec.
    Storage(String),
    Device(String),
}

impl Resource {
    /// Writes an amount of this resource as a Kubernetes quantity.
    pub fn quantity(&self, amount: u64) -> String {
        match self {
            Self::Memory | Self::HugePages | Self::PagesOf(_) | Self::Storage(_) => Bytes(amount).to_string(),
            Self::Cpu | Self::DedicatedCpu | Self::Device(_) => amount.to_string(),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "cpu"),
            Self::Memory => write!(f, "memory"),
            Self::DedicatedCpu => write!(f, "dedicated-cpu"),
            Self::HugePages => write!(f, "hugepages"),
            Self::PagesOf(size) => write!(f, "hugepages-{size}"),
            Self::Storage(pool) => write!(f, "storage/{pool}"),
            Self::Device(name) => write!(f, "devices/{name}"),
        }
    }
}
