//! Finds a machine's console log, and reads its end for a person.

use anyhow::{Context, Result, bail};

use super::logs::LogReader;
use crate::hypervisor::{Detail, HostError, HostResult, Hypervisor};
use crate::model::{LOG_POOL, LogPosition, VmId, VolumeRef, VolumeRole};

/// How far one reader has come in a console's log.
#[derive(Clone, Debug)]
pub(crate) struct ConsoleTail {
    log: VolumeRef,
    /// No more than this many bytes are given at once. Older ones are dropped.
    limit: u64,
    position: LogPosition,
    /// The beginning of a line that the guest is still writing.
    unfinished: Vec<u8>,
}

impl ConsoleTail {
    /// The first release kept the log beside the root disk, in `root_pool`.
    pub(crate) fn open(host: &dyn Hypervisor, vm: &VmId, root_pool: &str, limit: u64) -> Result<Self> {
        let log = find_log(host, vm, root_pool)?;
        let position = LogPosition { offset: host.volume_length(&log)?.saturating_sub(limit), last_bytes: Vec::new() };
        Ok(Self { log, limit, position, unfinished: Vec::new() })
    }

    /// Returns all that the guest has written since the last call.
    pub(crate) fn read_all(&mut self, host: &dyn Hypervisor) -> HostResult<Vec<u8>> {
        let reader = LogReader { host, log: &self.log, limit: self.limit };
        let mut bytes = std::mem::take(&mut self.unfinished);
        loop {
            let piece = reader.read_after(&self.position)?;
            self.position = piece.end;
            bytes.extend(&piece.bytes);
            bytes.drain(..bytes.len().saturating_sub(self.limit as usize));
            if !piece.has_more {
                return Ok(bytes);
            }
        }
    }

    /// Does as [`Self::read_all`], but keeps back a line that is still growing, since half of a token is not recognized.
    pub(crate) fn read_lines(&mut self, host: &dyn Hypervisor) -> HostResult<Vec<u8>> {
        let before = self.position.clone();
        let mut bytes = self.read_all(host)?;
        if self.position != before {
            let whole_lines = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            self.unfinished = bytes.split_off(whole_lines);
        }
        Ok(bytes)
    }
}

/// Finds the log through the domain, or else by its name, since it can outlive the domain.
fn find_log(host: &dyn Hypervisor, vm: &VmId, root_pool: &str) -> Result<VolumeRef> {
    let name = vm.volume_name(VolumeRole::Console);
    let domain =
        host.domain(vm.uuid, Detail::Brief)?.filter(|domain| domain.is_for(&vm.machine) && domain.unreadable.is_none());
    if let Some(domain) = domain {
        let path =
            domain.console_log.context("the machine has no console log, because its host could not provide one")?;
        return host.volume_at(&path)?.with_context(|| format!("the log {path} is in no active storage pool"));
    }
    for pool in [LOG_POOL, root_pool] {
        let log = VolumeRef { pool: pool.to_owned(), name: name.clone() };
        if HostError::or_default(host.volume(&log))?.is_some() {
            return Ok(log);
        }
    }
    bail!("the host has no console log of this machine")
}
