//! The manual keeps up with the code.

#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

use capi_libvirt::api::Reason;
use regex::Regex;

fn files_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
}

/// The first group of each match.
fn find(pattern: &str, file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    Regex::new(pattern).unwrap().captures_iter(&text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn troubleshooting_lists_every_reason() {
    let page = include_str!("../../docs/troubleshooting.md");
    let doctors: Vec<_> = files_in("src/cli/doctor")
        .flat_map(|file| find(r#"(?:[^s]\(| )"([A-Z]+[a-z]+[A-Z][A-Za-z]+)","#, &file))
        .collect();
    assert!(doctors.contains(&"PoolFull".to_owned()));
    let reasons = Reason::ALL.iter().map(Reason::to_string).chain(doctors);
    let missing: Vec<_> = reasons.filter(|reason| !page.contains(&format!("`{reason}`"))).collect();
    assert!(missing.is_empty(), "docs/troubleshooting.md lacks {missing:?}");
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let pages = ["", "docs", "docs/runbooks"].into_iter().flat_map(files_in);
    for page in pages.filter(|path| path.extension().is_some_and(|ending| ending == "md")) {
        for link in find(r"\]\(([^):]+)\)", &page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{} links to {link}", page.display());
            let anchors = find(r"(?m)^#+ (.*)", &target)
                .into_iter()
                .map(|heading| heading.to_lowercase().replace(' ', "-").replace('\'', ""));
            assert!(
                anchor.is_empty() || anchors.into_iter().any(|each| each == anchor),
                "{} links to {link}",
                page.display()
            );
        }
    }
}
