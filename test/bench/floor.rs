//! The floor: a machine's clone, seed, definition and start, made directly on an open connection.

use capi_libvirt::model::*;
use capi_libvirt::testing::guest::{self, BootstrapData, BootstrapFormat, GuestInterface, MetaData};
use capi_libvirt::testing::hypervisor::{VolumeSpec, xml};
use virt::connect::Connect;
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;
use virt::stream::Stream;

use crate::harness::*;

pub const POOL_FOLDER: &str = "/var/lib/libvirt/images";

/// All that can be worked out before the clock starts. The XML is the manager's own.
pub struct Parts {
    pub id: VmId,
    pub root_xml: String,
    pub seed_xml: String,
    pub seed: Vec<u8>,
    pub domain_xml: String,
}

impl Parts {
    pub fn fresh() -> Self {
        let id = VmId { uuid: uuid::Uuid::new_v4(), machine: Key::new("floor", "m") };
        let path = |role| format!("{POOL_FOLDER}/{}", id.volume_name(role));
        let qcow2 = |path| DiskFile { path, format: DiskFormat::Qcow2 };
        let golden = qcow2(format!("{POOL_FOLDER}/empty.qcow2"));
        let nic = Nic { mac: id.mac("eth0"), attachment: Attachment::Bridge("br0".into()), vlan: None };
        let (zone, host, instance_type, control_plane_endpoint_host, kubernetes_version) = Default::default();
        let hostname = id.hostname();
        let meta_data = MetaData {
            id: id.clone(),
            hostname,
            zone,
            host,
            instance_type,
            control_plane_endpoint_host,
            kubernetes_version,
        };
        let bootstrap =
            BootstrapData { format: BootstrapFormat::CloudConfig, value: Sensitive("#cloud-config\n".into()) };
        let interface = GuestInterface { name: "eth0".into(), mac: nic.mac.clone(), ..GuestInterface::default() };
        let domain = DomainSpec {
            id: id.clone(),
            management_cluster: "floor".into(),
            provenance: Default::default(),
            hardware: Hardware {
                tuning: Default::default(),
                virtualization: serde_json::from_value(json!(env("LAB_VIRTUALIZATION"))).unwrap(),
                architecture: Architecture::Amd64,
                firmware: Firmware::Bios,
                cpu: 1,
                memory: Bytes::mib(64),
                cpu_model: None,
                tpm: false,
                nics: vec![nic],
                pci_addresses: Vec::new(),
            },
            disks: vec![Disk {
                serial: None,
                chain: vec![qcow2(path(VolumeRole::Root)), golden.clone()],
                is_open_ended: false,
            }],
            seed_path: path(VolumeRole::Seed),
            ignition_path: None,
            console_path: Some(format!("/run/{}.log", id.uuid)),
        };
        Self {
            root_xml: xml::volume(
                &id.volume_name(VolumeRole::Root),
                &VolumeSpec::Qcow2 { size: Bytes::gib(20), backing: Some(golden) },
            ),
            seed_xml: xml::volume(&id.volume_name(VolumeRole::Seed), &VolumeSpec::File),
            seed: guest::payload(&bootstrap, &meta_data, &[interface]).unwrap().seed.0,
            domain_xml: xml::domain(&domain),
            id,
        }
    }
}

pub struct Floor {
    connect: Connect,
    pool: StoragePool,
}

pub struct Vm(virt::domain::Domain, [StorageVol; 2]);

impl Floor {
    pub fn open(host: &Host) -> Self {
        let connect = Connect::open(Some(&host.socket_uri())).unwrap();
        Self { pool: StoragePool::lookup_by_name(&connect, "default").unwrap(), connect }
    }

    pub fn create(&self, parts: &Parts) -> Vm {
        let [root, seed] =
            [&parts.root_xml, &parts.seed_xml].map(|xml| StorageVol::create_xml(&self.pool, xml, 0).unwrap());
        let stream = Stream::new(&self.connect, 0).unwrap();
        seed.upload(&stream, 0, 0, 0).unwrap();
        assert_eq!(stream.send(&parts.seed).unwrap(), parts.seed.len());
        stream.finish().unwrap();
        let domain = virt::domain::Domain::define_xml(&self.connect, &parts.domain_xml).unwrap();
        domain.create().unwrap();
        Vm(domain, [root, seed])
    }
}

impl Vm {
    pub fn delete(self) {
        self.0.destroy().and_then(|()| self.0.undefine()).unwrap();
        self.1.iter().for_each(|volume| volume.delete(0).unwrap());
    }
}
