//! Who has to look again when an object or a host changes. Events only wake; each pass reads the facts afresh.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use tokio::sync::mpsc::UnboundedReceiver;

use super::scheduler::Dirty;
use super::{Context, credentials};
use crate::api::capi::{DELETE_FOR_MOVE_ANNOTATION, IpAddressClaim};
use crate::api::{CLAIMANT_ANNOTATION, Conditioned, LibvirtHost, LibvirtMachine, Object};
use crate::cache::{Change, Delta, IndexKey};
use crate::fleet::Notice;
use crate::model::{Key, StopCause};

pub async fn route(
    context: Arc<Context>,
    mut changes: UnboundedReceiver<Change>,
    mut notices: UnboundedReceiver<(String, Notice)>,
) {
    loop {
        tokio::select! {
            Some(change) = changes.recv() => context.on_change(change),
            Some((host, notice)) = notices.recv() => context.on_notice(host, notice),
            else => return,
        }
    }
}

fn versions<K>((old, new): &Delta<K>) -> impl Iterator<Item = &K> {
    old.iter().chain(new).map(Arc::as_ref)
}

fn key_of<K: Object>(delta: &Delta<K>) -> Key {
    versions(delta).next().map(Object::key).unwrap_or_default()
}

fn differs<'a, K, T: PartialEq>((old, new): &'a Delta<K>, part: impl Fn(&'a K) -> T) -> bool {
    old.as_deref().map(&part) != new.as_deref().map(&part)
}

/// Two managers may share the fleet's objects, and must not answer each other's status writes.
fn differs_beyond_status<K: Object + Conditioned>(delta: &Delta<K>) -> bool {
    differs(delta, |object| {
        (
            object.meta().generation,
            object.uid(),
            object.labels(),
            object.annotations(),
            object.finalizers(),
            object.ready().is_some(),
        )
    })
}

impl Context {
    fn on_change(&self, change: Change) {
        let (cache, queues) = (&self.cache, &self.queues);
        match change {
            Change::LibvirtMachine(delta) => self.on_machine(&delta),
            Change::OwnerMachine(delta) => {
                cache
                    .machines
                    .find(&IndexKey::Owner(key_of(&delta)))
                    .iter()
                    .for_each(|machine| self.wake_machine(machine.key()));
            }
            Change::Cluster(delta) => {
                self.wake_cluster(&key_of(&delta));
                self.wake_machines_of(&key_of(&delta));
                queues.nodes.wake_soon(key_of(&delta));
            }
            Change::LibvirtCluster(delta) => {
                queues.clusters.wake(key_of(&delta));
                if differs(&delta, |cluster| cluster.metadata.annotations.as_ref()) {
                    queues.probes.wake(key_of(&delta));
                }
                if differs(&delta, |cluster| (&cluster.spec, cluster.owner_references())) {
                    let owners = versions(&delta).filter_map(|cluster| cluster.capi_owner("Cluster"));
                    owners.for_each(|owner| self.wake_machines_of(&owner));
                }
            }
            Change::LibvirtHost(delta) => self.on_host(&delta),
            Change::LibvirtImage(delta) if differs_beyond_status(&delta) => {
                queues.images.wake(key_of(&delta));
                queues.credentials.wake_all(cache.secrets.keys());
                self.on_catalog();
                let waiting = cache
                    .machines
                    .all()
                    .into_iter()
                    .filter(|machine| machine.spec.provider_id.is_none() && machine.spec.binding.is_some());
                waiting.for_each(|machine| queues.machines.wake(machine.key()));
            }
            Change::LibvirtInstanceType(delta) if differs_beyond_status(&delta) => {
                queues.instance_types.wake(key_of(&delta));
                self.on_catalog();
            }
            Change::LibvirtImage(_) | Change::LibvirtInstanceType(_) => {}
            Change::LibvirtQuota(delta) => {
                queues.quotas.wake_soon(key_of(&delta));
                if differs(&delta, |quota| &quota.spec) {
                    self.scheduler.mark(Dirty::Catalog);
                }
            }
            Change::LibvirtMachineTemplate(delta) => queues.templates.wake(key_of(&delta)),
            Change::LibvirtTombstone(delta) => {
                queues.tombstones.wake(key_of(&delta));
                for tombstone in versions(&delta) {
                    queues.machines.wake(tombstone.spec.vm().machine);
                    queues.hosts.wake_soon(Key::global(&tombstone.spec.host));
                }
            }
            Change::IpAddressClaim(delta) => versions(&delta).for_each(|claim| self.wake_claimant(claim)),
            Change::IpAddress(delta) => {
                let claims = versions(&delta)
                    .filter_map(|address| cache.claims.get(&address.key().sibling(&address.spec.claim_ref.name)));
                claims.for_each(|claim| self.wake_claimant(&claim));
            }
            Change::Namespace(delta) => {
                let namespace = key_of(&delta).name;
                self.scheduler.mark(Dirty::Namespace(namespace.clone()));
                cache.machines.in_namespace(&namespace).iter().for_each(|machine| self.wake_machine(machine.key()));
                cache.clusters.in_namespace(&namespace).iter().for_each(|cluster| queues.clusters.wake(cluster.key()));
            }
            Change::Secret(delta) => {
                queues.credentials.wake(key_of(&delta));
                if key_of(&delta).name == credentials::KEEPER {
                    queues.credentials.wake_all(cache.secrets.keys());
                } else if differs(&delta, |secret| &secret.data) {
                    queues.images.wake_all(cache.images.keys());
                    queues.hosts.wake_all(cache.hosts.keys());
                }
            }
        }
    }

    fn wake_machine(&self, key: Key) {
        self.scheduler.mark(Dirty::Machine(key.clone()));
        self.queues.machines.wake(key);
    }

    pub(super) fn wake_cluster(&self, cluster: &Key) {
        self.cache
            .clusters
            .find(&IndexKey::Owner(cluster.clone()))
            .iter()
            .for_each(|each| self.queues.clusters.wake_soon(each.key()));
    }

    fn wake_machines_of(&self, cluster: &Key) {
        self.cache.machines_of(cluster).iter().for_each(|machine| self.wake_machine(machine.key()));
    }

    fn wake_claimant(&self, claim: &IpAddressClaim) {
        if let Some(name) = claim.annotations().get(CLAIMANT_ANNOTATION) {
            self.queues.machines.wake(claim.key().sibling(name));
            self.queues.clusters.wake(claim.key().sibling(name));
        }
    }

    fn wake_tombstones(&self, term: &IndexKey) {
        self.cache.tombstones.find(term).iter().for_each(|tombstone| self.queues.tombstones.wake(tombstone.key()));
    }

    fn on_catalog(&self) {
        self.scheduler.mark(Dirty::Catalog);
        self.queues.hosts.wake_all(self.cache.hosts.keys());
        self.queues.templates.wake_all(self.cache.templates.keys());
    }

    fn on_machine(&self, delta: &Delta<LibvirtMachine>) {
        if let (Some(old), Some(new)) = delta
            && old.annotations() != new.annotations()
        {
            self.on_annotation(old, new);
        }
        self.wake_machine(key_of(delta));
        let is_placed_anew = differs(delta, |machine| (&machine.spec.binding, &machine.spec.provider_id));
        let reads_anew = differs(delta, |machine| machine.ready().map(|ready| &ready.message));
        for machine in versions(delta) {
            if let Some(binding) = machine.spec.binding.as_ref().filter(|_| is_placed_anew) {
                self.queues.hosts.wake_soon(Key::global(&binding.host));
                self.wake_tombstones(&IndexKey::Domain(binding.uuid));
            }
            if let Some(cluster) = self.cache.cluster_of(machine).filter(|_| reads_anew || is_placed_anew) {
                self.wake_cluster(&cluster);
                if is_placed_anew && machine.spec.provider_id.is_some() {
                    self.queues.nodes.wake_soon(cluster);
                }
            }
        }
    }

    /// People change one to have a machine looked at now, whatever its back-off.
    fn on_annotation(&self, old: &LibvirtMachine, machine: &LibvirtMachine) {
        let Some(binding) = machine.spec.binding.as_ref().filter(|_| old.spec.binding.is_some()) else { return };
        if machine.is_annotated(DELETE_FOR_MOVE_ANNOTATION) && machine.spec.provider_id.is_some() {
            self.hosts.lock().entry(binding.host.clone()).or_default().orphans.elsewhere.insert(binding.uuid);
            return;
        }
        self.progress.lock().get_mut(&machine.key()).into_iter().for_each(|progress| progress.forgive(Instant::now()));
        self.fleet.session(&binding.host).into_iter().for_each(|session| session.look_at_domain(binding.uuid));
    }

    fn on_host(&self, delta: &Delta<LibvirtHost>) {
        if let Some(session) = self.fleet.session(&key_of(delta).name) {
            if differs(delta, |host| host.annotations()) {
                session.nudge();
            }
            if differs(delta, |host| (host.annotations(), host.metadata.generation)) {
                session.forget_failures(Duration::ZERO);
            }
        }
        if differs_beyond_status(delta) || differs(delta, |host| host.status.as_ref().map(|status| status.host_uuid)) {
            let name = key_of(delta).name;
            self.queues.hosts.wake(key_of(delta));
            let secrets = versions(delta).filter_map(|host| host.spec.credentials_ref.as_ref());
            secrets
                .for_each(|secret| self.queues.credentials.wake(Key::new(&self.settings.own_namespace, &secret.name)));
            self.on_notice(name, Notice::Link);
        }
    }

    fn on_notice(&self, host: String, notice: Notice) {
        let (cache, queues) = (&self.cache, &self.queues);
        let machines = match notice {
            Notice::Domain(uuid) | Notice::Agent(uuid) => cache.machines.find(&IndexKey::Domain(uuid)),
            Notice::Link => {
                // A VM may have been migrated to this host while it did not answer.
                let link = self.fleet.link(&host);
                let domains = link.inventory().into_iter().flat_map(|inventory| inventory.domains.keys());
                let mut machines: Vec<_> =
                    domains.flat_map(|uuid| cache.machines.find(&IndexKey::Domain(*uuid))).collect();
                machines.retain(|machine| machine.host() != Some(&host));
                machines.extend(cache.machines.find(&IndexKey::Host(host.clone())));
                machines
            }
            Notice::Failures => Vec::new(),
            Notice::Images => cache.machines.find(&IndexKey::Host(host.clone())),
            Notice::PoolsOrNetworks => {
                let link = self.fleet.link(&host);
                let domains = link.inventory().into_iter().flat_map(|inventory| &inventory.domains);
                let awaiting_room = domains.filter(|(_, domain)| domain.cause == Some(StopCause::DiskError));
                awaiting_room.flat_map(|(uuid, _)| cache.machines.find(&IndexKey::Domain(*uuid))).collect()
            }
            Notice::Volumes => return queues.hosts.wake_soon(Key::global(host)),
        };
        for machine in machines.iter().filter(|machine| notice != Notice::Images || machine.spec.provider_id.is_none())
        {
            match (notice, self.progress.lock().get_mut(&machine.key())) {
                (Notice::Link, Some(progress)) => progress.retry_at_once(Instant::now()),
                (Notice::Agent(_), Some(progress)) => progress.addresses.expect_change(None),
                _ => {}
            }
            queues.machines.wake(machine.key());
        }
        match notice {
            Notice::Agent(_) | Notice::Volumes => return,
            Notice::Link => {
                queues.clusters.wake_all(cache.clusters.keys());
                queues.images.wake_all(cache.images.keys());
                queues.tombstones.wake_all(cache.tombstones.keys());
            }
            Notice::Images => queues.images.wake_all(cache.images.keys()),
            Notice::Domain(uuid) => self.wake_tombstones(&IndexKey::Domain(uuid)),
            Notice::PoolsOrNetworks | Notice::Failures => {}
        }
        self.scheduler.mark(Dirty::Host(host));
    }
}
