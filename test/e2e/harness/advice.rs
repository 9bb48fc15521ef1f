//! Follows the fixes that `doctor` prints, as they are written.

use regex::Regex;

use super::*;

/// One of doctor's fixes, in the hands of the administrator.
pub struct Fix {
    pub text: String,
    kubeconfig: String,
    editor: String,
}

impl Fix {
    /// Puts a value where the fix has a placeholder, such as `FILE`.
    #[track_caller]
    pub fn with(self, placeholder: &str, value: &str) -> Self {
        assert_has(&self.text, placeholder);
        Self { text: self.text.replace(placeholder, value), ..self }
    }

    /// Has `kubectl edit` make this edit, which is a filter for jq.
    pub fn editing(self, filter: &str) -> Self {
        Self { editor: filter.to_owned(), ..self }
    }

    /// Runs every command in it.
    #[track_caller]
    pub fn run(&self) {
        self.run_only("");
    }

    /// Runs those of its commands that have `words`, for a fix that offers a choice. Gives what they print.
    #[track_caller]
    pub fn run_only(&self, words: &str) -> String {
        let command = Regex::new(r"(?m)(?:^|: )((?:kubectl|capi-libvirt|clusterctl|virsh) .*)$").unwrap();
        let commands: Vec<_> = command.captures_iter(&self.text).map(|found| found[1].to_owned()).collect();
        let chosen: Vec<_> = commands.into_iter().filter(|command| command.contains(words)).collect();
        assert!(!chosen.is_empty(), "no command has {words:?} in:\n{}", self.text);

        let folder = tempfile::tempdir().unwrap();
        let editor = folder.path().join("editor");
        let to_json = "/usr/bin/python3 -c 'import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)'";
        let script = format!("edited=$({to_json} <\"$1\" | jq '{}') && echo \"$edited\" >\"$1\"", self.editor);
        std::fs::write(&editor, script).unwrap();
        let script = format!("export KUBE_EDITOR='sh {}'\n{}", editor.display(), chosen.join("\n"));
        // Whatever is asked, the answer is yes.
        shell_with(&self.kubeconfig, &script, "y\n").unwrap_or_else(|said| panic!("{script}\n{said}"))
    }
}

/// Runs a script in which `capi-libvirt`, kubectl and clusterctl all use that kubeconfig.
pub fn shell_with(kubeconfig: &str, script: &str, input: &str) -> Result<String, String> {
    let folder = std::path::Path::new(BINARY).parent().unwrap().display();
    let script = format!("export KUBECONFIG={kubeconfig} PATH={folder}:$PATH\n{script}");
    try_run("bash", &["-eo", "pipefail", "-c", &script], input)
}

impl Lab {
    pub fn findings(&self) -> Vec<Value> {
        self.cli("doctor -o json").json()["findings"].as_array().unwrap().clone()
    }

    /// Waits until `doctor` finds this, has `follow` do what it advises, and waits until it no longer does.
    #[track_caller]
    pub fn mend(&self, reason: &str, words: &str, follow: impl FnOnce(Fix)) {
        let is_it = |finding: &&Value| finding["reason"] == reason && text(&finding["message"]).contains(words);
        let found = wait_for(&format!("doctor to find {reason}"), || {
            let findings = self.findings();
            findings.iter().find(is_it).cloned().ok_or_else(|| json!(findings).to_string())
        });
        follow(Fix { text: text(&found["fix"]), kubeconfig: self.kubeconfig("admin"), editor: ".".to_owned() });
        wait_for(&format!("{reason} to go"), || {
            self.findings().iter().find(is_it).map_or(Ok(()), |left| Err(left.to_string()))
        });
    }
}
