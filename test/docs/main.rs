//! The manual keeps up with the code.

#![cfg(test)]

mod commands;
mod imports;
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

#[test]
fn a_scenario_follows_the_advice_for_every_reason() {
    // Doctor gives these in other words, or a scenario follows them without it.
    let elsewhere = [
        ("StoragePoolUnavailable", "mend(\"PoolInactive\""),
        ("NotChecked", "run doctor as an administrator"),
        ("Evacuating", "\"Cleared\", \"Evacuating\""),
        ("Draining", "\"Cleared\", \"Draining\""),
    ];
    let scenarios: String = files_in("test/e2e/scenarios").map(|file| fs::read_to_string(file).unwrap()).collect();
    let row = Regex::new(r"(?m)^\| (`.*?) \| .* \| (.*) \|$").unwrap();
    let mut missing = Vec::new();
    let rows: Vec<_> = row.captures_iter(include_str!("../../docs/troubleshooting.md")).collect();
    assert!(rows.len() > 50);
    for found in
        rows.iter().filter(|found| !["Wait", "Nothing", "Look at"].iter().any(|idle| found[2].starts_with(idle)))
    {
        for reason in found[1].split('`').skip(1).step_by(2) {
            let other_proof = elsewhere.iter().find(|(name, _)| *name == reason).map(|(_, proof)| proof.to_string());
            // A table of cases has its reasons first in each row.
            let proofs = [format!("mend(\"{reason}\""), format!("(\"{reason}\", \"")];
            if !proofs.into_iter().chain(other_proof).any(|proof| scenarios.contains(&proof)) {
                missing.push(reason);
            }
        }
    }
    assert!(missing.is_empty(), "no scenario mends {missing:?}");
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
