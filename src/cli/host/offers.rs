//! Which of a host's pools and networks to offer. The first of each takes every machine, so it is never a guess.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};

use crate::api::DEFAULT;
use crate::model::{LOG_POOL, Network, Pool, PoolKind};

const VIRSH: &str = "sudo virsh -c qemu:///system";
const USUAL_FOLDER: &str = "/var/lib/libvirt/images";

/// Returns the `wanted` pools if there are any, and otherwise those of the `found` ones that are meant for disks.
pub(super) fn pools(wanted: &[String], found: &BTreeMap<String, Pool>) -> Result<Vec<String>> {
    if wanted.iter().any(|name| name == LOG_POOL) {
        bail!("--pool {LOG_POOL}: that pool holds the provider's console logs, and takes no disks");
    }
    let is_usable = |name: &str, pool: &Pool| pool.active && pool.kind.holds_files() && name != LOG_POOL;
    let usable: Vec<_> = found.iter().filter(|(name, pool)| is_usable(name, pool)).map(|(name, _)| name).collect();
    if !wanted.is_empty() {
        return all_usable("pool", wanted, &usable);
    }
    let candidates = usual_pools(found);
    let Some(first) = candidates.iter().find(|name| usable.contains(name)) else {
        let remedy = match candidates.first() {
            Some(name) => format!("{VIRSH} \"pool-start '{name}'; pool-autostart '{name}'\""),
            None => {
                let name = if found.contains_key(DEFAULT) { "images" } else { DEFAULT };
                let define = format!("pool-define-as {name} dir --target {USUAL_FOLDER}");
                format!("{VIRSH} \"{define}; pool-start --build {name}; pool-autostart {name}\"")
            }
        };
        bail!(
            "the host has no active dir pool that is named {DEFAULT} or is on {USUAL_FOLDER}: give --pool ({}), or run there:\n  {remedy}",
            choices(&usable)
        );
    };
    let others = usable.into_iter().filter(|name| name != first && !is_personal(&found[*name]));
    Ok(std::iter::once(*first).chain(others).cloned().collect())
}

/// Returns the pools that are meant for disks, active or not, with the likeliest first.
fn usual_pools(found: &BTreeMap<String, Pool>) -> Vec<&String> {
    // A session's usual folder ends as the system's does.
    let is_usual = |name: &str, pool: &Pool| name == DEFAULT || Path::new(&pool.path).ends_with("libvirt/images");
    let folders = found.iter().filter(|(_, pool)| pool.kind == PoolKind::Dir);
    let mut names: Vec<_> = folders.filter(|(name, pool)| is_usual(name, pool)).map(|(name, _)| name).collect();
    names.sort_by_key(|name| *name != DEFAULT);
    names
}

/// virt-manager and virt-install make a pool of any folder that an installer's ISO is picked from.
fn is_personal(pool: &Pool) -> bool {
    ["/home", "/var/home", "/root"].iter().any(|folder| Path::new(&pool.path).starts_with(folder))
}

/// Returns the `wanted` networks if there are any, and otherwise all active ones, with `default` first.
pub(super) fn networks(wanted: &[String], found: &BTreeMap<String, Network>) -> Result<Vec<String>> {
    let mut usable: Vec<_> = found.iter().filter(|(_, network)| network.active).map(|(name, _)| name).collect();
    if !wanted.is_empty() {
        return all_usable("network", wanted, &usable);
    }
    let flags = format!("give --bridge or --network ({})", choices(&usable));
    match found.get(DEFAULT) {
        None => bail!("the host has no libvirt network {DEFAULT}: {flags}"),
        Some(network) if !network.active => bail!(
            "the host's libvirt network {DEFAULT} is inactive: {flags}, or run there:\n  {VIRSH} \"net-start {DEFAULT}; net-autostart {DEFAULT}\""
        ),
        Some(_) => {}
    }
    usable.sort_by_key(|name| *name != DEFAULT);
    Ok(usable.into_iter().cloned().collect())
}

fn all_usable(kind: &str, wanted: &[String], usable: &[&String]) -> Result<Vec<String>> {
    if let Some(missing) = wanted.iter().find(|name| !usable.contains(name)) {
        bail!("the host has no usable {kind} {missing}; {}", choices(usable));
    }
    Ok(wanted.to_vec())
}

fn choices(usable: &[&String]) -> String {
    if usable.is_empty() {
        return "it has none that can be used".to_owned();
    }
    let names: Vec<_> = usable.iter().map(|name| name.as_str()).collect();
    format!("it has: {}", names.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOGS: (&str, &str, bool) = (LOG_POOL, "/var/log/libvirt/qemu/capi-libvirt", true);
    const DOWNLOADS: (&str, &str, bool) = ("Downloads", "/home/me/Downloads", true);
    const FAST: (&str, &str, bool) = ("Fast", "/srv/fast", true);

    fn told(chosen: Result<Vec<String>>) -> String {
        chosen.map_or_else(|error| error.to_string(), |names| names.join(" "))
    }

    fn offered(wanted: &[&str], found: &[(&str, &str, bool)]) -> String {
        let mut by_name = BTreeMap::new();
        for &(name, path, active) in found {
            by_name.insert(name.to_owned(), Pool { kind: PoolKind::Dir, path: path.into(), active, ..Pool::default() });
        }
        let wanted: Vec<_> = wanted.iter().map(ToString::to_string).collect();
        told(pools(&wanted, &by_name))
    }

    #[test]
    fn disks_go_to_the_default_pool_or_the_usual_folder() {
        let images = ("images", "/var/lib/libvirt/images/", true);
        assert_eq!(offered(&[], &[DOWNLOADS, FAST, LOGS, images]), "images Fast");
        assert_eq!(offered(&[], &[("a", USUAL_FOLDER, true), ("default", "/home/vms", true)]), "default a");
        assert_eq!(offered(&[], &[("default", "/srv/old", false), images]), "images");
        assert_eq!(offered(&["Downloads", "images"], &[DOWNLOADS, images]), "Downloads images");
    }

    #[test]
    fn any_other_pool_has_to_be_asked_for() {
        assert!(offered(&[], &[DOWNLOADS, FAST, LOGS]).contains("give --pool (it has: Downloads, Fast)"));
        assert!(offered(&[], &[LOGS]).contains("pool-define-as default dir --target /var/lib/libvirt/images"));
        assert!(offered(&[], &[FAST, ("images", USUAL_FOLDER, false)]).contains("pool-start 'images'"));
        assert!(offered(&[LOG_POOL], &[LOGS]).contains("takes no disks"));
        assert!(offered(&["fast"], &[FAST]).contains("no usable pool fast; it has: Fast"));
    }

    #[test]
    fn no_other_network_stands_in_for_the_default_one() {
        let network = |active| Network { active, ..Network::default() };
        let mut found = BTreeMap::from([("ci-isolated".to_owned(), network(true))]);
        assert!(told(networks(&[], &found)).contains("give --bridge or --network (it has: ci-isolated)"));
        found.insert(DEFAULT.into(), network(false));
        assert!(told(networks(&[], &found)).contains("net-start default; net-autostart default"));
        assert_eq!(told(networks(&["ci-isolated".into()], &found)), "ci-isolated");
        found.insert(DEFAULT.into(), network(true));
        assert_eq!(told(networks(&[], &found)), "default ci-isolated");
    }
}
