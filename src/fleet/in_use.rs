//! Which files a host's domains use. libvirt deletes a volume under a running domain without complaint.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::domains::read_domains;
use crate::hypervisor::{Detail, HostError, HostResult, Hypervisor};
use crate::model::{file_name, folder_of};

#[derive(Debug, Default)]
pub struct FilesInUse {
    /// A domain's name by a file's name alone, since a path may be relative or lead through a link.
    users: BTreeMap<String, String>,
    /// A stopped domain with a disk that is in no active pool. Nothing says what that disk is backed by.
    pub domain_with_unknown_backing: Option<String>,
}

impl FilesInUse {
    /// Reads every domain but `except` afresh. Only `own_pools` may be refreshed.
    pub fn read(host: &dyn Hypervisor, except: Option<Uuid>, own_pools: &BTreeSet<String>) -> HostResult<Self> {
        let uuids: Vec<_> = host.domain_states()?.into_keys().filter(|uuid| Some(*uuid) != except).collect();
        let mut domains = read_domains(host, &uuids, Detail::Files)?;

        // A file that was put in a pool's folder by hand is no volume until the pool is refreshed.
        if domains.values().any(|domain| !domain.open_ends.is_empty()) {
            for name in own_pools {
                let Some(pool) = host.pool(name)?.filter(|pool| pool.active) else { continue };
                let is_in_pool = |path: &String| folder_of(path) == pool.path;
                let unresolved = domains.iter().filter(|(_, domain)| domain.open_ends.iter().any(is_in_pool));
                let unresolved: Vec<_> = unresolved.map(|(uuid, _)| *uuid).collect();
                if !unresolved.is_empty() {
                    host.refresh_pool(name)?;
                    domains.extend(read_domains(host, &unresolved, Detail::Files)?);
                }
            }
        }

        let mut in_use = Self::default();
        for domain in domains.into_values() {
            if let Some(unreadable) = domain.unreadable.as_ref().filter(|unreadable| !unreadable.has_files) {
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

    /// The name of a domain that is known to use the file of that name.
    pub fn user_of(&self, file: &str) -> Option<&str> {
        self.users.get(file).map(String::as_str)
    }
}
