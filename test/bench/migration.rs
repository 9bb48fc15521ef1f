//! A guest with 1 GiB of written memory and as much on its disk, moved by the manager and by `virsh migrate` in turn.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use super::floor::POOL_FOLDER;
use super::process::{new_lab, runs, start_manager, timed, wait_for_quiet};
use super::report::{REAL, Report, Row, mib};
use crate::harness::*;

const PORTS: [u16; 2] = [49152, 49153];
const RELAYS_CIPHER: &str = "aes128-gcm@openssh.com";

/// How the data of `virsh migrate` gets to the target.
#[derive(Clone, Copy)]
enum Way {
    Direct,
    /// With this cipher, or else with the one that `ssh` chooses.
    Tunnel(Option<&'static str>),
}

/// Fills 1 GiB of memory, says so at 0x7e00, and halts.
fn filler() -> Vec<u8> {
    let mut code = [
        &[0xfa, 0xfc, 0x31, 0xc0, 0x8e, 0xd8][..], // cli; cld; xor ax, ax; mov ds, ax
        &[0x0f, 0x01, 0x16, 0x40, 0x7c],           // lgdt [0x7c40]
        &[0x0f, 0x20, 0xc0, 0x0c, 0x01, 0x0f, 0x22, 0xc0], // enter protected mode
        &[0xbb, 0x08, 0x00, 0x8e, 0xc3],           // mov es, a segment of 4 GiB
        &[0x66, 0xbf, 0x00, 0x00, 0x10, 0x00],     // mov edi, 1 MiB
        &[0x66, 0xb9, 0x00, 0x00, 0x00, 0x10],     // mov ecx, the words in 1 GiB
        &[0x66, 0xb8, 0xa5, 0xa5, 0xa5, 0xa5],     // mov eax, a pattern
        &[0xf3, 0x67, 0x66, 0xab],                 // rep stosd
        &[0x66, 0xa3, 0x00, 0x7e, 0xf4, 0xeb, 0xfd], // mov [0x7e00], eax; hlt, for ever
    ]
    .concat();
    code.resize(0x40, 0);
    // The table's unused first entry holds its own size and address.
    code.extend([0x0f, 0x00, 0x40, 0x7c, 0, 0, 0, 0, 0xff, 0xff, 0, 0, 0, 0x92, 0xcf, 0]);
    code
}

#[derive(Default)]
struct Samples {
    times: Vec<Duration>,
    pauses: Vec<Duration>,
}

pub fn measure(report: &mut Report) {
    let lab = new_lab();
    let hosts =
        lab.add_migration_hosts(["a", "b"], |host| merged(lab.by_ssh(host), json!({"capacity": {"memory": "3Gi"}})));
    lab.stage_boot_sector(&hosts, "filler", &filler());
    lab.create(TYPE, "large", json!({"spec": {"cpu": 1, "memory": "1088Mi"}}));
    let machine = lab.provision("m", json!({"image": "filler", "instanceType": "large"}));
    wait_until_eq(|| hosts[0].monitor(&machine, "xp /1wx 0x7e00").ends_with("0xa5a5a5a5"), true);
    hosts[0].write_disk(&machine, 0, 1024);
    lab.activate("b");

    let pair = Pair { lab: &lab, hosts: &hosts, machine: &machine };

    let (relayed, [tunnelled, tuned], relayed_growth) =
        pair.sample([Way::Tunnel(None), Way::Tunnel(Some(RELAYS_CIPHER))]);
    for host in &hosts {
        lab.edit_host(&host.name, json!({"uri": host.uri("tcp"), "credentialsRef": null}));
    }
    let (plaintext, [direct], plaintext_growth) = pair.sample([Way::Direct]);
    lab.only_host_of("m", &hosts).assert_disk(&machine, "root.qcow2", 1024);

    let pause = "its pause, against that one's";
    report.add(Row::ratio("a live migration, against `virsh migrate`", &plaintext.times, &direct.times).at_most(1.15));
    report.add(Row::ratio(pause, &plaintext.pauses, &direct.pauses).at_most(1.2));
    report
        .add(Row::ratio("a relayed one, against that through `ssh -L`", &relayed.times, &tunnelled.times).at_most(1.5));
    report.add(Row::ratio(pause, &relayed.pauses, &tunnelled.pauses).at_most(1.2));
    report.add(Row::ratio("the same, if the tunnel has the relay's cipher", &relayed.times, &tuned.times));
    let growth = mib(relayed_growth.max(plaintext_growth));
    report.add(Row::new("the manager's growth meanwhile", REAL, growth, "MiB").at_most(32.0));
}

struct Pair<'a> {
    lab: &'a Lab,
    hosts: &'a [Host; 2],
    machine: &'a Value,
}

impl Pair<'_> {
    /// Gives the manager's samples, those of `virsh` in each way, and the manager's growth in KiB.
    fn sample<const N: usize>(&self, ways: [Way; N]) -> (Samples, [Samples; N], u64) {
        let Self { lab, hosts: [a, b], machine } = self;
        let runs = runs(3);
        let (mut ours, mut baselines, mut growth) = (Samples::default(), ways.map(|_| Samples::default()), 0);
        for _ in 0..runs {
            // The manager would follow the VM, so it must find it where it was.
            lab.kill_manager();
            for (way, samples) in ways.iter().zip(&mut baselines) {
                by_virsh(machine, a, b, *way, samples);
                by_virsh(machine, b, a, *way, samples);
            }
            start_manager(lab, BINARY, &[]);
            wait_for_quiet();
            let before = lab.manager(|manager| manager.footprint().memory);
            by_manager(lab, &mut ours);
            by_manager(lab, &mut ours);
            growth = growth.max(lab.manager(|manager| manager.peak_memory()) - before);
        }
        (ours, baselines, growth)
    }
}

fn by_manager(lab: &Lab, samples: &mut Samples) {
    let mut name = String::new();
    samples.times.push(timed(|| {
        name = lab.add_migration("m", json!({}));
        while !["Succeeded", "Failed"].contains(&&*text(&lab.get(MIGRATION, &name)["status"]["phase"])) {
            sleep(Duration::from_millis(50));
        }
    }));
    let ended = lab.get(MIGRATION, &name);
    assert_eq!(ended["status"]["phase"], "Succeeded", "{ended}");
    samples
        .pauses
        .push(Duration::from_millis(text(&ended["status"]["downtime"]).trim_end_matches("ms").parse().unwrap()));
}

/// Only the command itself is timed, and neither the files that it needs on the target nor the removal of the old ones.
fn by_virsh(machine: &Value, source: &Host, target: &Host, way: Way, samples: &mut Samples) {
    let uuid = uuid_of(machine);
    let own_files = format!("{POOL_FOLDER}/capi-{uuid}-* /var/log/libvirt/qemu/capi-libvirt/capi-{uuid}-*");
    let root = source.volume(machine, "root.qcow2");
    sh(&format!("cp {} {}", source.volume(machine, "seed.iso"), target.path("pool").display()));
    target.sh(&format!(
        "cd {POOL_FOLDER}; mkdir -p /var/log/libvirt/qemu/capi-libvirt
         qemu-img create -q -f qcow2 -F raw -b $PWD/filler $(basename {root}) 20G; virsh pool-refresh default"
    ));
    let [memory, disks] = PORTS;
    let (route, _tunnel) = match way {
        Way::Direct => (format!("tcp://{}", target.address()), None),
        Way::Tunnel(cipher) => (
            format!("tcp://127.0.0.1:{memory} --listen-address 127.0.0.1 --disks-uri tcp://127.0.0.1:{disks}"),
            Some(tunnel(source, target, cipher)),
        ),
    };
    let flags =
        "--live --persistent --undefinesource --auto-converge --copy-storage-inc --copy-storage-synchronous-writes";
    samples.times.push(timed(|| drop(source.virsh(&format!("migrate {flags} {uuid} {} {route}", target.uri("tcp"))))));
    let job = target.virsh(&format!("domjobinfo --completed --rawstats {uuid}"));
    let pause = job.lines().find_map(|line| line.strip_prefix("downtime: ")).unwrap();
    samples.pauses.push(Duration::from_millis(pause.parse().unwrap()));
    target.virsh(&format!("autostart {uuid}"));
    source.sh(&format!("rm -f {own_files}; virsh pool-refresh default"));
}

/// One `ssh`, straight from the source to the target.
fn tunnel(source: &Host, target: &Host, cipher: Option<&str>) -> Daemon {
    let mut ssh = Command::new("nsenter");
    ssh.args([&format!("--net=/run/netns/{}", source.name), "ssh", "-NF", "none"]);
    ssh.args(cipher.map(|cipher| format!("-c{cipher}")));
    ssh.arg("-i").arg(lab_path("credentials/ssh-privatekey"));
    ssh.arg(format!("-oUserKnownHostsFile={}", target.path("known_hosts").display()));
    ssh.args(PORTS.map(|port| format!("-L127.0.0.1:{port}:127.0.0.1:{port}")));
    let tunnel = Daemon(ssh.arg(format!("{ACCOUNT}@{}", target.address())).spawn().unwrap());
    wait_until_eq(|| source.sh(&format!("ss -Hltn sport = :{}", PORTS[1])).is_empty(), false);
    tunnel
}
