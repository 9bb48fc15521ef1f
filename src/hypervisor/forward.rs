//! For wrappers that treat every call alike.

/// Implements [`super::Hypervisor`] through the type's `call(name, closure)`.
macro_rules! forward_calls {
    ($wrapper:ty) => {
        forward_calls! { $wrapper:
            fn facts() -> HostFacts;
            fn domain_states() -> BTreeMap<Uuid, DomainState>;
            fn domain(uuid: Uuid) -> Option<Domain>;
            fn define(spec: &DomainSpec) -> ();
            fn command(uuid: Uuid, command: &DomainCommand) -> ();
            fn addresses(uuid: Uuid, source: AddressSource) -> Vec<SeenAddress>;
            fn networks() -> BTreeMap<String, Network>;
            fn pool_names() -> Vec<String>;
            fn pool(name: &str) -> Option<Pool>;
            fn refresh_pool(name: &str) -> ();
            fn volume_names(pool: &str) -> Vec<String>;
            fn volume(volume: &VolumeRef) -> Option<Volume>;
            fn create_volume(volume: &VolumeRef, spec: &VolumeSpec) -> ();
            fn write_volume(volume: &VolumeRef, offset: u64, data: &mut dyn Read) -> ();
            fn read_volume(volume: &VolumeRef, offset: u64, limit: u64) -> Vec<u8>;
            fn volume_length(volume: &VolumeRef) -> u64;
            fn delete_volume(volume: &VolumeRef) -> ();
        }
    };
    ($wrapper:ty: $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        impl Hypervisor for $wrapper {
            $(fn $name(&self, $($argument: $type),*) -> HostResult<$output> {
                self.call(stringify!($name), |host| host.$name($($argument),*))
            })*
        }
    };
}
