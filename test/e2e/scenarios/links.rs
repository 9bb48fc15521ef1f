//! Connections to hosts that hang, vanish or are slow.

use std::fs;
use std::sync::{Arc, mpsc};
use std::thread;

use capi_libvirt::hypervisor::{Connector, HostError, HostEvent, Libvirt};
use capi_libvirt::model::LinkProblemKind;
use tempfile::TempDir;

use super::connections::endpoint;
use crate::harness::web::WebServer;
use crate::harness::*;

/// The LibvirtHost and its Secret are named after the transport.
fn add_host_over(lab: &Lab, transport: &str) -> Host {
    let host = lab.boot_host(transport);
    let credentials = merged(host.ssh_credentials(), tls_credentials());
    lab.create(CREDENTIALS, transport, json!({"stringData": credentials}));
    lab.register(transport, &host, 1, json!({"uri": host.uri(transport), "credentialsRef": {"name": transport}}));
    lab.wait_ready(HOST, transport);
    host
}

fn begin_transfer(lab: &Lab, web: &WebServer, size: &str) {
    web.sh(&format!("head -c {size} /dev/urandom >disk.raw"));
    lab.create(IMAGE, "disk", json!({"spec": {"source": web.source("disk.raw"), "distribution": "Prefetch"}}));
}

fn wait_for_copies(lab: &Lab, hosts: usize) {
    wait_until_eq(|| text(&lab.get(IMAGE, "disk")["status"]["readyHosts"]), format!("{hosts}/{hosts}"));
}

/// What a process holds for connections that are open, or are being opened.
#[derive(Debug, Default, PartialEq)]
struct Holdings {
    threads: usize,
    tunnels: usize,
    processes: usize,
}

fn holdings(pid: u32) -> Holdings {
    let mut holdings = Holdings::default();
    for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
        let name = fs::read_to_string(task.path().join("comm")).unwrap_or_default();
        holdings.threads += usize::from(["libvirt", "libvirt-open", "libvirt-close"].contains(&name.trim()));
    }
    let children = try_run("pgrep", &["--exact", "--parent", &pid.to_string(), "ssh"], "").unwrap_or_default();
    holdings.processes = children.lines().count();
    let sockets = run("ss", &["--no-header", "--all", "--numeric", "--processes", "--tcp", "--unix"]);
    let ours = sockets.lines().filter(|line| line.contains(&format!("pid={pid},")));
    holdings.tunnels =
        ours.filter(|line| ["@capi-libvirt-", ":16509 ", ":16514 "].iter().any(|sign| line.contains(sign))).count();
    holdings
}

#[test]
fn a_frozen_host_ends_every_opening_and_every_call_and_nothing_is_left() {
    let lab = Lab::without_manager();
    let host = lab.boot_host("a");
    let credentials = merged(host.ssh_credentials(), tls_credentials());
    let uris = [host.socket_uri(), host.uri("tcp"), host.uri("tls"), host.uri("ssh")];
    let endpoints = uris.map(|uri| endpoint(&uri, &credentials));
    let (sender, events) = mpsc::channel();
    let sink = Arc::new(move |event| sender.send(event).unwrap());
    let connections = endpoints.each_ref().map(|endpoint| Libvirt.connect(endpoint, Some(sink.clone())).unwrap());
    assert_eq!(holdings(std::process::id()).processes, 1);

    host.lab("freeze");
    thread::scope(|scope| {
        for (endpoint, connection) in endpoints.iter().zip(&connections) {
            scope.spawn(|| {
                let problem = Libvirt.connect(endpoint, None).err().unwrap();
                assert_eq!(problem.kind, LinkProblemKind::Unreachable);
                assert_eq!(problem.message, "libvirt has not answered for 10 s");
            });
            for _ in 0..4 {
                scope.spawn(|| assert!(matches!(connection.facts(), Err(HostError::Disconnected(_)))));
            }
        }
    });
    wait_until_eq(|| holdings(std::process::id()), Holdings::default());
    assert_eq!(events.try_iter().filter(|event| *event == HostEvent::Closed).count(), 4);
    host.lab("thaw");
}

#[test]
fn twenty_edits_of_a_frozen_hosts_uri_start_few_processes_and_leave_no_key() {
    let (lab, web) = (Lab::without_manager(), WebServer::start());
    let temporary = TempDir::new_in(env("LAB_DIR")).unwrap();
    lab.run_manager(&[], &[("TMPDIR", temporary.path().to_str().unwrap())]);
    let pid = lab.manager(|manager| manager.pid());
    let host = add_host_over(&lab, "ssh");
    let before = holdings(pid).processes;
    host.lab("freeze");
    for mode in ["legacy", "auto"].repeat(10) {
        lab.patch(HOST, "ssh", json!({"spec": {"uri": format!("{}?mode={mode}", host.uri("ssh"))}}));
        wait_until_eq(
            || {
                let object = lab.get(HOST, "ssh");
                object["status"]["observedGeneration"] == object["metadata"]["generation"]
            },
            true,
        );
        let held = holdings(pid);
        // The old connection may still be opening three more for calls that were in flight.
        assert!(held.processes <= before + 4, "{held:?}");
    }
    host.lab("thaw");
    begin_transfer(&lab, &web, "1M");
    wait_for_copies(&lab, 1);
    lab.delete(IMAGE, "disk");
    lab.delete(HOST, "ssh");
    wait_until_eq(|| holdings(pid), Holdings::default());
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

mod long {
    use super::*;

    #[test]
    fn a_tcp_or_tls_host_that_is_frozen_and_reset_five_times_comes_back_and_takes_an_image() {
        const TRANSPORTS: [&str; 2] = ["tcp", "tls"];
        let (lab, web) = (Lab::start(), WebServer::start());
        let pid = lab.manager(|manager| manager.pid());
        let hosts = TRANSPORTS.map(|transport| add_host_over(&lab, transport));
        for round in 0..5 {
            hosts.iter().for_each(|host| host.lab("freeze"));
            if round == 0 {
                begin_transfer(&lab, &web, "1M");
            }
            for name in TRANSPORTS {
                // Each attempt is given the same time as the first.
                lab.wait_reason(HOST, name, "HostUnreachable", "has not answered for 10 s");
            }
            for host in &hosts {
                host.lab("stop");
                host.lab("start");
            }
            for name in TRANSPORTS {
                lab.wait_ready(HOST, name);
            }
        }
        wait_for_copies(&lab, 2);
        lab.delete(IMAGE, "disk");
        TRANSPORTS.iter().for_each(|name| lab.delete(HOST, name));
        wait_until_eq(|| holdings(pid), Holdings::default());
    }
}
