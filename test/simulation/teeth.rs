//! The checks have teeth: without any one safeguard, some history breaks an invariant.

use capi_libvirt::testing::Safeguard;

use super::history::{in_parallel, live};

const MOST_SEEDS: u64 = 500;

/// The search starts at the seed that last showed the safeguard's need, which only saves time. After a change that
/// shifts the histories, `--nocapture` prints the new seeds.
fn first_seed(safeguard: Safeguard) -> u64 {
    match safeguard {
        Safeguard::LeadershipBeforeEachChange => 3,
        Safeguard::OwnershipCheckedByJob => 44,
        Safeguard::InactivePoolIsNotEmpty => 28,
        Safeguard::StartPaused => 0,
        Safeguard::WriteNamesVersion => 132,
        Safeguard::NeverRebuild => 0,
        Safeguard::FinishFirstStart => 1,
        Safeguard::MachineRecordsFirstStart => 43,
        Safeguard::PauseStopsQueuedJob => 96,
        Safeguard::MoveKeepsVm => 1,
        Safeguard::TombstoneAfterDoubt => 11,
        Safeguard::TombstoneOnLostHost => 19,
        Safeguard::DeletionWaitsForHost => 17,
        Safeguard::TombstoneLooksTwice => 11,
        Safeguard::TombstoneSparesLiveMachine => 19,
        Safeguard::TombstoneMayAdopt => 99,
        Safeguard::TombstonedBindingIsDropped => 4,
        Safeguard::AdoptOnce => 0,
        Safeguard::MetadataBeforeAdoption => 23,
        Safeguard::AdoptMigratedDomain => 11,
        Safeguard::ForeignDomainsTakeRoom => 1,
        Safeguard::ReservationTakesRoom => 1,
        Safeguard::InheritedBindingIsChecked => 99,
        Safeguard::NoStartAfterMigrationOrSave => 59,
        Safeguard::OtherHostsAreAsked => 9,
        Safeguard::MigrationIsRecorded => 9,
        Safeguard::StopCauseShowsMigration => 19,
        Safeguard::EventShowsMigration => 11,
        Safeguard::NoAutostartAfterMigration => 9,
        Safeguard::UnexplainedStopWaitsForSilentHost => 35,
        Safeguard::RemoveMigratedVm => 11,
        Safeguard::KeepMachineOfLostVm => 11,
        Safeguard::RemovalSparesMigratedDomain => 59,
        Safeguard::CopiedMetadataIsIgnored => 13,
        Safeguard::RenamedDomainIsKnown => 25,
        Safeguard::PrefixProvesNothing => 21,
        Safeguard::CopiedDataDiskIsSpared => 21,
        Safeguard::OverlayGoesWithDisk => 25,
        Safeguard::VolumeInUseIsKept => 13,
        Safeguard::MigrationHoldsMachine => 94,
        Safeguard::MigrationTakesRoom => 2,
        Safeguard::TargetHasNoDomain => 18,
        Safeguard::ImagesAreCompared => 6,
        Safeguard::NoAutostartDuringMigration => 34,
        Safeguard::ColdCopyIsOfStoppedVm => 122,
        Safeguard::SourceEndsItsJobFirst => 94,
        Safeguard::RunningSourceWins => 130,
        Safeguard::DefinedTargetWins => 182,
        Safeguard::SilentTargetKeepsSourcePaused => 154,
        Safeguard::CleaningSparesRunningVm => 30,
        Safeguard::CleaningSparesLastCopy => 18,
        Safeguard::CleaningLooksTwice => 38,
        Safeguard::CopyIsVerified => 1_000_011,
        Safeguard::CopyIsFlushed => 1_000_000,
        Safeguard::CopySparesUnknownFile => 1_000_002,
        Safeguard::FileInUseIsLeftAlone => 1_000_002,
        Safeguard::DetachEditsDefinition => 1_000_000,
        Safeguard::DetachIsConfirmed => 1_000_007,
        Safeguard::SilentHostKeepsVolume => 1_000_001,
        Safeguard::AbandonedVolumeIsDetached => 1_000_003,
        Safeguard::ForfeitedVolumeBlocksStart => 1_000_231,
        Safeguard::StrayUserBlocksAttach => 1_000_001,
        Safeguard::VolumeWaitsForLateCalls => 1_000_014,
        Safeguard::AttachedVolumeIsKept => 1_000_002,
        Safeguard::ObsoleteCopyNeedsCurrent => 1_000_001,
        Safeguard::SharedFileIsNotObsolete => 1_000_154,
        Safeguard::MoveKeepsVolume => 1_000_003,
        Safeguard::MigrationWaitsForVolumes => 1_000_003,
        Safeguard::VolumeStaysInItsCluster => 1_000_003,
    }
}

#[test]
fn a_history_fails_without_each_safeguard() {
    let unnoticed = in_parallel(Safeguard::ALL, |&safeguard| {
        let first = first_seed(safeguard);
        let Some(seed) = safeguard.without(|| (first..first + MOST_SEEDS).find(|seed| live(*seed).is_err())) else {
            return Some(safeguard);
        };
        assert!(live(seed).is_ok(), "seed {seed} fails with every safeguard in place too");
        println!("Safeguard::{safeguard:?} => {seed},");
        None
    });
    assert_eq!(unnoticed, None, "no history needs this safeguard, or the product never asks it");
}
