//! A guest's disk and interface as the manager defines them, beside hand-written ones in the same guest.

use std::collections::BTreeMap;
use std::time::Duration;

use super::process::{new_lab, runs};
use super::report::{Report, Row, median};
use crate::harness::web::WebServer;
use crate::harness::*;

const BOOT: Duration = Duration::from_secs(900);
const OURS: &str = "ours";
const DISK_SIZE: &str = "256M";

/// Each is a raw file that is allocated whole, with these attributes of its driver. I/O thread 9 is theirs alone.
const DISKS: [(&str, &str); 5] = [
    ("native", "cache='none' io='native'"),
    ("native-thread", "cache='none' io='native' iothread='9'"),
    ("uring", "cache='none' io='io_uring'"),
    ("uring-thread", "cache='none' io='io_uring' iothread='9'"),
    ("cached-thread", "cache='writeback' io='threads' iothread='9'"),
];

/// libvirt gives each vhost-net where it can.
const INTERFACES: [(&str, &str); 4] = [
    ("one-queue", ""),
    ("long-queues", "queues='2' rx_queue_size='1024'"),
    ("packed", "queues='2' rx_queue_size='1024' packed='on'"),
    ("one-long-queue", "rx_queue_size='1024'"),
];

/// The first is how etcd writes its log.
const DISK_LOADS: [(&str, &str); 2] = [
    ("a guest's write and `fdatasync`", "--rw=write --bs=2300 --fdatasync=1"),
    ("a guest's random I/O of 4 KiB", "--rw=randrw --bs=4k --direct=1 --ioengine=libaio --iodepth=32"),
];

/// The times of each device, by its name.
type Samples = BTreeMap<String, Vec<Duration>>;

struct Guest {
    host: Host,
    machine: Value,
}

pub fn measure(report: &mut Report) {
    let (lab, web) = (new_lab(), WebServer::start_for_guests());
    web.sh("ln -s \"$LAB_FIO/fio.tar\" .; truncate -s 256M download");
    let guest = Guest::provision(&lab);
    lab.kill_manager();
    guest.restart_with_hand_written_devices();
    let fetch = format!("test -e /run/cloud-init/result.json; curl -fsS {}/fio.tar | tar -x -C /opt", web.address);
    wait_up_to(BOOT, "the guest to boot", || guest.host.in_guest(&guest.machine, &fetch));

    // A file's first writes are another measure, that of the overlay.
    guest.run_fio("--rw=write --bs=1M --direct=1 --end_fsync=1", 0);
    for (what, load) in DISK_LOADS {
        let rounds = (0..runs(12)).map(|round| guest.run_fio(&format!("{load} --time_based --runtime=1"), round));
        report.add(against_the_best(what, rounds));
    }
    guest.sh("systemctl stop systemd-networkd.socket systemd-networkd");
    for (what, streams) in [("a guest's download over TCP", 1), ("four such downloads at once", 4)] {
        let urls = format!("{}/download?[1-{streams}]", web.address);
        report.add(against_the_best(what, (0..runs(12)).map(|_| guest.download(&urls))));
    }
}

fn against_the_best(what: &str, rounds: impl Iterator<Item = Vec<(String, Duration)>>) -> Row {
    let mut samples = Samples::new();
    for (device, time) in rounds.flatten() {
        samples.entry(device).or_default().push(time);
    }
    let medians: Vec<_> = samples.iter().map(|(device, times)| format!("{device} {:.2?}", median(times))).collect();
    let ours = samples.remove(OURS).unwrap();
    let best = samples.values().min_by_key(|times| median(times)).unwrap();
    Row::ratio(&format!("{what}, against the best hand-written device"), &ours, best)
        .at_most(1.1)
        .detail(medians.join(", "))
}

fn mac_of_interface(index: usize) -> String {
    format!("02:00:00:00:01:{index:02x}")
}

impl Guest {
    fn provision(lab: &Lab) -> Self {
        let host = lab.boot_host("a");
        host.add_ext4_pool("ext4", "4G");
        let pools = json!([{"name": "default", "pool": "default"}, {"name": "ext4", "pool": "ext4"}]);
        lab.register("a", &host, 16, json!({"storagePools": pools}));
        lab.create(IMAGE, "os", json!({"spec": {"source": {"volume": {"name": "golden.qcow2"}}}}));
        lab.create(TYPE, "guest", json!({"spec": {"cpu": 2, "memory": "1Gi"}}));
        let disks = json!([{"name": OURS, "size": format!("{DISK_SIZE}i"), "storagePool": "ext4"}]);
        let machine = lab.provision("guest", json!({"instanceType": "guest", "image": "os", "dataDisks": disks}));
        Self { host, machine }
    }

    fn restart_with_hand_written_devices(&self) {
        let uuid = uuid_of(&self.machine);
        let attach = |xml: String| self.host.try_virsh(&["attach-device", "--config", &uuid, "/dev/stdin"], &xml);
        self.host.virsh(&format!("destroy {uuid}; iothreadadd --config {uuid} 9"));
        for ((name, driver), letter) in DISKS.into_iter().zip('p'..) {
            self.host.sh(&format!("fallocate -l {DISK_SIZE} /run/ext4/{name}"));
            attach(format!(
                "<disk type='file'><driver type='raw' {driver}/><source file='/run/ext4/{name}'/>\
                 <target dev='vd{letter}' bus='virtio'/><serial>{name}</serial></disk>"
            ))
            .unwrap();
        }
        for (index, (_, driver)) in INTERFACES.into_iter().enumerate() {
            attach(format!(
                "<interface type='bridge'><source bridge='br0'/><mac address='{}'/><model type='virtio'/>\
                 <driver {driver}/><rom enabled='no'/></interface>",
                mac_of_interface(index)
            ))
            .unwrap();
        }
        self.host.virsh(&format!("start {uuid}"));
    }

    fn sh(&self, script: &str) -> String {
        self.host.in_guest(&self.machine, script).unwrap()
    }

    /// Puts the load on each disk in turn, and gives the time for one of its operations.
    fn run_fio(&self, load: &str, round: usize) -> Vec<(String, Duration)> {
        let mut names = vec![OURS];
        names.extend(DISKS.map(|(name, _)| name));
        // Each disk is the first equally often, since that one may pay for fio's start.
        names.rotate_left(round % (DISKS.len() + 1));
        let mut command = format!("/opt/bin/fio --output-format=json {load}");
        for name in names {
            command += &format!(" --name={name} --stonewall --filename=/dev/disk/by-id/virtio-{name}");
        }
        let output: Value = serde_json::from_str(&self.sh(&command)).unwrap();
        let time_of = |job: &Value| {
            let per_second = job["read"]["iops"].as_f64().unwrap() + job["write"]["iops"].as_f64().unwrap();
            (text(&job["jobname"]), Duration::from_secs_f64(1.0 / per_second))
        };
        output["jobs"].as_array().unwrap().iter().map(time_of).collect()
    }

    /// Downloads through each interface in turn, while the others are down.
    fn download(&self, urls: &str) -> Vec<(String, Duration)> {
        let config = self.host.seed_yaml(&self.machine, "network-config");
        let mut interfaces = vec![(OURS, text(&config["ethernets"]["eth0"]["match"]["macaddress"]))];
        interfaces.extend(INTERFACES.iter().enumerate().map(|(index, (name, _))| (*name, mac_of_interface(index))));
        let time_of = |(name, mac): (&str, String)| {
            let seconds = self.sh(&format!(
                "link=$(grep -l {mac} /sys/class/net/*/address | cut -d/ -f5)
                 ip address flush dev $link; ip address add 198.51.100.210/24 dev $link; ip link set $link up
                 curl -fsS --parallel --parallel-immediate -o /dev/null -w '%{{time_total}}\\n' '{urls}' | sort -n | tail -n 1
                 ip address flush dev $link; ip link set $link down"
            ));
            (name.to_owned(), Duration::from_secs_f64(seconds.trim().parse().unwrap()))
        };
        interfaces.into_iter().map(time_of).collect()
    }
}
