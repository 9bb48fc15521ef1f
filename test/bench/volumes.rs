//! A volume's attachment and its copy to another host, each beside what libvirt alone takes.

use std::time::{Duration, Instant};

use capi_libvirt::api::LibvirtVolume;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::sys::{VIR_DOMAIN_AFFECT_CONFIG, VIR_DOMAIN_AFFECT_LIVE};

use super::floor::POOL_FOLDER;
use super::process::{new_lab, runs, timed, wait_for_quiet};
use super::report::{REAL, Report, Row};
use super::watch::Watch;
use crate::harness::*;

const DATA_MIB: u32 = 1024;

pub fn measure(report: &mut Report) {
    let lab = new_lab();
    let hosts = ["a", "b"].map(|name| lab.boot_host(name));
    lab.stage_boot_sector(&hosts, "stamping", &STAMPING);
    for host in &hosts {
        lab.register(&host.name, host, 1, lab.by_ssh(host));
        lab.provision(&host.name, json!({"image": "stamping"}));
    }
    let bench = Bench { watch: Watch::start(&lab), lab: &lab, hosts: &hosts };
    lab.add_volume("v", json!({"machine": "a", "size": "4Gi"}));
    lab.wait_attached("v", "a");
    bench.copy(report);
    lab.edit_host("a", json!({"uri": hosts[0].socket_uri(), "credentialsRef": null}));
    bench.attach(report);
}

struct Bench<'a> {
    watch: Watch<LibvirtVolume>,
    lab: &'a Lab,
    hosts: &'a [Host; 2],
}

impl Bench<'_> {
    /// Times from the answer to the change of `spec.machine`, until a watcher sees the volume as `is_done`.
    fn give(&self, machine: &str, is_done: impl Fn(&LibvirtVolume) -> bool) -> Duration {
        let generation = self.lab.attach("v", "")["metadata"]["generation"].as_i64();
        wait_for_quiet();
        self.lab.give_volume("v", machine);
        let began = Instant::now();
        let ended = self.watch.until_it("v", |volume| volume.metadata.generation > generation && is_done(volume));
        self.lab.wait_attached("v", machine);
        ended - began
    }

    fn attach(&self, report: &mut Report) {
        let host = &self.hosts[0];
        host.virsh("vol-create-as default floor.qcow2 4G --format qcow2");
        let connection = Connect::open(Some(&host.socket_uri())).unwrap();
        let domain = Domain::lookup_by_uuid_string(&connection, &uuid_of(&self.lab.get(MACHINE, "a"))).unwrap();
        let disk = format!(
            "<disk type='file'><driver type='qcow2' discard='unmap'/><source file='{POOL_FOLDER}/floor.qcow2'/>\
             <backingStore/><target dev='sdb' bus='scsi'/></disk>"
        );
        let both = VIR_DOMAIN_AFFECT_LIVE | VIR_DOMAIN_AFFECT_CONFIG;
        self.lab.add_volume("written", json!({"clusterName": "none"}));
        let (mut ours, mut floor) = (Vec::new(), Vec::new());
        for run in 0..runs(15) {
            ours.push(
                self.give("a", |volume| volume.status.as_ref().is_some_and(|status| status.attached_to.is_some())),
            );
            floor.push(timed(|| {
                self.lab.patch(VOLUME, "written", json!({"spec": {"size": format!("{}Gi", run + 2)}}));
                domain.attach_device_flags(&disk, both).unwrap();
                self.lab.patch_status(VOLUME, "written", json!({"attachedTo": run.to_string()}));
            }));
            domain.detach_device_flags(&disk, both).unwrap();
        }
        report.add(
            Row::ratio("a volume's attachment, against libvirt's call and two writes", &ours, &floor).at_most(1.2),
        );
    }

    fn copy(&self, report: &mut Report) {
        let [a, b] = self.hosts;
        let (machine, volume) = (self.lab.get(MACHINE, "a"), self.lab.get(VOLUME, "v"));
        a.write_volume(&machine, &volume, 1, DATA_MIB);
        let is_on = |host: &'static str| {
            move |volume: &LibvirtVolume| volume.spec.binding.as_ref().is_some_and(|each| each.location.host == host)
        };
        let (mut ours, mut piped, mut read_back) = (Vec::new(), Vec::new(), Vec::new());
        // The two directions are not equally fast, so the pipe takes both too.
        for _ in 0..runs(3) {
            for (name, there, back) in [("b", b, a), ("a", a, b)] {
                ours.push(self.give(name, is_on(name)));
                self.lab.attach("v", "");
                let (copying, reading_back) = time_pipe(there, back, &file_of(&volume));
                piped.push(copying);
                read_back.push(copying + reading_back);
            }
        }
        report.add(Row::ratio("a volume's copy, against a pipe between two virsh", &ours, &piped).at_most(1.25));
        report.add(Row::ratio("the same, if that copy too is read back", &ours, &read_back));

        self.lab.attach("v", "a");
        a.monitor(&machine, &format!("qemu-io -d scsi0-0-0-0 \"discard 9M {}M\"", DATA_MIB - 2));
        let received = || b.sh("cat /sys/class/net/br0/statistics/rx_bytes").parse::<f64>().unwrap();
        let before = received();
        self.give("b", is_on("b"));
        let sent = (received() - before) / f64::from(1 << 20);
        report.add(Row::new("sent of a file of 1 GiB that is a hole but for 2 MiB", REAL, sent, "MiB").at_most(4.0));
        self.lab.attach("v", "a");
    }
}

/// Returns how long it takes to pipe the file to `target`, and then to read it back.
fn time_pipe(source: &Host, target: &Host, file: &str) -> (Duration, Duration) {
    target.virsh("vol-create-as default piped 0");
    let download = format!("{} vol-download --pool default {file} /dev/stdout", virsh(source));
    let upload = format!("{} vol-upload --pool default piped /dev/stdin", virsh(target));
    let copying = timed(|| drop(sh(&format!("{download} | {upload}"))));
    let read_back = format!("{} vol-download --pool default piped /dev/stdout | cksum", virsh(target));
    let reading_back = timed(|| drop(sh(&read_back)));
    target.virsh("vol-delete --pool default piped");
    (copying, reading_back)
}

fn virsh(host: &Host) -> String {
    let key = lab_path("credentials/ssh-privatekey");
    format!("virsh -q -c '{}?keyfile={}&no_verify=1&proxy=native'", host.uri("ssh"), key.display())
}
