//! One pass over a LibvirtVolume.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::job::Job;
use super::memory::VolumeMemory;
use super::observed::Observed;
use super::step::{Need, Step};
use super::{moving, ownership, plan, runner, status, watch};
use crate::api::request::pruned;
use crate::api::{Object, VolumeBinding};
use crate::controllers::controller::{Controller, Reconciled, Wakeups};
use crate::controllers::host::Silences;
use crate::controllers::scheduler::SchedulerHandle;
use crate::controllers::services::Services;
use crate::controllers::trigger::Trigger;
use crate::model::Key;
use crate::placement::{VolumeRequest, VolumeWish};

/// Most attachments end sooner than this, and a write that says that one has begun would only hold it up.
const REPORT_ATTACHING_AFTER: Duration = Duration::from_millis(250);

/// Reconciles LibvirtVolumes.
pub struct VolumeController {
    services: Arc<Services>,
    memory: Arc<VolumeMemory>,
    scheduler: Arc<SchedulerHandle>,
    silences: Arc<Silences>,
}

impl Controller for VolumeController {
    const NAME: &'static str = "volume";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        watch::watch(&self.services, &self.memory, trigger, wakeups);
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let services = &*self.services;
        let Some(volume) = services.cache.volumes.get(&key) else {
            self.release_grant(&key).await?;
            self.memory.forget(&key);
            return Ok(None);
        };
        let cluster = services.cache.capi_clusters.get(&volume.cluster());
        let is_ours =
            cluster.as_ref().map_or(services.passes_filter(&*volume), |cluster| services.passes_filter(&**cluster));
        if !is_ours || (volume.is_deleting() && !volume.has_finalizer()) {
            return Ok(None);
        }
        if let Some(patch) = ownership::patch(&volume, cluster.as_deref()).filter(|_| !volume.is_deleting()) {
            services.api.patch(&*volume, patch).await?;
            return Ok(None);
        }
        let now = services.now();
        let progress = self.memory.observe(&volume, |host| services.hosts.link(host).inventory().is_some(), now);
        self.act(&Observed { services, silences: &self.silences, volume: &volume, cluster, progress, now }).await
    }
}

impl VolumeController {
    pub fn new(services: Arc<Services>, scheduler: Arc<SchedulerHandle>, silences: Arc<Silences>) -> Self {
        Self { services, memory: Arc::default(), scheduler, silences }
    }

    /// Takes the first step that can be taken, and writes the status unless that step was a write.
    async fn act(&self, seen: &Observed<'_>) -> Reconciled {
        let volume = seen.volume;
        let mut needs = plan::needs(seen);
        let wants_room = needs.iter().any(|need| matches!(need.step, Some(Step::Reserve(_))));
        if !wants_room && seen.progress.running.is_none() && seen.progress.done.is_none() {
            self.release_grant(&volume.key()).await?;
        }
        for need in &mut needs {
            if let Some(Step::Reserve(request)) = need.step.take_if(|step| matches!(step, Step::Reserve(_))) {
                *need = Need { is_minor: need.is_minor, ..self.reserve(seen, *request).await? };
            }
            match need.step.take() {
                Some(Step::Write(binding)) => return self.write(seen, *binding).await,
                Some(Step::Release) => return self.services.api.set_finalizer(volume, false).await.map(|()| None),
                Some(Step::Run(job)) => {
                    runner::submit(&self.services, &self.memory, volume, *job, None);
                    break;
                }
                Some(Step::WriteAndRun(job)) => return self.write_and_run(seen, *job).await,
                Some(Step::Reserve(_)) | None => {}
            }
        }
        let postponed = self.postpone_status(seen, &needs);
        if postponed.is_none()
            && let Some(status) = status::derive(seen, &needs)
        {
            self.services.api.write_status(volume, &volume.status, status).await?;
        }
        Ok(needs.iter().filter_map(|need| need.recheck).chain(postponed).min())
    }

    /// Gives the time until which the status is left as it is, if any.
    fn postpone_status(&self, seen: &Observed<'_>, needs: &[Need]) -> Option<Instant> {
        let since = status::is_about_to_attach(seen, needs).then(|| seen.progress.attaching_since.unwrap_or(seen.now));
        self.memory.update(&seen.volume.key(), |progress| progress.attaching_since = since);
        Some(since? + REPORT_ATTACHING_AFTER).filter(|until| seen.now < *until)
    }

    /// Gives what follows from the scheduler's answer.
    async fn reserve(&self, seen: &Observed<'_>, request: VolumeRequest) -> Result<Need> {
        let key = seen.volume.key();
        let wish = request.wish;
        self.memory.update(&key, |progress| progress.has_grant = true);
        let answer = self.scheduler.ask(move |scheduler| scheduler.reserve_volume(&key, &request)).await?;
        Ok(match (answer, &seen.volume.spec.binding) {
            (Err(refusal), _) => Need { finding: Some(refusal), ..Need::default() },
            (Ok(granted), Some(binding)) if wish == VolumeWish::Copy => moving::check_copy(seen, binding, granted),
            (Ok(granted), _) => Need::take(Step::Write(Box::new(granted))),
        })
    }

    async fn release_grant(&self, key: &Key) -> Result<()> {
        if self.memory.update(key, |progress| std::mem::take(&mut progress.has_grant)) != Some(true) {
            return Ok(());
        }
        let key = key.clone();
        // The scheduler may not have heard of the binding that has taken the grant's place.
        let binding = self.services.cache.volumes.get(&key).and_then(|volume| volume.spec.binding.clone());
        self.scheduler.ask(move |scheduler| scheduler.release_volume_grant(&key, binding)).await
    }

    async fn write_and_run(&self, seen: &Observed<'_>, job: Job) -> Reconciled {
        let binding = job.binding.clone();
        self.memory.update(&seen.volume.key(), |progress| progress.has_begun_early = true);
        let (_until_written, write_end) = mpsc::channel();
        runner::submit(&self.services, &self.memory, seen.volume, job, Some(write_end));
        self.write(seen, binding).await
    }

    async fn write(&self, seen: &Observed<'_>, binding: VolumeBinding) -> Reconciled {
        let old = seen.volume.spec.binding.as_ref();
        self.services.api.patch(seen.volume, json!({"spec": {"binding": merge_patch(old, &binding)}})).await?;
        self.memory.update(&seen.volume.key(), |progress| {
            // A migration that has failed may have calls of its own on their way to its target.
            if let Some(incoming) = old.filter(|old| old.migration.is_some()).and_then(|old| old.incoming.as_ref())
                && binding.obsolete.contains(incoming)
            {
                progress.doubts.insert(incoming.host.clone(), None);
            }
            progress.may_copy =
                Some(binding).filter(|binding| binding.incoming.is_some() && binding.migration.is_none());
        });
        Ok(None)
    }
}

/// A merge patch leaves alone what it does not name, so each field that has gone is named as a null.
fn merge_patch(old: Option<&VolumeBinding>, new: &VolumeBinding) -> Value {
    let mut patch = pruned(new);
    if let (Value::Object(old), Value::Object(patch)) = (pruned(old), &mut patch) {
        for name in old.keys() {
            patch.entry(name).or_insert(Value::Null);
        }
    }
    patch
}
