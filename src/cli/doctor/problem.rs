//! One thing that `doctor` finds.

use serde::Serialize;

use crate::api::{Condition, ConditionExt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Fault,
    /// It does not change the exit code.
    Warning,
}

/// What is wrong with one subject, and how to fix it.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Problem {
    pub severity: Severity,
    pub subject: String,
    pub reason: String,
    pub message: String,
    pub fix: String,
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
        }
    }

    /// Makes a fault with a condition's reason and message.
    pub(super) fn of(subject: impl Into<String>, condition: &Condition, fix: impl Into<String>) -> Self {
        Self::fault(subject, &condition.reason, condition.message_without_reason(), fix)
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
