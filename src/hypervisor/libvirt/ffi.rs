//! What the `virt` crate lacks or gets wrong: events, closing, statistics, ports and interface addresses.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{mem, ptr, slice, thread};

use parking_lot::Mutex;
use uuid::Uuid;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::error::{Error, ErrorNumber};
use virt::network::Network;
use virt::sys;

use crate::hypervisor::event::{EventSink, HostEvent};
use crate::hypervisor::types::SeenAddress;

/// Callbacks get a number, not a pointer, so one that fires late finds nothing rather than freed memory.
static SINKS: Mutex<BTreeMap<usize, EventSink>> = Mutex::new(BTreeMap::new());
static NEXT_SINK: AtomicUsize = AtomicUsize::new(1);

/// Starts libvirt's event loop, once. Keepalives and events need it to run before any connection opens.
pub(super) fn start_event_loop() {
    static START: Once = Once::new();
    START.call_once(|| {
        // SAFETY: takes no argument, and `Once` keeps it from running twice.
        unsafe { sys::virInitialize() };
        virt::error::clear_error_callback();
        // SAFETY: as above.
        unsafe { sys::virEventRegisterDefaultImpl() };
        let _ = thread::Builder::new().name("libvirt-events".into()).spawn(|| {
            loop {
                // SAFETY: the default implementation is registered, and only this thread runs it.
                unsafe { sys::virEventRunDefaultImpl() };
            }
        });
    });
}

/// Ends the process without the exit handlers of C libraries.
///
/// libvirt loads OpenSSL, whose handler frees memory that other threads still use, and so can crash the process.
pub fn exit_at_once(code: u8) -> ! {
    let _ = io::stdout().flush();
    // SAFETY: it takes a plain number, and does not return.
    unsafe { libc::_exit(code.into()) }
}

pub(super) fn checked(result: c_int) -> Result<c_int, Error> {
    if result < 0 { Err(Error::last_error()) } else { Ok(result) }
}

fn emit(sink: *mut c_void, event: HostEvent) {
    let sink = SINKS.lock().get(&sink.addr()).cloned();
    if let Some(sink) = sink {
        sink(event);
    }
}

/// # Safety
/// `domain` must be valid.
unsafe fn uuid_of(domain: sys::virDomainPtr) -> Uuid {
    let mut bytes = [0; 16];
    // SAFETY: the caller vouches for the domain, and the buffer has the VIR_UUID_BUFLEN bytes that are written.
    unsafe { sys::virDomainGetUUID(domain, bytes.as_mut_ptr()) };
    Uuid::from_bytes(bytes)
}

type DetailedCallback<Object, Detail> = unsafe extern "C" fn(sys::virConnectPtr, Object, c_int, Detail, *mut c_void);
type DeviceCallback = unsafe extern "C" fn(sys::virConnectPtr, sys::virDomainPtr, *const c_char, *mut c_void);
type GenericCallback<Object> = unsafe extern "C" fn(sys::virConnectPtr, Object, *mut c_void);

unsafe extern "C" fn on_domain_lifecycle(
    _: sys::virConnectPtr,
    domain: sys::virDomainPtr,
    event: c_int,
    detail: c_int,
    sink: *mut c_void,
) {
    // SAFETY: libvirt keeps the domain alive during a callback.
    let uuid = unsafe { uuid_of(domain) };
    let event = match (event as u32, detail as u32) {
        (sys::VIR_DOMAIN_EVENT_STOPPED, sys::VIR_DOMAIN_EVENT_STOPPED_MIGRATED) => HostEvent::MigratedAway(uuid),
        (sys::VIR_DOMAIN_EVENT_STARTED, _) => HostEvent::Started(uuid),
        _ => HostEvent::Domain(uuid),
    };
    emit(sink, event);
}

unsafe extern "C" fn on_metadata(
    _: sys::virConnectPtr,
    domain: sys::virDomainPtr,
    _: c_int,
    _: *const c_char,
    sink: *mut c_void,
) {
    // SAFETY: libvirt keeps the domain alive during a callback.
    emit(sink, HostEvent::Domain(unsafe { uuid_of(domain) }));
}

unsafe extern "C" fn on_device(_: sys::virConnectPtr, domain: sys::virDomainPtr, _: *const c_char, sink: *mut c_void) {
    // SAFETY: libvirt keeps the domain alive during a callback.
    emit(sink, HostEvent::Domain(unsafe { uuid_of(domain) }));
}

unsafe extern "C" fn on_agent(_: sys::virConnectPtr, domain: sys::virDomainPtr, _: c_int, _: c_int, sink: *mut c_void) {
    // SAFETY: libvirt keeps the domain alive during a callback.
    emit(sink, HostEvent::Agent(unsafe { uuid_of(domain) }));
}

extern "C" fn on_lifecycle<Object>(_: sys::virConnectPtr, _: Object, _: c_int, _: c_int, sink: *mut c_void) {
    emit(sink, HostEvent::PoolsOrNetworks);
}

extern "C" fn on_refresh(_: sys::virConnectPtr, _: sys::virStoragePoolPtr, sink: *mut c_void) {
    emit(sink, HostEvent::PoolsOrNetworks);
}

extern "C" fn on_close(_: sys::virConnectPtr, _: c_int, sink: *mut c_void) {
    emit(sink, HostEvent::Closed);
}

/// Casts a callback to the generic type. libvirt takes every callback so, and casts it back by the event's id.
fn generic<Object, Detail>(callback: DetailedCallback<Object, Detail>) -> Option<GenericCallback<Object>> {
    // SAFETY: both are function pointers, and the result is never called as the generic type.
    Some(unsafe { mem::transmute::<DetailedCallback<Object, Detail>, GenericCallback<Object>>(callback) })
}

type Deregister = unsafe extern "C" fn(sys::virConnectPtr, c_int) -> c_int;

/// A connection that is closed when dropped.
pub(super) struct Connection {
    pub connect: Connect,
    sink: Option<usize>,
    callbacks: Vec<(Deregister, c_int)>,
}

impl Connection {
    pub(super) fn new(connect: Connect) -> Self {
        Self { connect, sink: None, callbacks: Vec::new() }
    }

    /// Sends the connection's events, and its closing, to `events`.
    pub(super) fn subscribe(&mut self, events: EventSink) -> Result<(), Error> {
        let id = NEXT_SINK.fetch_add(1, Ordering::Relaxed);
        SINKS.lock().insert(id, events);
        self.sink = Some(id);
        let connect = self.connect.as_ptr();
        let sink = ptr::without_provenance_mut(id);
        let all_domains = ptr::null_mut();
        let all_pools = ptr::null_mut();
        let all_networks = ptr::null_mut();
        // SAFETY: as in `generic`.
        let on_device = unsafe { mem::transmute::<DeviceCallback, GenericCallback<sys::virDomainPtr>>(on_device) };
        let domain_callbacks = [
            (sys::VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED, Some(on_device)),
            (sys::VIR_DOMAIN_EVENT_ID_LIFECYCLE, generic(on_domain_lifecycle)),
            (sys::VIR_DOMAIN_EVENT_ID_METADATA_CHANGE, generic(on_metadata)),
            (sys::VIR_DOMAIN_EVENT_ID_AGENT_LIFECYCLE, generic(on_agent)),
        ];
        let pool_callbacks = [
            (sys::VIR_STORAGE_POOL_EVENT_ID_LIFECYCLE, generic(on_lifecycle::<sys::virStoragePoolPtr>)),
            (sys::VIR_STORAGE_POOL_EVENT_ID_REFRESH, Some(on_refresh as GenericCallback<_>)),
        ];
        // SAFETY: the connection is open, a null object means "all", each callback has the signature
        // of its event id, and `sink` is never dereferenced.
        unsafe {
            checked(sys::virConnectRegisterCloseCallback(connect, Some(on_close), sink, None))?;
            for (event, callback) in domain_callbacks {
                let id = sys::virConnectDomainEventRegisterAny(connect, all_domains, event as _, callback, sink, None);
                self.callbacks.push((sys::virConnectDomainEventDeregisterAny, checked(id)?));
            }
            for (event, callback) in pool_callbacks {
                let id =
                    sys::virConnectStoragePoolEventRegisterAny(connect, all_pools, event as _, callback, sink, None);
                self.callbacks.push((sys::virConnectStoragePoolEventDeregisterAny, checked(id)?));
            }
            let event = sys::VIR_NETWORK_EVENT_ID_LIFECYCLE as c_int;
            let callback = generic(on_lifecycle::<sys::virNetworkPtr>);
            let id = sys::virConnectNetworkEventRegisterAny(connect, all_networks, event, callback, sink, None);
            // A host with only bridges may run no network daemon.
            if let Ok(id) = checked(id) {
                self.callbacks.push((sys::virConnectNetworkEventDeregisterAny, id));
            }
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let was_subscribed = match self.sink {
            Some(id) => SINKS.lock().remove(&id).is_some(),
            None => false,
        };
        let callbacks = mem::take(&mut self.callbacks);
        // `Connect` has no `Drop`, so this clone takes over the closing: the original's reference goes first.
        let mut connect = self.connect.clone();
        let _ = self.connect.close();
        // These are remote calls, and whoever drops a connection must not wait on a sick host.
        let _ = thread::Builder::new().name("libvirt-close".into()).spawn(move || {
            // libvirtd can crash if it takes back a callback while their client is going, as it does after a hang. So
            // these calls are made only once the tunnel has closed, when they free our side and reach no daemon.
            while !callbacks.is_empty() && connect.is_alive().unwrap_or(false) {
                thread::sleep(Duration::from_millis(50));
            }
            // SAFETY: `connect` holds a reference, and each id came from the matching register call on it.
            unsafe {
                for (deregister, id) in callbacks {
                    deregister(connect.as_ptr(), id);
                }
                if was_subscribed {
                    sys::virConnectUnregisterCloseCallback(connect.as_ptr(), Some(on_close));
                }
            }
            let _ = connect.close();
        });
    }
}

/// Limits how long libvirt waits for the guest's agent. One that never answers would hold the caller for ever.
pub(super) fn limit_agent_wait(domain: &Domain, seconds: c_int) -> Result<(), Error> {
    // SAFETY: the domain is valid while it is borrowed.
    checked(unsafe { sys::virDomainAgentSetResponseTimeout(domain.as_ptr(), seconds, 0) }).map(drop)
}

/// # Safety
/// `items` must be null, or point to `count` initialized items that outlive the result.
unsafe fn array<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    if items.is_null() { &[] } else { unsafe { slice::from_raw_parts(items, count) } }
}

/// # Safety
/// `text` must be null or NUL-terminated.
unsafe fn string(text: *const c_char) -> Option<String> {
    if text.is_null() {
        return None;
    }
    // SAFETY: it is not null, so the caller promises that it is NUL-terminated.
    let text = unsafe { CStr::from_ptr(text) };
    Some(text.to_string_lossy().into_owned())
}

unsafe extern "C" {
    fn free(allocation: *mut c_void);
}

/// Returns a guest's addresses. The crate's own version leaks, and dereferences the null MAC that libvirt allows.
pub(super) fn interface_addresses(domain: &Domain, source: u32) -> Result<Vec<SeenAddress>, Error> {
    let mut interfaces = ptr::null_mut();
    let mut seen = Vec::new();
    // SAFETY: on success libvirt hands over a malloc'd array of `count` interfaces, each with `naddrs`
    // addresses. Everything is copied before it is freed, and freed once.
    unsafe {
        let count = checked(sys::virDomainInterfaceAddresses(domain.as_ptr(), &mut interfaces, source, 0))?;
        for &interface in array(interfaces, count as usize) {
            let mac = string((*interface).hwaddr).unwrap_or_default().to_lowercase();
            for address in array((*interface).addrs, (*interface).naddrs as usize) {
                if let Some(text) = string(address.addr)
                    && let Ok(ip) = text.parse()
                {
                    seen.push(SeenAddress { mac: mac.clone(), ip, prefix: address.prefix });
                }
            }
            sys::virDomainInterfaceFree(interface);
        }
        free(interfaces.cast());
    }
    Ok(seen)
}

/// Returns how long the job that libvirt is running on an active domain has taken so far, if there is one.
pub(super) fn age_of_job(domain: &Domain) -> Result<Option<Duration>, Error> {
    let mut info = sys::virDomainControlInfo { state: 0, details: 0, stateTime: 0 };
    // SAFETY: the domain is valid while it is borrowed, and `info` is the struct that is filled in.
    checked(unsafe { sys::virDomainGetControlInfo(domain.as_ptr(), &mut info, 0) })?;
    if info.state != sys::VIR_DOMAIN_CONTROL_OCCUPIED {
        return Ok(None);
    }
    Ok(Some(Duration::from_millis(info.stateTime)))
}

/// Returns whether a port still exists. Stopping a network removes its ports, and starting it does not bring them back.
pub(super) fn has_port(connect: &Connect, network: &str, id: &str) -> Result<bool, Error> {
    let is_gone = |error: &Error| matches!(error.code(), ErrorNumber::NoNetwork | ErrorNumber::NoNetworkPort);
    let network = match Network::lookup_by_name(connect, network) {
        Err(error) if is_gone(&error) => return Ok(false),
        other => other?,
    };
    if !network.is_active()? {
        return Ok(false);
    }
    // XML cannot hold a NUL.
    let id = CString::new(id).unwrap_or_default();
    // SAFETY: the network and the string are valid while they are borrowed, and a port that is found is freed once.
    unsafe {
        let port = sys::virNetworkPortLookupByUUIDString(network.as_ptr(), id.as_ptr());
        if port.is_null() {
            let error = Error::last_error();
            return if is_gone(&error) { Ok(false) } else { Err(error) };
        }
        sys::virNetworkPortFree(port);
    }
    Ok(true)
}

/// The whole numbers and the texts among one domain's statistics, by name.
#[derive(Default)]
struct Statistics {
    numbers: BTreeMap<String, c_int>,
    texts: BTreeMap<String, String>,
}

/// Returns the statistics of those domains that still exist. The crate's own version never frees the records.
fn statistics(domains: &[Domain], kinds: u32, flags: u32) -> Result<BTreeMap<Uuid, Statistics>, Error> {
    let mut all = BTreeMap::new();
    if domains.is_empty() {
        return Ok(all);
    }
    let mut list: Vec<_> = domains.iter().map(Domain::as_ptr).chain([ptr::null_mut()]).collect();
    let mut records = ptr::null_mut();
    // SAFETY: the list ends in a null, and its domains are valid while they are borrowed. On success libvirt hands
    // over `count` records, each with `nparams` parameters whose type says which member of the union is set.
    // Everything is copied before it is freed, and freed once.
    unsafe {
        let count = checked(sys::virDomainListGetStats(list.as_mut_ptr(), kinds, &mut records, flags))?;
        for &record in array(records, count as usize) {
            let mut found = Statistics::default();
            for parameter in array((*record).params, (*record).nparams as usize) {
                let name = string(parameter.field.as_ptr()).unwrap_or_default();
                if parameter.type_ as u32 == sys::VIR_TYPED_PARAM_INT {
                    found.numbers.insert(name, parameter.value.i);
                } else if parameter.type_ as u32 == sys::VIR_TYPED_PARAM_STRING {
                    found.texts.insert(name, string(parameter.value.s).unwrap_or_default());
                }
            }
            all.insert(uuid_of((*record).dom), found);
        }
        sys::virDomainStatsRecordListFree(records);
    }
    Ok(all)
}

/// A domain's state and the reason for it, in libvirt's numbers.
#[derive(Clone, Copy)]
pub(super) struct RawState {
    pub state: u32,
    pub reason: u32,
}

/// Returns each domain's state, in one call that asks no QEMU.
pub(super) fn states(domains: &[Domain]) -> Result<BTreeMap<Uuid, RawState>, Error> {
    let all = statistics(domains, sys::VIR_DOMAIN_STATS_STATE, 0)?;
    let state_in = |found: &Statistics| {
        let number = |name: &str| found.numbers.get(name).map_or(0, |number| *number as u32);
        RawState { state: number("state.state"), reason: number("state.reason") }
    };
    Ok(all.iter().map(|(uuid, found)| (*uuid, state_in(found))).collect())
}

/// Returns the files of a domain's disks and their backing chains, with no wait for its job.
pub(super) fn disk_files(domain: &Domain) -> Result<Vec<String>, Error> {
    let flags = sys::VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT | sys::VIR_CONNECT_GET_ALL_DOMAINS_STATS_BACKING;
    let all = statistics(slice::from_ref(domain), sys::VIR_DOMAIN_STATS_BLOCK, flags)?;
    let texts = all.into_values().flat_map(|found| found.texts);
    Ok(texts.filter(|(name, _)| name.ends_with(".path")).map(|(_, path)| path).collect())
}
