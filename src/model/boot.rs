//! How a guest's first boot is going.

/// How far a first boot has come, or how it has failed.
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

/// What a guest's console tells of its first boot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    pub state: BootState,
    /// A short text that is safe to show.
    pub detail: String,
    /// Nothing more will come of this boot.
    pub is_final: bool,
    /// kubeadm is known to have succeeded.
    pub has_run_kubeadm: bool,
}

impl Diagnosis {
    /// Turns a success without kubeadm into a failure, for bootstrap data that is known to run kubeadm.
    pub fn expecting_kubeadm(self) -> Self {
        if self.state != BootState::Bootstrapped || self.has_run_kubeadm {
            return self;
        }
        let detail = "cloud-init finished without running kubeadm; \
            check preKubeadmCommands, and that the image runs the modules runcmd and scripts-user";
        Self { state: BootState::KubeadmFailed, detail: detail.to_owned(), ..self }
    }
}
