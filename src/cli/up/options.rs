//! The flags of `up`.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::Ipv4Net;

use super::state::Place;
use crate::cli::image::build::recipe::Recipe;
use crate::cli::image::source::parse_checksum;
use crate::cli::output::{parse_as_field, parse_duration};
use crate::model::Bytes;

const CLOUD_IMAGE: &str = "https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-genericcloud-amd64.qcow2";
const KUBERNETES_VERSION: &str = "v1.34.3";

#[derive(clap::Args)]
#[command(mut_arg("kubernetes_version", |flag| flag.required(false).default_value(KUBERNETES_VERSION)))]
pub(crate) struct Options {
    /// qemu+ssh://USER@HOST/system, reached as your own ssh would, or qemu:///system for this machine
    pub uri: String,
    #[command(flatten)]
    pub(super) place: Place,
    /// A configuration file for ssh, in place of your own
    #[arg(long, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// The manager's image, in a registry [default: the release's]
    #[arg(long, value_name = "IMAGE", conflicts_with = "manager_archive")]
    pub manager_image: Option<String>,
    /// The manager's image, as the OCI archive of a release
    #[arg(long, value_name = "FILE")]
    pub manager_archive: Option<PathBuf>,
    /// The folder that holds infrastructure-libvirt/, as `make release` writes it [default: the one that came with this program]
    #[arg(long, value_name = "FOLDER")]
    pub release: Option<PathBuf>,
    /// The cloud image that the golden image is built from
    #[arg(long, value_name = "SOURCE", default_value = CLOUD_IMAGE)]
    pub from: String,
    /// A golden image that has Kubernetes already, so that none is built
    #[arg(long, value_name = "SOURCE", conflicts_with = "from")]
    pub image: Option<String>,
    /// The checksum of the file at the URL of --from or --image [default: from the list beside it]
    #[arg(long, value_parser = parse_checksum)]
    pub checksum: Option<String>,
    #[command(flatten)]
    pub(super) recipe: Recipe,
    /// An existing pool for the disks [default: a new one]
    #[arg(long)]
    pub pool: Option<String>,
    #[command(flatten)]
    pub(super) network: NetworkOptions,
    /// The memory of the management cluster's VM
    #[arg(long, default_value = "4Gi", value_parser = parse_as_field::<Bytes>)]
    pub memory: Bytes,
    /// Run guests without KVM
    #[arg(long)]
    pub emulated: bool,
    /// How long each step may take
    #[arg(long, default_value = "60m", value_parser = parse_duration)]
    pub timeout: Duration,
}

#[derive(clap::Args)]
pub(super) struct NetworkOptions {
    /// The /24 of the new network [default: one of 192.168.130.0/24 and up that the host does not use]
    #[arg(long, conflicts_with = "bridge")]
    pub subnet: Option<Ipv4Net>,
    /// A Linux bridge to use, in place of a new network
    #[arg(long, requires_all = ["addresses", "gateway"])]
    pub bridge: Option<String>,
    /// With --bridge: at least four free addresses, such as 192.0.2.50-192.0.2.99
    #[arg(long, value_name = "FIRST-LAST", requires = "bridge", value_parser = parse_range)]
    pub addresses: Option<(Ipv4Addr, Ipv4Addr)>,
    /// With --bridge: the router and the network's size, such as 192.0.2.1/24
    #[arg(long, value_name = "ADDRESS/PREFIX", requires = "bridge")]
    pub gateway: Option<Ipv4Net>,
    /// With --bridge: the name server [default: the gateway]
    #[arg(long, value_name = "ADDRESS", requires = "bridge")]
    pub nameserver: Option<Ipv4Addr>,
}

fn parse_range(text: &str) -> Result<(Ipv4Addr, Ipv4Addr), &'static str> {
    const ADVICE: &str = "give the first and the last IPv4 address, such as 192.0.2.50-192.0.2.99";
    let (first, last) = text.split_once('-').ok_or(ADVICE)?;
    Ok((first.trim().parse().map_err(|_| ADVICE)?, last.trim().parse().map_err(|_| ADVICE)?))
}
