//! Questions to a host about a domain that leaves it, or has just come.

use std::time::Duration;

use uuid::Uuid;
use virt::domain::Domain;
use virt::error::ErrorNumber;
use virt::sys;

use super::client::{Client, found};
use super::migrate_ffi::job_statistics;
use crate::hypervisor::error::{HostError, HostResult};
use crate::hypervisor::migration::{Departure, Outgoing};
use crate::hypervisor::traits::Hypervisor;
use crate::hypervisor::types::Detail;
use crate::hypervisor::xml;
use crate::model::{Bytes, Sensitive};

const PORTABLE: u32 = sys::VIR_DOMAIN_XML_MIGRATABLE | sys::VIR_DOMAIN_XML_SECURE;

pub(super) fn read(client: &Client, uuid: Uuid) -> HostResult<Departure> {
    let handle = client.call(|connect| Domain::lookup_by_uuid(connect, uuid))?;
    let mut departure = xml::departure::parse(&client.call(|_| handle.get_xml_desc(0))?)?;
    for disk in &mut departure.disks {
        // A volume's own description can be out of date, and QEMU's cannot.
        disk.size = Bytes(client.call(|_| handle.get_block_info(&disk.device, 0))?.capacity);
    }
    let definition = |flags| client.call(|_| handle.get_xml_desc(flags)).map(|xml| Sensitive(xml.into_bytes()));
    Ok(Departure {
        uuid,
        domain: client.domain(uuid, Detail::Full)?.ok_or_else(|| HostError::Refused("the domain is gone".into()))?,
        current_definition: definition(PORTABLE)?,
        next_definition: definition(PORTABLE | sys::VIR_DOMAIN_XML_INACTIVE)?,
        has_snapshot: !client.call(|_| handle.list_all_snapshots(0))?.is_empty(),
        ..departure
    })
}

pub(super) fn persist(client: &Client, domain: &Domain) -> HostResult<()> {
    let xml = client.call(|_| domain.get_xml_desc(PORTABLE | sys::VIR_DOMAIN_XML_INACTIVE))?;
    client.call(|connect| Domain::define_xml(connect, &xml).map(drop))
}

pub(super) fn outgoing(client: &Client, uuid: Uuid) -> HostResult<Option<Outgoing>> {
    let Some(handle) = client.call(|connect| found(Domain::lookup_by_uuid(connect, uuid), ErrorNumber::NoDomain))?
    else {
        return Ok(None);
    };
    // A domain that is off refuses the question.
    let job = client.call(|_| found(job_statistics(&handle, 0), ErrorNumber::OperationInvalid))?.unwrap_or_default();
    let number = |name: &str| job.get(name).copied().unwrap_or(0);
    if number("operation") != u64::from(sys::VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT) {
        return Ok(None);
    }
    Ok(Some(Outgoing {
        disk_total: number("disk_total"),
        disk_sent: number("disk_processed"),
        memory_total: number("memory_total"),
        memory_left: number("memory_remaining"),
        memory_sent: number("memory_processed"),
        passes: number("memory_iteration"),
        throttle: number("auto_converge_throttle"),
    }))
}

pub(super) fn last_downtime(client: &Client, uuid: Uuid) -> HostResult<Option<Duration>> {
    let flags = sys::VIR_DOMAIN_JOB_STATS_COMPLETED | sys::VIR_DOMAIN_JOB_STATS_KEEP_COMPLETED;
    let job = client.call(|connect| job_statistics(&Domain::lookup_by_uuid(connect, uuid)?, flags))?;
    // libvirt works this out from the two hosts' clocks, so it is only as exact as they agree.
    Ok(job.get("downtime").copied().map(Duration::from_millis))
}
