//! The size of a VM.

use std::fmt;

use super::Bytes;

/// A number of vCPUs and an amount of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub vcpus: u64,
    pub memory: Bytes,
}

impl Shape {
    /// Returns the largest shape that fits in both.
    pub fn limited_to(self, other: Self) -> Self {
        Self { vcpus: self.vcpus.min(other.vcpus), memory: self.memory.min(other.memory) }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} vCPU and {}", self.vcpus, self.memory)
    }
}
