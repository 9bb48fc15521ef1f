//! Conditions and their reasons.

use std::fmt;

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use crate::model::LinkProblemKind;

pub const READY: &str = "Ready";
pub const PAUSED: &str = "Paused";
pub const BOOTSTRAPPED: &str = "Bootstrapped";
pub const CLEARED: &str = "Cleared";
/// This condition is present only while it is True.
pub const DRIFTED: &str = "Drifted";
/// This condition is present only while it is True.
pub const DELETION_BLOCKED: &str = "DeletionBlocked";
/// This condition is present only while it is False.
pub const AUTOSTART_ENABLED: &str = "AutostartEnabled";
pub const ENDPOINT_REACHABLE: &str = "EndpointReachable";
/// Cluster API copies our message into its own, and refuses one over 32768 characters.
const MESSAGE_LIMIT: usize = 4096;

macro_rules! reasons {
    ($($reason:ident),* $(,)?) => {
        /// Every reason of every condition. They are API: scripts match on them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Reason { $($reason),* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$reason),*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$reason => stringify!($reason)),* }
            }
        }
    };
}

reasons! {
    Ready, Paused, NotPaused, Deleting, InvalidConfiguration,
    WaitingForClusterInfrastructure, WaitingForBootstrapData, InstanceTypeNotFound, ImageNotFound,
    InstanceTypeUnavailable, NoEligibleHost, QuotaExceeded, WaitingForImage, WaitingForIPAddress,
    Provisioning, ProvisioningFailed, DomainNotRunning, DomainMissing, DomainConflict, HostUnreachable,
    WaitingForCluster, WaitingForEndpoint,
    Connecting, CredentialsNotFound, InvalidCredentials, AuthenticationFailed, HostIdentityRejected,
    DuplicateHost, VirtualizationUnavailable, StoragePoolUnavailable, NetworkUnavailable,
    ImageUnavailable, TransferFailed,
    Booting, Bootstrapped, NoBootableDisk, KernelPanic, NoAddress, CloudInitFailed, IgnitionFailed, KubeadmFailed,
    DNSFailed, ImagePullFailed, Drifted,
    EndpointReachable, EndpointUnreachable, WaitingForControlPlane,
    Cleared, Draining, ShuttingDown,
}

impl Reason {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.as_str() == name)
    }

    /// Returns whether this is neither health nor a stage that healthy objects pass through.
    pub fn is_fault(self) -> bool {
        use Reason::*;
        let health = [Ready, Paused, NotPaused, Bootstrapped, EndpointReachable, Cleared];
        let stages = [Connecting, Provisioning, Booting, Deleting, Draining, ShuttingDown];
        let waits = [
            WaitingForCluster,
            WaitingForClusterInfrastructure,
            WaitingForBootstrapData,
            WaitingForImage,
            WaitingForIPAddress,
            WaitingForControlPlane,
        ];
        !(health.contains(&self) || stages.contains(&self) || waits.contains(&self))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl From<LinkProblemKind> for Reason {
    fn from(kind: LinkProblemKind) -> Self {
        match kind {
            LinkProblemKind::InvalidUri => Self::InvalidConfiguration,
            LinkProblemKind::CredentialsNotFound => Self::CredentialsNotFound,
            LinkProblemKind::InvalidCredentials => Self::InvalidCredentials,
            LinkProblemKind::AuthenticationFailed => Self::AuthenticationFailed,
            LinkProblemKind::HostIdentityRejected => Self::HostIdentityRejected,
            LinkProblemKind::Unreachable => Self::HostUnreachable,
        }
    }
}

/// Ways to read a [`Condition`], which is a type of k8s-openapi.
#[doc(hidden)]
pub trait ConditionExt {
    /// Returns whether its status is `True`.
    fn is_true(&self) -> bool;

    /// Returns whether its status is `False`. It may also be `Unknown`.
    fn is_false(&self) -> bool;

    fn has_reason(&self, reason: Reason) -> bool;

    /// Returns the message without the `<reason>: ` that [`Finding::not_ready`] puts before it.
    fn message_without_reason(&self) -> &str;
}

impl ConditionExt for Condition {
    fn is_true(&self) -> bool {
        self.status == "True"
    }

    fn is_false(&self) -> bool {
        self.status == "False"
    }

    fn has_reason(&self, reason: Reason) -> bool {
        self.reason == reason.as_str()
    }

    fn message_without_reason(&self) -> &str {
        self.message.strip_prefix(&format!("{}: ", self.reason)).unwrap_or(&self.message)
    }
}

/// A condition without its type and its bookkeeping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The condition's status is `True`.
    pub holds: bool,
    pub reason: Reason,
    pub message: String,
}

impl Finding {
    pub fn ready(message: impl Into<String>) -> Self {
        Self::holding(Reason::Ready, message)
    }

    pub fn holding(reason: Reason, message: impl Into<String>) -> Self {
        Self { holds: true, reason, message: message.into() }
    }

    /// The message begins with the reason, because Cluster API's summaries drop the reason itself.
    pub fn not_ready(reason: Reason, message: impl fmt::Display) -> Self {
        Self { holds: false, reason, message: format!("{reason}: {message}") }
    }

    pub fn paused(paused: bool) -> Self {
        let reason = if paused { Reason::Paused } else { Reason::NotPaused };
        Self { holds: paused, reason, message: String::new() }
    }

    /// Sets the condition of that type, keeping its transition time while its status stays.
    pub fn record(&self, conditions: &mut Vec<Condition>, type_: &str, generation: Option<i64>, now: Timestamp) {
        let status = match self.holds {
            true => "True",
            false if self.reason == Reason::Booting => "Unknown",
            false => "False",
        };
        set_condition(conditions, new_condition(type_, status, self.reason.as_str(), &self.message, generation, now));
    }
}

pub(super) fn new_condition(
    type_: &str,
    status: &str,
    reason: &str,
    message: &str,
    generation: Option<i64>,
    now: Timestamp,
) -> Condition {
    Condition {
        type_: type_.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: message.chars().take(MESSAGE_LIMIT).collect(),
        observed_generation: generation,
        last_transition_time: Time(now),
    }
}

/// Puts `new` in the place of the condition of its type, whose transition time it keeps if the status is the same.
pub(super) fn set_condition(conditions: &mut Vec<Condition>, mut new: Condition) {
    let Some(old) = conditions.iter_mut().find(|old| old.type_ == new.type_) else { return conditions.push(new) };
    if old.status == new.status {
        new.last_transition_time = old.last_transition_time.clone();
    }
    *old = new;
}

/// Writes a count with its noun, as in `1 machine` and `3 machines`.
pub fn counted(count: usize, noun: &str) -> String {
    if count == 1 { format!("1 {noun}") } else { format!("{count} {noun}s") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut conditions = Vec::new();
        Finding::ready("").record(&mut conditions, READY, Some(1), at(1));
        Finding::ready("2 machines wait").record(&mut conditions, READY, Some(1), at(2));
        assert_eq!(conditions[0].last_transition_time.0, at(1));
        Finding::not_ready(Reason::Deleting, "soon").record(&mut conditions, READY, Some(1), at(3));
        assert_eq!((conditions.len(), conditions[0].last_transition_time.0), (1, at(3)));
        assert_eq!(conditions[0].message, "Deleting: soon");
    }

    #[test]
    fn a_message_is_read_back_without_its_reason() {
        for finding in [Finding::not_ready(Reason::Deleting, "pool a: full"), Finding::ready("pool a: full")] {
            let mut conditions = Vec::new();
            finding.record(&mut conditions, READY, None, Timestamp::UNIX_EPOCH);
            assert_eq!(conditions[0].message_without_reason(), "pool a: full");
        }
    }
}
