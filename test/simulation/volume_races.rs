//! Mishaps at the moments of a volume's life where they do most harm.

use std::sync::Arc;
use std::time::Duration;

use capi_libvirt::api::latest::{HostMode, LibvirtMachine};
use capi_libvirt::api::{Conditioned, MigrationMethod, Object, Reason, VolumeBinding};
use capi_libvirt::model::{AttachedVolume, Domain, DomainState, Key, Power, Serial};
use capi_libvirt::testing::controllers::parts::VolumeTask;
use capi_libvirt::testing::hypervisor::fake::{Fault, POOL, SHARED_POOL};
use uuid::Uuid;

use super::api::CLUSTER;
use super::manager::Kind;
use super::volume_checks::path_at;
use super::world::World;
use super::{host_index, shares_pool};

const MOST_PASSES: usize = 30;
const STRANGER: Uuid = Uuid::from_u128(2_000_000);

/// A volume that one machine has written to, and another machine that runs.
struct Scene {
    volume: Key,
    serial: Serial,
    /// It is the same on every host.
    path: String,
    user: Arc<LibvirtMachine>,
    next_user: String,
    source: usize,
    target: usize,
    /// Another host than the source has the very same file.
    is_shared: bool,
}

/// Each of these gives `None` if the scene does not suit it.
type Race = fn(&mut World, &Scene) -> Option<()>;

const RACES: [Race; 14] = [
    World::cut_power_on_the_way,
    World::cut_power_on_the_way,
    World::damage_the_copy,
    World::leave_a_file_in_the_way,
    World::lose_the_new_copy,
    World::keep_the_disk_in_the_guest,
    World::attach_late,
    World::lend_to_a_stranger,
    World::lend_ahead_of_the_removal,
    World::ask_a_silent_host,
    World::delete_on_a_silent_host,
    World::lose_the_host,
    World::migrate_ahead_of_the_volume,
    World::move_its_machine_by_hand,
];

impl World {
    pub fn volume_race(&mut self) {
        self.converge();
        let fault_every = std::mem::take(&mut self.fault_every);
        self.planes[self.home].api.migrations.clear();
        if let Some(scene) = self.any_scene() {
            self.random.choice(RACES).unwrap()(self, &scene);
            self.converge();
            self.delete_volume(&scene.volume);
        }
        self.fault_every = fault_every;
    }

    fn any_scene(&mut self) -> Option<Scene> {
        let machines = self.planes[self.home].api.machines.values();
        let is_ready = |machine: &&Arc<LibvirtMachine>| machine.ready().unwrap().reason == Reason::Ready.as_str();
        let mut running: Vec<_> = machines.filter(is_ready).cloned().collect();
        self.random.shuffle(&mut running);
        let (user, next_user) = (running.pop()?, running.pop()?);
        let pool = self.random.choice([POOL, SHARED_POOL]).unwrap();
        let volume = self.create_volume(CLUSTER, pool, Some(user.key().name));
        self.converge();
        let serial = self.planes[self.home].api.volumes[&volume].serial().unwrap();
        let (source, target) = (host_index(user.host()?), host_index(next_user.host()?));
        Some(Scene {
            path: path_at(&self.binding_of(&volume).location, &serial),
            is_shared: pool == SHARED_POOL && shares_pool(source),
            next_user: next_user.key().name,
            volume,
            serial,
            user,
            source,
            target,
        })
    }

    fn binding_of(&self, volume: &Key) -> &VolumeBinding {
        self.planes[self.home].api.volumes[volume].spec.binding.as_ref().unwrap()
    }

    fn pass_on(&mut self, scene: &Scene) {
        self.give_volume(&scene.volume, Some(scene.next_user.clone()));
    }

    /// Lets the manager work until it has queued `task`, which does not run yet.
    fn advance_to_volume_task(&mut self, task: VolumeTask) -> Option<()> {
        for _ in 0..MOST_PASSES {
            self.make_due_passes(self.home);
            if self.planes[self.home].manager.sessions.volume_jobs.lock().iter().any(|job| job.task == task) {
                return Some(());
            }
            self.run_queued_jobs(self.home);
        }
        None
    }

    fn work_for_a_while(&mut self) {
        for _ in 0..3 {
            self.work_without_time();
            self.pass_time(Duration::from_secs(40));
        }
    }

    fn has_file(&self, host: usize, path: &str) -> bool {
        self.hosts[host].0.lock().with_file(path, |_| ()).is_some()
    }

    fn cut_power_on_the_way(&mut self, scene: &Scene) -> Option<()> {
        self.pass_on(scene);
        for _ in 0..self.random.usize(..16) {
            self.round(self.home);
        }
        let host = self.random.choice([scene.source, scene.target])?;
        self.cut_power(host);
        Some(())
    }

    fn damage_the_copy(&mut self, scene: &Scene) -> Option<()> {
        self.tell("the target damages what it is sent".into());
        self.hosts[scene.target].0.lock().damages_uploads = true;
        self.pass_on(scene);
        self.work_without_time();
        self.hosts[scene.target].0.lock().damages_uploads = false;
        Some(())
    }

    fn leave_a_file_in_the_way(&mut self, scene: &Scene) -> Option<()> {
        if self.has_file(scene.target, &scene.path) {
            return None;
        }
        self.tell("the administrator has a file of that name on the target".into());
        let file =
            self.hosts[scene.source].0.lock().with_file(&scene.path, |(file, _)| (file.clone(), b"mine".to_vec()));
        self.put_file(scene.target, &scene.path, file);
        self.pass_on(scene);
        self.work_for_a_while();
        let (_, content) = self.put_file(scene.target, &scene.path, None).expect("the administrator's file has gone");
        assert_eq!(content, b"mine", "the administrator's file was overwritten");
        Some(())
    }

    fn lose_the_new_copy(&mut self, scene: &Scene) -> Option<()> {
        self.pass_on(scene);
        self.advance_to_volume_task(VolumeTask::Attach)?;
        self.binding_of(&scene.volume).obsolete.first()?;
        self.tell("the new copy vanishes for a while".into());
        let file = self.put_file(scene.target, &scene.path, None);
        self.work_for_a_while();
        self.put_file(scene.target, &scene.path, file);
        Some(())
    }

    fn keep_the_disk_in_the_guest(&mut self, scene: &Scene) -> Option<()> {
        self.tell("the guest does not let go".into());
        self.hosts[scene.source].0.lock().ignores_detach = true;
        self.pass_on(scene);
        self.work_for_a_while();
        self.hosts[scene.source].0.lock().ignores_detach = false;
        Some(())
    }

    fn attach_late(&mut self, scene: &Scene) -> Option<()> {
        self.pass_on(scene);
        self.advance_to_volume_task(VolumeTask::Attach)?;
        self.tell("the call that attaches it is late".into());
        let mut target = self.hosts[scene.target].0.lock();
        target.fault = Some((target.changes, Fault::Late));
        drop(target);
        self.run_queued_jobs(self.home);
        self.give_volume(&scene.volume, None);
        self.work_for_a_while();
        Some(())
    }

    /// The domain stays off, so that it takes no room.
    fn give_to_a_stranger(&mut self, scene: &Scene) {
        self.tell("the administrator attaches it to a domain of their own".into());
        let (serial, path) = (scene.serial.clone(), scene.path.clone());
        let domain = Domain {
            state: DomainState { power: Power::Off, autostart: false, persistent: true },
            volumes: vec![AttachedVolume { serial, path, is_live: false, is_defined: true }],
            ..Domain::default()
        };
        self.hosts[scene.source].0.lock().domains.insert(STRANGER, domain);
    }

    fn lend_to_a_stranger(&mut self, scene: &Scene) -> Option<()> {
        self.give_volume(&scene.volume, None);
        self.work_without_time();
        self.give_to_a_stranger(scene);
        self.give_volume(&scene.volume, Some(scene.user.key().name));
        self.work_for_a_while();
        let user = self.hosts[scene.source].0.lock().read_domain(scene.user.vm()?.uuid)?;
        assert!(user.volume(&scene.serial).is_none(), "a machine was given a volume that a stranger has");
        self.hosts[scene.source].0.lock().domains.remove(&STRANGER);
        Some(())
    }

    fn lend_ahead_of_the_removal(&mut self, scene: &Scene) -> Option<()> {
        self.give_volume(&scene.volume, None);
        self.delete_volume(&scene.volume);
        self.advance_to_volume_task(VolumeTask::Remove)?;
        self.give_to_a_stranger(scene);
        self.work_without_time();
        assert!(self.has_file(scene.source, &scene.path), "a file was removed that a stranger has");
        self.hosts[scene.source].0.lock().domains.remove(&STRANGER);
        Some(())
    }

    fn ask_a_silent_host(&mut self, scene: &Scene) -> Option<()> {
        self.silence(scene.source);
        self.pass_on(scene);
        self.work_for_a_while();
        Some(())
    }

    fn delete_on_a_silent_host(&mut self, scene: &Scene) -> Option<()> {
        self.silence(scene.source);
        self.delete_volume(&scene.volume);
        self.work_for_a_while();
        Some(())
    }

    /// The host is really off, and its administrator switches autostart off before it comes back.
    fn lose_the_host(&mut self, scene: &Scene) -> Option<()> {
        for domain in self.hosts[scene.source].0.lock().domains.values_mut().filter(|it| it.owner.is_some()) {
            domain.state.autostart = false;
        }
        self.cut_power(scene.source);
        self.silence(scene.source);
        self.tell("the user sets it to Lost".into());
        self.planes[self.home].api.modes[scene.source] = HostMode::Lost;
        self.pass_on(scene);
        self.work_for_a_while();
        let user = self.binding_of(&scene.volume).attachment.as_ref().map(|attachment| &attachment.machine);
        let can_go_on = scene.is_shared && scene.target != scene.source;
        assert_eq!(user == Some(&scene.next_user), can_go_on, "only a shared volume goes on without its host");
        self.tell("the host comes back, and the volumes get no pass for a while".into());
        self.hosts[scene.source].set_reachable(true);
        self.planes[self.home].api.modes[scene.source] = HostMode::Active;
        self.stalled = Some(Kind::Volume);
        self.work_for_a_while();
        self.stalled = None;
        Some(())
    }

    fn migrate_ahead_of_the_volume(&mut self, scene: &Scene) -> Option<()> {
        let route = self.route_of(scene.user.clone())?;
        self.begin(&route, MigrationMethod::Live);
        for _ in 0..MOST_PASSES {
            if self.binding_of(&scene.volume).migration.is_none() {
                self.round(self.home);
            }
        }
        self.tell("the volumes get no pass until the user has deleted the machine".into());
        self.stalled = Some(Kind::Volume);
        self.work_for_a_while();
        self.planes[self.home].api.delete(&scene.user.key());
        self.work_for_a_while();
        self.stalled = None;
        Some(())
    }

    fn move_its_machine_by_hand(&mut self, scene: &Scene) -> Option<()> {
        let route = self.route_of(scene.user.clone()).filter(|_| self.has_migrations)?;
        self.move_by_hand(&route)
    }
}
