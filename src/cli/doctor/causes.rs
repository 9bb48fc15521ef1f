//! Groups faults by their root causes.

use super::problem::{Component, Problem};

/// Numbers the faults' causes, and puts each fault after its cause. They come in the order of the checks.
pub(super) fn group(problems: &mut [Problem]) {
    let mut causes = 0;
    for index in 0..problems.len() {
        let (earlier, rest) = problems.split_at_mut(index);
        let problem = &mut rest[0];
        if !problem.is_fault() {
            continue;
        }
        problem.cause = earlier.iter().filter(|other| may_explain(other, problem)).find_map(|other| other.cause);
        if problem.cause.is_none() {
            causes += 1;
            problem.cause = Some(causes);
        }
    }
    problems.sort_by_key(|problem| (problem.severity, problem.cause));
}

fn may_explain(fault: &Problem, later: &Problem) -> bool {
    fault.breaks.as_ref().is_some_and(|broken| *broken == Component::Manager || later.depends_on.contains(broken))
}
