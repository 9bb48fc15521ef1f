//! The checks that keep a VM from running twice, and data from being lost.
//!
//! Each one is named where it is made, so that the simulation can switch it off and show that a history then
//! breaks an invariant. A release has no such switch: there, [`Safeguard::is_on`] is the constant `true`.

macro_rules! safeguards {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Safeguard { $($(#[$doc])* $name),* }

        #[cfg(feature = "testing")]
        impl Safeguard {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

safeguards! {
    /// A job asks before each change whether this manager still leads.
    LeadershipBeforeEachChange,
    /// A job checks whose the domain is, however recently that was seen.
    OwnershipCheckedByJob,
    /// A pool that cannot be listed is not taken for an empty one.
    InactivePoolIsNotEmpty,
    /// A new domain starts paused, and runs only once its provider ID is written.
    StartPaused,
    /// A write names the version of the object that was read.
    WriteNamesVersion,
    /// A machine that has run is never built again.
    NeverRebuild,
    /// A first start that was cut short is finished.
    FinishFirstStart,
    /// A Machine's provider ID shows that the first start is over, even if a move has dropped the status.
    MachineRecordsFirstStart,
    /// A queued job stops when its cluster is paused.
    PauseStopsQueuedJob,
    /// A deletion by `clusterctl move` keeps the VM.
    MoveKeepsVm,
    /// A creation whose outcome is unknown leaves a tombstone.
    TombstoneAfterDoubt,
    /// A machine on a Lost host leaves a tombstone.
    TombstoneOnLostHost,
    /// A deletion waits for a host that does not answer.
    DeletionWaitsForHost,
    /// A tombstone goes only after its host was found clean twice.
    TombstoneLooksTwice,
    /// A tombstone that was written late spares a machine that went on with the VM.
    TombstoneSparesLiveMachine,
    /// The tombstone of a moved machine may adopt the domain, to remove it.
    TombstoneMayAdopt,
    /// A binding that has a tombstone is not used again.
    TombstonedBindingIsDropped,
    /// A copy of a machine adopts its domain only once.
    AdoptOnce,
    /// A copy writes the domain's metadata before it records the adoption.
    MetadataBeforeAdoption,
    /// A copy also adopts a domain that was migrated to another host.
    AdoptMigratedDomain,
    /// Other people's domains take room.
    ForeignDomainsTakeRoom,
    /// A reservation takes room before its binding is written.
    ReservationTakesRoom,
    /// A binding that this manager did not make is checked like a placement.
    InheritedBindingIsChecked,
    /// A job starts no domain that was migrated away or saved to a file.
    NoStartAfterMigrationOrSave,
    /// The other hosts are asked whether they have the VM.
    OtherHostsAreAsked,
    /// An annotation remembers a migration, since libvirt forgets it.
    MigrationIsRecorded,
    /// The reason that libvirt gives for a stop can show a migration.
    StopCauseShowsMigration,
    /// An event can show a migration.
    EventShowsMigration,
    /// The domain that a migration left behind does not start with its host.
    NoAutostartAfterMigration,
    /// A VM that is off for no known cause may be on a host that does not answer.
    UnexplainedStopWaitsForSilentHost,
    /// A deletion removes the VM from the host that it was migrated to.
    RemoveMigratedVm,
    /// A machine is kept for as long as its VM may run elsewhere.
    KeepMachineOfLostVm,
    /// A removal spares a domain that has just been migrated away.
    RemovalSparesMigratedDomain,
    /// Metadata that a clone has copied does not make the clone ours.
    CopiedMetadataIsIgnored,
    /// A domain that was renamed is known by its files.
    RenamedDomainIsKnown,
    /// A volume is not ours merely because its name begins like ours.
    PrefixProvesNothing,
    /// A copy of a data disk is not the machine's.
    CopiedDataDiskIsSpared,
    /// A snapshot's overlay is removed with its disk.
    OverlayGoesWithDisk,
    /// A volume that another domain uses is kept.
    VolumeInUseIsKept,
    /// A machine's own controller leaves its VM alone while a migration holds it.
    MigrationHoldsMachine,
    /// A migration takes room on its target.
    MigrationTakesRoom,
    /// A migration does not go to a host that has a domain of the VM.
    TargetHasNoDomain,
    /// The image under a root disk is the same on both hosts.
    ImagesAreCompared,
    /// The source does not start the VM at its next boot, once a migration may have taken it.
    NoAutostartDuringMigration,
    /// A cold migration copies only a VM that stays off.
    ColdCopyIsOfStoppedVm,
    /// Nothing is concluded while the source is still migrating.
    SourceEndsItsJobFirst,
    /// A source that has resumed keeps the VM, whatever is defined on the target.
    RunningSourceWins,
    /// A target that has the definition keeps the VM, even if it has stopped since.
    DefinedTargetWins,
    /// A source stays paused while its target does not answer.
    SilentTargetKeepsSourcePaused,
    /// A migration's clean-up spares a domain that runs.
    CleaningSparesRunningVm,
    /// A migration's clean-up spares a domain if the other host no longer has the VM.
    CleaningSparesLastCopy,
    /// A migration in which a call went unanswered ends only after its clean-up was done twice.
    CleaningLooksTwice,
    /// A copy of a disk is read back and compared.
    CopyIsVerified,
    /// A copy of a disk is on stable storage before its original goes.
    CopyIsFlushed,
    /// A volume is not copied over a file of which nothing is known.
    CopySparesUnknownFile,
    /// A volume's file is neither copied nor removed while a domain uses it.
    FileInUseIsLeftAlone,
    /// A detach takes the volume out of the stored definition too.
    DetachEditsDefinition,
    /// A volume counts as detached only once the running domain is seen without it.
    DetachIsConfirmed,
    /// A volume stays with the VM of a silent host, until that host is marked Lost.
    SilentHostKeepsVolume,
    /// A volume that was taken from a Lost host's VM is detached when that host answers again.
    AbandonedVolumeIsDetached,
    /// A VM is not started while it has a volume that was taken from it.
    ForfeitedVolumeBlocksStart,
    /// A volume is not attached while a domain that its binding does not name has it.
    StrayUserBlocksAttach,
    /// A volume's job waits until the calls that went unanswered on its hosts can no longer land.
    VolumeWaitsForLateCalls,
    /// An attached volume is not deleted.
    AttachedVolumeIsKept,
    /// A volume's old copy is removed only if the current one is there.
    ObsoleteCopyNeedsCurrent,
    /// An old copy in a shared pool is not removed once the volume has returned to that very file.
    SharedFileIsNotObsolete,
    /// A deletion by `clusterctl move` keeps a volume's data.
    MoveKeepsVolume,
    /// A migration ends only once its volumes have recorded the outcome.
    MigrationWaitsForVolumes,
    /// A volume attaches only to a machine of its own cluster.
    VolumeStaysInItsCluster,
}

#[cfg(feature = "testing")]
thread_local! {
    static SWITCHED_OFF: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
}

impl Safeguard {
    #[cfg(not(feature = "testing"))]
    pub(crate) const fn is_on(self) -> bool {
        true
    }

    #[cfg(feature = "testing")]
    pub(crate) fn is_on(self) -> bool {
        SWITCHED_OFF.get() != Some(self)
    }

    pub(crate) fn is_off(self) -> bool {
        !self.is_on()
    }

    /// Runs `test` on this thread without the safeguard.
    #[cfg(feature = "testing")]
    pub fn without<T>(self, test: impl FnOnce() -> T) -> T {
        SWITCHED_OFF.set(Some(self));
        let result = test();
        SWITCHED_OFF.set(None);
        result
    }
}
