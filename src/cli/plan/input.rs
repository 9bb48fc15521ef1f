//! Reading manifests as people keep them: files and folders of YAML or JSON, with Lists and empty documents.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

const LARGEST_FILE: u64 = 32 << 20;

/// Objects that name no namespace get `namespace`.
pub fn read(paths: &[impl AsRef<Path>], namespace: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let found = if path == Path::new("-") {
            parse(io::stdin())
        } else if path.is_dir() {
            read_folder(path, namespace)
        } else {
            fs::File::open(path).map_err(Into::into).and_then(parse)
        };
        objects.extend(found.with_context(|| path.display().to_string())?);
    }
    const GLOBAL: [&str; 4] = ["LibvirtHost", "LibvirtImage", "LibvirtInstanceType", "Namespace"];
    for object in &mut objects {
        let own = object["metadata"]["namespace"].as_str().filter(|own| !own.is_empty()).unwrap_or(namespace);
        object["metadata"]["namespace"] = json!((!GLOBAL.iter().any(|kind| object["kind"] == *kind)).then_some(own));
    }
    Ok(objects)
}

fn read_folder(folder: &Path, namespace: &str) -> Result<Vec<Value>> {
    let mut files: Vec<_> = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    files.retain(|file| {
        file.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    });
    files.sort();
    read(&files, namespace)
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
    let (mut pending, mut objects) = (documents.into_iter().rev().collect::<Vec<_>>(), Vec::new());
    while let Some(mut document) = pending.pop() {
        match (document["kind"].as_str(), &document["items"]) {
            _ if document.is_null() => {}
            (Some(kind), Value::Array(_)) if kind.ends_with("List") => {
                pending.extend(document["items"].as_array_mut().into_iter().flat_map(|items| items.drain(..).rev()))
            }
            (Some("Kustomization"), _)
                if document["apiVersion"].as_str().is_some_and(|version| version.starts_with("kustomize.config")) =>
            {
                bail!("this is a kustomization: pipe `kubectl kustomize` into `plan -f -`")
            }
            (Some(_), _) if document["metadata"]["name"].is_string() => objects.push(document),
            (Some(kind), _) => bail!("a {kind} has no metadata.name, or one that needs quotes"),
            (None, _) => bail!("document {} has no kind", objects.len() + 1),
        }
    }
    Ok(objects)
}

/// PowerShell redirects into UTF-16.
fn decode(bytes: &[u8]) -> Option<String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.to_vec()).ok(),
    };
    String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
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
