//! What a command's VM has said on its console.

use std::collections::VecDeque;

use crate::guest::ConsoleReader;
use crate::guest::redact::{printable, without_secrets};
use crate::model::BootState;

const LINES_KEPT: usize = 30;
// The guest's script ends with one of these steps.
const DONE: &str = "done";
const FAILED: &str = "failed";

/// How far the script has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum State {
    Booting,
    Working { step: String },
    Done,
    Failed { cause: String },
}

pub(super) struct Transcript {
    /// Each run has its own, since a host may keep the log of an earlier one.
    marker: String,
    boot: ConsoleReader,
    last_lines: VecDeque<String>,
    pub state: State,
}

impl Transcript {
    pub(super) fn new(marker: &str) -> Self {
        let boot = ConsoleReader::default();
        Self { marker: format!("{marker}: "), boot, last_lines: VecDeque::new(), state: State::Booting }
    }

    /// Reads more of the console, and returns the steps that have begun in it.
    pub(super) fn read(&mut self, bytes: &[u8]) -> Vec<String> {
        let mut steps = Vec::new();
        for line in printable(bytes).lines().map(str::trim_end).filter(|line| !line.is_empty()) {
            // The shutdown would push the error out of the last lines.
            if matches!(self.state, State::Failed { .. }) {
                break;
            }
            match (line.split_once(&self.marker), &self.state) {
                (Some((_, DONE)), _) => self.state = State::Done,
                (Some((_, FAILED)), State::Working { step }) => {
                    self.state = State::Failed { cause: format!("the VM failed while {step}") };
                }
                (Some((_, step)), _) => {
                    self.state = State::Working { step: step.to_owned() };
                    steps.push(step.to_owned());
                }
                (None, _) => self.keep(line),
            }
        }
        self.check_boot(bytes);
        steps
    }

    fn keep(&mut self, line: &str) {
        if self.last_lines.len() == LINES_KEPT {
            self.last_lines.pop_front();
        }
        self.last_lines.push_back(line.to_owned());
    }

    fn check_boot(&mut self, bytes: &[u8]) {
        self.boot.read(bytes);
        let diagnosis = self.boot.diagnosis(None);
        if matches!(diagnosis.state, BootState::NoBootableDisk | BootState::KernelPanic) {
            let cause = format!("the image does not run: {}; check it, and its firmware", diagnosis.detail);
            self.state = State::Failed { cause };
        }
    }

    /// Returns the end of the console, without what looks like a secret.
    pub(super) fn end(&self) -> String {
        let lines: Vec<_> = self.last_lines.iter().map(|line| format!("  | {line}")).collect();
        without_secrets(&lines.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_its_step_and_keeps_the_lines_before_it() {
        let mut transcript = Transcript::new("build-2");
        let noise = "[  OK  ] Stopped a service.\r\n".repeat(50);
        let console = format!(
            "sh[1]: build-1: done\r\n{noise}[ 9.1] sh[2]: build-2: installing\r\n\
             E: no route to http://me:hunter2@proxy.example\r\nsh[2]: build-2: failed\r\n{noise}"
        );
        assert_eq!(transcript.read(console.as_bytes()), ["installing"]);
        assert_eq!(transcript.state, State::Failed { cause: "the VM failed while installing".to_owned() });
        let end = transcript.end();
        assert!(end.ends_with("proxy.example") && !end.contains("hunter2"), "{end}");
        assert_eq!(end.lines().count(), LINES_KEPT);
    }
}
