//! A live migration, which this process directs over a connection to each host.
//!
//! If the target's last answer is lost, libvirt's client takes that for a failure and has the source resume, though the
//! guest may run on the target. So the two connections end together, before the client hears of it. They have no
//! keepalive either, by which the client would give up on one of them alone. The caller watches the hosts instead.

use std::net::Ipv6Addr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use virt::domain::Domain;
use virt::error::Error;
use virt::sys;

use super::client::Client;
use super::connection::open_tied;
use super::migrate_ffi::{self, Parameters};
use super::relay_ports::RelayPorts;
use crate::hypervisor::endpoint::Endpoint;
use crate::hypervisor::error::{HostError, HostResult};
use crate::hypervisor::migration::{Channel, LiveMigration};
use crate::hypervisor::xml::{Start, relocated};

const ASK_EVERY: Duration = Duration::from_millis(250);
/// A guest that writes its memory too fast loses this much of its time, in percent, and then more by steps.
const FIRST_THROTTLE: i32 = 20;
const THROTTLE_STEP: i32 = 20;

/// Post-copy is left out, since a failure then loses the guest.
const FLAGS: u32 = sys::VIR_MIGRATE_LIVE
    | sys::VIR_MIGRATE_PERSIST_DEST
    | sys::VIR_MIGRATE_AUTO_CONVERGE
    | sys::VIR_MIGRATE_ABORT_ON_ERROR;

pub(super) fn run(
    source: &Endpoint,
    target: &Endpoint,
    migration: &LiveMigration<'_>,
    may_go_on: &mut dyn FnMut() -> bool,
) -> HostResult<()> {
    let cut = CancellationToken::new();
    let (alive, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let call = thread::Builder::new().name("libvirt".into()).spawn_scoped(scope, || {
            let _alive = alive;
            connect_and_migrate(source, target, migration, &cut)
        });
        let call = call.map_err(|error| HostError::Refused(format!("the manager cannot start a thread: {error}")))?;
        while ended.recv_timeout(ASK_EVERY) == Err(RecvTimeoutError::Timeout) {
            if !may_go_on() {
                cut.cancel();
            }
        }
        call.join().unwrap_or_else(|_| Err(HostError::Disconnected("the migration's thread failed".into())))
    })
}

fn connect_and_migrate(
    source: &Endpoint,
    target: &Endpoint,
    migration: &LiveMigration<'_>,
    cut: &CancellationToken,
) -> HostResult<()> {
    let mut ports = None;
    if migration.channel == Channel::Relayed {
        let reserved = RelayPorts::reserve(source.host(), target.host());
        ports = Some(reserved.map_err(|error| HostError::Refused(format!("no relay can be set up: {error}")))?);
    }
    let open = |end: &str, endpoint: &Endpoint, forwards: Option<Vec<String>>| {
        open_tied(endpoint, &forwards.unwrap_or_default(), cut)
            .map_err(|problem| HostError::Refused(format!("connecting to the {end}: {}", problem.message)))
    };
    let (source, target) = thread::scope(|scope| {
        let target = scope.spawn(|| open("target", target, ports.as_ref().map(RelayPorts::on_target)));
        let source = open("source", source, ports.as_ref().map(RelayPorts::on_source));
        (source, target.join().unwrap_or_else(|_| Err(HostError::Refused("connecting to the target failed".into()))))
    });
    let result = match (&source, &target) {
        (Ok(source), Ok(target)) => call(source, target, migration, ports.as_ref()),
        (Err(error), Ok(_)) | (Ok(_), Err(error)) => Err(error.clone()),
        // One failure cuts the other opening short, and there is no telling which came first.
        (Err(first), Err(second)) => Err(HostError::Refused(format!("{first}; {second}"))),
    };
    match result {
        Err(HostError::Refused(cause)) if ports.is_some() => {
            Err(HostError::Refused(with_relay_advice(cause, target.as_ref().ok())))
        }
        other => other,
    }
}

/// QEMU sees only that its connection closed, and ssh knows why.
fn with_relay_advice(mut cause: String, target: Option<&Client>) -> String {
    if let Some(said) = target.and_then(Client::last_words_of_ssh) {
        cause += &format!("; ssh to the target said: {said}");
    }
    cause + "; a relayed migration needs AllowTcpForwarding in both hosts' sshd"
}

fn call(source: &Client, target: &Client, migration: &LiveMigration<'_>, ports: Option<&RelayPorts>) -> HostResult<()> {
    let LiveMigration { departure, relocation, .. } = migration;
    let current = relocated(&departure.current_definition, relocation, Start::FromItsMemory)?;
    let next = relocated(&departure.next_definition, relocation, Start::FromItsMemory)?;
    let mut flags = FLAGS;
    if !migration.devices.is_empty() {
        flags |= sys::VIR_MIGRATE_NON_SHARED_SYNCHRONOUS_WRITES;
        flags |=
            if migration.is_incremental { sys::VIR_MIGRATE_NON_SHARED_INC } else { sys::VIR_MIGRATE_NON_SHARED_DISK };
    }
    // libvirt takes only a few file systems for shared, and the manager has verified that these pools are.
    if migration.has_shared_disks {
        flags |= sys::VIR_MIGRATE_UNSAFE;
    }
    if matches!(migration.channel, Channel::Tls(_)) {
        flags |= sys::VIR_MIGRATE_TLS;
    }
    let target = target.call(Ok)?;
    source.call(|connect| {
        let domain = Domain::lookup_by_uuid(connect, departure.uuid)?;
        let mut parameters = parameters(migration, ports)?;
        parameters.add_text(c"destination_xml", &current)?;
        parameters.add_text(c"persistent_xml", &next)?;
        migrate_ffi::migrate(&domain, target, &parameters, flags)
    })
}

fn parameters(migration: &LiveMigration<'_>, ports: Option<&RelayPorts>) -> Result<Parameters, Error> {
    let mut parameters = Parameters::new();
    // Without a list, libvirt would copy every disk that can be written.
    for device in &migration.devices {
        parameters.add_text(c"migrate_disks", device)?;
    }
    parameters.add_int(c"auto_converge.initial", FIRST_THROTTLE)?;
    parameters.add_int(c"auto_converge.increment", THROTTLE_STEP)?;
    if let Some(bandwidth) = migration.bandwidth {
        parameters.add_u64(c"bandwidth", (bandwidth.0 >> 20).max(1))?;
    }
    if let Channel::Tls(address) | Channel::Plaintext(address) = &migration.channel {
        let host = if address.parse::<Ipv6Addr>().is_ok() { format!("[{address}]") } else { address.clone() };
        parameters.add_text(c"migrate_uri", &format!("tcp://{host}"))?;
    }
    if let Some(ports) = ports {
        parameters.add_text(c"listen_address", "127.0.0.1")?;
        parameters.add_text(c"migrate_uri", &format!("tcp://127.0.0.1:{}", ports.memory))?;
        // libvirt never frees a port that is given as `disks_port`, and refuses it from then on.
        if !migration.devices.is_empty() {
            parameters.add_text(c"disks_uri", &format!("tcp://127.0.0.1:{}", ports.disks))?;
        }
    }
    Ok(parameters)
}
