//! Checks the LibvirtHosts, with their credentials, pools and networks.

use serde_json::json;
use url::Url;

use super::problem::{Component, Problem};
use super::scope::Scope;
use crate::api::latest::{HostMode, LibvirtHost};
use crate::api::{
    AUTOSTART_ENABLED, CLEARED, Condition, ConditionExt, Conditioned, Object, PartState, PartStatus, Reason, counted,
};
use crate::cli::host::{UUID_ADVICE, reserve};
use crate::model::Bytes;
use crate::placement::{Resource, is_connected, reported_amount};

pub(super) fn check(scope: &Scope<'_>) -> Vec<Problem> {
    if scope.snapshot.hosts.is_empty() {
        let fix = "capi-libvirt host add qemu+ssh://USER@HOST/system --ssh-key FILE";
        let problem = Problem::fault("the fleet", "NoHosts", "no LibvirtHost is registered", fix);
        return vec![problem.breaking(Component::Manager).warning_if(scope.machines().next().is_none())];
    }
    let mut problems = Vec::new();
    for host in scope.snapshot.hosts.values().filter(|host| scope.covers_host(host)) {
        let faults = not_ready(scope, host).into_iter().chain(unusable_parts(host));
        problems.extend(faults.map(|problem| problem.breaking(Component::Host(host.key().name))));
        problems.extend(out_of_service(host));
        problems.extend(reported_warning(host));
        problems.extend(thin_reserve(host));
    }
    problems
}

fn subject(host: &LibvirtHost) -> String {
    format!("LibvirtHost {}", host.key())
}

fn not_ready(scope: &Scope<'_>, host: &LibvirtHost) -> Option<Problem> {
    let name = host.key().name;
    let ready = host.ready().filter(|ready| !ready.is_true())?;
    let Some(reason) = Reason::named(&ready.reason) else {
        return Some(Problem::of(subject(host), ready, format!("kubectl describe libvirthost {name}")));
    };
    // Each pool and network is reported by itself.
    if matches!(reason, Reason::StoragePoolUnavailable | Reason::NetworkUnavailable) && !unusable_parts(host).is_empty()
    {
        return None;
    }

    let mut problem = Problem::of(subject(host), ready, fix_for(reason, host));
    let deleting = scope.machines().filter(|machine| machine.host() == Some(&name) && machine.is_deleting()).count();
    if deleting > 0 && !is_connected(host) {
        problem.message = format!("it holds up the deletion of {}; {}", counted(deleting, "machine"), problem.message);
        problem.fix += &format!("\nIf it is gone for good: capi-libvirt host lost {name}");
    }
    let is_minor = match (reason, host.spec.mode()) {
        (Reason::Connecting | Reason::Deleting, _) | (Reason::HostUnreachable, HostMode::Lost) => true,
        (Reason::HostUnreachable, HostMode::Maintenance) => deleting == 0,
        _ => false,
    };
    Some(problem.warning_if(is_minor))
}

fn fix_for(reason: Reason, host: &LibvirtHost) -> String {
    let name = host.key().name;
    let url = Url::parse(&host.spec.uri).ok();
    let is_ssh = url.as_ref().is_some_and(|url| url.scheme().ends_with("ssh"));
    let address = url.as_ref().and_then(Url::host_str).filter(|address| !address.is_empty()).unwrap_or("the host");
    let files = if is_ssh { "--ssh-key FILE" } else { "--tls-cert FILE --tls-key FILE --tls-ca FILE" };
    let store = format!("capi-libvirt host add '{}' --name {name} {files}", host.spec.uri);
    match reason {
        Reason::CredentialsNotFound | Reason::InvalidCredentials => store,
        Reason::AuthenticationFailed if is_ssh => format!(
            "add the key to authorized_keys of an account in the group libvirt on {address}, \
             or store the right key:\n{store}"
        ),
        Reason::AuthenticationFailed => format!("store a certificate that the host's CA has signed:\n{store}"),
        Reason::HostIdentityRejected => format!("find out why it changed; if that is harmless:\n{store}"),
        Reason::HostUnreachable => format!(
            "check that {address} is up and that the manager's pod can reach it; there: systemctl restart libvirtd"
        ),
        // It can run guests, so it is its cpuModel that is wrong.
        Reason::VirtualizationUnavailable
            if host.status.as_ref().is_some_and(|status| !status.architectures.is_empty()) =>
        {
            edit(host)
        }
        Reason::VirtualizationUnavailable => format!(
            "enable KVM on {address} (virt-host-validate says how), or:\n\
             kubectl patch libvirthost {name} --type merge -p '{{\"spec\": {{\"virtualization\": \"Emulated\"}}}}'"
        ),
        Reason::DuplicateHost => {
            format!(
                "if the two are one host: kubectl delete libvirthost {name}\nOtherwise, on {address}, {UUID_ADVICE}"
            )
        }
        Reason::ProvisioningFailed => format!(
            "mend what libvirt names, on {address} or with: kubectl edit libvirthost {name}\n\
             An edit has it tried again, and so does: kubectl annotate --overwrite libvirthost {name} retry=$(date +%s)"
        ),
        Reason::Deleting => format!("capi-libvirt host drain {name}"),
        Reason::StoragePoolUnavailable | Reason::NetworkUnavailable => format!("kubectl describe libvirthost {name}"),
        _ => edit(host),
    }
}

fn virsh(host: &LibvirtHost) -> String {
    format!("virsh -c '{}'", host.spec.uri)
}

fn edit(host: &LibvirtHost) -> String {
    format!("kubectl edit libvirthost {}", host.key())
}

fn unusable_parts(host: &LibvirtHost) -> Vec<Problem> {
    let status = match &host.status {
        Some(status) if is_connected(host) => status,
        _ => return Vec::new(),
    };
    let pools = status.storage_pools.iter().filter_map(|part| unusable_pool(host, part));
    let networks = status.networks.iter().filter_map(|part| unusable_network(host, part));
    pools.chain(networks).collect()
}

fn unusable_pool(host: &LibvirtHost, part: &PartStatus) -> Option<Problem> {
    let pool = &host.spec.pool(&part.name)?.pool;
    let virsh = virsh(host);
    let fault = |reason: &str, state: &str, fix: String| {
        Problem::fault(subject(host), reason, format!("pool {pool} {state}"), fix)
    };
    // A host that is ready has another pool for disks.
    let is_ready = host.ready().is_some_and(Condition::is_true);
    let problem = match part.state {
        PartState::Active => return None,
        PartState::Full => {
            let fix =
                format!("free space in it, or grow it: {virsh} vol-list --details '{pool}'; capi-libvirt orphans");
            fault("PoolFull", "is full, so guests that write to it are paused", fix)
        }
        PartState::Inactive => {
            fault("PoolInactive", "is inactive", format!("{virsh} \"pool-start '{pool}'; pool-autostart '{pool}'\""))
        }
        PartState::Missing => {
            let define = format!("pool-define-as '{pool}' dir --target FOLDER");
            let fix = format!("{virsh} \"{define}; pool-start --build '{pool}'; pool-autostart '{pool}'\"");
            fault("PoolMissing", "does not exist", fix)
        }
        PartState::Shared => {
            let state =
                "is shared with another host, or is marked shared and is not, so it can only hold staged images";
            fault("PoolShared", state, edit(host)).warning_if(is_ready)
        }
        PartState::Unsupported => {
            let state =
                "is neither of type dir or netfs nor an unshared logical pool, so it can only hold staged images";
            fault("PoolUnsupported", state, edit(host)).warning_if(is_ready)
        }
    };
    Some(problem)
}

fn unusable_network(host: &LibvirtHost, part: &PartStatus) -> Option<Problem> {
    let network = host.spec.network(&part.name)?.network.as_ref().unwrap_or(&part.name);
    let virsh = virsh(host);
    let fault = |reason: &str, state: &str, fix: String| {
        Problem::fault(subject(host), reason, format!("network {network} {state}"), fix)
    };
    let problem = match part.state {
        PartState::Active => return None,
        PartState::Inactive => {
            let fix = format!("{virsh} \"net-start '{network}'; net-autostart '{network}'\"");
            fault("NetworkInactive", "is inactive", fix)
        }
        PartState::Missing => {
            let fix = format!("name one of `{virsh} net-list`, or a bridge: {}", edit(host));
            fault("NetworkMissing", "does not exist", fix)
        }
        PartState::Unsupported | PartState::Full | PartState::Shared => {
            let state = "cannot tag its VLAN, which needs Open vSwitch, or libvirt 11 on a Linux bridge";
            fault("NetworkUnsupported", state, edit(host))
        }
    };
    Some(problem)
}

/// A host that is out of service is no fault, and should not be forgotten.
fn out_of_service(host: &LibvirtHost) -> Option<Problem> {
    if host.spec.is_active() {
        return None;
    }
    let mut message = "it takes no new machine".to_owned();
    if let Some(cleared) = host.condition(CLEARED)
        && !cleared.is_true()
    {
        message += &format!("; not clear: {}", cleared.message);
    }
    let fix = format!("when it is back: capi-libvirt host activate {}", host.key());
    Some(Problem::fault(subject(host), format!("{:?}", host.spec.mode()), message, fix).warning())
}

/// The message of a host that is Ready is empty unless something is amiss.
fn reported_warning(host: &LibvirtHost) -> Option<Problem> {
    let ready = host.ready().filter(|ready| ready.is_true() && !ready.message.is_empty())?;
    let problem = if host.condition(AUTOSTART_ENABLED).is_some_and(ConditionExt::is_false) {
        let fix = format!("{} \"{}\"", virsh(host), autostart_commands(host).join("; "));
        Problem::fault(subject(host), "NoAutostart", &ready.message, fix)
    } else {
        let fix = format!("mend what it names, on the host: {}", virsh(host));
        Problem::fault(subject(host), "HostWarning", &ready.message, fix)
    };
    Some(problem.warning())
}

/// The status does not say which of them lack it, and it does no harm to those that have it.
fn autostart_commands(host: &LibvirtHost) -> Vec<String> {
    let pools = host.spec.pools().iter().map(|pool| format!("pool-autostart '{}'", pool.pool));
    let networks = host.spec.networks().iter().filter_map(|network| network.network.as_ref());
    pools.chain(networks.map(|name| format!("net-autostart '{name}'"))).collect()
}

fn thin_reserve(host: &LibvirtHost) -> Option<Problem> {
    let capacity = &host.status.as_ref()?.capacity;
    let memory = Bytes(reported_amount(capacity, &Resource::Memory)?);
    let huge_pages = Bytes(reported_amount(capacity, &Resource::HugePages).unwrap_or(0));
    let shortfall = reserve::shortfall(&host.spec, memory, huge_pages)?;
    let mut needs = "itself and QEMU's own memory".to_owned();
    if huge_pages > Bytes(0) {
        needs = format!("{} of huge pages, {needs}", huge_pages.rounded());
    }
    let kept = shortfall.kept.rounded();
    let message = format!("its reserve is thin: when full, it has {kept} for {needs}, so the OOM killer may take a VM");
    let patch = json!({"spec": {"reserved": {"memory": shortfall.reserve}}});
    let fix = format!("kubectl patch libvirthost {} --type merge -p '{patch}'", host.key());
    Some(Problem::fault(subject(host), "ThinReserve", message, fix).warning())
}
