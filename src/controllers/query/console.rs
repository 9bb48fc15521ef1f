//! Reads a console for someone who has no credentials for its host.

use anyhow::{Context, Result, anyhow};

use crate::cache::Cache;
use crate::fleet::console::ConsoleTail;
use crate::fleet::{Fleet, Lane};
use crate::guest::redact::{printable, without_secrets};
use crate::hypervisor::{HostError, Hypervisor};
use crate::model::Key;

/// The answer is stored in etcd, which takes 1.5 MiB, and one byte of a log may become three.
const MOST_BYTES: u64 = 256 << 10;

/// Returns the text that follows `tail`, or else the end of the log, and where to go on from.
pub(super) async fn read(
    cache: &Cache,
    fleet: &Fleet,
    key: &Key,
    tail: Option<ConsoleTail>,
) -> Result<(String, ConsoleTail)> {
    let machine = cache.machines.get(key).with_context(|| format!("there is no LibvirtMachine {key}"))?;
    let no_vm = "the machine has no VM yet; `capi-libvirt doctor` says why";
    let (vm, resolved) = machine.vm().zip(machine.resolved()).context(no_vm)?;
    let host = machine.host().unwrap_or_default();
    // A host's own words can name addresses and accounts, which are not the tenant's to see.
    let silent = || anyhow!("LibvirtHost {host} does not answer");
    let session = fleet.session(host).ok_or_else(silent)?;
    let root_pool = resolved.root_disk.pool.clone();
    let work = move |host: &dyn Hypervisor| -> Result<_> {
        let mut tail = match tail {
            Some(tail) => tail,
            None => ConsoleTail::open(host, &vm, &root_pool, MOST_BYTES)?,
        };
        Ok((tail.read_lines(host)?, tail))
    };
    let outcome = session.run(resolved.host_uuid, Lane::Look, None, work).await.map_err(|_| silent())?;
    let (bytes, tail) = outcome.map_err(|error| if error.is::<HostError>() { silent() } else { error })?;
    Ok((without_secrets(&printable(&bytes)), tail))
}
