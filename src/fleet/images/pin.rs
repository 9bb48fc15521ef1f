//! Finding the digest of what a URL or a registry's tag names now.

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;
use url::Url;

use super::download::WebFile;
use super::http::{self, Part};
use super::limits;
use super::registry;
use crate::hypervisor::Credentials;

/// Returns the digest that a list beside the file has for it. Ubuntu publishes the first list, and Debian the second.
pub(crate) async fn digest_beside(url: &Url, credentials: &Credentials) -> Result<String> {
    let last_segment = url.path_segments().and_then(Iterator::last).unwrap_or_default();
    let file = percent_decode_str(last_segment).decode_utf8_lossy();
    let mut causes = Vec::new();
    for list in ["SHA256SUMS", "SHA512SUMS"] {
        match http::within(limits::PACE.window, read_list(&url.join(list)?, credentials)).await {
            Ok(text) => match digest_in(&text, &file) {
                Some(digest) => return Ok(digest),
                None => causes.push(format!("{list} does not name {file}")),
            },
            Err(error) => causes.push(format!("{list}: {error:#}")),
        }
    }
    bail!("no checksum was found beside the file ({}); give --checksum", causes.join("; "))
}

async fn read_list(url: &Url, credentials: &Credentials) -> Result<String> {
    let response = WebFile::new(url.as_str(), credentials)?.send(Part::From(0)).await?;
    let content = http::document(response, "the list", limits::MANIFEST).await?;
    Ok(String::from_utf8_lossy(&content).into_owned())
}

/// Reads what `sha256sum` and `sha512sum` print, with or without `--tag`.
fn digest_in(list: &str, file: &str) -> Option<String> {
    for line in list.lines().map(str::trim) {
        let (digits, name) = match line.split_once(") = ") {
            Some((start, digits)) => (digits, start.split_once(" (").map_or("", |(_, name)| name)),
            None => line.split_once(' ').unwrap_or_default(),
        };
        let name = name.trim_start_matches([' ', '*']).trim_start_matches("./");
        if name == file
            && let Some(digest) = parse_digest(digits)
        {
            return Some(digest);
        }
    }
    None
}

/// Reads the digits of a SHA-256 or SHA-512 checksum, with or without their prefix.
pub(crate) fn parse_digest(text: &str) -> Option<String> {
    let text = text.trim().to_lowercase();
    let digits = text.rsplit(':').next()?;
    let digest = format!("sha{}:{digits}", digits.len() * 4);
    let is_hex = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    let has_right_prefix = text == digits || text == digest;
    (matches!(digits.len(), 64 | 128) && is_hex && has_right_prefix).then_some(digest)
}

/// Returns the reference with its registry and its digest. One that has a digest is not looked up.
pub(crate) async fn pinned_reference(reference: &str, credentials: &Credentials) -> Result<String> {
    let pinned = http::within(limits::PACE.window, registry::pin(reference, credentials)).await;
    pinned.with_context(|| format!("looking up {reference}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_list_gives_the_digest_of_that_file_alone() {
        let (right, wrong) = ("ab".repeat(32), "cd".repeat(32));
        let lines = [
            format!("{right}  a b.img"),
            format!("{right} *a b.img\r"),
            format!("{}  ./a b.img", right.to_uppercase()),
            format!("SHA256 (a b.img) = {right}"),
        ];
        for line in lines {
            let list = format!("# a b.img\n{wrong}  old/a b.img\n{wrong}  a b.img.xz\n\n{line}\n");
            assert_eq!(digest_in(&list, "a b.img"), Some(format!("sha256:{right}")), "{line}");
            assert_eq!(digest_in(&list, "b.img"), None);
        }
        assert_eq!(digest_in(&format!("{right}{wrong}  x"), "x"), Some(format!("sha512:{right}{wrong}")));
        assert_eq!(digest_in(&format!("{}  x", "ab".repeat(16)), "x"), None);
        assert_eq!(parse_digest(&format!("sha512:{right}")), None);
    }
}
