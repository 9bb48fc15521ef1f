//! What the jobs of a migration work with.

use crate::fleet::job::VmOps;
use crate::hypervisor::{HostResult, LiveMigration};

/// Makes the call of [`crate::hypervisor::Connector::migrate`], between the two hosts.
pub type Migrate<'a> = &'a dyn Fn(&LiveMigration<'_>, &mut dyn FnMut() -> bool) -> HostResult<()>;

/// The same VM on each of two hosts. Every call to a host that is not connected fails at once.
pub struct MigrationOps<'a> {
    pub source: VmOps<'a>,
    pub target: VmOps<'a>,
    pub migrate: Migrate<'a>,
    /// This is told whenever more has been sent.
    pub report: &'a dyn Fn(Report),
}

/// How far a copy has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub percent: u64,
    /// The guest is being kept from running, so that it writes its memory more slowly.
    pub is_throttled: bool,
}

impl Report {
    /// The last step is the switch to the target, so nothing that is still copying counts as whole.
    pub(super) fn of(done: u64, total: u64) -> Self {
        let percent = u128::from(done) * 100 / u128::from(total.max(1));
        Self { percent: percent.min(99) as u64, is_throttled: false }
    }
}
