//! Start-up, leader election, health and metrics.

mod election;
mod http;
pub mod ignored_flags;
pub(crate) mod logging;
mod metrics_auth;
mod options;
mod run;
mod server;
mod tls;

pub use options::Options;
pub use run::run;
