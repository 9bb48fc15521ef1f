//! Removes the copy of a VM that a migration has made obsolete, on the source or on the target.

use crate::fleet::job::error::{JobError, JobResult, refused};
use crate::fleet::job::ops::VmOps;
use crate::fleet::job::remove::IfMigrated;
use crate::fleet::job::volumes::Belongings;
use crate::model::{LogAccess, Power};
use crate::safeguard::Safeguard;

/// What is known of the copy that is to stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherCopy {
    /// Its host has it, or the machine no longer needs it.
    Safe,
    Missing,
    /// Its host does not answer.
    Unknown,
}

pub struct Cleaning {
    pub belongings: Belongings,
    /// A domain on this host can be of the migration's making.
    pub may_remove_domain: bool,
    pub other_copy: OtherCopy,
    pub uefi_variables: Option<String>,
}

impl VmOps<'_> {
    /// Returns why the copy was left instead, if it was. Someone has then done something with the VM meanwhile.
    pub fn remove_obsolete_copy(&self, cleaning: &Cleaning) -> JobResult<Option<&'static str>> {
        let domain = match self.own_domain() {
            Err(JobError::NotOurs) => return Ok(Some("its domain is someone else's")),
            other => other?,
        };
        if let Some(domain) = &domain {
            if !cleaning.may_remove_domain {
                return Ok(Some("its domain was not made by this migration"));
            }
            if domain.state.power == Power::Running && Safeguard::CleaningSparesRunningVm.is_on() {
                return Ok(Some("the VM runs there"));
            }
            if domain.state.persistent && Safeguard::CleaningSparesLastCopy.is_on() {
                match cleaning.other_copy {
                    OtherCopy::Safe => {}
                    OtherCopy::Missing => return Ok(Some("the other host no longer has the VM")),
                    OtherCopy::Unknown => return refused("removing the old copy", "the VM's own host does not answer"),
                }
            }
        }
        self.tear_down(&cleaning.belongings, IfMigrated::Remove)?;
        if domain.is_none() && cleaning.belongings.log_access == LogAccess::Full {
            self.delete_log()?;
        }
        // libvirt removes the file only with a definition, which a domain that never arrived does not have.
        if let Some(path) = &cleaning.uefi_variables {
            self.change("deleting the UEFI variables", |host| host.replace_variables(path, None))?;
        }
        Ok(None)
    }
}
