//! The record of an administrator's acts.

use std::collections::BTreeSet;

use capi_libvirt::model::Domain;
use uuid::Uuid;

/// What the administrator has done, which the checks hold the provider to.
#[derive(Default)]
pub struct Deeds {
    /// VMs that were migrated or copied at some time.
    pub moved: BTreeSet<Uuid>,
    /// VMs that run on a host which is not registered.
    pub outside: BTreeSet<Uuid>,
    /// With the index of their host: volumes that the administrator made, or gave to another domain.
    pub volumes: BTreeSet<(usize, String)>,
    pub domains: Vec<(usize, Uuid, Domain)>,
    /// VMs whose memory is in a file, which their next start would spoil.
    pub saved: BTreeSet<Uuid>,
}
