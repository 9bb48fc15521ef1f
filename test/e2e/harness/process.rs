//! Running the real tools.

use std::io::Write;
use std::process::{Child, Command, Stdio};

/// Standard output, or all that a failed command said.
pub fn try_run(program: &str, arguments: &[&str], input: &str) -> Result<String, String> {
    let mut command = Command::new(program);
    let piped = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_owned());
    std::thread::spawn(move || stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() { Ok(stdout) } else { Err(stdout + &String::from_utf8_lossy(&output.stderr)) }
}

#[track_caller]
pub fn pipe(program: &str, arguments: &[&str], input: &str) -> String {
    match try_run(program, arguments, input) {
        Ok(output) => output,
        Err(said) => panic!("{program} {arguments:?} failed: {said}"),
    }
}

#[track_caller]
pub fn run(program: &str, arguments: &[&str]) -> String {
    pipe(program, arguments, "")
}

#[track_caller]
pub fn sh(script: &str) -> String {
    run("bash", &["-euo", "pipefail", "-c", script]).trim().to_owned()
}

pub fn signal(pid: u32, name: &str) {
    run("kill", &["-s", name, &pid.to_string()]);
}

/// A process that ends with the scenario.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
