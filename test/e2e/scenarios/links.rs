//! Connections to hosts that hang, vanish or are slow.

use std::io::{self, Read};
use std::sync::{Arc, Barrier, mpsc};
use std::{fs, thread};

use capi_libvirt::model::{LinkProblemKind, VolumeRef};
use capi_libvirt::testing::hypervisor::{Connector, HostError, HostEvent, Hypervisor, Libvirt, VolumeSpec};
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

fn new_volume(host: &dyn Hypervisor) -> VolumeRef {
    let volume = VolumeRef { pool: "default".into(), name: uuid::Uuid::new_v4().to_string() };
    host.create_volume(&volume, &VolumeSpec::File).unwrap();
    volume
}

/// Has no data. It meets the barrier when an upload has begun, and again to go on.
struct Pause<'a>(&'a Barrier);

impl Read for Pause<'_> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.wait();
        self.0.wait();
        Ok(0)
    }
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

    let barrier = Barrier::new(endpoints.len() + 1);
    thread::scope(|scope| {
        for endpoint in &endpoints {
            scope.spawn(|| {
                let own = Libvirt.connect(endpoint, None).unwrap();
                let mut data = Pause(&barrier).chain(io::repeat(0));
                let result = own.write_volume(&new_volume(&*own), 0, &mut data);
                assert!(matches!(result, Err(HostError::Disconnected(_))), "{result:?}");
            });
        }
        barrier.wait();
        host.lab("freeze");
        barrier.wait();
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
fn an_upload_arrives_at_2_mbit_and_the_hosts_other_connections_go_on() {
    const LENGTH: u64 = 4 << 20;
    let lab = Lab::without_manager();
    let endpoints = ["ssh", "tcp", "tls"].map(|transport| {
        let host = lab.boot_host(transport);
        host.shape(30, Some(2000));
        endpoint(&host.uri(transport), &merged(host.ssh_credentials(), tls_credentials()))
    });
    thread::scope(|scope| {
        for endpoint in &endpoints {
            scope.spawn(move || {
                let (sender, events) = mpsc::channel();
                let sink = Arc::new(move |event| sender.send(event).unwrap_or_default());
                let watching = Libvirt.connect(endpoint, Some(sink)).unwrap();
                let volume = new_volume(&*watching);
                let (uploading, target) = (Libvirt.connect(endpoint, None).unwrap(), volume.clone());
                let upload = thread::spawn(move || uploading.write_volume(&target, 0, &mut io::repeat(7).take(LENGTH)));
                wait_until_eq(|| watching.volume_length(&volume).unwrap() > LENGTH / 8, true);
                Libvirt.connect(endpoint, None).unwrap().facts().unwrap();
                upload.join().unwrap().unwrap();
                assert_eq!(watching.volume_length(&volume), Ok(LENGTH));
                assert!(events.try_iter().all(|event| event != HostEvent::Closed));
            });
        }
    });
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

    #[test]
    fn an_image_arrives_over_ssh_at_2_mbit_and_its_host_stays_ready() {
        let (lab, web) = (Lab::start(), WebServer::start());
        let host = add_host_over(&lab, "ssh");
        let ready_since = || condition(&lab.get(HOST, "ssh"), "Ready")["lastTransitionTime"].clone();
        let before = ready_since();
        host.shape(30, Some(2000));
        begin_transfer(&lab, &web, "8M");
        wait_for_copies(&lab, 1);
        assert_eq!(ready_since(), before);
    }
}
