//! What a scenario works with: a namespace of its own, hosts, and the manager under its ServiceAccount.

mod advice;
mod booted;
pub mod churn;
mod cli;
mod cluster;
pub mod csi;
mod host;
mod manager;
mod migration;
mod neighbours;
mod objects;
mod process;
pub mod proxy;
mod second_cluster;
mod stand_in;
mod team;
mod volumes;
pub mod web;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use advice::*;
pub use cluster::*;
pub use host::*;
pub use manager::{Manager, free_address};
pub use migration::*;
pub use neighbours::*;
pub use objects::*;
pub use process::*;
pub use serde_json::{Value, json};
pub use stand_in::*;
pub use volumes::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_capi-libvirt");
pub const SYSTEM: &str = "capi-libvirt-system";
const PATIENCE: Duration = Duration::from_secs(120);

pub fn env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: scenarios run in the lab, with `make e2e`"))
}

pub fn lab_path(path: &str) -> PathBuf {
    PathBuf::from(env("LAB_DIR")).join(path)
}

/// Polls until `look` gives `Ok`. Its last `Err` says what was seen instead.
#[track_caller]
pub fn wait_up_to<T>(patience: Duration, what: &str, mut look: impl FnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        match look() {
            Ok(found) => return found,
            Err(seen) => assert!(began.elapsed() < patience, "timed out waiting for {what}; last seen: {seen}"),
        }
        std::thread::sleep((began.elapsed() / 20).clamp(Duration::from_millis(50), Duration::from_secs(3)));
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Result<T, String>) -> T {
    wait_up_to(PATIENCE, what, look)
}

#[track_caller]
pub fn wait_until_eq<T: PartialEq<U> + std::fmt::Debug, U: std::fmt::Debug>(mut look: impl FnMut() -> T, wanted: U) {
    wait_for(&format!("{wanted:?}"), || {
        let seen = look();
        if seen == wanted { Ok(()) } else { Err(format!("{seen:?}")) }
    });
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// `base` with the fields of `extra` laid over it.
pub fn merged(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

fn kubeconfig(user: &str, suffix: &str) -> String {
    lab_path(&format!("{user}{suffix}.kubeconfig")).display().to_string()
}

pub struct Lab {
    pub namespace: String,
    /// Ends the names of this management cluster's files.
    suffix: &'static str,
    /// Those of a management cluster that the scenario started.
    servers: Option<Daemon>,
    api: objects::Api,
    manager: RefCell<Option<Manager>>,
    hosts: RefCell<Vec<String>>,
}

impl Lab {
    fn connect(namespace: String, suffix: &'static str) -> Self {
        let (api, (manager, hosts)) = (objects::Api::connect(&kubeconfig("admin", suffix)), Default::default());
        Self { namespace, suffix, servers: None, api, manager, hosts }
    }

    /// For another thread: the same namespace, which is left as it is afterwards.
    #[allow(dead_code, reason = "the benchmark uses it")]
    pub fn visit(namespace: &str, work: impl FnOnce(&Self)) {
        work(&std::mem::ManuallyDrop::new(Self::connect(namespace.to_owned(), "")));
    }

    /// `user` is `admin` or `manager`.
    pub fn kubeconfig(&self, user: &str) -> String {
        kubeconfig(user, self.suffix)
    }

    pub fn without_manager() -> Self {
        let lab = Self::connect(format!("s{}", &uuid::Uuid::new_v4().simple().to_string()[..8]), "");
        lab.create(NAMESPACE, &lab.namespace, json!({}));
        lab
    }

    pub fn start() -> Self {
        let lab = Self::without_manager();
        lab.start_manager(&[]);
        lab
    }

    /// With the instance types, the image `empty` and the Cluster `c`, ready for machines.
    pub fn with_cluster() -> Self {
        let lab = Self::start();
        lab.add_catalog();
        lab.add_cluster(json!({}));
        lab
    }

    /// Kills the manager that runs, if any.
    pub fn start_manager(&self, flags: &[&str]) {
        self.run_manager(flags, &[]);
    }

    pub fn run_manager(&self, flags: &[&str], environment: &[(&str, &str)]) {
        self.kill_manager();
        let (name, kubeconfig) = (format!("{}{}", self.namespace, self.suffix), self.kubeconfig("manager"));
        let environment = [&[("KUBECONFIG", &*kubeconfig)], environment].concat();
        self.replace_manager(Manager::start(&name, flags, &environment));
    }

    pub fn replace_manager(&self, manager: Manager) {
        self.manager.replace(Some(manager));
    }

    pub fn kill_manager(&self) {
        self.manager.take();
    }

    pub fn manager<T>(&self, ask: impl FnOnce(&mut Manager) -> T) -> T {
        ask(self.manager.borrow_mut().as_mut().unwrap())
    }

    /// The write requests of the manager's ServiceAccount so far, the Lease's aside.
    pub fn api_writes(&self) -> Vec<String> {
        let log = std::fs::read_to_string(lab_path("logs/audit.log")).unwrap_or_default();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let writes =
            entries.filter(|entry| entry["stage"] == "ResponseComplete" && entry["objectRef"]["resource"] != "leases");
        writes.map(|entry| format!("{} {}", entry["verb"], entry["requestURI"])).collect()
    }
}

fn last_lines(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(25)..].join("\n")
}

impl Drop for Lab {
    fn drop(&mut self) {
        let log =
            self.manager.take().map(|mut manager| format!("{}exit status: {:?}", manager.log(), manager.exit_status()));
        if let Some(log) = log.filter(|_| std::thread::panicking()) {
            eprintln!("--- the manager's last words\n{}", last_lines(&log));
        }
        let mut harm = Vec::new();
        for name in self.hosts.take() {
            let host = Host { name };
            if std::thread::panicking() {
                host.print_consoles();
            }
            harm.extend(host.harm_to_neighbours());
            let _ = try_run(&env("LAB"), &["host", "remove", &host.name], "");
        }
        if self.servers.is_none() {
            self.remove_all_objects();
        }
        // A second panic would abort, and hide the first.
        assert!(harm.is_empty() || std::thread::panicking(), "the neighbours were harmed: {harm:#?}");
    }
}
