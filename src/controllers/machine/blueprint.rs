//! All that creating a VM takes, gathered just before the job runs.

use k8s_openapi::api::core::v1::Secret;
use tokio::sync::Semaphore;

use super::addresses;
use super::hardware::{hardware, tuning_on};
use crate::api::latest::LibvirtMachine;
use crate::api::{Binding, BoundDisk, BoundInterface, CloneMode, Finding, Reason, Resolved, Tpm};
use crate::cache::Cache;
use crate::controllers::scheduler::SchedulerHandle;
use crate::controllers::services::Services;
use crate::fleet::job::{Blueprint, DiskPlan};
use crate::guest::{self, BootstrapData, BootstrapFormat, GuestInterface, GuestRoute, MetaData};
use crate::lifecycle::{Job, Owners};
use crate::model::{Key, Provenance, Sensitive, Tuning, VmId};

/// The error is something to wait for, or for the user to mend.
pub(super) async fn gather(
    services: &Services,
    scheduler: &SchedulerHandle,
    secret_reads: &Semaphore,
    job: &Job,
    machine: &LibvirtMachine,
    owners: &Owners,
) -> Result<Blueprint, Finding> {
    let failed = |cause: String| Finding::not_ready(Reason::ProvisioningFailed, cause);
    let name = owners.bootstrap_secret()?;
    let turn = secret_reads.acquire().await;
    let secret = services.api.secret(job.vm.machine.sibling(name)).await;
    drop(turn);
    let secret = secret.map_err(|error| failed(format!("reading the bootstrap Secret: {error:#}")))?;
    let resolved = job.binding.resolved.as_ref().ok_or_else(|| failed("the binding was never resolved".into()))?;
    let bootstrap = bootstrap_data(name, secret)?;
    assemble(services, job, machine, owners, resolved, &bootstrap, tuning(services, scheduler, &job.binding)?)
}

fn bootstrap_data(name: &str, secret: Option<Secret>) -> Result<BootstrapData, Finding> {
    let waiting = |cause| Finding::not_ready(Reason::WaitingForBootstrapData, format!("Secret {name} {cause}"));
    let mut data = secret.ok_or_else(|| waiting("does not exist"))?.data.unwrap_or_default();
    let value = Sensitive(data.remove("value").ok_or_else(|| waiting("has no key named value"))?.0);
    let format = match data.get("format").map(|format| format.0.trim_ascii()) {
        None | Some(b"" | b"cloud-config" | b"talos") => BootstrapFormat::CloudConfig,
        Some(b"ignition") => BootstrapFormat::Ignition,
        Some(_) => {
            return Err(Finding::not_ready(
                Reason::InvalidConfiguration,
                format!("the format in Secret {name} must be cloud-config or ignition"),
            ));
        }
    };
    Ok(BootstrapData { format, value })
}

fn assemble(
    services: &Services,
    Job { vm, binding, .. }: &Job,
    machine: &LibvirtMachine,
    owners: &Owners,
    resolved: &Resolved,
    bootstrap: &BootstrapData,
    tuning: Tuning,
) -> Result<Blueprint, Finding> {
    let cache = &services.cache;
    let spec = &machine.spec;
    let meta_data = MetaData {
        id: vm.clone(),
        hostname: vm.hostname(),
        zone: resolved.zone.clone(),
        host: binding.host.clone(),
        instance_type: binding.instance_type.clone(),
        control_plane_endpoint_host: owners.endpoint().map(|endpoint| endpoint.host).unwrap_or_default(),
        kubernetes_version: owners.machine.as_ref().and_then(|owner| owner.spec.version.clone()),
    };
    let interfaces: Vec<_> =
        resolved.interfaces.iter().map(|interface| guest_interface(cache, vm, interface)).collect::<Result<_, _>>()?;
    let payload = guest::payload(bootstrap, &meta_data, &interfaces).map_err(|error| {
        Finding::not_ready(Reason::InvalidConfiguration, format!("the bootstrap data cannot be used: {error}"))
    })?;
    let host = cache.hosts.get(&Key::global(&binding.host));
    let first_pool = host.as_ref().and_then(|host| host.spec.pools().first());
    let disk = |disk: &BoundDisk| DiskPlan { name: disk.name.clone(), pool: disk.pool.clone(), size: disk.size };
    Ok(Blueprint {
        hardware: hardware(host.as_deref(), vm, resolved, spec.tpm == Some(Tpm::Enabled), tuning),
        image: resolved.image.volume_ref(),
        full_clone: spec.root_disk.clone == Some(CloneMode::Full),
        root_disk: disk(&resolved.root_disk),
        data_disks: resolved.data_disks.iter().map(disk).collect(),
        file_pool: first_pool.map_or(&resolved.root_disk.pool, |first| &first.pool).clone(),
        payload,
        provenance: Provenance {
            origin: machine.origin().map(str::to_owned),
            addresses: addresses::observe(cache, machine).on_networks(machine),
        },
        log_access: services.hosts.link(&binding.host).log_access(),
    })
}

fn tuning(services: &Services, scheduler: &SchedulerHandle, binding: &Binding) -> Result<Tuning, Finding> {
    let view = scheduler.host(&binding.host);
    let Some((view, inventory)) = view.as_ref().and_then(|view| Some((view, view.link.inventory()?))) else {
        return Err(Finding::not_ready(Reason::Connecting, format!("LibvirtHost {} is not connected", binding.host)));
    };
    let instance_type = services.cache.instance_types.get(&Key::global(&binding.instance_type));
    let limits = instance_type.map(|instance_type| instance_type.spec.limits()).unwrap_or_default();
    Ok(Tuning { limits, ..tuning_on(&view.host, inventory, view.usage.dedication_of(binding.uuid).cloned()) })
}

fn guest_interface(cache: &Cache, vm: &VmId, interface: &BoundInterface) -> Result<GuestInterface, Finding> {
    let addressing = &interface.addressing;
    let addresses = addresses::wanted(vm, interface).into_iter().map(|wanted| wanted.address(cache));
    Ok(GuestInterface {
        name: interface.name.clone(),
        mac: vm.mac(&interface.name),
        addresses: addresses
            .collect::<Result<_, _>>()
            .map_err(|cause| Finding::not_ready(Reason::WaitingForIPAddress, cause))?,
        nameservers: addressing.nameservers.clone(),
        search_domains: addressing.search_domains.clone(),
        routes: addressing
            .routes
            .iter()
            .map(|route| GuestRoute { to: route.to.clone(), via: route.via.clone(), metric: route.metric })
            .collect(),
        mtu: addressing.mtu,
    })
}
