//! A VM's console log. No job fails for want of one, and the host's session removes any that is left behind.

use super::error::{JobResult, refused, unless_refused};
use super::ops::VmOps;
use crate::fleet::logs::{LogPiece, LogReader};
use crate::hypervisor::{HostError, VolumeSpec};
use crate::model::{LOG_POOL, LogPosition, VolumeRef, VolumeRole};

const STEP: &str = "creating the console log";

impl VmOps<'_> {
    fn log_parts(&self) -> impl Iterator<Item = VolumeRef> {
        self.claimant.id.console_log_names().into_iter().map(|name| VolumeRef { pool: LOG_POOL.to_owned(), name })
    }

    /// Creates the log and returns its path, unless the host refuses.
    pub(super) fn create_log(&self) -> JobResult<Option<String>> {
        if let Some(path) = unless_refused(self.create_log_parts())? {
            return Ok(Some(path));
        }
        self.repair_log_pool()?;
        unless_refused(self.create_log_parts())
    }

    /// The older parts are made too, so that libvirt knows their names when virtlogd renames the log to them.
    fn create_log_parts(&self) -> JobResult<String> {
        let existing = self.read(STEP, |host| host.volume_names(LOG_POOL))?;
        for part in self.log_parts().filter(|part| !existing.contains(&part.name)) {
            self.change(STEP, |host| host.create_volume(&part, &VolumeSpec::File))?;
        }
        let log = self.volume_ref(LOG_POOL, VolumeRole::Console);
        match self.read(STEP, |host| host.volume(&log))? {
            Some(log) => Ok(log.file.path),
            None => refused(STEP, "the new volume is gone"),
        }
    }

    /// Returns the path at which virtlogd is to create the log, unless the pool of the logs does not start.
    pub(super) fn path_for_log(&self) -> JobResult<Option<String>> {
        self.repair_log_pool()?;
        let pool = self.read(STEP, |host| HostError::or_default(host.pool(LOG_POOL)))?;
        let name = self.claimant.id.volume_name(VolumeRole::Console);
        Ok(pool.filter(|pool| pool.active).map(|pool| format!("{}/{name}", pool.path)))
    }

    /// libvirt learns of a file that virtlogd has created only by a refresh.
    pub(super) fn discover_log(&self) -> JobResult {
        unless_refused(self.read(STEP, |host| host.refresh_pool(LOG_POOL)))?;
        Ok(())
    }

    /// Makes the pool's folder again, after someone has cleaned out the host's logs.
    pub(super) fn repair_log_pool(&self) -> JobResult {
        let pool = self.read(STEP, |host| HostError::or_default(host.pool(LOG_POOL)))?;
        let Some(pool) = pool else { return Ok(()) };
        // libvirt builds only a pool that is stopped, and a refresh stops one whose folder is gone.
        unless_refused(self.read(STEP, |host| host.refresh_pool(LOG_POOL)))?;
        unless_refused(self.change(STEP, |host| host.create_pool(LOG_POOL, &pool.path)))?;
        Ok(())
    }

    pub(super) fn delete_log(&self) -> JobResult {
        for part in self.log_parts() {
            unless_refused(self.change("deleting the console log", |host| host.delete_volume(&part)))?;
        }
        Ok(())
    }

    /// Reads up to `limit` bytes of the log at `path`.
    pub fn read_console(&self, path: &str, position: &LogPosition, limit: u64) -> JobResult<LogPiece> {
        const STEP: &str = "reading the console's log";
        let Some(log) = self.read(STEP, |host| host.volume_at(path))? else {
            return refused(STEP, "it is in no active pool");
        };
        self.read(STEP, |host| LogReader { host, log: &log, limit }.read_after(position))
    }
}
