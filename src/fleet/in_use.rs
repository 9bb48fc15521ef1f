//! Which files a host's domains use. libvirt deletes a volume under a running domain without complaint.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::domains::read_domains;
use crate::hypervisor::{Detail, HostError, HostResult, Hypervisor};
use crate::model::{Domain, file_name, folder_of};

/// This says which domain uses each file, as one reading of the host found it.
#[derive(Debug, Default)]
pub struct FilesInUse {
    /// A domain's name is kept under a file's name alone, since a path may be relative or lead through a link.
    users: BTreeMap<String, String>,
    /// This stopped domain has a disk in no active pool, so nothing says what that disk is backed by.
    pub domain_with_unknown_backing: Option<String>,
}

impl FilesInUse {
    /// Reads every domain but `except` afresh. Only `own_pools` may be refreshed.
    pub fn read(host: &dyn Hypervisor, except: Option<Uuid>, own_pools: &BTreeSet<String>) -> HostResult<Self> {
        let uuids: Vec<_> = host.domain_states()?.into_keys().filter(|uuid| Some(*uuid) != except).collect();
        let mut domains = read_domains(host, &uuids, Detail::Files)?;
        if domains.values().any(|domain| !domain.open_ends.is_empty()) {
            for pool in own_pools {
                resolve_open_ends(host, pool, &mut domains)?;
            }
        }

        let mut in_use = Self::default();
        for domain in domains.into_values() {
            if let Some(unreadable) = &domain.unreadable
                && !unreadable.has_files
            {
                let message = format!("cannot tell which files the domain {} uses: {}", domain.name, unreadable.cause);
                return Err(HostError::Refused(message));
            }
            for path in domain.files.iter().chain(&domain.console_log) {
                in_use.users.insert(file_name(path).to_owned(), domain.name.clone());
            }
            if !domain.open_ends.is_empty() {
                in_use.domain_with_unknown_backing = Some(domain.name);
            }
        }
        Ok(in_use)
    }

    /// Returns the name of a domain that is known to use the file of that name.
    pub fn user_of(&self, file: &str) -> Option<&str> {
        self.users.get(file).map(String::as_str)
    }
}

/// Refreshes the pool if a domain's chain of disks ends in its folder, and reads those domains again. A file that was
/// put in the folder by hand is no volume until then.
fn resolve_open_ends(host: &dyn Hypervisor, pool_name: &str, domains: &mut BTreeMap<Uuid, Domain>) -> HostResult<()> {
    let Some(pool) = host.pool(pool_name)? else { return Ok(()) };
    if !pool.active {
        return Ok(());
    }
    let unresolved: Vec<_> = domains
        .iter()
        .filter(|(_, domain)| domain.open_ends.iter().any(|path| folder_of(path) == pool.path))
        .map(|(uuid, _)| *uuid)
        .collect();
    if !unresolved.is_empty() {
        host.refresh_pool(pool_name)?;
        domains.extend(read_domains(host, &unresolved, Detail::Files)?);
    }
    Ok(())
}
