//! The size of a VM.

use std::fmt;
use std::ops::{AddAssign, Sub};

use super::Bytes;

/// A number of vCPUs and an amount of memory. Sums and differences saturate, as those of [`Bytes`] do.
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

impl AddAssign for Shape {
    fn add_assign(&mut self, more: Self) {
        self.vcpus = self.vcpus.saturating_add(more.vcpus);
        self.memory += more.memory;
    }
}

impl Sub for Shape {
    type Output = Self;

    fn sub(self, less: Self) -> Self {
        Self { vcpus: self.vcpus.saturating_sub(less.vcpus), memory: self.memory - less.memory }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} vCPU and {}", self.vcpus, self.memory)
    }
}
