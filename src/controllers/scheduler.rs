//! The one task that runs the scheduler: it feeds it from the cache and the fleet, and publishes its verdicts.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout_at;

use super::{Context, machine};
use crate::api::{LibvirtMachine, Object, Tenant, Verdict};
use crate::lifecycle::Family;
use crate::model::{Key, Link};
use crate::placement::{Catalog, Changes, Demand, HostView, MachineFacts, Peer, Request, Scheduler, Tally};

/// At start-up the first host to answer would get every waiting machine, so the others have this long.
const START_UP_GRACE: Duration = Duration::from_secs(2);

/// In this order, so that a machine is judged against the newest catalog and hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dirty {
    Catalog,
    Namespace(String),
    Host(String),
    Machine(Key),
}

#[derive(Default)]
struct Published {
    /// With the UID of the object that each is about.
    verdicts: HashMap<Key, (String, Verdict)>,
    hosts: HashMap<String, Arc<HostView>>,
    /// Of the namespaces that have a quota.
    tallies: HashMap<String, Tally>,
}

type Question = Box<dyn FnOnce(&mut Scheduler) + Send>;

#[derive(Default)]
pub struct Handle {
    questions: Mutex<Vec<Question>>,
    dirty: Mutex<BTreeSet<Dirty>>,
    attention: Notify,
    published: RwLock<Published>,
}

impl Handle {
    pub fn mark(&self, dirty: Dirty) {
        self.dirty.lock().insert(dirty);
        self.attention.notify_one();
    }

    /// Runs `question` on the scheduler, once that has caught up with every change marked so far.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let (sender, answer) = oneshot::channel();
        self.questions.lock().push(Box::new(|scheduler| drop(sender.send(question(scheduler)))));
        self.attention.notify_one();
        Ok(answer.await?)
    }

    pub fn verdict(&self, machine: &LibvirtMachine) -> Option<Verdict> {
        let published = self.published.read();
        published
            .verdicts
            .get(&machine.key())
            .filter(|(uid, _)| Some(uid) == machine.metadata.uid.as_ref())
            .map(|(_, verdict)| verdict.clone())
    }

    pub fn host(&self, name: &str) -> Option<Arc<HostView>> {
        self.published.read().hosts.get(name).cloned()
    }

    /// `None` until the scheduler knows of the namespace's quota, and has counted every machine.
    pub fn tally(&self, namespace: &str) -> Option<Tally> {
        self.published.read().tallies.get(namespace).cloned()
    }
}

pub async fn run(context: Arc<Context>) {
    let (handle, cache) = (&context.scheduler, &context.cache);
    let grace = Instant::now() + START_UP_GRACE;
    let is_loading = |host: &Key| match context.fleet.link(&host.name) {
        Link::Up(inventory) => inventory
            .pools
            .iter()
            .any(|(name, pool)| pool.as_ref().is_some_and(|pool| pool.active) && !inventory.sharing.contains_key(name)),
        link => link == Link::Connecting,
    };
    while cache.hosts.keys().iter().any(is_loading)
        && timeout_at(grace.into(), handle.attention.notified()).await.is_ok()
    {}

    // The first pass must know of every binding, whether or not its change has been routed yet.
    let hosts = cache.hosts.keys().into_iter().map(|key| Dirty::Host(key.name));
    let namespaces = cache.namespaces.keys().into_iter().map(|key| Dirty::Namespace(key.name));
    let machines = cache.machines.keys().into_iter().map(Dirty::Machine);
    handle.dirty.lock().extend(hosts.chain(namespaces).chain(machines).chain([Dirty::Catalog]));
    let mut scheduler = Scheduler::default();
    loop {
        let now = Instant::now();
        let questions = std::mem::take(&mut *handle.questions.lock());
        let dirty = std::mem::take(&mut *handle.dirty.lock());
        for each in dirty {
            match each {
                Dirty::Catalog => scheduler.set_catalog(catalog(&context)),
                Dirty::Namespace(name) => {
                    scheduler.set_tenant(&name, Some(cache.tenant(&name)).filter(|tenant| tenant.labels.is_some()))
                }
                Dirty::Host(name) => scheduler.set_host(
                    &name,
                    cache.hosts.get(&Key::global(&name)).map(|host| (host, context.fleet.link(&name))),
                ),
                Dirty::Machine(key) => {
                    scheduler.set_machine(&key, cache.machines.get(&key).map(|machine| facts(&context, &machine)), now)
                }
            }
        }
        questions.into_iter().for_each(|question| question(&mut scheduler));
        let changes = scheduler.pass(now);
        publish(&context, &scheduler, changes);
        match scheduler.next_deadline() {
            Some(deadline) => drop(timeout_at(deadline.into(), handle.attention.notified()).await),
            None => handle.attention.notified().await,
        }
    }
}

fn publish(context: &Context, scheduler: &Scheduler, changes: Changes) {
    let (queues, mut published) = (&context.queues, context.scheduler.published.write());
    for key in changes.machines {
        match scheduler.verdict(&key) {
            Some((uid, verdict)) => drop(published.verdicts.insert(key.clone(), (uid.to_owned(), verdict.clone()))),
            None => drop(published.verdicts.remove(&key)),
        }
        queues.machines.wake(key);
    }
    for name in changes.hosts {
        let view = scheduler.host(&name).cloned().map(Arc::new);
        let is_duplicate = |view: Option<&Arc<HostView>>| view.is_some_and(|view| view.duplicate_of.is_some());
        if is_duplicate(published.hosts.get(&name)) != is_duplicate(view.as_ref()) {
            queues.clusters.wake_all(context.cache.clusters.keys());
        }
        published.hosts.remove(&name);
        published.hosts.extend(view.map(|view| (name.clone(), view)));
        queues.hosts.wake_soon(Key::global(name));
    }
    for namespace in changes.namespaces {
        published.tallies.remove(&namespace);
        if let Some(tally) = scheduler.tally_for_quota(&namespace) {
            context.cache.quotas.in_namespace(&namespace).iter().for_each(|quota| queues.quotas.wake_soon(quota.key()));
            published.tallies.insert(namespace, tally);
        }
    }
}

fn catalog(context: &Context) -> Catalog {
    let cache = &context.cache;
    Catalog::new(
        &context.settings.management_cluster,
        cache.instance_types.all(),
        cache.images.all(),
        cache.quotas.all(),
    )
}

fn facts(context: &Context, machine: &LibvirtMachine) -> MachineFacts {
    let (key, family) = (machine.key(), machine::family(&context.cache, machine));
    let avoided = context.progress.lock().get(&key).map(|progress| progress.avoided()).unwrap_or_default();
    facts_of(machine, &family, context.passes_filter(machine), context.cache.tenant(&key.namespace), avoided)
}

/// Machines that another manager reconciles hold room too; only ours ask for it.
pub fn facts_of(
    machine: &LibvirtMachine,
    family: &Family,
    is_ours: bool,
    tenant: Tenant,
    avoided: Vec<String>,
) -> MachineFacts {
    let peer = family.owner.as_ref().and_then(|owner| Peer::of(owner));
    let is_settled = machine.spec.provider_id.is_some() || machine.is_deleting();
    let may_ask = !is_settled
        && machine.has_finalizer()
        && is_ours
        && !family.pauses(machine)
        && family.bootstrap_secret().is_ok();
    let cluster_lives_on = family.cluster.as_ref().is_some_and(|cluster| !cluster.is_deleting());
    let settings = family.infrastructure.as_ref().map(|cluster| &cluster.spec);
    MachineFacts {
        uid: machine.uid().unwrap_or_default(),
        binding: machine.spec.binding.clone().map(Arc::new),
        is_settled,
        peer,
        is_being_rolled: cluster_lives_on && family.owner.as_ref().is_some_and(|owner| owner.is_outdated()),
        request: family.owner.as_ref().filter(|_| may_ask).map(|owner| Request {
            demand: Arc::new(Demand::of(&machine.spec, owner, settings, tenant)),
            is_control_plane: owner.is_control_plane(),
            created: machine.creation_timestamp().map_or(0, |time| time.0.as_second()),
            avoided,
        }),
    }
}
