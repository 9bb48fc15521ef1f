//! The `capi-libvirt` commands in the manual are accepted by the real parser. None of them is run.

use std::fs;

use capi_libvirt::testing::check_command_line;
use regex::Regex;

use crate::pages::pages;

/// Returns the arguments of each `capi-libvirt` or `kubectl libvirt` command in a page's shell blocks.
fn commands_in(page: &str) -> Vec<Vec<String>> {
    let shell_block = Regex::new(r"(?ms)^ *```(?:sh|bash|shell)\n(.*?)^ *```").unwrap();
    let mut found = Vec::new();
    for block in shell_block.captures_iter(page) {
        let script = block[1].replace("\\\n", " ");
        for command in script.lines().flat_map(split_into_commands) {
            let is_prefix = |word: &&str| *word == "sudo" || word.contains('=');
            let words: Vec<&str> = command.iter().map(String::as_str).skip_while(is_prefix).collect();
            if let ["capi-libvirt", arguments @ ..] | ["kubectl", "libvirt", arguments @ ..] = &words[..] {
                found.push(arguments.iter().map(ToString::to_string).collect());
            }
        }
    }
    found
}

/// Splits a line of shell into the words of each command, without quotes, redirections and comments.
fn split_into_commands(line: &str) -> Vec<Vec<String>> {
    let token = Regex::new(
        r#"(?x)
        (?<ignored> \#.* | \d?[<>]+&?\s*[^\s|&;()]+ )
        | (?<separator> [|&;()] )
        | (?: '[^']*' | "[^"]*" | [^\s'"|&;()<>] )+"#,
    )
    .unwrap();
    let mut commands = Vec::new();
    let mut words = Vec::new();
    for found in token.captures_iter(line) {
        if found.name("separator").is_some() {
            commands.push(std::mem::take(&mut words));
        } else if found.name("ignored").is_none() {
            words.push(found[0].replace(['\'', '"'], ""));
        }
    }
    commands.push(words);
    commands
}

/// Returns the parser's complaint about each command in a page that it refuses.
fn refusals(page: &str) -> Vec<String> {
    let mut refusals = Vec::new();
    for arguments in commands_in(page) {
        if let Err(error) = check_command_line(&arguments) {
            refusals.push(format!("capi-libvirt {}\n{error}", arguments.join(" ")));
        }
    }
    refusals
}

#[test]
fn every_command_in_the_manual_is_accepted() {
    let mut report = String::new();
    for page in pages() {
        for refusal in refusals(&fs::read_to_string(&page).unwrap()) {
            report += &format!("{}: {refusal}\n", page.display());
        }
    }
    assert!(report.is_empty(), "{report}");
}

#[test]
fn the_manual_shows_every_command() {
    let shown: Vec<_> = pages().flat_map(|page| commands_in(&fs::read_to_string(page).unwrap())).collect();
    let commands = [
        "host add",
        "host cordon",
        "host drain",
        "host maintain",
        "host lost",
        "host activate",
        "doctor",
        "capacity",
        "plan",
        "console",
        "orphans",
        "bundle",
        "version",
        "manifests",
        "completions",
        "manager",
    ];
    for command in commands {
        assert!(shown.iter().any(|arguments| arguments.join(" ").starts_with(command)), "no page shows {command}");
    }
}

#[test]
fn a_wrong_command_is_caught() {
    let cases = [
        ("doctor --no-such-flag", "--no-such-flag"),
        ("host drain host-a \\\n  --no-such-flag", "--no-such-flag"),
        ("manager --no-such-flag", "--no-such-flag"),
        ("host reboot host-a", "reboot"),
        ("host drain host-a --timeout soon", "give a time"),
        ("plan", "--filename"),
        ("-n team-a manager", "after the word manager"),
    ];
    for (arguments, complaint) in cases {
        let refusals = refusals(&format!("```sh\ncapi-libvirt {arguments}\n```\n"));
        assert_eq!(refusals.len(), 1, "{arguments}");
        let (_, error) = refusals[0].split_once('\n').unwrap();
        assert!(error.contains(complaint), "{arguments}: {error}");
    }
}

#[test]
fn commands_are_found_wherever_a_shell_would_run_them() {
    let page = r#"
```sh
ln -s capi-libvirt kubectl-libvirt   # capi-libvirt in a comment
make && NO_COLOR=1 capi-libvirt doctor 2>&1 | less
source <(capi-libvirt completions bash)
kubectl libvirt plan -f 'two words' >plan.txt
```

1. In a list:

   ```sh
   sudo capi-libvirt host drain \
     host-a
   ```

```text
capi-libvirt in sample output
```
"#;
    let expected =
        [vec!["doctor"], vec!["completions", "bash"], vec!["plan", "-f", "two words"], vec!["host", "drain", "host-a"]];
    assert_eq!(commands_in(page), expected);
}
