//! The manifests in the manual, as the API server judges them. `test/docs` checks the manual's commands.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::*;

/// Returns every page of the manual, including the README.
fn pages() -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for folder in ["", "docs", "docs/runbooks", "docs/tasks"] {
        for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|ending| ending == "md") {
                pages.push(path);
            }
        }
    }
    pages
}

/// Returns the YAML blocks and the here-documents of a page that hold whole objects.
fn manifests_in(page: &str) -> Vec<String> {
    let block = Regex::new(r"(?ms)(?:^```yaml|<<EOF)\n(.*?)^(?:```|EOF)$").unwrap();
    let blocks = block.captures_iter(page).map(|found| found[1].to_owned());
    blocks.filter(|text| text.lines().any(|line| line.starts_with("apiVersion:"))).collect()
}

/// Sends the text as it is written, except that its namespace becomes the scenario's.
fn dry_run(lab: &Lab, manifest: &str) -> Result<String, String> {
    let namespace = Regex::new(r"(?m)^  namespace: .*$").unwrap();
    let manifest = namespace.replace_all(manifest, format!("  namespace: {}", lab.namespace));
    let arguments = ["create", "--dry-run=server", "--validate=strict", "--namespace", &lab.namespace, "-f", "-"];
    try_run("kubectl", &arguments, &manifest)
}

#[test]
fn the_api_server_accepts_every_manifest_in_the_manual() {
    let lab = Lab::without_manager();
    let mut accepted = String::new();
    let mut refused = String::new();
    for page in pages() {
        for manifest in manifests_in(&fs::read_to_string(&page).unwrap()) {
            match dry_run(&lab, &manifest) {
                Ok(answer) => accepted += &answer,
                Err(error) => refused += &format!("{}: {error}\n{manifest}\n", page.display()),
            }
        }
    }
    assert!(refused.is_empty(), "{refused}");

    let kinds = ["host", "image", "instancetype", "cluster", "machinetemplate", "quota"];
    for kind in kinds {
        assert_has(&accepted, &format!("libvirt{kind}.infrastructure.cluster.x-k8s.io/"));
    }

    let misspelled = "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1\nkind: LibvirtInstanceType\n\
        metadata: {name: misspelled}\nspec: {cpu: 2, memory: 4Gi, device: []}\n";
    assert_has(&dry_run(&lab, misspelled).unwrap_err(), "unknown field \"spec.device\"");
}
