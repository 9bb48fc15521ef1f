//! Reading many domains, with the round trips to a distant host overlapped.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use uuid::Uuid;

use super::threads;
use crate::hypervisor::{Detail, HostError, HostResult, Hypervisor};
use crate::model::Domain;

/// This many domains are read first, to see how fast the host answers.
const SAMPLE: usize = 8;
const MAX_BATCH: usize = 32;
/// Each reader needs a connection, which is worth opening only for this much work.
const WORK_FOR_A_READER: Duration = Duration::from_secs(2);
const MAX_READERS: usize = 8;

/// Returns those of `uuids` that exist.
pub(super) fn read_domains(
    host: &dyn Hypervisor,
    uuids: &[Uuid],
    detail: Detail,
) -> HostResult<BTreeMap<Uuid, Domain>> {
    if uuids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let (sample, rest) = uuids.split_at(uuids.len().min(SAMPLE));
    let began = Instant::now();
    let mut domains = host.domains(sample, detail)?;
    let work_left = began.elapsed().mul_f64(rest.len() as f64 / SAMPLE as f64);
    let readers = (work_left.div_duration_f64(WORK_FOR_A_READER) as usize).clamp(1, MAX_READERS);

    let batch_size = rest.len().div_ceil(readers).clamp(1, MAX_BATCH);
    let batches = Mutex::new(rest.chunks(batch_size));
    let next_batch = || batches.lock().next();
    let read_batches = || -> HostResult<BTreeMap<Uuid, Domain>> {
        let mut found = BTreeMap::new();
        while let Some(batch) = next_batch() {
            found.extend(host.domains(batch, detail)?);
        }
        Ok(found)
    };
    thread::scope(|scope| {
        let mut others = Vec::new();
        for _ in 1..readers {
            // If a thread cannot be had, the others do its share.
            if let Ok(reader) = threads::builder().spawn_scoped(scope, read_batches) {
                others.push(reader);
            }
        }
        domains.extend(read_batches()?);
        for reader in others {
            let Ok(found) = reader.join() else { return Err(HostError::Disconnected("a reader failed".into())) };
            domains.extend(found?);
        }
        Ok(domains)
    })
}
