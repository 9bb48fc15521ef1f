//! What is mounted at a path. The table is read, since a mount of a disk that has vanished answers no `stat`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::program::run;

/// A line of the table.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Mount {
    /// Such as `8:16`.
    pub device: String,
    /// The part of that device's file system which is mounted.
    pub root: String,
    /// The path, with the table's escapes.
    point: String,
    pub file_system: String,
    pub is_read_only: bool,
}

/// Returns the mounts at `path`, with the one that hides the others last.
pub(super) fn layers(path: &Path) -> Result<Vec<Mount>> {
    // The table has no symbolic links. The last part is not followed, since it may be a dead mount.
    let (Some(Ok(folder)), Some(name)) = (path.parent().map(fs::canonicalize), path.file_name()) else {
        return Ok(Vec::new());
    };
    Ok(layers_in(all()?, &folder.join(name).to_string_lossy()))
}

pub(super) fn all() -> Result<Vec<Mount>> {
    let table = fs::read("/proc/self/mountinfo").context("reading the table of mounts")?;
    Ok(parse_table(&String::from_utf8_lossy(&table)))
}

fn layers_in(mut mounts: Vec<Mount>, path: &str) -> Vec<Mount> {
    let escaped = path.replace('\\', r"\134").replace(' ', r"\040").replace('\t', r"\011").replace('\n', r"\012");
    mounts.retain(|mount| mount.point == escaped);
    mounts
}

fn parse_table(table: &str) -> Vec<Mount> {
    let parse = |line: &str| {
        let (general, particular) = line.split_once(" - ")?;
        let [_, _, device, root, point, options, ..] = general.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Mount {
            device: device.to_owned(),
            root: root.to_owned(),
            point: point.to_owned(),
            file_system: particular.split(' ').next().unwrap_or_default().to_owned(),
            is_read_only: options.split(',').any(|option| option == "ro"),
        })
    };
    table.lines().filter_map(parse).collect()
}

pub(super) fn mount(source: &Path, target: &Path, file_system: Option<&str>, options: &[String]) -> Result<()> {
    let mut command = Command::new("mount");
    command.args(file_system.into_iter().flat_map(|name| ["--types", name]));
    command.args(options.iter().flat_map(|option| ["--options", option]));
    run(command.arg("--source").arg(source).arg("--target").arg(target))
}

/// Removes every layer.
pub(super) fn clear(path: &Path) -> Result<()> {
    for _ in layers(path)? {
        rustix::mount::unmount(path, rustix::mount::UnmountFlags::NOFOLLOW)
            .with_context(|| format!("unmounting {}", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layer_at_a_path_is_found_and_none_at_another() {
        let table = "30 1 8:0 / /k/a\\040b rw,relatime shared:1 - ext4 /dev/sda rw\n\
                     31 30 8:16 / /k/a\\040b ro - xfs /dev/sdb rw\n\
                     32 1 8:32 / /k/a rw - ext4 /dev/sdc rw\n";
        let [_, top] = &layers_in(parse_table(table), "/k/a b")[..] else { panic!("there are two") };
        assert_eq!((&*top.device, &*top.file_system, top.is_read_only), ("8:16", "xfs", true));
        assert_eq!(layers_in(parse_table(table), "/k"), []);
    }
}
