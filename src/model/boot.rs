//! How a guest's first boot is going.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootState {
    Booting,
    Bootstrapped,
    NoBootableDisk,
    KernelPanic,
    NoAddress,
    CloudInitFailed,
    IgnitionFailed,
    KubeadmFailed,
    DnsFailed,
    ImagePullFailed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    pub state: BootState,
    /// Short, and safe to show.
    pub detail: String,
    /// Nothing more will come of this boot.
    pub is_final: bool,
}
