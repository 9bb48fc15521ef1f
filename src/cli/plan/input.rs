//! Reading manifests as people keep them: files and folders of YAML or JSON, with Lists and empty documents.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

const LARGEST_FILE: u64 = 32 << 20;
const CLUSTER_SCOPED_KINDS: [&str; 4] = ["LibvirtHost", "LibvirtImage", "LibvirtInstanceType", "Namespace"];
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const RENDER_IT: &str = "this is a kustomization: pipe `kubectl kustomize` into `plan -f -`";

/// What the files hold.
pub(super) struct Input {
    pub objects: Vec<Value>,
    /// These say what was not read.
    pub notes: Vec<String>,
}

/// Reads the objects in some files and folders. Those that name no namespace get `namespace`.
pub(super) fn read(paths: &[PathBuf], namespace: &str) -> Result<Input> {
    let mut objects = Vec::new();
    let mut notes = Vec::new();
    for path in paths {
        objects.extend(read_path(path, &mut notes)?);
    }
    for object in &mut objects {
        let is_cluster_scoped = CLUSTER_SCOPED_KINDS.iter().any(|kind| object["kind"] == *kind);
        let own = &mut object["metadata"]["namespace"];
        if is_cluster_scoped {
            *own = Value::Null;
        } else if own.as_str().is_none_or(str::is_empty) {
            *own = json!(namespace);
        }
    }
    Ok(Input { objects, notes })
}

fn read_path(path: &Path, notes: &mut Vec<String>) -> Result<Vec<Value>> {
    let objects = if path == Path::new("-") {
        parse(io::stdin())
    } else if path.is_dir() {
        read_folder(path, notes)
    } else {
        read_file(path)
    };
    objects.with_context(|| path.display().to_string())
}

fn read_file(path: &Path) -> Result<Vec<Value>> {
    ensure!(!KUSTOMIZATIONS.iter().any(|name| path.ends_with(name)), RENDER_IT);
    parse(fs::File::open(path)?)
}

fn read_folder(folder: &Path, notes: &mut Vec<String>) -> Result<Vec<Value>> {
    ensure!(!KUSTOMIZATIONS.iter().any(|name| folder.join(name).exists()), RENDER_IT);
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == "yaml" || ending == "yml" || ending == "json") {
            files.push(path);
        } else if path.is_dir() && !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
            notes.push(format!("the folder {} is read only if it has its own -f", path.display()));
        }
    }
    files.sort();
    let mut objects = Vec::new();
    for file in files {
        objects.extend(read_path(&file, notes)?);
    }
    Ok(objects)
}

fn parse(source: impl Read) -> Result<Vec<Value>> {
    let mut bytes = Vec::new();
    source.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is larger than 32 MiB");
    // Each file of several that were joined may have brought its own byte order mark.
    let text = decode(&bytes).context("it is neither UTF-8 nor UTF-16")?.replace('\u{feff}', "");
    // The rest of the parser's message quotes the file, which may hold Secrets.
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text)
        .map_err(|error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default()))?;
    let mut objects = Vec::new();
    for document in documents {
        add_objects(document, &mut objects)?;
    }
    Ok(objects)
}

/// Adds a document to `objects`, or its items if it is a List.
fn add_objects(mut document: Value, objects: &mut Vec<Value>) -> Result<()> {
    if document.is_null() {
        return Ok(());
    }
    let Some(kind) = document["kind"].as_str().map(str::to_owned) else {
        bail!("document {} has no kind", objects.len() + 1);
    };
    if kind.ends_with("List")
        && let Some(Value::Array(items)) = document.get_mut("items")
    {
        for item in items.drain(..) {
            add_objects(item, objects)?;
        }
        return Ok(());
    }
    let api_version = document["apiVersion"].as_str().unwrap_or_default();
    if kind == "Kustomization" && api_version.starts_with("kustomize.config") {
        bail!(RENDER_IT);
    }
    ensure!(document["metadata"]["name"].is_string(), "a {kind} has no metadata.name, or one that needs quotes");
    objects.push(document);
    Ok(())
}

/// Reads UTF-8, or the UTF-16 that PowerShell redirects into.
fn decode(bytes: &[u8]) -> Option<String> {
    let to_unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.to_vec()).ok(),
    };
    let (pairs, _) = bytes.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(to_unit).collect();
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "kind: A\nmetadata: {name: a}\n---\nkind: B\nmetadata: {name: b}\n";

    #[test]
    fn every_way_of_saving_gives_the_clean_forms_objects() {
        let clean = parse(CLEAN.as_bytes()).unwrap();
        assert_eq!(clean.len(), 2);
        let utf16: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
            format!("---\n# nothing\n---\n{}\n---\n\n---", CLEAN.replace("kind: B", "\u{feff}kind: B")),
            json!({"kind": "List", "items": clean}).to_string(),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(parse(&bytes[..]).unwrap(), clean);
        }
    }

    #[test]
    fn what_is_no_manifest_is_named_and_not_quoted() {
        for (text, words) in [
            ("just words", "no kind"),
            ("kind: A\nmetadata: 3", "metadata.name"),
            ("password: hunter2\n  b: [", "line"),
        ] {
            let error = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_fuzzed_file_gives_named_objects_or_an_error() {
        let list = r#"{"kind": "List", "items": [{"kind": "A", "metadata": {"name": "a"}}, null]}"#;
        crate::fuzz::mutations(
            &[CLEAN.as_bytes(), list.as_bytes(), b"a: &a [1]\nkind: *a\n", b"\xff\xfek\0:\0"],
            |file| {
                let objects = parse(file).unwrap_or_default();
                assert!(
                    objects.iter().all(|object| object["kind"].is_string() && object["metadata"]["name"].is_string())
                );
            },
        );
    }

    #[test]
    fn a_file_without_end_is_refused_at_the_limit() {
        assert_eq!(parse(io::repeat(b' ')).unwrap_err().to_string(), "it is larger than 32 MiB");
    }
}
