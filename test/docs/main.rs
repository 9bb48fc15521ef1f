//! The manual keeps up with the code.

#![cfg(test)]

mod commands;
mod pages;

use std::fs;
use std::path::Path;

use capi_libvirt::api::Reason;
use regex::Regex;

use crate::pages::{files_in, pages};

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

/// Returns the anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|letter| letter.is_alphanumeric() || letter == '-' || letter == '_');
    anchor
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    for page in pages() {
        for link in find(r"\]\(([^):]+)\)", &page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{} links to {link}", page.display());
            if !anchor.is_empty() {
                let headings = find(r"(?m)^#+ (.*)", &target);
                let has_heading = headings.iter().any(|heading| anchor_of(heading) == anchor);
                assert!(has_heading, "{} links to {link}", page.display());
            }
        }
    }
}
