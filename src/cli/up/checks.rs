//! All that can be known to go wrong, found before anything is changed.

use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use uuid::Uuid;

use super::login::Login;
use super::network::{NetworkPlan, defined_networks, routed_networks};
use super::options::Options;
use super::program::output_of;
use super::state::State;
use crate::hypervisor::Hypervisor;
use crate::model::{Architecture, Bytes, LOG_POOL, PoolKind, Virtualization, suggestion};

pub(super) const POOLS_FOLDER: &str = "/var/lib/libvirt/images";
/// The build, the golden image with its copy, and the management VM.
const FREE_SPACE: Bytes = Bytes::gib(20);
const LEAST_MEMORY: Bytes = Bytes::gib(2);

/// Returns what `up` is going to do, or every reason why it cannot.
pub(super) fn plan(login: &Login, host: &dyn Hypervisor, options: &Options) -> Result<State> {
    let name = &options.place.name;
    let network = network(login, host, options);
    let checks = [
        tools(login),
        virtualization(host, options),
        memory(login, options.memory),
        storage(login, host, options),
        sshd(login),
    ];
    let faults = checks.iter().filter_map(|check| check.as_ref().err()).chain(network.as_ref().err());
    let faults: Vec<_> = faults.map(|fault| format!("{fault:#}")).collect();
    ensure!(faults.is_empty(), "nothing was changed, because:\n  {}", faults.join("\n  "));

    let pool = options.pool.clone().unwrap_or_else(|| name.clone());
    let existing = host.pool_names()?;
    Ok(State {
        name: name.clone(),
        id: format!("{:08x}", Uuid::new_v4().as_fields().0),
        uri: options.uri.clone(),
        ssh_config: options.ssh_config.as_deref().map(std::path::absolute).transpose()?,
        kubernetes_version: options.recipe.kubernetes_version.clone(),
        emulated: options.emulated,
        memory: options.memory,
        network: network?,
        new_pools: [pool.clone(), LOG_POOL.to_owned()].into_iter().filter(|pool| !existing.contains(pool)).collect(),
        pool,
        image: None,
        marker: String::new(),
        has_control_plane: false,
        tunnel_ports: None,
        management_cluster: None,
    })
}

fn tools(login: &Login) -> Result<()> {
    let missing = "for tool; do command -v \"$tool\" >/dev/null || printf ' %s' \"$tool\"; done";
    let here = output_of(Command::new("sh").args(["-c", missing, "sh", "clusterctl", "ssh", "ssh-keygen"]))?;
    ensure!(here.is_empty(), "this machine lacks:{here}");
    let there = login.run(missing, &["virsh", "ip"])?;
    ensure!(there.is_empty(), "the host lacks:{there}");
    Ok(())
}

fn virtualization(host: &dyn Hypervisor, options: &Options) -> Result<()> {
    let wanted = if options.emulated { Virtualization::Emulated } else { Virtualization::Kvm };
    ensure!(
        host.facts()?.guests.contains(&(wanted, Architecture::Amd64)),
        "libvirt offers no KVM for amd64 guests on this host: enable it, or give --emulated"
    );
    Ok(())
}

fn memory(login: &Login, wanted: Bytes) -> Result<()> {
    ensure!(wanted >= LEAST_MEMORY, "--memory: the management cluster needs at least {LEAST_MEMORY}");
    let free = kibibytes(&login.run("awk '/^MemAvailable:/ {print $2}' /proc/meminfo", &[])?)?;
    ensure!(
        free >= wanted,
        "the host has {} of memory free, and the management cluster takes {wanted}",
        free.rounded()
    );
    Ok(())
}

fn kibibytes(text: &str) -> Result<Bytes> {
    Ok(Bytes(text.trim().parse::<u64>().with_context(|| format!("the host answered {text:?}"))?.saturating_mul(1024)))
}

fn storage(login: &Login, host: &dyn Hypervisor, options: &Options) -> Result<()> {
    let free = match &options.pool {
        Some(name) => {
            let Some(pool) = host.pool(name)? else {
                bail!(
                    "--pool: the host has no {name}; {}",
                    suggestion(name, host.pool_names()?.iter().map(String::as_str))
                );
            };
            ensure!(pool.kind == PoolKind::Dir, "--pool: {name} is not of the type dir");
            ensure!(pool.active && pool.autostart, "--pool: {name} must be active, and start with the host");
            pool.available
        }
        None => {
            let name = &options.place.name;
            ensure!(host.pool(name)?.is_none(), "the host has a pool {name} already: give --name, or --pool {name}");
            let folder = format!("{POOLS_FOLDER}/{name}");
            ensure!(login.run("test ! -e \"$1\"", &[&folder]).is_ok(), "the host has {folder} already: give --name");
            kibibytes(&login.run("df -Pk \"$1\" | awk 'NR == 2 {print $4}'", &[POOLS_FOLDER])?)?
        }
    };
    ensure!(
        free >= FREE_SPACE,
        "the host has {} free for disks, and {FREE_SPACE} is needed: give --pool",
        free.rounded()
    );
    Ok(())
}

/// The manager runs in a guest, and logs in to the host from there.
fn sshd(login: &Login) -> Result<()> {
    if login.remote.is_none() {
        let (_, port) = login.sshd()?;
        TcpStream::connect((Ipv4Addr::LOCALHOST, port))
            .context("this machine needs an sshd, for the manager to log in to")?;
    }
    let is_writable =
        "cd; if [ -e .ssh/authorized_keys ]; then test -w .ssh/authorized_keys; else test -w .ssh || test -w .; fi";
    ensure!(
        login.run(is_writable, &[]).is_ok(),
        "the account cannot write its .ssh/authorized_keys, for the manager's key"
    );
    Ok(())
}

fn network(login: &Login, host: &dyn Hypervisor, options: &Options) -> Result<NetworkPlan> {
    let Some(bridge) = &options.network.bridge else {
        let name = &options.place.name;
        let networks = host.networks()?;
        ensure!(!networks.contains_key(name), "the host has a network {name} already: give --name");
        let mut taken = routed_networks(&login.run("ip -4 route show table all", &[])?);
        for other in networks.keys() {
            taken.extend(defined_networks(&login.virsh(&["net-dumpxml", "--network", other])?)?);
        }
        return NetworkPlan::new(&options.network, &taken);
    };
    let plan = NetworkPlan::new(&options.network, &[])?;
    ensure!(
        login.run("test -d \"/sys/class/net/$1/bridge\"", &[bridge]).is_ok(),
        "--bridge: the host has no bridge {bridge}"
    );
    for address in [plan.management(), plan.first_endpoint()] {
        // A firewall may drop the ping, but not the question for the address's MAC. The host's own has neither.
        let probe = "ping -c 1 -W 1 \"$1\" >/dev/null 2>&1 || true; ip neighbour show \"$1\" nud reachable; ip -o address show to \"$1\"";
        ensure!(login.run(probe, &[&address.to_string()])?.trim().is_empty(), "--addresses: {address} is in use");
    }
    Ok(plan)
}
