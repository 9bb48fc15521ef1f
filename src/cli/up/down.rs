//! `down`: removes what `up` has made, however far that came.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::login::Login;
use super::state::{Folder, KUBECONFIG, Place, State};
use super::{access, host, vms};
use crate::api::Object;
use crate::api::capi::Cluster;
use crate::api::latest::LibvirtMachine;
use crate::cli::management::{Management, Target};
use crate::cli::output::{Report, confirm};
use crate::fleet::import;
use crate::fleet::in_use::FilesInUse;
use crate::hypervisor::{Detail, Hypervisor};
use crate::model::{Image, VolumeRef, copy_prefix, is_original};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    place: Place,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Go on although the management cluster cannot be asked whether it has clusters
    #[arg(long)]
    force: bool,
}

pub(in crate::cli) async fn run(options: &Options) -> Result<Report> {
    let folder = Folder::of(&options.place)?;
    let Some(mut state) = folder.load()? else {
        bail!("`up` has made nothing here: {} has no state", folder.path.display())
    };
    let _lock = folder.lock()?;
    let login = Login::open(&state.uri, state.ssh_config.as_deref())?;
    let libvirt = login.libvirt().await?;
    let has_vm = libvirt.domain(vms::management_vm(&state).id().uuid, Detail::Brief)?.is_some();

    let mut obstacles = domains_in_the_way(&login, &*libvirt, &state)?;
    if has_vm && state.management_cluster.is_some() && !options.force {
        access::open_tunnel(&login, &mut state, &folder)?;
        let asked = clusters(&folder).await;
        obstacles.extend(asked.context("cannot tell whether it has clusters; start it with `up`, or give --force")?);
    }
    if !obstacles.is_empty() {
        let text = format!("Nothing was removed. First delete or move these: {}", obstacles.join(", "));
        return Ok(Report { text, json: json!({"removed": false, "obstacles": obstacles}), is_good: false });
    }
    if !options.yes {
        let question = format!("Remove the management cluster {} and its images from {}?", state.name, state.uri);
        confirm(&question, "give --yes")?;
    }

    if libvirt.pool(&state.pool)?.is_some_and(|pool| pool.active) {
        vms::management_vm(&state).remove(&*libvirt)?;
        remove_images(&*libvirt, &state)?;
        vms::remove_image(&*libvirt, &state)?;
    } else {
        ensure!(!has_vm, "the pool {} is not active, so the VM's disk cannot be removed; start it", state.pool);
    }
    host::revoke(&login, &state)?;
    host::remove_network(&login, &*libvirt, &state)?;
    let kept = host::remove_pools(&login, &*libvirt, &state)?;
    if let Some(remote) = &login.remote {
        access::close_tunnel(remote, &folder);
    }
    std::fs::remove_dir_all(&folder.path)?;

    let mut text = format!("The management cluster {} is removed.", state.name);
    for pool in &kept {
        text += &format!("\nThe pool {pool} stays, since it has other files.");
    }
    Ok(Report::new(text, json!({"removed": true, "keptPools": kept})))
}

async fn clusters(folder: &Folder) -> Result<Vec<String>> {
    let management = Management::connect(&Target::of_kubeconfig(folder.file(KUBECONFIG))).await?;
    let clusters = management.list::<Cluster>().await?;
    if clusters.is_empty() {
        let machines = management.list::<LibvirtMachine>().await?;
        return Ok(machines.iter().map(|machine| format!("LibvirtMachine {}", machine.key())).collect());
    }
    Ok(clusters.iter().map(|cluster| format!("Cluster {}", cluster.key())).collect())
}

/// Returns the domains that would lose their network. Those of a cluster that was moved away are among them.
fn domains_in_the_way(login: &Login, libvirt: &dyn Hypervisor, state: &State) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if state.network.bridge.is_some() {
        return Ok(found);
    }
    let own = vms::uuids(state);
    for uuid in libvirt.domain_states()?.keys().filter(|uuid| !own.contains(uuid)) {
        let interfaces = login.virsh(&["domiflist", &uuid.to_string()])?;
        let is_attached = |line: &str| line.split_whitespace().nth(2) == Some(&state.name);
        if interfaces.lines().any(is_attached)
            && let Some(domain) = libvirt.domain(*uuid, Detail::Brief)?
        {
            found.push(format!("domain {}", domain.name));
        }
    }
    Ok(found)
}

/// Removes the manager's copies, and from a pool of our own also the originals that were added later.
///
/// An image stays if a moved cluster's disks are still backed by it.
fn remove_images(libvirt: &dyn Hypervisor, state: &State) -> Result<()> {
    let Some(prefix) = state.management_cluster.as_deref().map(copy_prefix) else { return Ok(()) };
    let is_own_pool = state.new_pools.contains(&state.pool);
    let in_use = FilesInUse::read(libvirt, None, &BTreeSet::from([state.pool.clone()]))?;
    for name in libvirt.volume_names(&state.pool)? {
        let is_ours = name.starts_with(&prefix) || (is_own_pool && is_original(&name));
        if is_ours && Image::from_marker(&name).is_none() && in_use.user_of(&name).is_none() {
            import::delete(libvirt, &VolumeRef { pool: state.pool.clone(), name })?;
        }
    }
    Ok(())
}
