//! Finds the files that the tests read.

use std::fs;
use std::path::{Path, PathBuf};

/// Returns the files that are directly in a folder of the repository.
pub fn files_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
}

/// Returns every page of the manual, including the README.
pub fn pages() -> impl Iterator<Item = PathBuf> {
    let files = ["", "docs", "docs/runbooks", "docs/tasks"].into_iter().flat_map(files_in);
    files.filter(|path| path.extension().is_some_and(|ending| ending == "md"))
}
