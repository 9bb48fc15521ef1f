//! Waits for the manager to report on a host or an image.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::Result;
use kube::Resource;
use serde::de::DeserializeOwned;

use super::management::Management;
use super::output::Progress;
use crate::api::{Condition, ConditionExt, Conditioned};
use crate::model::Key;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const NO_REPORT: &str = "the manager has not reported on it; run `capi-libvirt doctor`";
/// A manager that is well has reported by then.
const REPORT_WITHIN: Duration = Duration::from_secs(10);

/// What a condition said when the wait for it ended.
pub(super) struct Outcome {
    pub is_met: bool,
    pub message: String,
}

/// Waits until the condition is True of the spec as it is now, or `is_hopeless`, or the `timeout` has passed.
pub(super) async fn wait_for<K: Resource<DynamicType = ()> + Conditioned + DeserializeOwned + Debug>(
    management: &Management,
    name: &str,
    condition_type: &str,
    timeout: Duration,
    is_hopeless: fn(&Condition) -> bool,
) -> Result<Outcome> {
    let began = Instant::now();
    let mut progress = Progress::start(timeout);
    loop {
        let object: Result<K> = management.get(&Key::global(name)).await;
        progress.clear();
        let object = object?;
        let current =
            object.condition(condition_type).filter(|each| each.observed_generation == object.meta().generation);
        let is_met = current.is_some_and(Condition::is_true);
        let message = current.map_or(NO_REPORT, |condition| &condition.message);
        if is_met || current.is_some_and(is_hopeless) || progress.is_out_of_time() {
            return Ok(Outcome { is_met, message: message.to_owned() });
        }
        if current.is_some() || began.elapsed() >= REPORT_WITHIN {
            progress.show(message);
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
