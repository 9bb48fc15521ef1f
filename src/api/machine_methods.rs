//! What can be asked of a LibvirtMachine, in its first form and in today's.

use super::{ADOPTED_ANNOTATION, Initialization, Migrated, ORIGIN_ANNOTATION, Object, Resolved};
use crate::model::VmId;

macro_rules! machine_methods {
    ($kind:ty) => {
        impl $kind {
            /// Returns the identity of its VM, once it has a binding.
            pub fn vm(&self) -> Option<VmId> {
                Some(VmId { uuid: self.spec.binding.as_ref()?.uuid, machine: self.key() })
            }

            pub fn host(&self) -> Option<&str> {
                self.spec.binding.as_ref().map(|binding| &*binding.host)
            }

            pub fn resolved(&self) -> Option<&Resolved> {
                self.spec.binding.as_ref()?.resolved.as_ref()
            }

            /// Returns whether this very object has claimed the domain. See [`ADOPTED_ANNOTATION`].
            pub fn has_adopted(&self) -> bool {
                let adopter =
                    self.metadata.annotations.as_ref().and_then(|annotations| annotations.get(ADOPTED_ANNOTATION));
                adopter.is_some() && adopter == self.metadata.uid.as_ref()
            }

            /// Returns what tells this machine from any other that has had its name. See [`ORIGIN_ANNOTATION`].
            pub fn origin(&self) -> Option<&str> {
                let recorded =
                    self.metadata.annotations.as_ref().and_then(|annotations| annotations.get(ORIGIN_ANNOTATION));
                recorded.or(self.metadata.uid.as_ref()).map(String::as_str)
            }

            pub fn migrated(&self) -> Option<Migrated> {
                Migrated::of(self)
            }

            pub fn is_provisioned(&self) -> bool {
                self.status.as_ref().is_some_and(|status| status.initialization == Initialization::DONE)
            }
        }
    };
}

machine_methods!(super::LibvirtMachine);
machine_methods!(super::latest::LibvirtMachine);
