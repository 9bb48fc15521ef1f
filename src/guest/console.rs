//! What a first boot says on its serial console. The guest decides what is in here, so all of it is bounded.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use super::redact::{printable, without_secrets};
use crate::model::{BootState, Diagnosis};

const LONGEST_LINE: usize = 2048;
const LONGEST_EXCERPT: usize = 240;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Firmware,
    Kernel,
    CloudInit,
    Kubeadm,
    Finished,
    AddressTable,
    Address,
    NoNetwork,
    NoDisk,
    NoRoot,
    Panic,
    Dns,
    ImagePull,
    Preflight,
    KubeadmError,
    Module,
    NoSeed,
    Ignition,
}

/// The first group, if any, is the excerpt.
const SIGNS: [(Sign, &str); 18] = [
    (Sign::Firmware, r"SeaBIOS \(version|BdsDxe: loading Boot"),
    (Sign::Kernel, r"Linux version \d|systemd\[1\]"),
    (Sign::CloudInit, r"Cloud-init v\. \S+ running"),
    (Sign::Kubeadm, r"\[(?:init|preflight|kubelet-start)\] "),
    (
        Sign::Finished,
        r"Cloud-init v\. \S+ finished at|node has joined the cluster|control-plane has initialized successfully",
    ),
    (Sign::AddressTable, r"ci-info: .*Net device info"),
    (Sign::Address, r"ci-info: \|.*\|\s*global\s*\|"),
    (Sign::NoNetwork, r"Failed to start .*Wait for Network"),
    (Sign::NoDisk, r"(No bootable (?:device|option)|UEFI Interactive Shell|grub rescue>)"),
    (Sign::NoRoot, r"(Gave up waiting for root|Dropping to a shell|Entering emergency mode|You are in emergency mode)"),
    (Sign::Panic, r"(Kernel panic - not syncing.*)"),
    (
        Sign::Dns,
        r"(.*(?:Temporary failure (?:in name resolution|resolving)|Could not resolve|lookup \S+(?: on \S+)?: ).*)",
    ),
    (Sign::ImagePull, r"(failed to pull (?:and unpack )?image.*)"),
    (Sign::Preflight, r"(\[ERROR [-\w.]+\]: .*)"),
    (Sign::KubeadmError, r"(error execution phase .*)"),
    (
        Sign::Module,
        r"(?:Failed to run module|Running module|failed stage|Failed running) ([-\w/.]+)(?: \(scripts in.*| \(<module.* failed)?$",
    ),
    (Sign::NoSeed, r"Used fallback datasource"),
    (Sign::Ignition, r"Ignition (?:has )?failed"),
];

struct Patterns {
    any: RegexSet,
    each: Vec<Regex>,
    /// The kernel's clock, and the program that systemd names.
    prefix: Regex,
    /// kubeadm warns of names that do not resolve in every healthy boot.
    warning: Regex,
}

static PATTERNS: LazyLock<Option<Patterns>> = LazyLock::new(|| {
    // ASCII classes, since the Unicode ones take megabytes.
    let patterns =
        SIGNS.map(|(_, pattern)| pattern.replace(r"\w", "[:word:]").replace(r"\d", "[0-9]").replace(r"\S", "[^ ]"));
    Some(Patterns {
        any: RegexSet::new(&patterns).ok()?,
        each: patterns.iter().map(|pattern| Regex::new(pattern).ok()).collect::<Option<_>>()?,
        prefix: Regex::new(r"^(\[ *[0-9.]+\] *)?([-a-z.]+\[[0-9]+\]: )?").ok()?,
        warning: Regex::new(r"\[WARNING [A-Z]|^W[0-9]{4} ").ok()?,
    })
});

/// Takes the log in pieces, and keeps only the first line of each kind that matters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsoleReader {
    signs: BTreeMap<Sign, String>,
    unfinished: Vec<u8>,
    /// kubeadm says that it failed on the line after the cause.
    last_error: Option<String>,
}

impl ConsoleReader {
    pub fn read(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend(piece.iter().take(LONGEST_LINE - self.unfinished.len()));
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished);
                self.read_line(&line);
            }
        }
    }

    fn read_line(&mut self, line: &[u8]) {
        let Some(patterns) = PATTERNS.as_ref() else { return };
        let line = printable(line);
        let line = patterns.prefix.replace(line.trim(), "");
        let last_error = std::mem::replace(&mut self.last_error, line.starts_with("error").then(|| excerpt(&line)));
        if let Some(cause) = last_error.filter(|_| line.starts_with("To see the stack trace of this error")) {
            self.signs.entry(Sign::KubeadmError).or_insert(cause);
        }
        for index in patterns.any.matches(&line) {
            let sign = SIGNS[index].0;
            // A reboot gets another chance to find its disk. What cloud-init did stays done.
            if matches!(sign, Sign::Firmware) || (sign == Sign::Kernel && line.contains("Linux version")) {
                self.signs.retain(|sign, _| !matches!(sign, Sign::NoDisk | Sign::NoRoot | Sign::Panic));
            }
            if !(matches!(sign, Sign::Dns | Sign::ImagePull) && patterns.warning.is_match(&line)) {
                let found = || patterns.each[index].captures(&line).and_then(|groups| groups.get(1));
                self.signs
                    .entry(sign)
                    .or_insert_with(|| found().map(|text| excerpt(text.as_str())).unwrap_or_default());
            }
        }
    }

    /// `has_address` is what is known from outside the console.
    pub fn diagnosis(&self, has_address: Option<bool>) -> Diagnosis {
        // A prompt, or the firmware's last words, has no line end.
        let mut all = self.clone();
        all.read(b"\n");
        all.weigh(has_address)
    }

    fn weigh(&self, has_address: Option<bool>) -> Diagnosis {
        let has = |sign| self.signs.contains_key(&sign);
        let told = |sign, state, words: &str| self.signs.get(&sign).map(|excerpt| (state, format!("{words}{excerpt}")));
        let fatal = told(Sign::Panic, BootState::KernelPanic, "")
            .or_else(|| {
                told(Sign::NoDisk, BootState::NoBootableDisk, "check the image and its firmware; the console says: ")
            })
            .or_else(|| told(Sign::NoRoot, BootState::NoBootableDisk, "the kernel found no root file system: "))
            .or_else(|| told(Sign::Ignition, BootState::IgnitionFailed, "Ignition could not apply the bootstrap data"));
        if let Some((state, detail)) = fatal {
            return Diagnosis { state, detail, is_final: true };
        }
        let failure = told(Sign::Preflight, BootState::KubeadmFailed, "")
            .filter(|_| has(Sign::KubeadmError))
            .or_else(|| told(Sign::KubeadmError, BootState::KubeadmFailed, ""))
            .or_else(|| {
                told(Sign::NoSeed, BootState::CloudInitFailed, "cloud-init found no seed; the image must allow NoCloud")
            })
            .or_else(|| told(Sign::Module, BootState::CloudInitFailed, "cloud-init failed in "));
        let console_shows_none = (has(Sign::AddressTable) || has(Sign::NoNetwork)) && !has(Sign::Address);
        let no_address = has_address.map_or(console_shows_none, |has| !has).then(|| {
            (
                BootState::NoAddress,
                "the guest has no IP address; check DHCP on its network, or give it an IP pool".to_owned(),
            )
        });
        // These are retried, so they are the cause only of a boot that has not ended well.
        let hindrance =
            told(Sign::Dns, BootState::DnsFailed, "").or_else(|| told(Sign::ImagePull, BootState::ImagePullFailed, ""));
        let is_final = has(Sign::KubeadmError) || (has(Sign::Finished) && (failure.is_some() || no_address.is_none()));
        let hindrance = hindrance.filter(|_| failure.is_some() || !has(Sign::Finished));
        let stages = [
            (Sign::Finished, BootState::Bootstrapped, ""),
            (Sign::Kubeadm, BootState::Booting, "kubeadm is running"),
            (Sign::CloudInit, BootState::Booting, "cloud-init is running"),
            (Sign::Kernel, BootState::Booting, "the kernel has started"),
        ];
        let stage = || stages.into_iter().find_map(|(sign, state, words)| told(sign, state, words));
        let silent = || (BootState::Booting, "no kernel has written to the serial console yet".to_owned());
        let (state, detail) = no_address.or(hindrance).or(failure).or_else(stage).unwrap_or_else(silent);
        Diagnosis { state, detail, is_final }
    }
}

fn excerpt(line: &str) -> String {
    // In this order, since half of a secret is no longer recognized.
    let line: Vec<_> = without_secrets(line.trim()).chars().collect();
    if line.len() <= LONGEST_EXCERPT {
        return line.into_iter().collect();
    }
    // Go's errors begin with what failed, and end with why.
    let (head, tail) = (&line[..LONGEST_EXCERPT / 2 - 1], &line[line.len() - LONGEST_EXCERPT / 2..]);
    head.iter().chain(&['…']).chain(tail).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::BootState::*;

    const START: &str = "[    0.000000] Linux version 6.1.0\r\n[   40.1] cloud-init[3]: Cloud-init v. 22.4 running 'init'\r\n\
        [   41.0] cloud-init[3]: ci-info: ++++Net device info++++\r\n";
    const ADDRESS: &str = "[   41.1] cloud-init[3]: ci-info: |  eth0  | True | 192.0.2.5 | 255.255.255.0 | global | 52:00:00:00:00:01 |\r\n";
    const END: &str = "[   90.0] cloud-init[9]: Cloud-init v. 22.4 finished at Fri. Datasource DataSourceNoCloud\r\n";
    const MODULE: &str =
        "cc_scripts_user.py[WARNING]: Failed to run module scripts-user (scripts in /var/lib/cloud/instance/scripts)\n";
    const PHASE: &str = "error: error execution phase preflight: preflight checks failed\n";

    fn diagnose(log: &str) -> Diagnosis {
        let (mut whole, mut in_pieces) = (ConsoleReader::default(), ConsoleReader::default());
        whole.read(log.as_bytes());
        log.as_bytes().chunks(7).for_each(|piece| in_pieces.read(piece));
        assert_eq!(whole, in_pieces);
        whole.diagnosis(None)
    }

    #[test]
    fn each_way_to_end_is_told_from_the_others() {
        let booted = |middle: &str| format!("{START}{ADDRESS}{middle}{END}");
        let warnings = "schema.py[WARNING]: Invalid cloud-config provided\n\t[WARNING Hostname]: lookup web on 192.0.2.1:53: no such host\n";
        let pull = "\t[ERROR ImagePull]: failed to pull image registry.example/pause:3: ";
        for (log, state, words) in [
            ("\x1b[2JSeaBIOS (version 1.16)\r\nNo bootable device.".to_owned(), NoBootableDisk, "No bootable device"),
            ("Gave up waiting for root file system device.\n".into(), NoBootableDisk, "no root file system"),
            (
                "[ 1.2] Kernel panic - not syncing: VFS: Unable to mount root fs\n".into(),
                KernelPanic,
                "Unable to mount",
            ),
            ("[ 9.0] ignition[4]: Ignition failed: no such unit\n".into(), IgnitionFailed, "Ignition"),
            (booted(MODULE), CloudInitFailed, "failed in scripts-user"),
            (
                booted("util.py[WARNING]: Running module mounts (<module 'cloudinit.config.cc_mounts'>) failed\n"),
                CloudInitFailed,
                "in mounts",
            ),
            (
                booted(&format!("\t[ERROR NumCPU]: 1 is less than 2\n{PHASE}{MODULE}")),
                KubeadmFailed,
                "[ERROR NumCPU]: 1 is",
            ),
            (
                booted("error: invalid version\nTo see the stack trace of this error execute with --v=5\n"),
                KubeadmFailed,
                "invalid version",
            ),
            (booted(&format!("{pull}403 Forbidden\n{PHASE}")), ImagePullFailed, "registry.example/pause:3: 403"),
            (
                booted(&format!("{pull}lookup registry.example on 192.0.2.1:53: no such host\n{PHASE}")),
                DnsFailed,
                "no such host",
            ),
            (booted(&format!("Temporary failure resolving 'mirror.example'\n{MODULE}")), DnsFailed, "mirror.example"),
            (format!("{START}{PHASE}{END}"), NoAddress, "DHCP"),
            (booted(warnings), Bootstrapped, ""),
            (booted("Temporary failure resolving 'mirror.example'\n"), Bootstrapped, ""),
            (format!("No bootable device.\nSeaBIOS (version 1.16)\n{}", booted("")), Bootstrapped, ""),
        ] {
            let found = diagnose(&log);
            assert!(found.state == state && found.is_final && found.detail.contains(words), "{found:?} for {log}");
        }
    }

    #[test]
    fn a_boot_that_may_yet_end_well_is_watched_on() {
        for (log, state) in
            [(String::new(), Booting), (format!("{START}{ADDRESS}"), Booting), (format!("{START}{END}"), NoAddress)]
        {
            let found = diagnose(&log);
            assert_eq!((found.state, found.is_final), (state, false));
        }
        let mut late = ConsoleReader::default();
        late.read(format!("{START}{END}").as_bytes());
        assert_eq!(late.diagnosis(Some(true)).state, Bootstrapped);
    }

    #[test]
    fn an_excerpt_is_short_and_holds_no_token() {
        let line = format!(
            "error execution phase join: {} token abcdef.0123456789abcdef {}\n",
            "x ".repeat(42),
            "y ".repeat(500) + "expired"
        );
        let found = diagnose(&line);
        assert!(
            found.detail.chars().count() <= LONGEST_EXCERPT
                && found.detail.ends_with("y expired")
                && !found.detail.contains("abcdef"),
            "{found:?}"
        );
    }

    #[test]
    fn no_bytes_make_it_panic_or_grow() {
        let (mut random, mut reader) = (fastrand::Rng::with_seed(1), ConsoleReader::default());
        let words = [START, MODULE, PHASE, "\x1b[", "é", "Kernel panic - not syncing"].map(str::as_bytes);
        for _ in 0..3000 {
            let word = random.choice(words).unwrap();
            reader.read(&word[..random.usize(..=word.len())]);
            reader.read(&[random.u8(..)]);
        }
        reader.read(&[b'x'; 100_000]);
        assert!(reader.unfinished.len() <= LONGEST_LINE && reader.diagnosis(None).detail.len() < 1024);
    }

    #[test]
    fn a_fuzzed_console_gives_a_short_diagnosis_with_no_control_character() {
        let samples = [
            "[  1.0] Kernel panic - not syncing: VFS: Unable to mount root fs\r\n",
            "\x1b[0;1mcloud-init[7]: error execution phase preflight: token abcdef.0123456789abcdef expired\nCloud-init v. 1 finished at noon\n",
            "cloud-init[7]: util.py[WARNING]: Running module scripts-user (<module 'cc_scripts_user'>) failed\n",
            "[ERROR ImagePull]: failed to pull image https://me:pw@a/b?c=d: lookup a: no such host\nNo bootable device.\n",
        ];
        crate::fuzz::mutations(&samples.map(str::as_bytes), |console| {
            let mut reader = ConsoleReader::default();
            console.chunks(37).for_each(|piece| reader.read(piece));
            let detail = reader.diagnosis(None).detail;
            assert!(detail.len() < 2048 && !detail.contains(char::is_control), "{detail:?}");
        });
    }
}
