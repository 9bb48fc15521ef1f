//! A condition whose reason need not be one of [`Reason`](crate::api::Reason)'s.

use std::fmt::Display;

use k8s_openapi::jiff::Timestamp;

use crate::api::Condition;
use crate::api::condition::{new_condition, set_condition};

/// A condition without its type and its bookkeeping.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The condition's status is `True`.
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Finding {
    pub fn holding(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: true, reason, message: message.into() }
    }

    /// The message begins with the reason, as that of [`crate::api::Finding::not_ready`] does.
    pub fn not_ready(reason: &'static str, message: impl Display) -> Self {
        Self { holds: false, reason, message: format!("{reason}: {message}") }
    }

    /// Sets the condition of that type, keeping its transition time while its status stays.
    pub fn record(&self, conditions: &mut Vec<Condition>, type_: &str, generation: Option<i64>, now: Timestamp) {
        let status = if self.holds { "True" } else { "False" };
        set_condition(conditions, new_condition(type_, status, self.reason, &self.message, generation, now));
    }
}

impl From<crate::api::Finding> for Finding {
    fn from(finding: crate::api::Finding) -> Self {
        Self { holds: finding.holds, reason: finding.reason.as_str(), message: finding.message }
    }
}
