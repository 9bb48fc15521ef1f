//! Making a guest's or a server's words safe to show.
//!
//! A secret is known only by its shape, so this errs towards removing.

use std::sync::LazyLock;

use regex::Regex;

pub const REMOVED: &str = "[removed]";

type Rules<const N: usize> = LazyLock<Option<[(Regex, &'static str); N]>>;

fn rules<const N: usize>(rules: [(&str, &'static str); N]) -> Option<[(Regex, &'static str); N]> {
    let compiled = rules.into_iter().map(|(pattern, with)| Some((Regex::new(pattern).ok()?, with)));
    compiled.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn apply<const N: usize>(rules: &Rules<N>, text: &str) -> String {
    let Some(rules) = rules.as_ref() else { return REMOVED.to_owned() };
    rules.iter().fold(text.to_owned(), |text, (pattern, with)| pattern.replace_all(&text, *with).into_owned())
}

/// Without terminal escapes, and without control characters but the line end.
pub fn printable(bytes: &[u8]) -> String {
    static ESCAPES: Rules<2> = LazyLock::new(|| rules([(r"\x1b(\[[0-?]*[ -/]*[@-~]|[c78])", ""), (r"\t", " ")]));
    apply(&ESCAPES, &String::from_utf8_lossy(bytes)).chars().filter(|c| *c == '\n' || !c.is_control()).collect()
}

/// Without the accounts and the queries of URLs, which is where signed links keep their secret.
pub fn without_url_secrets(text: &str) -> String {
    static URLS: Rules<2> = LazyLock::new(|| {
        rules([
            (r"((?i-u:https?)://)[^/ \n]*@", "$1[removed]@"),
            (r#"((?i-u:https?)://[^ \n?"]*\?)[^ \n"]+"#, "$1[removed]"),
        ])
    });
    apply(&URLS, text)
}

/// The most bytes of an error that can hold a server's words.
pub const MESSAGE_LIMIT: usize = 512;

/// A stranger's words as one line of at most `limit` bytes, without the secrets of URLs.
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

pub fn without_secrets(text: &str) -> String {
    static SECRETS: Rules<5> = LazyLock::new(|| {
        rules([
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
    apply(&SECRETS, &without_url_secrets(text))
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
