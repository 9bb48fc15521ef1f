//! Logs, on standard error.

use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub(crate) use super::options::LogFormat;

/// Sets up logging for the whole process.
pub(crate) fn init(format: LogFormat, level: Level) {
    // Only our own logs are kept. kube logs a response that it cannot parse, which may be a Secret, and HTTP libraries
    // log headers.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(ours).init();
}
