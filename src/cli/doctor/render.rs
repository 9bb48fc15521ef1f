//! What `doctor` has found, for people.

use super::problem::{Problem, Severity};
use crate::api::counted;
use crate::cli::output::{BAD, DOUBTFUL, GOOD, STRONG, styled};

pub(super) fn render(problems: &[Problem], passed: &[&str]) -> String {
    let mut text = String::new();
    let mut causes = 0;
    for problem in problems {
        if problem.cause == Some(causes) {
            text += &indented(&describe(problem, "MAY FOLLOW"));
        } else {
            causes = problem.cause.unwrap_or(causes);
            text += &describe(problem, "FAULT");
        }
        text += "\n";
    }
    if !passed.is_empty() {
        text += &format!("Fine: {}.\n", passed.join(", "));
    }
    let faults = problems.iter().filter(|problem| problem.is_fault()).count();
    let verdict = match (faults, causes) {
        (0, _) => return text + &styled(GOOD, "No fault was found."),
        (1, _) => "1 fault.".to_owned(),
        _ if faults == causes => format!("{faults} faults, each with its own cause."),
        _ => {
            format!("{faults} faults, with {}. Those that are indented may go with it.", counted(causes, "root cause"))
        }
    };
    text + &styled(BAD, verdict)
}

fn describe(problem: &Problem, label_of_fault: &str) -> String {
    let Problem { severity, subject, reason, message, fix, .. } = problem;
    let label = match severity {
        Severity::Fault => styled(BAD, label_of_fault),
        Severity::Warning => styled(DOUBTFUL, "WARNING"),
    };
    let reason = styled(STRONG, reason);
    let fix = format!("{} {}", styled(STRONG, "fix:"), fix.replace('\n', "\n       "));
    format!("{label} {reason}: {subject}\n  {message}\n  {fix}\n")
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}
