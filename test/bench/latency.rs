//! One machine at a time, each beside a run of the floor, with Cluster API's controllers at work.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use capi_libvirt::api::{Conditioned, LibvirtMachine};
use capi_libvirt::testing::hypervisor::{Connector, DomainCommand, Endpoint, HostEvent, Libvirt};
use k8s_openapi::jiff::Timestamp;

use super::floor::{Floor, Parts};
use super::process::{new_lab, runs, timed, wait_for_quiet};
use super::report::{REAL, Report, Row, median, ms};
use super::tools;
use super::watch::Watch;
use crate::harness::*;

const TOOL_RUNS: usize = 7;

#[derive(Default)]
struct Samples {
    floor: Vec<Duration>,
    floor_delete: Vec<Duration>,
    provision: Vec<Duration>,
    handover: Vec<Duration>,
    delete: Vec<Duration>,
    notice: Vec<Duration>,
    patch: Vec<Duration>,
    beside_a_hang: Vec<Duration>,
    writes: Vec<usize>,
}

struct Bench {
    watch: Watch,
    floor: Floor,
    host: Host,
    lab: Lab,
}

pub fn measure(report: &mut Report) {
    let runs = runs(30);
    let lab = new_lab();
    let host = lab.add_host("a", 1, json!({}));
    let (bench, mut samples) =
        (Bench { watch: Watch::start(&lab), floor: Floor::open(&host), host, lab }, Samples::default());
    for run in 0..runs {
        let (parts, mut vm) = (Parts::fresh(), None);
        samples.floor.push(timed(|| vm = Some(bench.floor.create(&parts))));
        samples.floor_delete.push(timed(|| vm.unwrap().delete()));
        let [first, second, third] = ["first", "second", "third"].map(|name| format!("{name}-{run}"));
        samples.provision.push(bench.provision(&first));
        samples.handover.push(bench.hand_over(&first, &second));
        samples.delete.push(bench.delete(&second));
        samples.writes.push(bench.count_writes(&third));
        samples.patch.push(bench.patch_status(&third));
        samples.notice.push(bench.notice_a_stop(&third));
        bench.lab.delete_machine(&third);
    }
    let sick = bench.lab.add_host("sick", 10, json!({"zone": "sick"}));
    sick.lab("freeze");
    (0..10).for_each(|n| bench.lab.add_machine_with(&format!("s{n}"), json!({}), json!({"failureDomain": "sick"})));
    for name in (0..runs).map(|run| format!("well-{run}")) {
        samples.beside_a_hang.push(bench.provision(&name));
        bench.lab.delete_machine(&name);
    }

    let Samples { floor, provision, mut writes, .. } = samples;
    report.add(Row::ratio("bootstrap data ready → provisioned, against the floor", &provision, &floor).at_most(1.1));
    report_phases(report, &bench.lab);
    report.add(Row::ratio("provisioning while another host hangs, against before", &samples.beside_a_hang, &provision));
    report.add(Row::ratio("room freed → provisioned, against the floor", &samples.handover, &floor).at_most(1.5));
    report.add(
        Row::ratio("delete → object gone, against the floor", &samples.delete, &samples.floor_delete).at_most(1.25),
    );
    report.add(
        Row::ratio("domain stops → condition, against a status patch", &samples.notice, &samples.patch).at_most(10.0),
    );
    writes.sort();
    let most = Row::new("API writes for a machine, at most", REAL, writes[runs - 1] as f64, "");
    report.add(most.at_most(6.0).detail(format!("median {}; refused ones count too", writes[runs / 2])));

    bench.lab.kill_manager();
    let [script, installer] =
        [tools::virsh_script, tools::virt_install].map(|tool| [(); TOOL_RUNS].map(|()| tool(&bench.host)));
    report.add(Row::ratio("a `virsh` script, against the manager", &script, &provision));
    report.add(Row::ratio("`virt-install`, against the manager", &installer, &provision));
}

/// Where a provisioning's time goes, by the manager's log.
fn report_phases(report: &mut Report, lab: &Lab) {
    let log = lab.manager(|manager| manager.log());
    let lines = log.lines().filter(|line| line.contains("/first-"));
    let lines: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let times = |reason: &'static str| {
        let told = lines.iter().filter(move |line| line["reason"] == reason);
        told.map(|line| text(&line["timestamp"]).parse::<Timestamp>().unwrap())
    };
    for (from, to, what) in [
        ("Placed", "Created", "reading the Secret, and libvirt's calls up to a paused domain"),
        ("Created", "Started", "writing the provider ID, resuming, and setting autostart"),
        ("Started", "Ready", "writing the status"),
    ] {
        let phase: Vec<_> =
            times(from).zip(times(to)).map(|(from, to)| to.duration_since(from).unsigned_abs()).collect();
        report.add(Row::new(&format!("of that, {what}"), REAL, ms(median(&phase)), "ms"));
    }
}

fn has_reason(reason: &'static str) -> impl Fn(&LibvirtMachine) -> bool {
    move |machine| machine.ready().is_some_and(|ready| ready.reason == reason)
}

impl Bench {
    fn provision(&self, name: &str) -> Duration {
        let owner = json!({"bootstrap": {"dataSecretName": ""}, "failureDomain": "default"});
        self.lab.add_machine_with(name, json!({}), owner);
        self.watch.until_it(name, has_reason("WaitingForBootstrapData"));
        wait_for_quiet();
        self.lab.patch(CAPI_MACHINE, name, json!({"spec": {"bootstrap": {"dataSecretName": "bootstrap"}}}));
        let began = Instant::now();
        self.watch.until_it(name, LibvirtMachine::is_provisioned) - began
    }

    fn hand_over(&self, leaving: &str, waiting: &str) -> Duration {
        self.lab.add_machine(waiting, json!({}));
        self.watch.until_it(waiting, has_reason("InstanceTypeUnavailable"));
        wait_for_quiet();
        self.lab.delete(CAPI_MACHINE, leaving);
        let freed = self.watch.until_gone(leaving);
        self.watch.until_it(waiting, LibvirtMachine::is_provisioned) - freed
    }

    /// From when Cluster API has deleted the LibvirtMachine.
    fn delete(&self, name: &str) -> Duration {
        wait_for_quiet();
        self.lab.delete(CAPI_MACHINE, name);
        let began = self.watch.until_it(name, |machine| machine.metadata.deletion_timestamp.is_some());
        self.watch.until_gone(name) - began
    }

    fn count_writes(&self, name: &str) -> usize {
        wait_for_quiet();
        self.lab.add_machine(name, json!({"driftPolicy": "Report"}));
        self.watch.until_it(name, LibvirtMachine::is_provisioned);
        // The audit log has a request only once it is answered.
        std::thread::sleep(Duration::from_millis(100));
        let is_its =
            |write: &&String| ["?", "/status"].iter().any(|end| write.contains(&format!("machines/{name}{end}")));
        self.lab.api_writes().iter().filter(is_its).count()
    }

    fn patch_status(&self, name: &str) -> Duration {
        timed(|| self.lab.patch_status(MACHINE, name, json!({"observedGeneration": 0})))
    }

    /// From when libvirt tells a client of its own.
    fn notice_a_stop(&self, name: &str) -> Duration {
        let (uuid, (sender, events)) = (uuid_of(&self.lab.get(MACHINE, name)).parse().unwrap(), mpsc::channel());
        let sink = Arc::new(move |event| sender.send((event, Instant::now())).unwrap_or_default());
        let host = Libvirt.connect(&Endpoint::new(&self.host.socket_uri(), None).unwrap(), Some(sink)).unwrap();
        wait_for_quiet();
        host.command(uuid, &DomainCommand::Destroy).unwrap();
        let (_, stopped) = events.iter().find(|(event, _)| *event == HostEvent::Domain(uuid)).unwrap();
        self.watch.until_it(name, has_reason("DomainNotRunning")) - stopped
    }
}
