//! A macro for wrappers that treat every call to a host alike.

/// Implements `Hypervisor` for a type by passing each call to that type's `call(name, closure)`.
///
/// A wrapper may give its own `refresh_pool` as a second argument.
macro_rules! forward_calls {
    ($wrapper:ty) => {
        forward_calls! { $wrapper,
            fn refresh_pool(&self, name: &str) -> HostResult<()> {
                self.call("refresh_pool", |host| host.refresh_pool(name))
            }
        }
    };
    ($wrapper:ty, $refresh_pool:item) => {
        forward_calls! { $wrapper, $refresh_pool;
            fn facts() -> HostFacts;
            fn domain_states() -> BTreeMap<Uuid, DomainState>;
            fn domain(uuid: Uuid, detail: Detail) -> Option<Domain>;
            fn domains(uuids: &[Uuid], detail: Detail) -> BTreeMap<Uuid, Domain>;
            fn define(spec: &DomainSpec) -> ();
            fn command(uuid: Uuid, command: &DomainCommand) -> ();
            fn departure(uuid: Uuid) -> Departure;
            fn define_relocated(departure: &Departure, relocation: &Relocation) -> ();
            fn outgoing(uuid: Uuid) -> Option<Outgoing>;
            fn last_downtime(uuid: Uuid) -> Option<std::time::Duration>;
            fn read_variables(path: &str) -> Vec<u8>;
            fn replace_variables(path: &str, content: Option<&[u8]>) -> ();
            fn addresses(uuid: Uuid, source: AddressSource) -> Vec<SeenAddress>;
            fn networks() -> BTreeMap<String, Network>;
            fn pool_names() -> Vec<String>;
            fn pool(name: &str) -> Option<Pool>;
            fn start_pool(name: &str) -> ();
            fn create_pool(name: &str, path: &str) -> ();
            fn volume_names(pool: &str) -> Vec<String>;
            fn volume(volume: &VolumeRef) -> Option<Volume>;
            fn volume_at(path: &str) -> Option<VolumeRef>;
            fn create_volume(volume: &VolumeRef, spec: &VolumeSpec) -> ();
            fn write_volume(volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> ();
            fn read_volume(volume: &VolumeRef, offset: u64, limit: u64) -> Vec<u8>;
            fn read_extents(volume: &VolumeRef, offset: u64, limit: u64, holes: Holes) -> Vec<Extent>;
            fn append_extents(volume: &VolumeRef, offset: u64, extents: &mut dyn Iterator<Item = Extent>) -> ();
            fn resize_volume(volume: &VolumeRef, size: Bytes) -> ();
            fn volume_length(volume: &VolumeRef) -> u64;
            fn delete_volume(volume: &VolumeRef) -> ();
        }
    };
    ($wrapper:ty, $refresh_pool:item; $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        // The block keeps these imports out of the caller's file.
        const _: () = {
            use std::collections::BTreeMap;
            use std::io::Read;

            use uuid::Uuid;
            use $crate::hypervisor::error::HostResult;
            use $crate::hypervisor::migration::{Departure, Outgoing, Relocation};
            use $crate::hypervisor::traits::Hypervisor;
            use $crate::hypervisor::types::{
                AddressSource, Detail, DomainCommand, Extent, Holes, SeenAddress, Volume, VolumeSpec,
            };
            use $crate::model::{Bytes, Domain, DomainSpec, DomainState, HostFacts, Network, Pool, VolumeRef};

            impl Hypervisor for $wrapper {
                $refresh_pool

                $(fn $name(&self, $($argument: $type),*) -> HostResult<$output> {
                    self.call(stringify!($name), |host| host.$name($($argument),*))
                })*
            }
        };
    };
}

pub(super) use forward_calls;
