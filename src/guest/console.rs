//! What a first boot says on its serial console. The guest decides what is in here, so all of it is bounded.

use std::collections::{BTreeMap, VecDeque};

use super::redact::{printable, without_secrets};
use super::signs::{self, Sign};
use crate::model::{BootState, Diagnosis};

const MAX_LINE_BYTES: usize = 2048;
const MAX_EXCERPT_CHARS: usize = 240;
/// The kernel may write between kubeadm's error and its last line, and the error may have several lines itself.
const LINES_KEPT: usize = 6;

/// One reading of the console: a state, and the words that go with it.
struct Verdict {
    state: BootState,
    detail: String,
}

/// A reader takes the log in pieces, and keeps only the first line of each kind that matters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsoleReader {
    /// Each sign that was seen has an excerpt of its line, which may be empty.
    signs: BTreeMap<Sign, String>,
    /// This is the beginning of a line whose end has not come yet.
    unfinished: Vec<u8>,
    /// The last few lines are kept, and the newest comes first.
    recent: VecDeque<String>,
}

impl ConsoleReader {
    /// Reads the next piece of the log, which may end in the middle of a line.
    pub fn read(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = MAX_LINE_BYTES - self.unfinished.len();
            self.unfinished.extend(piece.iter().take(room));
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished);
                self.read_line(&line);
            }
        }
    }

    fn read_line(&mut self, line: &[u8]) {
        let line = printable(line);
        let line = signs::without_prefixes(line.trim());
        for (sign, quote) in signs::find(line) {
            match sign {
                // A reboot gets another chance to find its disk. What cloud-init did stays done.
                Sign::NewBoot => {
                    self.signs.retain(|sign, _| !matches!(sign, Sign::NoDisk | Sign::NoRoot | Sign::Panic))
                }
                // A script may look for kubeadm in vain, and then install it.
                Sign::KubeadmStarted | Sign::KubeadmSucceeded => self.signs.retain(|sign, _| *sign != Sign::NoKubeadm),
                _ => {}
            }
            if !self.has(sign) {
                let quote = if sign == Sign::KubeadmGaveUp { self.last_error() } else { quote };
                self.signs.insert(sign, excerpt(quote));
            }
        }
        if !line.is_empty() {
            self.recent.truncate(LINES_KEPT - 1);
            self.recent.push_front(line.to_owned());
        }
    }

    /// Finds kubeadm's error among the recent lines. Not every version begins its errors with that word.
    fn last_error(&self) -> &str {
        let marked = self.recent.iter().find(|line| line.starts_with("error"));
        marked.or(self.recent.front()).map_or("kubeadm ended with an error", String::as_str)
    }

    /// Says how the boot stands. `has_address` is what is known from outside the console.
    pub fn diagnosis(&self, has_address: Option<bool>) -> Diagnosis {
        // A prompt, or the firmware's last words, has no line end.
        let mut all = self.clone();
        all.read(b"\n");
        all.diagnose_finished_lines(has_address)
    }

    fn diagnose_finished_lines(&self, has_address: Option<bool>) -> Diagnosis {
        let has_run_kubeadm = self.has(Sign::KubeadmSucceeded);
        if let Some(Verdict { state, detail }) = self.fatal() {
            return Diagnosis { state, detail, is_final: true, has_run_kubeadm };
        }
        let failure = self.kubeadm_failure().or_else(|| self.cloud_init_failure());
        let no_address = self.no_address(has_address);
        let has_ended = self.has(Sign::CloudInitFinished) || has_run_kubeadm;
        let is_final = match failure {
            Some(_) => has_ended || self.kubeadm_error().is_some() || self.has(Sign::NoSuccessFile),
            None => has_ended && no_address.is_none(),
        };
        // Lookups and pulls are retried, so they are the cause only of a boot that has not ended well.
        let retried_failure = if failure.is_some() || !has_ended { self.retried_failure() } else { None };
        let cause = no_address.or(retried_failure).or(failure);
        let Verdict { state, detail } = cause.unwrap_or_else(|| self.stage());
        Diagnosis { state, detail, is_final, has_run_kubeadm }
    }

    fn has(&self, sign: Sign) -> bool {
        self.signs.contains_key(&sign)
    }

    /// Returns the verdict of the first of these signs that was seen, with its words before its excerpt.
    fn first_of(&self, signs: &[(Sign, BootState, &str)]) -> Option<Verdict> {
        for &(sign, state, words) in signs {
            if let Some(excerpt) = self.signs.get(&sign) {
                return Some(Verdict { state, detail: format!("{words}{excerpt}") });
            }
        }
        None
    }

    /// Finds a failure after which the boot cannot go on.
    fn fatal(&self) -> Option<Verdict> {
        // Ignition fails into emergency mode, as a missing root does.
        self.first_of(&[
            (
                Sign::IgnitionVersion,
                BootState::IgnitionFailed,
                "this image's Ignition cannot read the bootstrap data's version",
            ),
            (Sign::IgnitionFailed, BootState::IgnitionFailed, "Ignition could not apply the bootstrap data"),
            (Sign::Panic, BootState::KernelPanic, ""),
            (Sign::NoDisk, BootState::NoBootableDisk, "check the image and its firmware; the console says: "),
            (Sign::NoRoot, BootState::NoBootableDisk, "the kernel found no root file system: "),
        ])
    }

    fn kubeadm_error(&self) -> Option<&String> {
        let error = self.signs.get(&Sign::PhaseError).or(self.signs.get(&Sign::KubeadmGaveUp))?;
        Some(self.signs.get(&Sign::Preflight).unwrap_or(error))
    }

    fn kubeadm_failure(&self) -> Option<Verdict> {
        let is_cut_short =
            self.has(Sign::KubeadmStarted) && self.has(Sign::CloudInitFinished) && !self.has(Sign::KubeadmSucceeded);
        let detail = if let Some(error) = self.kubeadm_error() {
            error.clone()
        } else if let Some(complaint) = self.signs.get(&Sign::NoKubeadm) {
            format!("the image has no kubeadm that can be run: {complaint}")
        } else if is_cut_short {
            "kubeadm stopped before its end without an error; it may have run out of memory".to_owned()
        } else if self.has(Sign::NoSuccessFile) {
            "the bootstrap commands ended, and kubeadm had not succeeded".to_owned()
        } else {
            return None;
        };
        Some(Verdict { state: BootState::KubeadmFailed, detail })
    }

    fn cloud_init_failure(&self) -> Option<Verdict> {
        let state = BootState::CloudInitFailed;
        self.first_of(&[
            (Sign::NoSeed, state, "cloud-init found no seed; the image must allow NoCloud"),
            (Sign::OtherSource, state, "the image must allow NoCloud; in place of the seed, cloud-init read "),
            (
                Sign::UnknownFormat,
                state,
                "cloud-init ignored the bootstrap data, which has no header such as #cloud-config",
            ),
            (
                Sign::BadTemplate,
                state,
                "cloud-init ignored the bootstrap data, since its Jinja template cannot be rendered",
            ),
            (Sign::Unparsed, state, "cloud-init could not parse the bootstrap data"),
            (Sign::Module, state, "cloud-init failed in "),
        ])
    }

    fn no_address(&self, has_address: Option<bool>) -> Option<Verdict> {
        let console_shows_none =
            (self.has(Sign::AddressTable) || self.has(Sign::NoNetwork)) && !self.has(Sign::Address);
        if has_address.unwrap_or(!console_shows_none) {
            return None;
        }
        let advice = "the guest has no IP address; check DHCP on its network, or give it an IP pool";
        Some(Verdict { state: BootState::NoAddress, detail: advice.to_owned() })
    }

    fn retried_failure(&self) -> Option<Verdict> {
        self.first_of(&[(Sign::Dns, BootState::DnsFailed, ""), (Sign::ImagePull, BootState::ImagePullFailed, "")])
    }

    /// Says how far a boot without a failure has come.
    fn stage(&self) -> Verdict {
        let reached = self.first_of(&[
            (Sign::KubeadmSucceeded, BootState::Bootstrapped, ""),
            (Sign::CloudInitFinished, BootState::Bootstrapped, ""),
            (Sign::KubeadmStarted, BootState::Booting, "kubeadm is running"),
            (Sign::CloudInitStarted, BootState::Booting, "cloud-init is running"),
            (
                Sign::Login,
                BootState::Booting,
                "the guest shows a login prompt, and no sign that the bootstrap data has run",
            ),
            (Sign::Kernel, BootState::Booting, "the kernel has started"),
        ]);
        reached.unwrap_or_else(|| Verdict {
            state: BootState::Booting,
            detail: "no kernel has written to the serial console yet".to_owned(),
        })
    }
}

/// Returns a line without its secrets, and without its middle if it is long.
fn excerpt(line: &str) -> String {
    // Secrets go before the line is cut, since half of a secret is no longer recognized.
    let line: Vec<_> = without_secrets(line.trim()).chars().collect();
    if line.len() <= MAX_EXCERPT_CHARS {
        return line.into_iter().collect();
    }
    // Go's errors begin with what failed, and end with why.
    let head = &line[..MAX_EXCERPT_CHARS / 2 - 1];
    let tail = &line[line.len() - MAX_EXCERPT_CHARS / 2..];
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
    const STARTED: &str = "[preflight] Running pre-flight checks\n";
    const JOINED: &str = "This node has joined the cluster:\n";
    const GAVE_UP: &str = "To see the stack trace of this error execute with --v=5 or higher\n";
    const UNMARKED: &str = "kubeadm has not succeeded\n";

    fn diagnose(log: &str) -> Diagnosis {
        let mut whole = ConsoleReader::default();
        let mut in_pieces = ConsoleReader::default();
        whole.read(log.as_bytes());
        for piece in log.as_bytes().chunks(7) {
            in_pieces.read(piece);
        }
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

    #[track_caller]
    fn assert_ends(middle: &str, state: BootState, words: &str) {
        let found = diagnose(&format!("{START}{ADDRESS}{middle}{END}"));
        assert!(found.state == state && found.is_final && found.detail.contains(words), "{found:?} for {middle}");
        assert!(!found.detail.contains("hunter2"), "{found:?}");
    }

    #[test]
    fn a_kubeadm_that_did_not_succeed_is_a_failure_though_the_last_command_was_not() {
        for complaint in [
            "/var/lib/cloud/instance/scripts/runcmd: 3: kubeadm: not found\n",
            "/var/lib/cloud/instance/scripts/runcmd: line 3: kubeadm: command not found\n",
            "runcmd: line 3: /usr/bin/kubeadm: cannot execute binary file: Exec format error\n",
            "runcmd: 3: kubeadm: Permission denied\n",
        ] {
            assert_ends(complaint, KubeadmFailed, "the image has no kubeadm");
            assert_ends(&format!("{complaint}{UNMARKED}{MODULE}"), KubeadmFailed, "the image has no kubeadm");
            assert_ends(&format!("{complaint}{STARTED}{JOINED}"), Bootstrapped, "");
        }
        assert_ends(&format!("{STARTED}Killed\n"), KubeadmFailed, "stopped before its end");
        assert_ends(&format!("Segmentation fault\n{UNMARKED}{MODULE}"), KubeadmFailed, "had not succeeded");
        assert_ends(&format!("unknown flag: --x\n{GAVE_UP}"), KubeadmFailed, "unknown flag");
        assert_ends(&format!("error: no CA\n[ 51.0] audit: type=1400\n\n{GAVE_UP}"), KubeadmFailed, "no CA");
        assert_ends(&format!("{STARTED}kubeadm has succeeded\n"), Bootstrapped, "");
    }

    #[test]
    fn bootstrap_data_that_cloud_init_did_not_run_is_a_failure_and_is_not_quoted() {
        let empty = "Failed at merging in cloud config part from part-001: empty cloud config\n";
        for (warning, words) in [
            ("Unhandled non-multipart (text/x-not-multipart) userdata: 'b'hunter2'...'\n", "no header"),
            ("Unhandled unknown content-type (text/x-other) userdata: 'b'hunter2'...'\n", "no header"),
            (&format!("Failed loading yaml blob. Invalid format at line 2 column 1: hunter2\n{empty}"), "not parse"),
            ("Failed at merging in cloud config part from part-001\n", "not parse"),
            ("Failed decompressing payload from application/gzip of length 9\n", "not parse"),
            ("Ignoring jinja template for part-001: unexpected 'hunter2'\n", "Jinja"),
            ("Boothooks script /var/lib/cloud/instances/i/boothooks/part-001 execution error\n", "failed in Boothooks"),
        ] {
            assert_ends(&format!("2026-01-02 10:00:00,123 - util.py[WARNING]: {warning}"), CloudInitFailed, words);
        }
        assert_ends(empty, Bootstrapped, "");
        // The warning about a fallback comes only after this line.
        for source in ["DataSourceNone", "DataSourceConfigDrive"] {
            let found = diagnose(&format!("{START}{ADDRESS}{}", END.replace("DataSourceNoCloud", source)));
            assert!(found.state == CloudInitFailed && found.detail.ends_with(source), "{found:?}");
        }
    }

    #[test]
    fn where_kubeadm_is_expected_the_end_of_cloud_init_proves_nothing() {
        let state = |middle: &str| diagnose(&format!("{START}{ADDRESS}{middle}")).expecting_kubeadm().state;
        assert_eq!(state(""), Booting);
        assert_eq!(state(END), KubeadmFailed);
        assert_eq!(state(&format!("{MODULE}{END}")), CloudInitFailed);
        assert_eq!(state(&format!("{STARTED}{JOINED}{END}")), Bootstrapped);
    }

    #[test]
    fn lines_are_read_behind_any_of_the_usual_prefixes() {
        for prefix in [
            "cloud-init[900]: [2026-01-02 10:00:00] ",
            "[   50.123456] cloud-init[900]: [2026-01-02 10:00:00] ",
            "web-1 login: [   50.123456] cloud-init[900]: [2026-01-02 10:00:00] ",
            "[   50.123456] python3[900]: ",
        ] {
            let prefixed = |lines: &str| lines.lines().map(|line| format!("{prefix}{line}\r\n")).collect::<String>();
            let failed = diagnose(&prefixed(&format!("error: invalid version\n{GAVE_UP}")));
            assert_eq!((failed.state, &*failed.detail), (KubeadmFailed, "error: invalid version"), "{prefix}");
            let warned = diagnose(&prefixed("W0102 10:00:00.1 9 version.go:9] lookup dl.example: no such host"));
            assert_eq!(warned.state, Booting, "{prefix}");
        }
    }

    #[test]
    fn a_guest_without_cloud_init_gets_a_verdict_too() {
        let emergency = "Entering emergency mode. Exit the shell to continue.\n";
        for (log, state, words) in [
            (
                format!("bash[7]: /etc/kubeadm.sh: line 9: kubeadm: command not found\nsh[8]: {UNMARKED}"),
                KubeadmFailed,
                "no kubeadm",
            ),
            (
                format!("mount: /run/seed: can't find LABEL=cidata.\nsh[8]: {UNMARKED}"),
                KubeadmFailed,
                "had not succeeded",
            ),
            ("[FAILED] Failed to start kubeadm.service - kubeadm.\n".into(), KubeadmFailed, "had not succeeded"),
            (format!("bash[7]: {STARTED}bash[7]: {JOINED}"), Bootstrapped, ""),
            (format!("ignition[4]: Ignition failed: no such unit\n{emergency}"), IgnitionFailed, "could not apply"),
            (
                format!("ignition[4]: Ignition failed: unsupported config version\n{emergency}"),
                IgnitionFailed,
                "version",
            ),
        ] {
            let found = diagnose(&log);
            assert!(found.state == state && found.is_final && found.detail.contains(words), "{found:?} for {log}");
        }
        let idle = diagnose("Linux version 6.1.0\nlocalhost login: ");
        assert!(idle.state == Booting && idle.detail.contains("no sign that the bootstrap data has run"), "{idle:?}");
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
            found.detail.chars().count() <= MAX_EXCERPT_CHARS
                && found.detail.ends_with("y expired")
                && !found.detail.contains("abcdef"),
            "{found:?}"
        );
    }

    #[test]
    fn no_bytes_make_it_panic_or_grow() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut reader = ConsoleReader::default();
        let words = [START, MODULE, PHASE, "\x1b[", "é", "Kernel panic - not syncing"].map(str::as_bytes);
        for _ in 0..3000 {
            let word = random.choice(words).unwrap();
            reader.read(&word[..random.usize(..=word.len())]);
            reader.read(&[random.u8(..)]);
        }
        reader.read(&[b'x'; 100_000]);
        assert!(reader.unfinished.len() <= MAX_LINE_BYTES && reader.diagnosis(None).detail.len() < 1024);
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
            for piece in console.chunks(37) {
                reader.read(piece);
            }
            let detail = reader.diagnosis(None).detail;
            assert!(detail.len() < 2048 && !detail.contains(char::is_control), "{detail:?}");
        });
    }
}
