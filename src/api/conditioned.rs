//! One way to read the conditions of each kind that has them.

use super::{
    Condition, LibvirtCluster, LibvirtHost, LibvirtImage, LibvirtInstanceType, LibvirtMachine, LibvirtMigration,
    LibvirtQuota, LibvirtTombstone, LibvirtVolume, READY, latest,
};

/// A kind whose status has conditions.
pub trait Conditioned {
    fn conditions(&self) -> &[Condition];

    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions().iter().find(|condition| condition.type_ == type_)
    }

    fn ready(&self) -> Option<&Condition> {
        self.condition(READY)
    }
}

macro_rules! conditioned {
    ($($kind:ty),*) => {$(
        impl Conditioned for $kind {
            fn conditions(&self) -> &[Condition] {
                self.status.as_ref().map_or(&[], |status| &status.conditions)
            }
        }
    )*};
}
conditioned!(
    LibvirtCluster,
    LibvirtHost,
    LibvirtImage,
    LibvirtInstanceType,
    LibvirtMachine,
    LibvirtMigration,
    LibvirtQuota,
    LibvirtTombstone,
    LibvirtVolume,
    latest::LibvirtCluster,
    latest::LibvirtHost,
    latest::LibvirtImage,
    latest::LibvirtInstanceType,
    latest::LibvirtMachine
);
