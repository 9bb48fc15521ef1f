//! Flags that the Cluster API Operator passes to every provider, for things that this manager does not have.

use std::ffi::OsString;

const WITHOUT_EFFECT: [&str; 10] = [
    "--feature-gates",
    "--leader-elect-lease-duration",
    "--leader-elect-renew-deadline",
    "--leader-elect-retry-period",
    "--leader-election-id",
    "--profiler-address",
    "--sync-period",
    "--webhook-cert-dir",
    "--webhook-host",
    "--webhook-port",
];

/// The Operator also makes a flag of any kind's name, which no parser can be told beforehand.
fn is_without_effect(flag: &str) -> bool {
    WITHOUT_EFFECT.contains(&flag) || (flag.starts_with("--") && flag.ends_with("-concurrency"))
}

/// A command line, divided into what the parser is to see and what it is not.
pub struct Split {
    pub kept: Vec<OsString>,
    /// These flags were taken out along with their values. Only their names are kept.
    pub ignored: Vec<String>,
}

pub fn split(arguments: impl IntoIterator<Item = OsString>) -> Split {
    let mut kept = Vec::new();
    let mut ignored = Vec::new();
    let mut arguments = arguments.into_iter().peekable();
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy();
        let flag = text.split('=').next().unwrap_or_default();
        if !is_without_effect(flag) {
            kept.push(argument);
            continue;
        }
        // Without `=`, the flag's value is the next argument, if it has one.
        if flag == text {
            arguments.next_if(|value| !value.to_string_lossy().starts_with('-'));
        }
        ignored.push(flag.to_owned());
    }
    Split { kept, ignored }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_operators_flags_are_set_aside_with_their_values() {
        let line = "manager --feature-gates=A=true --sync-period 60s --typo --libvirtmachine-concurrency=5 --v 2";
        let Split { kept, ignored } = split(line.split(' ').map(OsString::from));
        assert_eq!(kept, ["manager", "--typo", "--v", "2"]);
        assert_eq!(ignored, ["--feature-gates", "--sync-period", "--libvirtmachine-concurrency"]);
    }
}
