//! What `up` changes on the host besides its VMs: a network, pools, and one authorized key. Each step may be repeated.

use anyhow::{Context, Result};

use super::checks::POOLS_FOLDER;
use super::login::Login;
use super::state::State;
use crate::fleet::logs::SYSTEM_FOLDER;
use crate::hypervisor::Hypervisor;
use crate::model::LOG_POOL;

pub(super) fn create_pools(login: &Login, host: &dyn Hypervisor, state: &State) -> Result<()> {
    let pool = &state.pool;
    let folder = format!("{POOLS_FOLDER}/{pool}");
    if state.new_pools.contains(pool) {
        if host.pool(pool)?.is_none() {
            login.virsh(&["pool-define-as", pool, "dir", "--target", &folder])?;
        }
        host.create_pool(pool, &folder).context("starting the pool")?;
    }
    host.create_pool(LOG_POOL, SYSTEM_FOLDER).context("making the pool for console logs")
}

/// Returns the pools that are kept, because others have put files in them.
pub(super) fn remove_pools(login: &Login, host: &dyn Hypervisor, state: &State) -> Result<Vec<String>> {
    let mut kept = Vec::new();
    for name in &state.new_pools {
        let Some(pool) = host.pool(name)? else { continue };
        if pool.active {
            host.refresh_pool(name)?;
            if !host.volume_names(name)?.is_empty() {
                kept.push(name.clone());
                continue;
            }
            login.virsh(&["pool-destroy", name])?;
        }
        // libvirt removes only an empty folder, and fails if an earlier `down` has done so.
        let _ = login.virsh(&["pool-delete", name]);
        login.virsh(&["pool-undefine", name])?;
    }
    Ok(kept)
}

pub(super) fn create_network(login: &Login, host: &dyn Hypervisor, state: &State) -> Result<()> {
    let name = &state.name;
    if state.network.bridge.is_some() {
        return Ok(());
    }
    if !host.networks()?.contains_key(name) {
        let define = "printf %s \"$1\" | virsh --quiet --connect qemu:///system net-define /dev/stdin";
        login.run(define, &[&state.network.xml(name)])?;
    }
    login.virsh(&["net-autostart", name])?;
    if !is_active(login, name)? {
        login.virsh(&["net-start", name])?;
    }
    Ok(())
}

pub(super) fn remove_network(login: &Login, host: &dyn Hypervisor, state: &State) -> Result<()> {
    let name = &state.name;
    if state.network.bridge.is_some() || !host.networks()?.contains_key(name) {
        return Ok(());
    }
    if is_active(login, name)? {
        login.virsh(&["net-destroy", name])?;
    }
    login.virsh(&["net-undefine", name])?;
    Ok(())
}

fn is_active(login: &Login, network: &str) -> Result<bool> {
    Ok(login.virsh(&["net-list", "--name"])?.lines().any(|line| line.trim() == network))
}

fn key_comment(state: &State) -> String {
    format!("capi-libvirt-{}-{}", state.name, state.id)
}

/// Lets the manager log in. It needs no terminal, and forwards ports only for migrations.
pub(super) fn authorize(login: &Login, state: &State, public_key: &str) -> Result<()> {
    let script = r#"cd; umask 077; mkdir -p .ssh; file=.ssh/authorized_keys
        if grep -qsxF "$1" $file; then exit; fi
        if [ -s $file ] && [ -n "$(tail -c 1 $file)" ]; then echo >>$file; fi
        echo "$1" >>$file"#;
    login.run(script, &[&format!("restrict,port-forwarding {public_key} {}", key_comment(state))])?;
    Ok(())
}

pub(super) fn revoke(login: &Login, state: &State) -> Result<()> {
    let script = r#"cd; file=.ssh/authorized_keys
        if grep -qs " $1\$" $file; then sed -i --follow-symlinks "/ $1\$/d" $file; fi"#;
    login.run(script, &[&key_comment(state)])?;
    Ok(())
}
