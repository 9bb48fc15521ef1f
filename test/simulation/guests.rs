//! Guests write to their disks all the while, so that a copy which is out of date shows.

use std::collections::BTreeMap;

use capi_libvirt::model::{Power, VmId, VolumeRole};
use capi_libvirt::testing::hypervisor::fake::{GOLDEN, State};
use uuid::Uuid;

use super::world::World;

const HEADER_LENGTH: usize = 512;

/// What each guest that has run expects to find.
#[derive(Default)]
pub struct Guests(BTreeMap<Uuid, Expectation>);

struct Expectation {
    root_disk: String,
    writes: u64,
    image: Vec<u8>,
}

/// It has as much of a qcow2 header as a cold migration reads: where the image's path is, and the cluster size.
fn root_disk(writes: u64) -> Vec<u8> {
    let mut disk = vec![0; HEADER_LENGTH];
    (disk[15], disk[23]) = (100, 9);
    disk.extend(writes.to_be_bytes());
    disk
}

impl Guests {
    pub fn check(&self, vm: &VmId, host: &State) {
        let Some(expected) = self.0.get(&vm.uuid) else { return };
        let data = host.volumes.get(&expected.root_disk).and_then(|(_, content)| content.get(HEADER_LENGTH..));
        assert!(data == Some(&expected.writes.to_be_bytes()), "{} has lost data", vm.machine);
        assert!(host.volumes[GOLDEN].1 == expected.image, "{} has another image under its disk", vm.machine);
    }

    fn write(&mut self, vm: &VmId, host: &mut State) {
        self.check(vm, host);
        let expected = self.0.entry(vm.uuid).or_insert_with(|| Expectation {
            root_disk: vm.volume_name(VolumeRole::Root),
            writes: 0,
            image: host.volumes[GOLDEN].1.clone(),
        });
        expected.writes += 1;
        host.volumes.get_mut(&expected.root_disk).expect("a guest runs without its disk").1 =
            root_disk(expected.writes);
    }
}

impl World {
    pub fn let_guests_write(&mut self) {
        for host in &self.hosts {
            let mut host = host.0.lock();
            let running = host.domains.iter().filter(|(_, domain)| domain.state.power == Power::Running);
            let vms: Vec<_> = running
                .filter_map(|(uuid, domain)| {
                    Some(VmId { uuid: *uuid, machine: domain.owner.as_ref()?.machine.clone() })
                })
                .collect();
            for vm in vms {
                self.guests.write(&vm, &mut host);
            }
        }
    }
}
