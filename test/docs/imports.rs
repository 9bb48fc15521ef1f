//! The source keeps the architecture's rule that no two files import each other.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { source_files(&path) } else { vec![path] }).collect()
}

/// A module is named by its file's path, without `.rs` or `/mod.rs`.
fn module_of(file: &Path) -> PathBuf {
    if file.ends_with("mod.rs") { file.parent().unwrap().to_owned() } else { file.with_extension("") }
}

/// Gives the module that holds the item at `path`, such as `super::view::HostView`.
fn resolve(importer: &Path, path: &str) -> PathBuf {
    let mut module = importer.to_owned();
    for name in path.split("::").map(str::trim) {
        let inner = module.join(name);
        match name {
            "crate" => module = PathBuf::from("src"),
            "super" => module = module.parent().unwrap().to_owned(),
            _ if inner.with_extension("rs").is_file() || inner.join("mod.rs").is_file() => module = inner,
            _ => break,
        }
    }
    module
}

#[test]
fn no_two_files_import_each_other() {
    let statement = Regex::new(r"(?m)^use ((?:crate|super)[\w:]*)\{?([^;]*);").unwrap();
    let mut imports = BTreeSet::new();
    for file in source_files(Path::new("src")).iter().filter(|file| file.extension().is_some_and(|end| end == "rs")) {
        let importer = module_of(file);
        for found in statement.captures_iter(&fs::read_to_string(file).unwrap()) {
            for item in found[2].trim_end_matches('}').split(',') {
                imports.insert((importer.clone(), resolve(&importer, &format!("{}{item}", &found[1]))));
            }
        }
    }
    assert!(imports.contains(&("src/placement/view".into(), "src/placement/dedicated".into())));
    let mutual = imports.iter().filter(|(from, to)| from < to && imports.contains(&(to.clone(), from.clone())));
    assert_eq!(mutual.collect::<Vec<_>>(), Vec::<&(PathBuf, PathBuf)>::new());
}
