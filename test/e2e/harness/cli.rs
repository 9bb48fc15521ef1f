//! The operator's commands, as the administrator.

use std::io::Write;
use std::process::{Command, Stdio};

use super::*;

#[derive(Debug)]
pub struct Answer {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// Standard output and standard error, once the exit code is as it should be.
    #[track_caller]
    pub fn exits(&self, code: i32) -> String {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        format!("{}{}", self.out, self.err)
    }
}

impl Lab {
    /// `arguments` are split at spaces.
    pub fn cli_with(&self, arguments: &str, input: &str) -> Answer {
        let mut command = Command::new(BINARY);
        command.args(["--kubeconfig", &self.kubeconfig("admin"), "-n", &self.namespace]).args(arguments.split(' '));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that reads nothing may have ended already.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let (out, err) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        Answer { code: output.status.code().unwrap(), out, err }
    }

    pub fn cli(&self, arguments: &str) -> Answer {
        self.cli_with(arguments, "")
    }

    /// Until `doctor` fails, with this as its first finding. Gives that finding's fix.
    #[track_caller]
    pub fn wait_diagnosis(&self, reason: &str, words: &str) -> String {
        wait_for(&format!("doctor to name {reason} first"), || {
            let answer = self.cli("doctor -o json");
            let first = &answer.json()["findings"][0];
            let is_it = answer.code == 1
                && first["severity"] == "fault"
                && first["reason"] == reason
                && text(&first["message"]).contains(words);
            if is_it { Ok(text(&first["fix"])) } else { Err(answer.out) }
        })
    }

    #[track_caller]
    pub fn wait_healthy(&self) {
        wait_for("doctor to find no fault", || {
            Some(self.cli("doctor")).filter(|answer| answer.code != 0).map_or(Ok(()), |answer| Err(answer.out))
        });
    }
}
