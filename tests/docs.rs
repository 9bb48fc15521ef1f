//! The manual keeps up with the code.

#![cfg(test)]

use capi_libvirt::api::Reason;

#[test]
fn troubleshooting_lists_every_reason() {
    let page = include_str!("../docs/troubleshooting.md");
    let missing: Vec<_> = Reason::ALL.iter().filter(|reason| !page.contains(&format!("`{reason}`"))).collect();
    assert!(missing.is_empty(), "docs/troubleshooting.md lacks {missing:?}");
}
