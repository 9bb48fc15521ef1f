//! The kinds of work that a machine has done on a host.

/// What a job is for. `controllers/machine/work.rs` says how each is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Create,
    Start,
    Adopt,
    /// Adopts the domain on a host that the VM was migrated to.
    AdoptMoved,
    Repair,
    DisableAutostart,
    ShutDown,
    /// Cuts the power for its host's maintenance.
    PowerOff,
    /// Cuts the power for a deletion, which waits behind a job that hangs.
    ForceStop,
    Scrub,
    WatchBoot,
    FindAddresses,
    TearDown,
    /// Removes the VM from the host that it was migrated to.
    RemoveMoved,
    /// Removes what a later migration left on another host.
    RemoveStale,
}

impl Task {
    /// A look only reads.
    pub fn is_look(self) -> bool {
        matches!(self, Self::WatchBoot | Self::FindAddresses)
    }

    pub fn cuts_power(self) -> bool {
        matches!(self, Self::PowerOff | Self::ForceStop)
    }

    /// Says whether it needs an answer from the guest's QEMU, or the lock that a call which waits for one holds.
    pub fn waits_for_qemu(self) -> bool {
        matches!(
            self,
            Self::Start | Self::Adopt | Self::AdoptMoved | Self::Repair | Self::DisableAutostart | Self::ShutDown
        )
    }
}
