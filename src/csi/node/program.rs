//! Running the tools of util-linux, e2fsprogs and xfsprogs.

use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};

/// Succeeds if the program ends with one of `good_codes`.
pub(super) fn run_allowing(command: &mut Command, good_codes: &[i32]) -> Result<Output> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("running {program}"))?;
    let said = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text)).concat();
    let is_good = output.status.code().is_some_and(|code| good_codes.contains(&code));
    ensure!(is_good, "{program} failed ({}): {}", output.status, said.trim());
    Ok(output)
}

pub(super) fn run(command: &mut Command) -> Result<()> {
    run_allowing(command, &[0]).map(drop)
}
