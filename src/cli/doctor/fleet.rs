//! Hosts, their credentials, and images.

use super::{Problem, Scope};
use crate::api::*;
use crate::cli::host::{UUID_ADVICE, reserve};
use crate::cli::trial::is_connected;
use crate::model::{Bytes, Quantity};
use crate::placement::zones::may_use;

fn is_relevant(scope: &Scope<'_>, host: &LibvirtHost) -> bool {
    let Some(cluster) = &scope.cluster else { return true };
    let settings = scope.snapshot.infrastructure(cluster).map(|object| object.spec.clone()).unwrap_or_default();
    may_use(&settings, &scope.snapshot.tenant(&cluster.namespace), host)
        || scope.machines().any(|machine| machine.host() == Some(&host.key().name))
}

pub fn hosts(scope: &Scope<'_>) -> Vec<Problem> {
    if scope.snapshot.hosts.is_empty() {
        let problem = Problem::fault(
            "the fleet",
            "NoHosts",
            "no LibvirtHost is registered",
            "capi-libvirt host add qemu+ssh://USER@HOST/system --ssh-key FILE",
        );
        return vec![problem.warning_if(scope.machines().next().is_none())];
    }
    let hosts = scope.snapshot.hosts.values().filter(|host| is_relevant(scope, host));
    let mut problems = Vec::new();
    for host in hosts {
        problems.extend(connection(scope, host));
        problems.extend(parts(host));
        problems.extend(notes(scope, host));
        problems.extend(warning(host));
        problems.extend(thin_reserve(host));
    }
    problems
}

fn subject(host: &LibvirtHost) -> String {
    format!("LibvirtHost {}", host.key())
}

fn connection(scope: &Scope<'_>, host: &LibvirtHost) -> Option<Problem> {
    let (name, spec) = (host.key().name, &host.spec);
    let ready = host.ready().filter(|ready| ready.status != "True")?;
    let url = url::Url::parse(&spec.uri).ok();
    let is_ssh = url.as_ref().is_some_and(|url| url.scheme().ends_with("ssh"));
    let address =
        url.as_ref().and_then(|url| url.host_str()).filter(|address| !address.is_empty()).unwrap_or("the host");
    let files = if is_ssh { "--ssh-key FILE" } else { "--tls-cert FILE --tls-key FILE --tls-ca FILE" };
    let store = format!("capi-libvirt host add '{}' --name {name} {files}", spec.uri);
    let describe = format!("kubectl describe libvirthost {name}");
    let Some(reason) = Reason::named(&ready.reason) else { return Some(Problem::of(subject(host), ready, describe)) };
    let mut problem = Problem::of(
        subject(host),
        ready,
        match reason {
            Reason::CredentialsNotFound | Reason::InvalidCredentials => store,
            Reason::AuthenticationFailed if is_ssh => format!(
                "add the key to authorized_keys of an account in the group libvirt on {address}, or store the right key:\n{store}"
            ),
            Reason::AuthenticationFailed => format!("store a certificate that the host's CA has signed:\n{store}"),
            Reason::HostIdentityRejected => format!("find out why it changed; if that is harmless:\n{store}"),
            Reason::HostUnreachable => format!(
                "check that {address} is up and that the manager's pod can reach it; there: systemctl restart libvirtd"
            ),
            Reason::VirtualizationUnavailable => {
                format!(
                    "enable KVM on {address} (virt-host-validate says how), or:\nkubectl patch libvirthost {name} --type merge -p '{{\"spec\": {{\"virtualization\": \"Emulated\"}}}}'"
                )
            }
            Reason::DuplicateHost => format!(
                "if the two are one host: kubectl delete libvirthost {name}\nOtherwise, on {address}, {UUID_ADVICE}"
            ),
            Reason::ProvisioningFailed => format!(
                "mend what libvirt names, on {address} or with: kubectl edit libvirthost {name}\nAn edit has it tried again, and so does: kubectl annotate --overwrite libvirthost {name} retry=$(date +%s)"
            ),
            Reason::Deleting => format!("capi-libvirt host drain {name}"),
            // Each pool and network is told of by itself.
            Reason::StoragePoolUnavailable | Reason::NetworkUnavailable if !parts(host).is_empty() => return None,
            Reason::StoragePoolUnavailable | Reason::NetworkUnavailable => describe,
            _ => format!("kubectl edit libvirthost {name}"),
        },
    );
    let held = scope.machines().filter(|machine| machine.host() == Some(&name) && machine.is_deleting()).count();
    if held > 0 && !is_connected(host) {
        problem.message = format!("it holds up the deletion of {}; {}", counted(held, "machine"), problem.message);
        problem.fix += &format!("\nIf it is gone for good: capi-libvirt host lost {name}");
    }
    let is_excused = reason == Reason::HostUnreachable
        && (spec.mode() == HostMode::Lost || (spec.mode() == HostMode::Maintenance && held == 0));
    Some(problem.warning_if(is_excused || matches!(reason, Reason::Connecting | Reason::Deleting)))
}

fn parts(host: &LibvirtHost) -> Vec<Problem> {
    let Some(status) = host.status.as_ref().filter(|_| is_connected(host)) else { return Vec::new() };
    let (virsh, edit) = (format!("virsh -c '{}'", host.spec.uri), format!("kubectl edit libvirthost {}", host.key()));
    let pools = status.storage_pools.iter().filter_map(|part| {
        let pool = &host.spec.pool(&part.name)?.pool;
        let (reason, words, fix) = match part.state {
            PartState::Active => return None,
            PartState::Full => ("PoolFull", "is full, so guests that write to it are paused", format!("free space in it, or grow it: {virsh} vol-list --details '{pool}'; capi-libvirt orphans")),
            PartState::Inactive => ("PoolInactive", "is inactive", format!("{virsh} \"pool-start '{pool}'; pool-autostart '{pool}'\"")),
            PartState::Missing => ("PoolMissing", "does not exist", format!("{virsh} \"pool-define-as '{pool}' dir --target FOLDER; pool-start --build '{pool}'; pool-autostart '{pool}'\"")),
            PartState::Shared => ("PoolShared", "is shared with another host, so it can only hold staged images", edit.clone()),
            PartState::Unsupported => ("PoolUnsupported", "is not of type dir, so it can only hold staged images", edit.clone()),
        };
        let only_holds_images = matches!(part.state, PartState::Shared | PartState::Unsupported) && host.ready().is_some_and(|ready| ready.status == "True");
        Some(Problem::fault(subject(host), reason, format!("pool {pool} {words}"), fix).warning_if(only_holds_images))
    });
    let networks = status.networks.iter().filter_map(|part| {
        let network = host.spec.network(&part.name)?.network.as_ref().unwrap_or(&part.name);
        let (reason, words, fix) = match part.state {
            PartState::Active => return None,
            PartState::Inactive => (
                "NetworkInactive",
                "is inactive",
                format!("{virsh} \"net-start '{network}'; net-autostart '{network}'\""),
            ),
            PartState::Missing => {
                ("NetworkMissing", "does not exist", format!("name one of `{virsh} net-list`, or a bridge: {edit}"))
            }
            _ => (
                "NetworkUnsupported",
                "cannot tag its VLAN, which needs Open vSwitch, or libvirt 11 on a Linux bridge",
                edit.clone(),
            ),
        };
        Some(Problem::fault(subject(host), reason, format!("network {network} {words}"), fix))
    });
    pools.chain(networks).collect()
}

/// What is no fault, and should not be forgotten.
fn notes(scope: &Scope<'_>, host: &LibvirtHost) -> Vec<Problem> {
    let (name, mode) = (host.key().name, host.spec.mode());
    let orphans = host.status.as_ref().map_or(0, |status| status.orphans.len());
    let tombstones = scope.snapshot.tombstones.values().filter(|tombstone| tombstone.spec.host == name).count();
    let blocked = host
        .condition(CLEARED)
        .filter(|cleared| cleared.status != "True")
        .map(|cleared| format!("; not clear: {}", cleared.message));
    let note =
        |reason: &str, message: String, fix: String| Problem::fault(subject(host), reason, message, fix).warning();
    let notes = [
        (mode != HostMode::Active).then(|| {
            note(
                &format!("{mode:?}"),
                format!("it takes no new machine{}", blocked.unwrap_or_default()),
                format!("when it is back: capi-libvirt host activate {name}"),
            )
        }),
        (orphans > 0).then(|| {
            note(
                "Orphans",
                format!("no machine claims {} there", counted(orphans, "VM")),
                "capi-libvirt orphans".into(),
            )
        }),
        (tombstones > 0 && !is_connected(host)).then(|| {
            note(
                "Tombstones",
                format!("{} will be removed when it answers", counted(tombstones, "VM")),
                "if it never will, delete them: kubectl get libvirttombstones".into(),
            )
        }),
    ];
    notes.into_iter().flatten().collect()
}

/// The message of a host that is Ready is empty unless something is amiss.
fn warning(host: &LibvirtHost) -> Option<Problem> {
    let ready = host.ready().filter(|ready| ready.status == "True" && !ready.message.is_empty())?;
    let (reason, fix) = if Remark::NoAutostart.is_in(&ready.message) {
        ("NoAutostart", "virsh pool-autostart, or virsh net-autostart, on the host".to_owned())
    } else {
        ("HostWarning", format!("mend what it names, on the host: virsh -c '{}'", host.spec.uri))
    };
    Some(Problem::fault(subject(host), reason, &ready.message, fix).warning())
}

fn thin_reserve(host: &LibvirtHost) -> Option<Problem> {
    let capacity = &host.status.as_ref()?.capacity;
    let size = |name: &str| Some(Bytes::from(capacity.get(name)?.parse::<Quantity>().ok()?));
    let huge_pages = size("hugepages").unwrap_or_default();
    let shortfall = reserve::shortfall(&host.spec, size("memory")?, huge_pages)?;
    let mut needs = "itself and QEMU's own memory".to_owned();
    if huge_pages > Bytes(0) {
        needs = format!("{} of huge pages, {needs}", huge_pages.rounded());
    }
    let message = format!(
        "its reserve is thin: when full, it has {} for {needs}, so the OOM killer may take a VM",
        shortfall.kept.rounded()
    );
    let patch = serde_json::json!({"spec": {"reserved": {"memory": shortfall.reserve}}});
    let fix = format!("kubectl patch libvirthost {} --type merge -p '{patch}'", host.key());
    Some(Problem::fault(subject(host), "ThinReserve", message, fix).warning())
}

pub fn images(scope: &Scope<'_>) -> Vec<Problem> {
    let is_used = |image: &LibvirtImage| scope.machines().any(|machine| machine.spec.image == image.key().name);
    let images = scope.snapshot.images.values().filter(|image| scope.cluster.is_none() || is_used(image));
    let problem = |image: &LibvirtImage| {
        let (subject, ready) = (format!("LibvirtImage {}", image.key()), image.ready()?);
        let mut hosts = image.status.iter().flat_map(|status| &status.hosts);
        if ready.reason == Reason::TransferFailed.as_str() {
            return Some(Problem::of(
                subject,
                ready,
                format!(
                    "mend the server or the Secret; a wrong URL or checksum takes a new LibvirtImage:\nkubectl get libvirtimage {} -o yaml",
                    image.key()
                ),
            ));
        }
        let (host, volume) = hosts.find_map(|each| {
            let host = scope
                .snapshot
                .hosts
                .get(&crate::model::Key::global(&each.name))
                .filter(|host| each.state == ImageState::Absent && is_relevant(scope, host))?;
            image.spec.source_in(&each.zone).volume.as_ref()?;
            Some((host, image.spec.volume_on(&host.spec, "").ok()?))
        })?;
        let fix = format!(
            "copy the image to {}, as {} in the folder of that pool, and then: virsh -c '{}' pool-refresh '{}'",
            host.key(),
            volume.name,
            host.spec.uri,
            volume.pool
        );
        let message = format!(
            "the golden image is missing on {}: pool {} has no volume {}",
            host.key(),
            volume.pool,
            volume.name
        );
        let holds_up = |machine: &LibvirtMachine| {
            machine.spec.image == image.key().name && waits_for_staged_volume(scope, machine, &volume.name)
        };
        Some(
            Problem::fault(subject, Reason::ImageUnavailable, message, fix)
                .warning_if(ready.status == "True" && !scope.machines().any(holds_up)),
        )
    };
    images.filter_map(|image| problem(image)).collect()
}

/// Returns whether the lack of its image's volume keeps the machine from being placed, or from being built.
fn waits_for_staged_volume(scope: &Scope<'_>, machine: &LibvirtMachine, volume: &str) -> bool {
    let Some(ready) = machine.ready() else { return false };
    if ready.has_reason(Reason::ProvisioningFailed) {
        let needs_volume = machine.resolved().is_some_and(|resolved| resolved.image.volume_ref().name == volume);
        return needs_volume && scope.image_state_for(machine) == Some(ImageState::Absent);
    }
    Remark::WithoutStagedImage(volume).is_in(&ready.message)
}
