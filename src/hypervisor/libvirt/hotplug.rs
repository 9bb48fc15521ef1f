//! Adds a volume to a domain, and takes it away.

use virt::domain::Domain;
use virt::sys;

use super::client::{Client, without_nul};
use crate::hypervisor::error::{HostError, HostResult};
use crate::hypervisor::types::Scope;
use crate::hypervisor::xml::scsi;
use crate::model::{DiskCache, Serial};

pub(super) fn attach(
    client: &Client,
    domain: &Domain,
    serial: &Serial,
    path: &str,
    cache: DiskCache,
    scope: Scope,
) -> HostResult<()> {
    let plug = scsi::plug(&definition(client, domain, scope)?, serial, without_nul(path)?, cache)?;
    let add = |device: &str| client.call(|_| domain.attach_device_flags(device, flag(scope)).map(drop));
    match plug.controller.as_deref().map(add) {
        Some(Err(HostError::Refused(cause))) if scope == Scope::Live => Err(HostError::Refused(format!(
            "the VM has no SCSI controller, and cannot be given one while it runs ({cause}); \
             detach the device that has taken its spare PCIe port, or replace the machine"
        ))),
        Some(Err(error)) => Err(error),
        Some(Ok(())) | None => add(&plug.disk),
    }
}

pub(super) fn detach(client: &Client, domain: &Domain, serial: &Serial, scope: Scope) -> HostResult<()> {
    let definition = definition(client, domain, scope)?;
    let Some(disk) = scsi::disk_of(&definition, serial)? else { return Ok(()) };
    client.call(|_| domain.detach_device_flags(disk, flag(scope)).map(drop))
}

fn definition(client: &Client, domain: &Domain, scope: Scope) -> HostResult<String> {
    let flags = if scope == Scope::Definition { sys::VIR_DOMAIN_XML_INACTIVE } else { 0 };
    client.call(|_| domain.get_xml_desc(flags))
}

fn flag(scope: Scope) -> u32 {
    match scope {
        Scope::Live => sys::VIR_DOMAIN_AFFECT_LIVE,
        Scope::Definition => sys::VIR_DOMAIN_AFFECT_CONFIG,
    }
}
