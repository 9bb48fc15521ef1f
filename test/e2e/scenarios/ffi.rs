//! Every `unsafe` block, in this process, so that valgrind can watch it.

use std::sync::{Arc, mpsc};

use capi_libvirt::testing::hypervisor::{AddressSource, Connector, Endpoint, HostEvent, Libvirt};

use crate::harness::proxy::{DEREGISTER_FOR_EVENTS, Proxy, REGISTER_FOR_EVENTS};
use crate::harness::*;

#[test]
fn events_addresses_and_closing_work_on_connections_that_come_and_go() {
    let lab = Lab::without_manager();
    let host = lab.boot_host("a");
    let endpoint = Endpoint::new(&host.uri("tcp"), None).unwrap();
    let (sender, events) = mpsc::channel();
    let connect = || {
        let sender = sender.clone();
        Libvirt.connect(&endpoint, Some(Arc::new(move |event| sender.send(event).unwrap_or_default()))).unwrap()
    };
    let expect = |wanted| wait_until_eq(|| events.try_iter().any(|event| event == wanted), true);
    (0..3).for_each(|_| drop(connect()));
    let connection = connect();

    host.virsh("net-start default");
    expect(HostEvent::PoolsOrNetworks);
    let (uuid, mac) = (uuid::Uuid::new_v4(), "52:54:00:00:00:01");
    let nic = format!(
        "<interface type='network'><mac address='{mac}'/><source network='default'/><model type='virtio'/><driver name='qemu'/><rom enabled='no'/></interface>"
    );
    host.define("create", &format!("<domain type='qemu'><name>d</name><uuid>{uuid}</uuid><memory unit='MiB'>32</memory><os><type>hvm</type></os><devices>{nic}</devices></domain>"));
    expect(HostEvent::Domain(uuid));
    host.virsh("pool-refresh default");
    expect(HostEvent::PoolsOrNetworks);

    let lease = json!([{"ip-address": "192.168.122.9", "mac-address": mac, "expiry-time": 1u64 << 32}]);
    host.sh(&format!("echo '{lease}' >/var/lib/libvirt/dnsmasq/virbr0.status"));
    let seen = connection.addresses(uuid, AddressSource::Lease).unwrap();
    assert_eq!(
        seen.iter().map(|it| format!("{} {}", it.mac, it.ip)).collect::<Vec<_>>(),
        [format!("{mac} 192.168.122.9")]
    );
    assert!(connection.addresses(uuid, AddressSource::Agent).is_err());
    host.lab("restart-libvirtd");
    expect(HostEvent::Closed);
}

#[test]
fn a_connection_that_closes_takes_back_no_callback_since_that_can_crash_the_daemon() {
    let lab = Lab::without_manager();
    let proxy = Proxy::before(&lab.boot_host("a"));
    let connection = Libvirt.connect(&Endpoint::new(&proxy.uri, None).unwrap(), Some(Arc::new(drop))).unwrap();
    let is_closing = || sh(&format!("cat /proc/{}/task/*/comm || true", std::process::id())).contains("libvirt-close");
    drop(connection);
    wait_until_eq(is_closing, false);
    assert_eq!((proxy.count(REGISTER_FOR_EVENTS), proxy.count(DEREGISTER_FOR_EVENTS)), (4, 0));
}

#[test]
fn the_command_ends_without_the_exit_handlers_of_c_libraries_since_they_race_with_its_threads() {
    let linker_says = sh(&format!("LD_DEBUG=files {BINARY} version --client 2>&1"));
    assert_has(&linker_says, "calling init");
    assert_has(&linker_says, env!("CARGO_PKG_VERSION"));
    assert!(!linker_says.contains("calling fini"), "{linker_says}");
}

mod long {
    use super::*;

    #[test]
    fn valgrind_finds_no_bad_access_and_no_leak() {
        let this = std::env::current_exe().unwrap().display().to_string();
        let checks = ["--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite", "--log-fd=1"];
        let suppressions = concat!("--suppressions=", env!("CARGO_MANIFEST_DIR"), "/test/e2e/scenarios/ffi.supp");
        let tests = ["--test-threads=1", "ffi::events_addresses", "libvirtd_passes_the_conformance"];
        let report = run("valgrind", &[&checks[..], &[suppressions, &this], &tests].concat());
        assert_has(&report, "2 passed");
        println!("{}", report.lines().rev().take(12).collect::<Vec<_>>().join("\n"));
    }
}
