//! One placement among 1,000 hosts, each of which has 25 machines and room for more.

use std::sync::Arc;
use std::time::Instant;

use capi_libvirt::api::capi::{DEPLOYMENT_NAME_LABEL, Machine};
use capi_libvirt::api::latest::{LibvirtHost, LibvirtHostSpec, LibvirtImage, LibvirtInstanceType};
use capi_libvirt::api::*;
use capi_libvirt::model::*;
use capi_libvirt::testing::hypervisor::Hypervisor;
use capi_libvirt::testing::placement::{Catalog, Demand, MachineFacts, Request, Scheduler};
use serde_json::{from_value, json};

use super::report::{Report, Row, median, ms};
use capi_libvirt::testing::hypervisor::fake::{FakeHost, POOL};

const HOSTS: usize = 1000;

pub fn measure(report: &mut Report) {
    let size = LibvirtInstanceType::new("small", from_value(json!({"cpu": 1, "memory": "1Gi"})).unwrap());
    let source = json!({"http": {"url": "https://example.com/os", "checksum": "0".repeat(64)}});
    let image = LibvirtImage::new("os", from_value(json!({"source": source})).unwrap());
    let (mut scheduler, model) = (Scheduler::default(), FakeHost::with_golden_image());
    for index in 0..HOSTS {
        let host = LibvirtHost::new(&format!("h{index}"), LibvirtHostSpec::default());
        let facts = HostFacts { uuid: uuid::Uuid::new_v4(), memory: Bytes::gib(64), ..model.facts().unwrap() };
        let inventory = Inventory {
            facts,
            pools: [(POOL.into(), model.pool(POOL).unwrap())].into(),
            images: [(
                image.spec.volume_on(&host.spec, "").unwrap(),
                Some(Image { format: DiskFormat::Qcow2, size: Bytes::gib(1) }),
            )]
            .into(),
            sharing: [(POOL.into(), Sharing::Alone)].into(),
            networks: model.networks().unwrap(),
            ..Inventory::default()
        };
        scheduler.set_host(&host.key().name, Some((Arc::new(host), Link::Up(Arc::new(inventory)))));
    }
    scheduler.set_catalog(Catalog::new("", vec![Arc::new(size)], vec![Arc::new(image)], Vec::new()));

    let spec = LibvirtMachineSpec { instance_type: "small".into(), image: "os".into(), ..Default::default() };
    let mut place = |index: usize, spec: &LibvirtMachineSpec| {
        let (key, mut owner) = (Key::new("team", format!("m{index}")), Machine::default());
        owner.metadata.labels = Some([(DEPLOYMENT_NAME_LABEL.into(), format!("d{}", index / 50))].into());
        let (began, demand) = (Instant::now(), Demand::of(spec, &owner, None, Tenant::default()));
        let facts =
            MachineFacts { peer: demand.peer, request: Some(Request::for_now(demand, false)), ..Default::default() };
        scheduler.set_machine(&key, Some(facts), began);
        scheduler.pass(began);
        let is_granted = scheduler.verdict(&key).map(|(_, verdict)| matches!(verdict, Verdict::Granted(_)));
        assert_eq!(is_granted, Some(spec.root_disk.size.is_none()));
        began.elapsed()
    };
    let times: Vec<_> = (0..26 * HOSTS).map(|index| place(index, &spec)).skip(25 * HOSTS).collect();
    let mut misfit = spec.clone();
    misfit.root_disk.size = Some(Bytes::gib(100_000));
    // One machine each time, since all that wait are judged again in each pass.
    let refusals = [(); 100].map(|()| {
        misfit.root_disk.size = misfit.root_disk.size.map(|size| size + Bytes::gib(1));
        place(26 * HOSTS, &misfit)
    });
    report.add(Row::new("one placement among 1,000 hosts", "in process", ms(median(&times)), "ms").at_most(1.0));
    report.add(Row::new("one refusal, which checks them all", "in process", ms(median(&refusals)), "ms"));
}
