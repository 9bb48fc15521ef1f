//! Why a connection could not be opened, in the words that every transport shares.

use std::fmt::Display;
use std::time::Duration;

use crate::model::{LinkProblem, LinkProblemKind};

pub(super) fn unreachable(cause: impl Display) -> LinkProblem {
    LinkProblem::new(LinkProblemKind::Unreachable, format!("cannot connect: {cause}"))
}

pub(super) fn refused(cause: impl Display) -> LinkProblem {
    LinkProblem::new(LinkProblemKind::AuthenticationFailed, format!("the host refused our credentials: {cause}"))
}

pub(super) fn silent_for(time: Duration) -> LinkProblem {
    LinkProblem::new(LinkProblemKind::Unreachable, format!("libvirt has not answered for {} s", time.as_secs()))
}

/// Reports a fault on this side of the link.
pub(super) fn cannot(what: &str, cause: impl Display) -> LinkProblem {
    LinkProblem::new(LinkProblemKind::Unreachable, format!("the manager cannot {what}: {cause}"))
}
