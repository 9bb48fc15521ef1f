//! The provider's binary, run as the installed ServiceAccount.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicU16, Ordering};

use super::*;

pub struct Manager {
    process: Daemon,
    log: PathBuf,
    health: String,
    metrics: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Resident, in KiB.
    pub memory: u64,
    pub threads: u64,
    pub descriptors: u64,
}

/// Never the same twice, and below the ports that the kernel gives to connections in the meantime.
pub fn free_address() -> String {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
    let addresses = std::iter::repeat_with(|| format!("127.0.0.1:{}", NEXT_PORT.fetch_add(1, Ordering::Relaxed)));
    addresses.take(1000).find(|address| TcpListener::bind(address).is_ok()).unwrap()
}

impl Manager {
    pub fn start(log_name: &str, flags: &[&str], environment: &[(&str, &str)]) -> Self {
        Self::run(&[BINARY], log_name, &[&["--log-level=trace"], flags].concat(), environment)
    }

    /// `command` stands for `capi-libvirt`.
    pub fn run(command: &[&str], log_name: &str, flags: &[&str], environment: &[(&str, &str)]) -> Self {
        let (log, health, metrics) =
            (lab_path(&format!("logs/manager-{log_name}.log")), free_address(), free_address());
        let child = Command::new(command[0])
            .args(&command[1..])
            .args(["manager", "--health-addr", &health, "--metrics-addr", &metrics])
            .args(flags)
            .env("KUBECONFIG", env("LAB_MANAGER_KUBECONFIG"))
            .envs(environment.iter().copied())
            .stderr(File::options().create(true).append(true).open(&log).unwrap())
            .spawn();
        Self { process: Daemon(child.unwrap()), log, health, metrics }
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.0.try_wait().unwrap()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.exit_status()?.code()
    }

    pub fn is_ready(&self) -> bool {
        ["healthz", "readyz"]
            .iter()
            .all(|probe| try_run("curl", &["-fsS", &format!("http://{}/{probe}", self.health)], "").is_ok())
    }

    pub fn health_address(&self) -> &str {
        &self.health
    }

    pub fn metrics_address(&self) -> &str {
        &self.metrics
    }

    pub fn metrics(&self) -> String {
        try_run("curl", &["-fsS", &format!("http://{}/metrics", self.metrics)], "").unwrap_or_default()
    }

    pub fn leads(&self) -> bool {
        self.metrics().lines().any(|line| line == "capi_libvirt_leader 1")
    }

    pub fn threads_in_libvirt(&self) -> usize {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        tasks.filter(|task| fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "libvirt\n")).count()
    }

    fn status(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
    }

    /// The most memory that it has had resident, in KiB.
    pub fn peak_memory(&self) -> u64 {
        self.status("VmHWM")
    }

    pub fn footprint(&self) -> Footprint {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count() as u64;
        Footprint { memory: self.status("VmRSS"), threads: self.status("Threads"), descriptors }
    }
}
