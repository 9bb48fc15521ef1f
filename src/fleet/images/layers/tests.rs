use tar::{Builder, Header};

use super::*;

/// Each entry is `path=content`, `path/` for a folder, `path->target` for a symbolic link, `path=>target` for a hard
/// one, or a bare path for an empty file.
pub(crate) fn layer(entries: &[&str]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for entry in entries {
        let (kind, path, content, target) = if let Some((path, target)) = entry.split_once("->") {
            (EntryType::Symlink, path, "", Some(target))
        } else if let Some((path, target)) = entry.split_once("=>") {
            (EntryType::Link, path, "", Some(target))
        } else if entry.ends_with('/') {
            (EntryType::Directory, *entry, "", None)
        } else {
            let (path, content) = entry.split_once('=').unwrap_or((entry, ""));
            (EntryType::Regular, path, content, None)
        };
        let mut header = header(kind, path, content.len() as u64);
        if let Some(target) = target {
            header.set_link_name(target).unwrap();
            header.set_cksum();
        }
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

/// The path goes in as it is, which `set_path` would not allow.
fn header(kind: EntryType, path: &str, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

/// The layers are given from the lowest up.
fn disk_of(layers: &[Vec<u8>]) -> Result<String, String> {
    let largest = layers.iter().map(Vec::len).max();
    let mut disks = Vec::new();
    let mut write = |disk: &mut dyn Read| {
        let mut content = Vec::new();
        disk.take(1 << 20).read_to_end(&mut content)?;
        disks.push(String::from_utf8_lossy(&content).into_owned());
        Ok(())
    };
    let mut search = DiskSearch::new(&mut write);
    let read = layers.iter().rev().try_for_each(|layer| search.read_layer(&layer[..], Some(layer.len()) == largest));
    let result = read.and_then(|()| search.finish());
    assert!(disks.len() <= 1, "more than one disk was written");
    result.map(|()| disks.remove(0)).map_err(|error| format!("{error:#}"))
}

fn disk_of_archives(layers: &[&[&str]]) -> Result<String, String> {
    disk_of(&layers.iter().map(|entries| layer(entries)).collect::<Vec<_>>())
}

#[track_caller]
fn assert_refused(result: Result<String, String>, words: &str) {
    assert!(result.as_ref().is_err_and(|error| error.contains(words)), "{result:?} is no refusal with {words:?}");
}

#[test]
fn the_disk_is_that_of_the_final_file_system() {
    let large = format!("disk/os={}", "old".repeat(1000));
    let images: [&[&[&str]]; 13] = [
        &[&["disk/", &large], &["disk/", "disk/os=right"]],
        &[&["./disk/os=old"], &["/etc/../disk/os=right"]],
        &[&["disk/a=old"], &["disk/b=right", "disk/.wh.a"]],
        &[&["disk/a=old", "disk/b=right"], &["disk/.wh.a"]],
        &[&["disk/a=old"], &["disk/b=right", "disk/.wh..wh..opq"]],
        &[&["disk/a=old"], &[".wh..wh..opq", "disk/b=right"]],
        &[&["disk/a=old"], &[".wh.disk"], &["disk/b=right"]],
        &[&["disk/os=old"], &["disk/.wh.os", "disk/os=right"]],
        &[&["disk/os=old"], &["disk/os/inner=right"]],
        &[&["disk/os/inner=old"], &["disk/os=right"]],
        &[&["disk/os->/elsewhere"], &["disk/os=right"]],
        &[&["disk/os=right"], &[], &["disk/", "disk/.keep", "etc/.wh..wh..opq", "disks/os=other", "disk/../os=other"]],
        &[&["disk/os=right", "copy=>disk/os"], &["disk/.wh.os2"]],
    ];
    for layers in images {
        assert_eq!(disk_of_archives(layers).as_deref(), Ok("right"), "{layers:?}");
    }
}

#[test]
fn an_image_without_exactly_one_plain_disk_is_refused() {
    let images: [(&[&[&str]], &str); 13] = [
        (&[&["disk/a=1", "disk/b=2"]], "several disks, and must have one: /disk/a and /disk/b"),
        (&[&["disk/a=1"], &["disk/b=2"]], "several disks"),
        (&[&["etc/a=1"]], "no file in /disk"),
        (&[&["disk/os=1"], &["disk/.wh.os"]], "no file in /disk"),
        (&[&["disk/os=1"], &[".wh.disk"]], "no file in /disk"),
        (&[&["disk/os=1"], &["disk/.wh..wh..opq"]], "no file in /disk"),
        (&[&["disk/os=1"], &["disk/os"]], "no file in /disk"),
        (&[&["disk/os=1"], &["disk/os/"]], "no file in /disk"),
        (&[&["disk/os=1"], &["new=2", "disk/os->/new"]], "/disk/os is a link"),
        (&[&["disk/os=1"], &["new=2", "disk/os=>new"]], "/disk/os is a link"),
        (&[&["disk/os=1"], &["images/os=2", "disk->images"]], "/disk is a link"),
        (&[&["disk/os=1", "disk/os=2"]], "has /disk/os twice"),
        (&[&["disk/os=1", "disk/os/"]], "has /disk/os twice"),
    ];
    for (layers, words) in images {
        assert_refused(disk_of_archives(layers), words);
    }
}

#[test]
fn an_artifacts_disk_is_its_largest_layer_unless_another_could_be() {
    let disk = vec![b'd'; 4096];
    let readme = b"read me".to_vec();
    assert_eq!(disk_of(&[readme.clone(), disk.clone(), layer(&["docs/a=1"])]), Ok("d".repeat(4096)));
    assert_refused(disk_of(&[disk.clone(), vec![b'e'; 4096]]), "several disks");
    assert_refused(disk_of(&[disk.clone(), b"QFI\xfb".to_vec()]), "several disks");
    assert_refused(disk_of(&[disk, layer(&["disk/os=1"])]), "several disks");
    assert_refused(disk_of(&[layer(&["disk/os=1"]), readme]), "a layer is not a tar archive");
}

#[test]
fn a_sparse_disk_is_expanded_or_refused() {
    let mut sparse = header(EntryType::GNUSparse, "disk/os", 4);
    let gnu = sparse.as_gnu_mut().unwrap();
    gnu.sparse[0].set_offset(512);
    gnu.sparse[0].set_length(4);
    gnu.set_real_size(516);
    sparse.set_cksum();
    let mut archive = Builder::new(Vec::new());
    archive.append(&sparse, &b"data"[..]).unwrap();
    assert_eq!(disk_of(&[archive.into_inner().unwrap()]), Ok("\0".repeat(512) + "data"));

    let mut archive = Builder::new(Vec::new());
    archive.append_pax_extensions([("GNU.sparse.major", &b"1"[..])]).unwrap();
    archive.append(&header(EntryType::Regular, "disk/GNUSparseFile.0/os", 3), &b"map"[..]).unwrap();
    assert_refused(disk_of(&[archive.into_inner().unwrap()]), "sparse file in pax format");
}

#[test]
fn an_endless_name_or_header_is_not_read() {
    for kind in [EntryType::GNULongName, EntryType::GNULongLink, EntryType::XHeader] {
        let before = layer(&["etc/a=1"]);
        let start = [&before[..1024], header(kind, "long", 500 << 20).as_bytes()].concat();
        let mut filler = io::repeat(b'a').take(u64::MAX);
        let error = DiskSearch::new(&mut |_| Ok(())).read_layer(start.chain(&mut filler), true).unwrap_err();
        assert!(error.to_string().contains("longer than the limit of 1Mi"), "{error}");
        assert!(u64::MAX - filler.limit() < 2 << 20);
    }
}

#[test]
fn a_long_name_and_a_large_neighbour_are_no_long_header() {
    let mut archive = Builder::new(Vec::new());
    archive.append(&header(EntryType::Regular, "large", 3 << 20), io::repeat(1).take(3 << 20)).unwrap();
    let long_name = format!("disk/{}", "n".repeat(200));
    archive.append_data(&mut header(EntryType::Regular, "", 5), long_name, &b"right"[..]).unwrap();
    assert_eq!(disk_of(&[archive.into_inner().unwrap()]).as_deref(), Ok("right"));
}

#[test]
fn too_many_entries_and_too_long_an_archive_are_refused() {
    let names: Vec<_> = (0..=limits::DISK_ENTRIES).map(|index| format!("disk/.wh.{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    assert_refused(disk_of_archives(&[&names]), "more than 256 entries in /disk");
    let huge = header(EntryType::Regular, "etc/huge", 1 << 40);
    assert_refused(disk_of(&[huge.as_bytes().to_vec()]), "more than the limit of 256Gi");
}

#[test]
fn a_fuzzed_layer_gives_a_disk_or_a_refusal() {
    let upper = layer(&["disk/", "disk/.wh.a", "disk/os=disk"]);
    crate::fuzz::mutations(&[&upper, &zstd::encode_all(&upper[..], 1).unwrap()], |upper| {
        // `disk_of` asserts that at most one disk is written, and panics if success comes without one.
        let _ = disk_of(&[layer(&["disk/a=old"]), upper.to_vec()]);
    });
}
