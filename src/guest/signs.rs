//! The lines of a serial console that say something about a first boot.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

/// A sign is a kind of console line that tells how far a boot has come, or why it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sign {
    NewBoot,
    Kernel,
    Login,
    NoDisk,
    NoRoot,
    Panic,

    AddressTable,
    Address,
    NoNetwork,
    Dns,
    ImagePull,

    CloudInitStarted,
    CloudInitFinished,
    NoSeed,
    OtherSource,
    UnknownFormat,
    BadTemplate,
    Unparsed,
    Module,

    IgnitionFailed,
    IgnitionVersion,

    KubeadmStarted,
    KubeadmSucceeded,
    NoKubeadm,
    Preflight,
    PhaseError,
    /// This line follows any of kubeadm's errors.
    KubeadmGaveUp,
    /// The commands have ended without Cluster API's `bootstrap-success.complete`.
    NoSuccessFile,
}

/// Each sign has one or more patterns. Only a pattern's first group, if it has one, may be quoted: what cloud-init says
/// of data that it cannot read holds some of that data.
const SIGNS: &[(Sign, &str)] = &[
    (Sign::NewBoot, r"SeaBIOS \(version|BdsDxe: loading Boot|Linux version \d"),
    (Sign::Kernel, r"Linux version \d|systemd\[1\]"),
    (Sign::Login, r"^\S+ login:$"),
    (Sign::NoDisk, r"(No bootable (?:device|option)|UEFI Interactive Shell|grub rescue>)"),
    (Sign::NoRoot, r"(Gave up waiting for root|Dropping to a shell|Entering emergency mode|You are in emergency mode)"),
    (Sign::Panic, r"(Kernel panic - not syncing.*)"),
    (Sign::AddressTable, r"ci-info: .*Net device info"),
    (Sign::Address, r"ci-info: \|.*\| *global *\|"),
    (Sign::NoNetwork, r"Failed to start .*Wait for Network"),
    (
        Sign::Dns,
        r"(.*(?:Temporary failure (?:in name resolution|resolving)|Could not resolve|lookup \S+(?: on \S+)?: ).*)",
    ),
    (Sign::ImagePull, r"(failed to pull (?:and unpack )?image.*)"),
    (Sign::CloudInitStarted, r"Cloud-init v\. \S+ running"),
    (Sign::CloudInitFinished, r"Cloud-init v\. \S+ finished at"),
    (Sign::NoSeed, r"Used fallback datasource|No instance datasource found"),
    // Any name that does not begin as NoCloud does.
    (Sign::OtherSource, r"finished at .* Datasource (DataSource(?:[A-MO-Z]|N[a-np-zA-Z]|No[a-z])[A-Za-z0-9]*)"),
    (Sign::UnknownFormat, r"Unhandled (?:non-multipart|unknown content-type) .*userdata"),
    (Sign::BadTemplate, r"Ignoring jinja template for "),
    (Sign::Unparsed, r"Failed (?:loading yaml blob|at merging in cloud config|decompressing payload|calling handler)"),
    (Sign::Unparsed, r"Consuming user data failed"),
    (
        Sign::Module,
        r"(?:Failed to run module|Running module|failed stage|Failed running) ([-\w/.]+)(?: \(scripts in.*| \(<module.* failed)?$",
    ),
    (Sign::Module, r"(Boothooks) (?:script \S+ execution|unknown) error"),
    (Sign::IgnitionFailed, r"Ignition (?:has )?failed"),
    (Sign::IgnitionVersion, r"[Ii]gnition.*unsupported config version"),
    (Sign::KubeadmStarted, r"\[(?:init|preflight|kubelet-start)\] "),
    (Sign::KubeadmSucceeded, r"node has joined the cluster|control-plane has initialized successfully"),
    (
        Sign::NoKubeadm,
        r"(?:^| |bin/)(kubeadm: (?:(?:command )?not found|No such file or directory|Permission denied|cannot execute.*|Exec format error))",
    ),
    (Sign::Preflight, r"(\[ERROR [-\w.]+\]: .*)"),
    (Sign::PhaseError, r"(error execution phase .*)"),
    (Sign::KubeadmGaveUp, r"To see the stack trace of this error"),
    (Sign::NoSuccessFile, r"Failed to start kubeadm[. ]"),
    // The last command of our templates prints one of these.
    (Sign::KubeadmSucceeded, r"^kubeadm has succeeded$"),
    (Sign::NoSuccessFile, r"^kubeadm has not succeeded$"),
];

/// These may come before a program's own words, in any order.
const PREFIXES: [&str; 4] = [
    // A login prompt has no line end.
    r"\S+ login: ",
    // The kernel's clock.
    r"\[ *\d+\.\d+\]",
    // The program, as journald names it.
    r"[-\w.]+\[\d+\]:",
    // The clock that image-builder's images put on cloud-init's output.
    r"\[\d{4}-\d\d-\d\d [0-9:]+\]",
];

/// kubeadm warns of names that do not resolve in every healthy boot, and data with nothing in it is no fault.
const HARMLESS: &str = r"\[WARNING [A-Z]|^W\d{4} |: empty cloud config$";

/// The compiled patterns. `any` finds which of [`SIGNS`] match in one pass, and `each` then finds their quotes.
struct Patterns {
    any: RegexSet,
    each: Vec<Regex>,
    prefixes: Regex,
    harmless: Regex,
}

static PATTERNS: LazyLock<Option<Patterns>> = LazyLock::new(|| {
    // ASCII classes, since the Unicode ones take megabytes.
    let ascii = |pattern: &str| pattern.replace(r"\w", "[:word:]").replace(r"\d", "[0-9]").replace(r"\S", "[^ ]");
    let signs: Vec<_> = SIGNS.iter().map(|(_, pattern)| ascii(pattern)).collect();
    Some(Patterns {
        any: RegexSet::new(&signs).ok()?,
        each: signs.iter().map(|pattern| Regex::new(pattern).ok()).collect::<Option<_>>()?,
        prefixes: Regex::new(&ascii(&format!("^(?:(?:{}) *)+", PREFIXES.join("|")))).ok()?,
        harmless: Regex::new(&ascii(HARMLESS)).ok()?,
    })
});

/// Returns a program's own words, without the prompt, clocks and names before them.
pub(super) fn without_prefixes(line: &str) -> &str {
    let Some(patterns) = PATTERNS.as_ref() else { return line };
    match patterns.prefixes.find(line) {
        Some(prefixes) => &line[prefixes.end()..],
        None => line,
    }
}

/// Returns each sign in the line, with the part of the line that may be quoted for it.
pub(super) fn find(line: &str) -> Vec<(Sign, &str)> {
    let Some(patterns) = PATTERNS.as_ref() else { return Vec::new() };
    let mut found = Vec::new();
    for index in patterns.any.matches(line) {
        let (sign, _) = SIGNS[index];
        if matches!(sign, Sign::Dns | Sign::ImagePull | Sign::Unparsed) && patterns.harmless.is_match(line) {
            continue;
        }
        let quote = patterns.each[index].captures(line).and_then(|groups| groups.get(1));
        found.push((sign, quote.map_or("", |quote| quote.as_str())));
    }
    found
}
