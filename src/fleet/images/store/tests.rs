use std::cell::Cell;
use std::io;
use std::sync::mpsc;

use super::*;
use crate::hypervisor::fake::{FakeHost, Fault, GOLDEN, POOL};
use crate::model::{DiskFormat, copy_name};

const DISK: [u8; 4096] = [7; 4096];

fn copy() -> VolumeRef {
    VolumeRef { pool: POOL.into(), name: copy_name("here", "content") }
}

fn deliver(host: &dyn Hypervisor, source: impl FnOnce(Writer<'_>) -> Result<()>) -> Result<()> {
    Delivery { host, copy: &copy(), permit: &|| true, tick: Duration::from_millis(1) }.run(source)
}

fn whole_disk(write: Writer<'_>) -> Result<()> {
    write(&mut &DISK[..])
}

fn content(host: &FakeHost) -> Vec<u8> {
    host.read_volume(&copy(), 0, u64::MAX).unwrap()
}

fn marked(host: &FakeHost) -> Option<Image> {
    Image::whole_copy(&copy().name, &host.volume_names(POOL).unwrap())
}

#[track_caller]
fn assert_whole(host: &FakeHost) {
    assert_eq!(marked(host), Some(Image { format: DiskFormat::Raw, size: Bytes(4096) }));
    assert_eq!(content(host), DISK);
}

fn put(host: &FakeHost, content: &[u8]) {
    host.delete_volume(&copy()).unwrap();
    host.create_volume(&copy(), &VolumeSpec::File).unwrap();
    host.write_volume(&copy(), 0, &mut &content[..]).unwrap();
}

/// Never stamps a second time, so that the host's changes come in a known order.
fn deliver_undisturbed(host: &dyn Hypervisor, source: impl FnOnce(Writer<'_>) -> Result<()>) -> Result<()> {
    Delivery { host, copy: &copy(), permit: &|| true, tick: Duration::from_secs(3600) }.run(source)
}

#[test]
fn a_copy_is_usable_only_when_whole_whatever_fails() {
    for (at, fault) in (0..5).flat_map(|at| [(at, Fault::Refused), (at, Fault::TimedOut)]) {
        let host = FakeHost::with_golden_image();
        host.0.lock().fault = Some((at, fault));
        assert!(deliver_undisturbed(&host, whole_disk).is_err());
        if marked(&host).is_some() {
            assert_whole(&host);
        }
        deliver(&host, whole_disk).unwrap();
        assert_whole(&host);
    }
}

#[test]
fn a_source_that_fails_its_checksum_at_the_end_leaves_nothing() {
    let host = FakeHost::with_golden_image();
    let error = deliver(&host, |write| whole_disk(write).and_then(|()| bail!("wrong checksum"))).unwrap_err();
    assert_eq!(error.to_string(), "wrong checksum");
    assert_eq!(host.volume_names(POOL).unwrap(), [GOLDEN]);
}

#[test]
fn a_writer_that_lives_is_waited_for_although_its_file_does_not_grow() {
    let host = &FakeHost::with_golden_image();
    let (has_begun, begun) = mpsc::channel();
    let (may_go_on, go_on) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let stalled = |write: Writer<'_>| {
                has_begun.send(()).unwrap();
                go_on.recv().unwrap();
                whole_disk(write)
            };
            deliver(host, stalled).unwrap();
        });
        begun.recv().unwrap();
        // The permit is asked before each look. Holding that until the stamp changes keeps the scheduler out of it.
        let looks = Cell::new(0);
        let permit = || {
            let seen = content(host);
            if looks.replace(looks.get() + 1) == 3 * TICKS_UNTIL_ABANDONED {
                may_go_on.send(()).unwrap();
            }
            while content(host) == seen && marked(host).is_none() {
                std::thread::yield_now();
            }
            true
        };
        let second = Delivery { host, copy: &copy(), permit: &permit, tick: Duration::ZERO };
        second.run(|_| panic!("the image was fetched twice")).unwrap();
    });
    assert_whole(host);
}

#[test]
fn the_half_of_a_dead_writer_is_replaced() {
    let host = FakeHost::with_golden_image();
    let copy = copy();
    let lock = WriteLock::acquire(&host, &copy).unwrap().unwrap();
    lock.hold_during(Duration::MAX, || Ok(host.write_volume(&copy, 512, &mut &[1; 9000][..])?)).unwrap();
    deliver(&host, whole_disk).unwrap();
    assert_whole(&host);
}

#[test]
fn the_loser_of_a_race_to_create_the_file_waits_and_deletes_nothing() {
    let host = FakeHost::with_golden_image();
    // The second time that the permit is asked is just before the creation.
    let asked = Cell::new(0);
    let permit = || {
        if asked.replace(asked.get() + 1) == 1 {
            deliver(&host, whole_disk).unwrap();
        }
        true
    };
    let loser = Delivery { host: &host, copy: &copy(), permit: &permit, tick: Duration::ZERO };
    loser.run(|_| panic!("the image was fetched twice")).unwrap();
    assert_whole(&host);
}

#[test]
fn a_writer_that_was_replaced_neither_marks_nor_changes_nor_deletes_the_new_file() {
    for theirs in [&[][..], &[1; 600], &[1; 4096]] {
        for (is_before_writing, checksum_passes) in [(true, true), (false, true), (false, false)] {
            let host = FakeHost::with_golden_image();
            let result = deliver_undisturbed(&host, |write| {
                if is_before_writing {
                    put(&host, theirs);
                    return whole_disk(write);
                }
                whole_disk(write)?;
                put(&host, theirs);
                ensure!(checksum_passes, "wrong checksum");
                Ok(())
            });
            assert!(result.is_err());
            assert_eq!((content(&host), host.volume_names(POOL).unwrap().len()), (theirs.to_vec(), 2));
        }
    }
}

#[test]
fn a_marker_is_withdrawn_if_the_file_was_replaced_just_before_it() {
    let host = FakeHost::with_golden_image();
    let permit = || {
        if host.read_volume(&copy(), 0, u64::MAX).is_ok_and(|content| content == DISK) {
            put(&host, &[1; 4096]);
        }
        true
    };
    let delivery = Delivery { host: &host, copy: &copy(), permit: &permit, tick: TICK };
    assert_eq!(delivery.run(whole_disk).unwrap_err().to_string(), "another manager has taken over the copy");
    assert_eq!((marked(&host), content(&host)), (None, vec![1; 4096]));
}

#[test]
fn a_marker_without_its_file_does_not_vouch_for_the_next() {
    let host = FakeHost::with_golden_image();
    deliver(&host, whole_disk).unwrap();
    host.delete_volume(&copy()).unwrap();
    let watchful = |write: Writer<'_>| {
        assert_eq!(marked(&host), None);
        whole_disk(write)
    };
    deliver(&host, watchful).unwrap();
    assert_whole(&host);
}

#[test]
fn a_copy_that_lost_its_marker_is_kept_unless_it_differs() {
    let host = FakeHost::with_golden_image();
    put(&host, &DISK);
    let changes = host.0.lock().changes;
    assert!(deliver(&host, |_| bail!("the server is away")).is_err());
    deliver(&host, whole_disk).unwrap();
    assert_whole(&host);
    assert_eq!(host.0.lock().changes, changes + 1, "more was done than to make the marker");

    for other in [&DISK[..1024], &[7; 5000], &[8; 4096]] {
        let host = FakeHost::with_golden_image();
        put(&host, other);
        assert!(deliver(&host, whole_disk).is_err());
        assert_eq!(host.volume_names(POOL).unwrap(), [GOLDEN]);
    }
}

/// Gives zeros, and has the pool lose what it gives, and `taken_by_another` with its second mebibyte.
struct Filling<'a> {
    host: &'a FakeHost,
    given: u64,
    taken_by_another: Bytes,
}

impl Read for Filling<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(128 << 10);
        buffer[..count].fill(0);
        self.given += count as u64;
        let mut host = self.host.0.lock();
        host.pool_used += Bytes(count as u64);
        if self.given > Bytes::mib(1).0 {
            host.pool_used += std::mem::take(&mut self.taken_by_another);
        }
        Ok(count)
    }
}

#[test]
fn a_transfer_stops_short_of_a_pool_that_another_fills() {
    let host = FakeHost::with_golden_image();
    let available = || host.pool(POOL).unwrap().unwrap().available;
    let mut disk = Filling { host: &host, given: 0, taken_by_another: available() - Bytes::mib(70) };
    let error = deliver_undisturbed(&host, |write| write(&mut disk)).unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&NoRoom { pool: POOL.into() }));
    assert!(available() >= Bytes::mib(32));
    assert_eq!(host.volume_names(POOL).unwrap(), [GOLDEN]);

    let error = deliver(&host, |_| panic!("a full pool is no reason to ask the server")).unwrap_err();
    assert!(error.is::<NoRoom>());
}

#[test]
fn a_copy_that_differs_is_kept_while_a_domain_uses_it() {
    let host = FakeHost::with_golden_image();
    put(&host, &[1; 4096]);
    let user = crate::model::Domain { files: vec![copy().name], ..Default::default() };
    host.0.lock().domains.insert(uuid::Uuid::max(), user);
    assert!(deliver(&host, whole_disk).unwrap_err().to_string().contains("a domain uses it"));
    assert_eq!(content(&host), [1; 4096]);
}
