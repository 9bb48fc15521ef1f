//! The calls of a migration. The `virt` crate lacks one, leaks the parameters of another, and misuses a null in a third.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};
use std::time::Duration;
use std::{ptr, slice};

use virt::connect::Connect;
use virt::domain::Domain;
use virt::error::Error;
use virt::sys;

use super::ffi::checked;

/// A list of typed parameters that libvirt has allocated.
pub(super) struct Parameters {
    list: sys::virTypedParameterPtr,
    length: c_int,
    capacity: c_int,
}

impl Parameters {
    pub(super) fn new() -> Self {
        Self { list: ptr::null_mut(), length: 0, capacity: 0 }
    }

    /// A name may be given several times.
    pub(super) fn add_text(&mut self, name: &CStr, value: &str) -> Result<(), Error> {
        // Neither XML nor an address can hold a NUL.
        let value = CString::new(value).unwrap_or_default();
        let Self { list, length, capacity } = self;
        // SAFETY: the three fields describe one list, and libvirt copies both strings.
        checked(unsafe { sys::virTypedParamsAddString(list, length, capacity, name.as_ptr(), value.as_ptr()) })
            .map(drop)
    }

    pub(super) fn add_int(&mut self, name: &CStr, value: c_int) -> Result<(), Error> {
        let Self { list, length, capacity } = self;
        // SAFETY: the three fields describe one list, and libvirt copies the name.
        checked(unsafe { sys::virTypedParamsAddInt(list, length, capacity, name.as_ptr(), value) }).map(drop)
    }

    pub(super) fn add_u64(&mut self, name: &CStr, value: u64) -> Result<(), Error> {
        let Self { list, length, capacity } = self;
        // SAFETY: the three fields describe one list, and libvirt copies the name.
        checked(unsafe { sys::virTypedParamsAddULLong(list, length, capacity, name.as_ptr(), value) }).map(drop)
    }

    /// Returns the whole numbers among the parameters, by name.
    fn numbers(&self) -> BTreeMap<String, u64> {
        let mut numbers = BTreeMap::new();
        if self.list.is_null() {
            return numbers;
        }
        // SAFETY: the list has `length` parameters. Each has a name that ends in a NUL, and a type that says which
        // member of the union is set.
        unsafe {
            for parameter in slice::from_raw_parts(self.list, self.length as usize) {
                let number = match parameter.type_ as u32 {
                    sys::VIR_TYPED_PARAM_INT => u64::try_from(parameter.value.i).unwrap_or(0),
                    sys::VIR_TYPED_PARAM_ULLONG => parameter.value.ul,
                    _ => continue,
                };
                numbers.insert(CStr::from_ptr(parameter.field.as_ptr()).to_string_lossy().into_owned(), number);
            }
        }
        numbers
    }
}

impl Drop for Parameters {
    fn drop(&mut self) {
        // SAFETY: the list is null or libvirt's, and is freed only here.
        unsafe { sys::virTypedParamsFree(self.list, self.length) };
    }
}

pub(super) fn migrate(domain: &Domain, target: &Connect, parameters: &Parameters, flags: u32) -> Result<(), Error> {
    let length = parameters.length.unsigned_abs();
    // SAFETY: the domain, the connection and the list are valid while they are borrowed. The result is freed once.
    unsafe {
        let arrived = sys::virDomainMigrate3(domain.as_ptr(), target.as_ptr(), parameters.list, length, flags);
        if arrived.is_null() {
            return Err(Error::last_error());
        }
        sys::virDomainFree(arrived);
    }
    Ok(())
}

pub(super) fn abort_job(domain: &Domain) -> Result<(), Error> {
    // SAFETY: the domain is valid while it is borrowed.
    checked(unsafe { sys::virDomainAbortJob(domain.as_ptr()) }).map(drop)
}

/// libvirt puts QEMU's own limit back when the migration ends.
pub(super) fn limit_pause(domain: &Domain, limit: Duration) -> Result<(), Error> {
    // SAFETY: the domain is valid while it is borrowed.
    checked(unsafe { sys::virDomainMigrateSetMaxDowntime(domain.as_ptr(), limit.as_millis() as _, 0) }).map(drop)
}

/// Returns the figures of the domain's job. There are none if it has no job.
pub(super) fn job_statistics(domain: &Domain, flags: u32) -> Result<BTreeMap<String, u64>, Error> {
    let mut parameters = Parameters::new();
    let mut kind = 0;
    // SAFETY: the domain is valid while it is borrowed, and `parameters` takes over the list that libvirt makes.
    checked(unsafe {
        sys::virDomainGetJobStats(domain.as_ptr(), &mut kind, &mut parameters.list, &mut parameters.length, flags)
    })?;
    Ok(parameters.numbers())
}
