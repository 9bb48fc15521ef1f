//! Tables, JSON, questions and progress. Colour and motion are only for a terminal.

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Write};
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::{Value, json};
use tabwriter::TabWriter;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const STRONG: Style = Style::new().bold();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// A command's answer, in both forms.
pub struct Report {
    pub text: String,
    pub json: Value,
    pub is_good: bool,
}

impl Report {
    pub fn new(text: impl Into<String>, json: impl Serialize) -> Self {
        Self { text: text.into(), json: json!(json), is_good: true }
    }

    /// For `kubectl apply -f -`.
    pub fn of_objects(objects: Vec<Value>) -> Result<Self> {
        Ok(Self::new(
            serde_saphyr::to_string_multiple(&objects)?,
            json!({"apiVersion": "v1", "kind": "List", "items": objects}),
        ))
    }

    pub fn print(self, format: Format) -> Result<bool> {
        let text = if format == Format::Json { format!("{:#}", self.json) } else { self.text };
        if !text.is_empty() {
            print(&format!("{}\n", text.trim_end_matches('\n')))?;
        }
        Ok(self.is_good)
    }
}

/// Whether anyone still reads: `head` closing the pipe is no error.
pub fn print(text: &str) -> Result<bool> {
    let mut stdout = anstream::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

/// To standard error, so that standard output stays the answer alone.
pub fn print_stderr(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

pub fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Cells are separated by tabs.
pub fn table(header: &str, rows: impl IntoIterator<Item = String>) -> String {
    let mut writer = TabWriter::new(Vec::new()).padding(3).ansi(true);
    let lines: Vec<_> = std::iter::once(header.to_owned()).chain(rows).collect();
    let aligned =
        writeln!(writer, "{}", lines.join("\n")).ok().and_then(|()| writer.into_inner().ok()).unwrap_or_default();
    String::from_utf8_lossy(&aligned).lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// `instead` tells a script how to say yes.
pub fn confirm(question: &str, instead: &str) -> Result<()> {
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

/// Looks until `look` gives `Ok`, or gives its last `Err` after `patience`. Meanwhile it shows what is awaited.
pub async fn wait<T>(
    patience: Duration,
    look: impl AsyncFn() -> Result<Result<T, String>>,
) -> Result<Result<T, String>> {
    let (began, is_terminal, mut last) = (Instant::now(), io::stderr().is_terminal(), String::new());
    loop {
        let seen = look().await;
        if is_terminal {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
        match seen {
            Ok(Err(state)) if began.elapsed() < patience => {
                if is_terminal {
                    let share = began.elapsed().as_secs_f64() / patience.as_secs_f64();
                    let _ = write!(anstream::stderr(), "{} {:>4}s {state:.60}", bar(share), began.elapsed().as_secs());
                } else if state != last {
                    print_stderr(format!("waiting: {state}"));
                }
                last = state;
            }
            ended => return ended,
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

pub fn bar(share: f64) -> String {
    const WIDTH: usize = 10;
    let filled = ((share * WIDTH as f64).ceil() as usize).min(WIDTH);
    let style =
        [(0.9, BAD), (0.75, DOUBTFUL)].into_iter().find(|(from, _)| share >= *from).map_or(GOOD, |(_, style)| style);
    format!("[{}{}]", styled(style, "#".repeat(filled)), ".".repeat(WIDTH - filled))
}

/// For `--timeout`: `90`, `90s`, `5m` or `1h`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let spelled = if text.bytes().all(|byte| byte.is_ascii_digit()) { format!("{text}s") } else { text.to_owned() };
    let signed = spelled.parse::<k8s_openapi::jiff::SignedDuration>().ok();
    signed.and_then(|signed| signed.try_into().ok()).ok_or_else(|| "give a time such as 90s or 5m".to_owned())
}
