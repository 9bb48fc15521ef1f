//! One thing that `doctor` finds.

use serde::Serialize;

use crate::api::{Condition, ConditionExt};
use crate::model::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Fault,
    /// It does not change the exit code.
    Warning,
}

/// Something whose fault can cause others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Component {
    Host(String),
    Image(String),
    /// The LibvirtCluster or the control plane of this Cluster.
    Cluster(Key),
    /// Everything depends on the manager.
    Manager,
}

/// What is wrong with one subject, and how to fix it.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Problem {
    pub severity: Severity,
    pub subject: String,
    pub reason: String,
    pub message: String,
    pub fix: String,
    /// Faults that may have one root cause have the same number, and the first of them is that cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<usize>,
    /// What this fault breaks.
    #[serde(skip)]
    pub breaks: Option<Component>,
    /// A fault of any of these could explain this one.
    #[serde(skip)]
    pub depends_on: Vec<Component>,
}

impl Problem {
    pub(super) fn fault(
        subject: impl Into<String>,
        reason: impl ToString,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            severity: Severity::Fault,
            subject: subject.into(),
            reason: reason.to_string(),
            message: message.into(),
            fix: fix.into(),
            cause: None,
            breaks: None,
            depends_on: Vec::new(),
        }
    }

    /// Makes a fault with a condition's reason and message.
    pub(super) fn of(subject: impl Into<String>, condition: &Condition, fix: impl Into<String>) -> Self {
        Self::fault(subject, &condition.reason, condition.message_without_reason(), fix)
    }

    pub(super) fn breaking(self, component: Component) -> Self {
        Self { breaks: Some(component), ..self }
    }

    pub(super) fn depending_on(self, depends_on: Vec<Component>) -> Self {
        Self { depends_on, ..self }
    }

    /// Lowers the problem to a warning.
    pub(super) fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub(super) fn warning_if(self, is_minor: bool) -> Self {
        if is_minor { self.warning() } else { self }
    }

    pub(super) fn is_fault(&self) -> bool {
        self.severity == Severity::Fault
    }
}
