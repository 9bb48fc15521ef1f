//! Making a guest's or a server's words safe to show.
//!
//! A secret is known only by its shape, so this errs towards removing.

use std::sync::LazyLock;

use regex::Regex;

/// This text stands where a secret was.
pub const REMOVED: &str = "[removed]";

/// A list of patterns, each with the text that replaces its matches. It is `None` if a pattern does not compile.
struct Rules(Option<Vec<(Regex, &'static str)>>);

impl Rules {
    fn new(rules: &[(&str, &'static str)]) -> Self {
        let compiled = rules.iter().map(|&(pattern, replacement)| Some((Regex::new(pattern).ok()?, replacement)));
        Self(compiled.collect())
    }

    /// Applies the rules in order. If they did not compile, nothing of the text is shown.
    fn apply(&self, text: &str) -> String {
        let Some(rules) = &self.0 else { return REMOVED.to_owned() };
        let mut text = text.to_owned();
        for (pattern, replacement) in rules {
            text = pattern.replace_all(&text, *replacement).into_owned();
        }
        text
    }
}

/// Removes terminal escapes, and all control characters but the line end.
pub fn printable(bytes: &[u8]) -> String {
    static ESCAPES: LazyLock<Rules> =
        LazyLock::new(|| Rules::new(&[(r"\x1b(\[[0-?]*[ -/]*[@-~]|[c78])", ""), (r"\t", " ")]));
    let text = ESCAPES.apply(&String::from_utf8_lossy(bytes));
    text.chars().filter(|c| *c == '\n' || !c.is_control()).collect()
}

/// Removes the accounts and the queries of URLs, which is where signed links keep their secret.
pub fn without_url_secrets(text: &str) -> String {
    static URLS: LazyLock<Rules> = LazyLock::new(|| {
        Rules::new(&[
            (r"((?i-u:https?)://)[^/ \n]*@", "$1[removed]@"),
            (r#"((?i-u:https?)://[^ \n?"]*\?)[^ \n"]+"#, "$1[removed]"),
        ])
    });
    URLS.apply(text)
}

/// An error that can hold a server's words is cut to this many bytes.
pub const MESSAGE_LIMIT: usize = 512;

/// Makes a stranger's words one line of at most `limit` bytes, without the secrets of URLs.
pub fn one_line(text: &str, limit: usize) -> String {
    const CUT: &str = "...";
    // Cut last, or a password would be left without the `@` that it is known by.
    let line = without_url_secrets(&printable(text.as_bytes())).replace('\n', " ");
    if line.len() <= limit {
        return line;
    }
    let end = line.floor_char_boundary(limit.saturating_sub(CUT.len()));
    format!("{}{CUT}", &line[..end])
}

/// Removes all that looks like a key, a password or a token, and the secrets of URLs.
pub fn without_secrets(text: &str) -> String {
    static SECRETS: LazyLock<Rules> = LazyLock::new(|| {
        Rules::new(&[
            (r"(?s)-----BEGIN [A-Z ]*KEY-----.*?(-----END [A-Z ]*KEY-----|$)", REMOVED),
            (
                r#"(?i-u:((?:password|passwd|secret|token|key)"?[=:] *"?|--[-a-z]*(?:password|token|key) +|bearer +))[^ \n"]+"#,
                "$1[removed]",
            ),
            // kubeadm's join token
            (r"[a-z0-9]{6}\.[a-z0-9]{16}", REMOVED),
            // Hex and base64. A path's parts are shorter than this, or have dots and dashes.
            (r"[A-Za-z0-9+_]{24,}[-A-Za-z0-9+/_.]*=*", REMOVED),
            (r"[A-Za-z0-9+/]{60,}=*", REMOVED),
        ])
    });
    SECRETS.apply(&without_url_secrets(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_the_cause_stays() {
        for secret in [
            "abcdef.0123456789abcdef",
            &"0f".repeat(32),
            "dGhpcyBpcyBhIHNlY3JldCBrZXk=",
            "-----BEGIN EC PRIVATE KEY-----\nab\n-----END EC PRIVATE KEY-----",
        ] {
            assert_eq!(without_secrets(&format!("using {secret} failed")), "using [removed] failed");
        }
        for line in [
            "password: hunter2",
            "TOKEN=hunter2",
            "--certificate-key hunter2",
            "https://me:hunter2@a/b",
            "Get \"https://a/b?sig=hunter2\"",
        ] {
            assert!(!without_secrets(line).contains("hunter2"), "{line}");
        }
        let cause = "[ERROR Port-10250]: /etc/kubernetes/manifests/kube-apiserver.yaml exists; dial tcp 192.0.2.1:6443";
        assert_eq!(without_secrets(cause), cause);
    }

    #[test]
    fn a_line_is_cut_to_its_limit_and_keeps_no_part_of_a_secret() {
        let text = "a\nb \x1b[1m\u{e9} HTTPS://me:hunter2@a/b?sig=hunter2 failed";
        assert_eq!(one_line(text, 100), "a b \u{e9} HTTPS://[removed]@a/b?[removed] failed");
        for limit in 3..100 {
            let line = one_line(text, limit);
            assert!(line.len() <= limit && !line.contains("hun"), "{line}");
        }
    }

    #[test]
    fn a_guest_cannot_drive_the_terminal() {
        assert_eq!(printable(b"\x1b[1;31ma\x1b]0;b\x07\r\n\xc2\x9bc"), "a]0;b\nc");
    }
}
