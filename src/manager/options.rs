//! The manager's flags.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use tracing::Level;

#[derive(Clone, Debug, Args)]
pub struct Options {
    /// Watch only this namespace [default: all]
    #[arg(long, default_value = "", hide_default_value = true)]
    pub namespace: String,
    /// Reconcile only clusters, machines and templates whose label cluster.x-k8s.io/watch-filter has this value
    #[arg(long, default_value = "", hide_default_value = true)]
    pub watch_filter: String,
    /// Work only while holding the Lease, so that several replicas can run
    #[arg(long)]
    pub leader_elect: bool,
    /// How many objects of one kind are reconciled at once
    #[arg(long, default_value = "16")]
    pub max_concurrent_reconciles: NonZeroUsize,
    /// Where to serve /healthz and /readyz: host:port, :port, or 0 for nowhere
    #[arg(long, default_value = ":9440")]
    pub health_addr: String,
    /// Where to serve /metrics: host:port, :port, or 0 for nowhere
    #[arg(long, default_value = "0")]
    pub metrics_addr: String,
    /// A folder with tls.crt and tls.key: serve /metrics over TLS, and only to those whom Kubernetes allows it
    #[arg(long)]
    pub metrics_cert_dir: Option<PathBuf>,
    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info")]
    pub log_level: Level,
    /// The namespace of the Lease and of the hosts' credentials
    #[arg(long, env = "POD_NAMESPACE", default_value = crate::api::PROVIDER_NAMESPACE)]
    pub pod_namespace: String,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}
