//! Tables, JSON, questions and progress. Colour and motion are only for a terminal.

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Write};
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use anyhow::{Result, bail};
use k8s_openapi::jiff::SignedDuration;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tabwriter::TabWriter;

use crate::model::Bytes;

pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(super) const STRONG: Style = Style::new().bold();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Json,
    /// Only for `usage`
    Csv,
}

/// A command's answer, in both forms.
pub(super) struct Report {
    pub text: String,
    pub json: Value,
    /// The answer is yes, so the exit code is 0.
    pub is_good: bool,
}

impl Report {
    pub(super) fn new(text: impl Into<String>, json: impl Serialize) -> Self {
        Self { text: text.into(), json: json!(json), is_good: true }
    }

    /// Makes a report that `kubectl apply -f -` can read.
    pub(super) fn of_objects(objects: Vec<Value>) -> Result<Self> {
        let yaml = serde_saphyr::to_string_multiple(&objects)?;
        Ok(Self::new(yaml, json!({"apiVersion": "v1", "kind": "List", "items": objects})))
    }

    /// Prints the report, and returns whether it is good.
    pub(super) fn print(self, format: Format) -> Result<bool> {
        let text = if format == Format::Json { format!("{:#}", self.json) } else { self.text };
        if !text.is_empty() {
            print(&format!("{}\n", text.trim_end_matches('\n')))?;
        }
        Ok(self.is_good)
    }
}

/// Prints text, and returns whether anyone still reads. It is no error for `head` to close the pipe.
pub(super) fn print(text: &str) -> Result<bool> {
    let mut stdout = anstream::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Prints a line to standard error, so that standard output stays the answer alone.
pub(super) fn print_stderr(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

pub(super) fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Aligns a header and rows whose cells are separated by tabs.
pub(super) fn table(header: &str, rows: impl IntoIterator<Item = String>) -> String {
    let mut writer = TabWriter::new(Vec::new()).padding(3).ansi(true);
    let lines: Vec<_> = std::iter::once(header.to_owned()).chain(rows).collect();
    // Writing to memory does not fail.
    let _ = writeln!(writer, "{}", lines.join("\n"));
    let aligned = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&aligned).lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Returns whether a person would see a question, and could answer it.
pub(super) fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks a question, and fails unless the answer is yes. `instead` tells a script how to say yes.
pub(super) fn confirm(question: &str, instead: &str) -> Result<()> {
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().lock().read_line(&mut answer)?;
    if !io::stdin().is_terminal() {
        print_stderr("");
    }
    match &*answer.trim().to_lowercase() {
        "y" | "yes" => Ok(()),
        "" if answer.is_empty() => bail!("nothing was changed, since no one answered; {instead}"),
        _ => bail!("nothing was changed"),
    }
}

/// Shows what a command waits for: on a terminal as one line with a bar, and elsewhere as a line for each change.
pub(super) struct Progress {
    began: Instant,
    timeout: Duration,
    is_terminal: bool,
    last_state: String,
}

impl Progress {
    pub(super) fn start(timeout: Duration) -> Self {
        Self { began: Instant::now(), timeout, is_terminal: io::stderr().is_terminal(), last_state: String::new() }
    }

    pub(super) fn is_out_of_time(&self) -> bool {
        self.began.elapsed() >= self.timeout
    }

    /// Erases the terminal's line. It must come before the next [`Self::show`], and before any other output.
    pub(super) fn clear(&self) {
        if self.is_terminal {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }

    pub(super) fn show(&mut self, state: &str) {
        if self.is_terminal {
            let elapsed = self.began.elapsed();
            let share = elapsed.as_secs_f64() / self.timeout.as_secs_f64();
            let _ = write!(anstream::stderr(), "{} {:>4}s {state:.60}", bar(share), elapsed.as_secs());
        } else if state != self.last_state {
            print_stderr(format!("waiting: {state}"));
        }
        self.last_state = state.to_owned();
    }
}

/// Draws a bar that is filled to `share`, which is from 0 to 1.
fn bar(share: f64) -> String {
    const WIDTH: usize = 10;
    let filled = ((share * WIDTH as f64).ceil() as usize).min(WIDTH);
    let style = if share >= 0.9 {
        BAD
    } else if share >= 0.75 {
        DOUBTFUL
    } else {
        GOOD
    };
    format!("[{}{}]", styled(style, "#".repeat(filled)), ".".repeat(WIDTH - filled))
}

/// Draws a bar with its two amounts, each as `show` writes it.
pub(super) fn gauge(used: u64, all: u64, show: fn(u64) -> String) -> String {
    if all == 0 {
        return "-".to_owned();
    }
    format!("{} {}/{}", bar(used as f64 / all as f64), show(used), show(all))
}

pub(super) fn size(bytes: u64) -> String {
    Bytes(bytes).rounded()
}

/// Makes a user's text fit in one cell of a table, where it can neither break the row nor command the terminal.
pub(super) fn cell(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Reads a flag's value as the API reads a field of that type.
pub(super) fn parse_as_field<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(json!(text))
}

/// Reads the value of `--timeout`, such as `90`, `90s`, `5m` or `1h`.
pub(super) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const ADVICE: &str = "give a time such as 90s or 5m";
    let with_unit = if text.bytes().all(|byte| byte.is_ascii_digit()) { format!("{text}s") } else { text.to_owned() };
    let signed: SignedDuration = with_unit.parse().map_err(|_| ADVICE)?;
    signed.try_into().map_err(|_| ADVICE)
}
