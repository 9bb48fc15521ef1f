//! `up`: from a bare host to a management cluster in a VM there. Every step may be repeated.

mod access;
mod checks;
mod cloud_config;
pub(super) mod down;
mod host;
mod install;
mod login;
mod network;
mod options;
mod program;
mod register;
mod release;
mod state;
mod vms;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde_json::json;
use tokio::task::block_in_place;

use self::access::Guest;
use self::install::keep_trying;
use self::login::Login;
pub(crate) use self::options::Options;
use self::program::quoted;
use self::release::Release;
use self::state::{Folder, KUBECONFIG, State};
pub(super) use self::vms::OWNER;
use super::condition::wait_for;
use super::image::source::{self, Pinned};
use super::management::{Management, Target};
use super::output::{Report, STRONG, print_stderr, styled};
use crate::api::READY;
use crate::api::latest::{LibvirtHost, LibvirtImage};
use crate::hypervisor::Hypervisor;
use crate::model::{Architecture, Key};

const STEPS: usize = 7;
const MANAGER_KEY: &str = "manager-key";

fn step(number: usize, what: &str) {
    print_stderr(styled(STRONG, format!("[{number}/{STEPS}] {what}")));
}

pub(super) async fn run(options: &Options) -> Result<Report> {
    let folder = Folder::of(&options.place)?;
    let _lock = folder.lock()?;
    let result = take_steps(options, &folder).await;
    if result.is_ok() {
        return result;
    }
    // Only a folder that is empty goes, as it is until the checks have passed.
    if std::fs::remove_dir(&folder.path).is_err() {
        print_stderr("Run the same command again to carry on, or `capi-libvirt down` to remove what it has made.");
    }
    result
}

async fn take_steps(options: &Options, folder: &Folder) -> Result<Report> {
    step(1, "Checking the host");
    let earlier = folder.load()?;
    if let Some(state) = &earlier {
        refuse_change(state, options)?;
    }
    let is_installed = earlier.as_ref().is_some_and(|state| state.management_cluster.is_some());
    let release = if is_installed { None } else { Some(Release::find(options)?) };
    let ssh_config = options.ssh_config.clone().or_else(|| earlier.as_ref()?.ssh_config.clone());
    let login = Login::open(&options.uri, ssh_config.map(std::path::absolute).transpose()?.as_deref())?;
    let libvirt = login.libvirt().await?;
    let mut state = match earlier {
        Some(state) => state,
        None => checks::plan(&login, &*libvirt, options)?,
    };
    let source = if state.image.is_none() { Some(pin_source(options).await?) } else { None };
    folder.save(&state)?;

    step(2, "Making the pool and the network");
    host::create_pools(&login, &*libvirt, &state)?;
    host::create_network(&login, &*libvirt, &state)?;

    step(3, "Making the golden image");
    if let Some(source) = source {
        state.image = Some(block_in_place(|| vms::make_image(&*libvirt, &state, &source, options))?);
        folder.save(&state)?;
    }

    step(4, "Starting the management cluster");
    vms::start_management(&*libvirt, &mut state, folder, options)?;

    step(5, "Opening a way to it");
    let guest = Guest::open(&login, &state, folder)?;
    access::open_tunnel(&login, &mut state, folder)?;
    keep_trying(options.timeout, async || guest.fetch_kubeconfig(&state)).await?;
    let management = Management::connect(&Target::of_kubeconfig(folder.file(KUBECONFIG))).await?;
    let system = Key::global("kube-system");
    let system: Namespace = keep_trying(options.timeout, async || management.get(&system).await).await?;

    step(6, "Installing Cluster API and this provider");
    if let Some(release) = &release {
        release.copy_to(folder)?;
        install::import_manager(&guest, release)?;
        install::init(&management, folder).await?;
    }
    keep_trying(options.timeout, async || install::check_providers(&management).await).await?;
    state.management_cluster = system.uid();
    folder.save(&state)?;

    step(7, "Registering the host, the image, the instance types and the addresses");
    // A run that only opens the tunnel again must not bring back what the user has removed since.
    if !folder.file(register::SETTINGS).exists() {
        register_fleet(&management, &login, &*libvirt, &state, folder, options.timeout).await?;
    }
    folder.write(register::SETTINGS, &register::settings(&state, folder))?;
    Ok(report(&state, folder))
}

async fn register_fleet(
    management: &Management,
    login: &Login,
    libvirt: &dyn Hypervisor,
    state: &State,
    folder: &Folder,
    timeout: Duration,
) -> Result<()> {
    let key = folder.key(MANAGER_KEY)?;
    host::authorize(login, state, &key.public)?;
    let objects = register::objects(login, &libvirt.facts()?, state, &key.private)?;
    keep_trying(timeout, async || register::create_missing(management, &objects).await).await?;
    let host = wait_for::<LibvirtHost>(management, &register::host_name(state), READY, timeout, |_| false).await?;
    ensure!(host.is_met, "the manager cannot use the host: {}", host.message);
    let image = wait_for::<LibvirtImage>(management, vms::IMAGE_NAME, READY, timeout, |_| false).await?;
    ensure!(image.is_met, "the manager cannot use the image: {}", image.message);
    Ok(())
}

fn refuse_change(state: &State, options: &Options) -> Result<()> {
    let name = &state.name;
    ensure!(
        state.uri == options.uri,
        "the management cluster {name} is on {}: give that, or another --name",
        state.uri
    );
    let version = &state.kubernetes_version;
    ensure!(
        state.image.is_some() || *version == options.recipe.kubernetes_version,
        "--kubernetes-version: {name} was begun with {version}; give that, or run `capi-libvirt down` first"
    );
    Ok(())
}

async fn pin_source(options: &Options) -> Result<Pinned> {
    let (flag, text) = match &options.image {
        Some(image) => ("--image", image),
        None => ("--from", &options.from),
    };
    let access = source::Options { checksum: options.checksum.clone(), credentials: None };
    source::pin(None, text, &access, Architecture::Amd64).await.context(flag)
}

fn report(state: &State, folder: &Folder) -> Report {
    let settings = folder.file(register::SETTINGS);
    let mut text = format!(
        "The management cluster is ready. To make a cluster:\n\n  . {}\n  \
         clusterctl generate cluster demo --worker-machine-count 1 | kubectl apply -f -\n  \
         clusterctl get kubeconfig demo >demo.kubeconfig\n",
        quoted(&settings.display().to_string())
    );
    if state.tunnel_ports.is_some() {
        text += "  HTTPS_PROXY=$CAPI_LIBVIRT_PROXY kubectl --kubeconfig demo.kubeconfig get nodes\n\n\
                 This machine reaches the clusters through an SSH tunnel. If that closes, run `up` again.";
    }
    Report::new(text, json!({"name": state.name, "settings": settings, "kubeconfig": folder.file(KUBECONFIG)}))
}
