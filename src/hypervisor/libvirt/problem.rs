//! Why a connection could not be opened, in the words that every transport shares.

use std::fmt::Display;
use std::time::Duration;

use crate::model::{LinkProblem, LinkProblemKind};

pub(super) fn unreachable(cause: impl Display) -> LinkProblem {
    LinkProblem::new(LinkProblemKind::Unreachable, format!("cannot connect: {cause}"))
}

/// Reports why no connection was made, from what ssh or the operating system has said of it.
pub(super) fn no_connection(said: impl Display) -> LinkProblem {
    const OFF: &str = "the host is off, or there is no way to it from here";
    const UNKNOWN: &str = "DNS does not know the host's name";
    const CAUSES: [(&str, &str); 6] = [
        ("no route to host", OFF),
        ("network is unreachable", OFF),
        ("connection timed out", OFF),
        ("could not resolve", UNKNOWN),
        ("failed to lookup", UNKNOWN),
        ("connection refused", "the host is up, but nothing listens where the URI leads"),
    ];
    let lower = said.to_string().to_lowercase();
    match CAUSES.iter().find(|(words, _)| lower.contains(words)) {
        Some((_, cause)) => unreachable(format!("{cause} ({said})")),
        None => unreachable(said),
    }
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
