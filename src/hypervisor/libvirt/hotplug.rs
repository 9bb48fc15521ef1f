//! Adds a volume to a domain, and takes it away.

use virt::domain::Domain;
use virt::sys;

use super::client::{Client, without_nul};
use crate::hypervisor::error::{HostError, HostResult};
use crate::hypervisor::types::Scope;
use crate::hypervisor::xml::scsi::{self, Plug};
use crate::model::{DiskCache, Serial};

pub(super) fn attach(
    client: &Client,
    domain: &Domain,
    serial: &Serial,
    path: &str,
    cache: DiskCache,
    scope: Scope,
) -> HostResult<()> {
    let plug_in = |scope| scsi::plug(&definition(client, domain, scope)?, serial, without_nul(path)?, cache);
    let plug = plug_in(scope)?;
    if scope == Scope::Both {
        // An administrator may have given the next start other disks than the running domain has.
        let next_plug = plug_in(Scope::Definition)?;
        if next_plug != plug {
            add(client, domain, &plug, Scope::Live)?;
            return add(client, domain, &next_plug, Scope::Definition);
        }
    }
    add(client, domain, &plug, scope)
}

fn add(client: &Client, domain: &Domain, plug: &Plug, scope: Scope) -> HostResult<()> {
    let add = |device: &str| client.call(|_| domain.attach_device_flags(device, flag(scope)).map(drop));
    match plug.controller.as_deref().map(add) {
        Some(Err(HostError::Refused(cause))) if scope != Scope::Definition => Err(HostError::Refused(format!(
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
        Scope::Both => sys::VIR_DOMAIN_AFFECT_LIVE | sys::VIR_DOMAIN_AFFECT_CONFIG,
    }
}
