//! `image build`: from a distribution's cloud image to a LibvirtImage with Kubernetes in it.

pub(in crate::cli) mod recipe;
pub(in crate::cli) mod vm;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use self::recipe::Recipe;
use self::vm::BuildVm;
use super::hosts::{self, Needs, Place, VmNeeds};
use super::register::{self, Traits, volume_source};
use super::source;
use crate::api::latest::LibvirtImage;
use crate::api::{DEFAULT, Object};
use crate::cli::management::Management;
use crate::cli::output::{Report, parse_duration, print_stderr};
use crate::cli::own_vm::Site;
use crate::model::{Attachment, Key, built_name};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The name of the LibvirtImage
    name: String,
    /// The cloud image: an http or https URL, oci://REGISTRY/REPOSITORY:TAG, or a file on this machine
    #[arg(long, value_name = "SOURCE")]
    from: String,
    #[command(flatten)]
    recipe: Recipe,
    /// The host to build on. The others get the image from there [default: the emptiest]
    #[arg(long)]
    host: Option<String>,
    /// The network of the build's VM, as the LibvirtHost names it. It must have DHCP
    #[arg(long, default_value = DEFAULT)]
    network: String,
    #[command(flatten)]
    access: source::Options,
    #[command(flatten)]
    traits: Traits,
    /// How long the VM may take, and then the manager
    #[arg(long, default_value = "60m", value_parser = parse_duration)]
    timeout: Duration,
}

pub(super) async fn run(management: &Management, options: &Options) -> Result<Report> {
    let name = &options.name;
    let existing: Option<LibvirtImage> = management.find(&Key::global(name)).await?;
    ensure!(existing.is_none(), "LibvirtImage {name} exists, and its source cannot change: give a new name");
    let version = Some(options.recipe.kubernetes_version.clone());
    let mut image = LibvirtImage::new(name, options.traits.spec(volume_source("unbuilt", None), version));
    register::check(management, &image).await?;

    let architecture = options.traits.architecture.unwrap_or_default();
    let base = source::pin(Some(management), &options.from, &options.access, architecture).await.context("--from")?;
    let own_id = management.get::<Namespace>(&Key::global("kube-system")).await?.uid().unwrap_or_default();
    let vm_needs = VmNeeds { architecture, memory: vm::MEMORY, network: &options.network };
    let needs = Needs { pool: None, free_space: vm::FREE_SPACE, vm: Some(vm_needs) };
    let place = hosts::choose(management, options.host.as_deref(), &needs).await?;
    let cancel = cancel_on_signal()?;
    // The name is new each time, since another management cluster may use an earlier result.
    let result = built_name(name, Timestamp::now().strftime("%Y%m%d-%H%M%S"));
    let vm = BuildVm::new(name, &format!("{own_id}/{name}"), site(&place, &options.network, &image), result);

    print_stderr(format!("building on {}", place.host.key()));
    let built = async {
        let host = management.reach(&place.host).await?;
        let checksum = block_in_place(|| vm.build(&*host, &base, &options.recipe, options.timeout, &cancel))?;
        image.spec.source = volume_source(&vm.result.name, Some(&place.pool.name));
        image.spec.volume_checksum = Some(checksum);
        Ok::<_, anyhow::Error>(())
    };
    let built = built.await;
    // Ctrl-C also ends the connection's ssh, so this takes a new one.
    let removed = match management.reach(&place.host).await {
        Ok(host) => block_in_place(|| vm.clean_up(&*host, built.is_ok())),
        Err(error) => Err(error),
    };
    if let Err(error) = removed {
        print_stderr(format!("the build's VM {} is left on {}: {error:#}", vm.id().domain_name(), place.host.key()));
    }
    ensure!(built.is_ok() || !cancel.is_cancelled(), "the build was interrupted");
    built?;

    let kept = format!("the original is {} in pool {} of {}", vm.result.name, vm.result.pool, place.host.key());
    print_stderr(&kept);
    register::create(management, &image).await.with_context(|| format!("{kept}, but it is not registered"))?;
    let report = cancel.run_until_cancelled(register::report(management, &image, true, options.timeout)).await;
    report.with_context(|| format!("LibvirtImage {name} is registered, and the wait for it was interrupted"))?
}

fn site(place: &Place, network: &str, image: &LibvirtImage) -> Site {
    let host = &place.host.spec;
    let network = host.network(network).cloned().unwrap_or_default();
    Site {
        pool: place.pool.pool.clone(),
        attachment: Attachment::of(network.bridge.as_deref(), network.network.as_deref()),
        vlan: network.vlan,
        address: None,
        nameservers: Vec::new(),
        virtualization: host.virtualization.unwrap_or_default(),
        cpu_model: host.named_cpu_model().map(str::to_owned),
        architecture: image.spec.architecture.unwrap_or_default(),
        firmware: image.spec.firmware(),
    }
}

/// The first signal has the build clean up, and a second one ends the process at once.
fn cancel_on_signal() -> Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let cancel = CancellationToken::new();
    let token = cancel.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if token.is_cancelled() {
                crate::hypervisor::exit_at_once(crate::cli::EXIT_ERROR);
            }
            token.cancel();
        }
    });
    Ok(cancel)
}
