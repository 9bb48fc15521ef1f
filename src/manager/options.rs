//! The manager's flags.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, ValueEnum};
use tracing::Level;

// The Cluster API Operator adds its flags after those of the Deployment, so the last one counts.
#[derive(Clone, Debug, Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Watch only this namespace [default: all]
    #[arg(long, default_value = "", hide_default_value = true)]
    pub namespace: String,
    /// Reconcile only clusters, machines and templates whose label cluster.x-k8s.io/watch-filter has this value
    #[arg(long, default_value = "", hide_default_value = true)]
    pub watch_filter: String,
    /// Work only while holding the Lease, so that several replicas can run
    #[arg(long, action = ArgAction::Set, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    pub leader_elect: bool,
    /// How many objects of one kind are reconciled at once
    #[arg(long, default_value = "16")]
    pub max_concurrent_reconciles: NonZeroUsize,
    /// Where to serve /healthz and /readyz: host:port, :port, or 0 for nowhere
    #[arg(long, default_value = ":9440")]
    pub health_addr: String,
    /// Where to serve /metrics: host:port, :port, or 0 for nowhere
    #[arg(long, default_value = "0", aliases = ["metrics-bind-addr", "metrics-bind-address"])]
    pub metrics_addr: String,
    /// In place of --metrics-addr: serve /metrics over TLS, and only to those whom Kubernetes allows it
    #[arg(long)]
    pub diagnostics_address: Option<String>,
    /// Serve --diagnostics-address to anyone, without TLS
    #[arg(long, action = ArgAction::Set, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    pub insecure_diagnostics: bool,
    /// A folder with tls.crt and tls.key: serve /metrics over TLS, and only to those whom Kubernetes allows it
    #[arg(long)]
    pub metrics_cert_dir: Option<PathBuf>,
    /// Report what each namespace takes in /metrics, which then names the tenants
    #[arg(long)]
    pub tenant_metrics: bool,
    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info")]
    pub log_level: Level,
    /// The verbosity of other Cluster API managers: 4 raises --log-level to debug, and 6 to trace
    #[arg(long = "v", short = 'v', default_value = "0", value_name = "LEVEL")]
    pub verbosity: u32,
    /// The namespace of the Lease and of the hosts' credentials
    #[arg(long, env = "POD_NAMESPACE", default_value = crate::api::PROVIDER_NAMESPACE)]
    pub pod_namespace: String,
    /// The Node that this process runs on. If that is one of the machines, another replica migrates it
    #[arg(long, env = "NODE_NAME")]
    pub node_name: Option<String>,
    /// This process's Pod, whose image the CSI driver gets too
    #[arg(long, env = "POD_NAME")]
    pub pod_name: Option<String>,
    /// The image of the CSI driver, which the workload clusters must be able to pull [default: the manager's own]
    #[arg(long, value_name = "IMAGE")]
    pub csi_image: Option<String>,
    /// Where the images of the CSI sidecars are, such as csi-provisioner
    #[arg(long, default_value = "registry.k8s.io/sig-storage", value_name = "REPOSITORY")]
    pub csi_sidecar_repository: String,
    // These were taken off the command line before it was parsed.
    #[arg(skip)]
    pub ignored_flags: Vec<String>,
}

impl Options {
    /// Returns the log level that `--log-level` and `--v` give together.
    pub fn level(&self) -> Level {
        match self.verbosity {
            0..4 => self.log_level,
            4..6 => self.log_level.max(Level::DEBUG),
            6.. => Level::TRACE,
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct CommandLine {
        #[command(flatten)]
        options: Options,
    }

    fn parse(flags: &str) -> Options {
        CommandLine::try_parse_from(["manager"].into_iter().chain(flags.split_whitespace())).unwrap().options
    }

    #[test]
    fn the_operators_flags_win_over_the_deployments() {
        assert!(!parse("").leader_elect);
        assert!(parse("--leader-elect").leader_elect);
        assert!(parse("--leader-elect --leader-elect=true").leader_elect);
        assert!(!parse("--leader-elect --leader-elect=false").leader_elect);
        assert_eq!(parse("--metrics-addr=:8080 --metrics-bind-addr=:9090").metrics_addr, ":9090");
    }

    #[test]
    fn verbosity_only_raises_the_log_level() {
        let levels = ["--v=0", "--v=4", "--v 10", "--v=4 --log-level=trace"].map(|flags| parse(flags).level());
        assert_eq!(levels, [Level::INFO, Level::DEBUG, Level::TRACE, Level::TRACE]);
    }
}
