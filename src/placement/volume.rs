//! Finds room for a LibvirtVolume, and says what room it holds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use uuid::Uuid;

use super::catalog::Catalog;
use super::explain::Obstacles;
use super::filter::{check_answers, check_pool, check_storage, require};
use super::ledger::{Holder, HolderKind};
use super::obstacle::{Checked, Obstacle};
use super::resources::Resources;
use super::tally::Tally;
use super::view::HostView;
use crate::api::latest::Finding;
use crate::api::volume_reason::STORAGE_UNAVAILABLE;
use crate::api::{LabelSelector, Object, Reason, Tenant, VolumeBinding, VolumeLocation, selects};
use crate::model::{Bytes, Key, Shape};

/// What a volume wants room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeWish {
    /// Its disk has yet to be made.
    Home,
    Growth,
    Copy,
}

/// A volume's request for room.
#[derive(Clone, Debug)]
pub struct VolumeRequest {
    pub wish: VolumeWish,
    pub tenant: Tenant,
    pub binding: Option<VolumeBinding>,
    /// The pool, as tenants call it.
    pub pool: String,
    pub size: Bytes,
    pub zone: Option<String>,
    pub cluster_selector: Option<LabelSelector>,
    /// The only host that will do. The volume or its machine is there already, so its mode does not matter.
    pub host: Option<String>,
    /// The hosts of the cluster's machines, from which a first attachment may need no copy.
    pub preferred: BTreeSet<String>,
}

/// A search of all hosts for one volume. It changes nothing.
pub(super) struct VolumeSearch<'a> {
    pub catalog: &'a Catalog,
    pub hosts: &'a BTreeMap<String, HostView>,
    pub request: &'a VolumeRequest,
    /// What the namespace takes, with what this volume has now.
    pub tally: Tally,
    pub new_uuid: fn() -> Uuid,
}

impl<'a> VolumeSearch<'a> {
    /// Returns the binding that the volume has once its wish is granted.
    pub(super) fn run(&self) -> Result<VolumeBinding, Finding> {
        let request = self.request;
        let subject = format!("a volume of {}", request.size);
        let growth = request.size - request.binding.as_ref().map(|binding| binding.size).unwrap_or_default();
        let quotas = self.catalog.quotas_of(&request.tenant.namespace);
        if let Some(limit) = self.tally.limit_exceeded_by(&Tally::new(0, Shape::default(), growth), quotas) {
            return Err(Finding::not_ready(Reason::QuotaExceeded.as_str(), format!("{subject} {limit}")));
        }

        let needed = if request.wish == VolumeWish::Growth { growth } else { request.size };
        let mut obstacles = Obstacles::default();
        let mut fitting = Vec::new();
        for view in self.hosts.values().filter(|view| request.host.as_deref().is_none_or(|name| name == view.name())) {
            match self.check(view, needed) {
                Ok(found) => fitting.push(found),
                Err(obstacle) => obstacles.add(obstacle, 1),
            }
        }
        let best = fitting
            .into_iter()
            .min_by_key(|(location, room)| (!request.preferred.contains(&location.host), Reverse(*room)));
        match best {
            Some((location, _)) => Ok(self.bind(location)),
            None if obstacles.is_undecided() => {
                Err(Finding::not_ready(Reason::Connecting.as_str(), "a host is still connecting"))
            }
            None => Err(Finding::not_ready(STORAGE_UNAVAILABLE, obstacles.sentence_on(&subject))),
        }
    }

    /// Returns where the volume would be on the host, and how much that pool has left to promise.
    fn check(&self, view: &'a HostView, needed: Bytes) -> Checked<'a, (VolumeLocation, Bytes)> {
        let request = self.request;
        let spec = &view.host.spec;
        require(request.zone.as_deref().is_none_or(|zone| zone == spec.zone()), Obstacle::OtherZone)?;
        require(request.tenant.is_in(&spec.allowed_namespaces), Obstacle::Namespace)?;
        if request.host.is_none() {
            require(selects(&request.cluster_selector, view.host.labels()), Obstacle::Selector)?;
            require(!view.host.is_deleting(), Obstacle::Deleting)?;
            require(spec.is_active(), Obstacle::Mode(spec.mode()))?;
        }
        let summary = check_answers(view)?;
        let pool = check_pool(spec, summary, &request.tenant, &request.pool)?;
        let is_here = |binding: &VolumeBinding| binding.locations().any(|location| location.host == view.name());
        require(
            request.wish == VolumeWish::Growth || !request.binding.as_ref().is_some_and(is_here),
            Obstacle::HasVolumeCopy,
        )?;
        check_storage(view, pool, needed, Bytes(0))?;

        let capacity = summary.pool_space(&pool.pool).map(|space| space.capacity).unwrap_or_default();
        let room = pool.allocatable(capacity) - view.taken_of_file_system(summary, &pool.pool);
        Ok((VolumeLocation { host: view.name().to_owned(), host_uuid: summary.uuid, pool: pool.pool.clone() }, room))
    }

    fn bind(&self, location: VolumeLocation) -> VolumeBinding {
        let request = self.request;
        let Some(mut binding) = request.binding.clone() else {
            return VolumeBinding { uuid: (self.new_uuid)(), size: request.size, location, ..VolumeBinding::default() };
        };
        match request.wish {
            VolumeWish::Home => binding.obsolete.push(std::mem::replace(&mut binding.location, location)),
            VolumeWish::Growth => binding.size = request.size,
            VolumeWish::Copy => binding.incoming = Some(location),
        }
        binding
    }
}

/// The room of one volume.
#[derive(Default)]
pub(super) struct VolumeRoom {
    pub written: Option<VolumeBinding>,
    /// A grant takes room before it is written.
    pub granted: Option<VolumeBinding>,
}

impl VolumeRoom {
    /// Returns the ledger's entries, by their holder and their host.
    pub(super) fn entries(&self, volume: &Key) -> BTreeMap<(Holder, String), Resources> {
        let mut entries: BTreeMap<_, Resources> = BTreeMap::new();
        let Some(binding) = self.granted.as_ref().or(self.written.as_ref()) else { return entries };
        for (index, location) in binding.locations().enumerate() {
            let kind = if index == 0 { HolderKind::Volume } else { HolderKind::VolumeCopy };
            let entry = entries.entry((Holder { key: volume.clone(), kind }, location.host.clone())).or_default();
            entry.add_storage(&location.pool, binding.size);
        }
        entries
    }
}
