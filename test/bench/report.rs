//! The figures, as a table and as JSON.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::scale::Point;
use crate::harness::*;

pub const REAL: &str = "real libvirtd";
pub const MODEL: &str = "model hosts";

#[derive(Serialize)]
pub struct Row {
    measure: String,
    on: &'static str,
    value: f64,
    unit: &'static str,
    at_most: Option<f64>,
    detail: String,
}

#[derive(Default, Serialize)]
pub struct Report {
    rows: Vec<Row>,
    pub scale: Vec<Point>,
}

pub fn median(samples: &[Duration]) -> Duration {
    sorted(samples.iter().copied())[samples.len() / 2]
}

pub fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub fn mib(kib: u64) -> f64 {
    kib as f64 / 1024.0
}

impl Row {
    pub fn new(measure: &str, on: &'static str, value: f64, unit: &'static str) -> Self {
        let value = (value * 100.0).round() / 100.0;
        Self { measure: measure.to_owned(), on, value, unit, at_most: None, detail: String::new() }
    }

    /// Of the medians.
    pub fn ratio(measure: &str, ours: &[Duration], baseline: &[Duration]) -> Self {
        let (ours, baseline) = (ms(median(ours)), ms(median(baseline)));
        Self::new(measure, REAL, ours / baseline, "×").detail(format!("{ours:.1} ms against {baseline:.1} ms"))
    }

    pub fn at_most(self, target: f64) -> Self {
        Self { at_most: Some(target), ..self }
    }

    pub fn detail(self, detail: String) -> Self {
        Self { detail, ..self }
    }

    fn line(&self) -> String {
        let Self { measure, on, value, unit, detail, .. } = self;
        let verdict = |target: f64| format!("≤ {target}: {}", if *value <= target { "met" } else { "**missed**" });
        format!("| {measure} | {on} | {value} {unit} | {} | {detail} |", self.at_most.map(verdict).unwrap_or_default())
    }
}

impl Report {
    pub fn add(&mut self, row: Row) {
        eprintln!("{}", row.line());
        self.rows.push(row);
    }

    pub fn publish(&self) {
        let machine = format!(
            "{} cores of{}; {} guests",
            sh("nproc"),
            sh("grep -m1 'model name' /proc/cpuinfo").split(':').next_back().unwrap(),
            env("LAB_VIRTUALIZATION")
        );
        println!("{machine}\n\n| measure | on | result | target | detail |\n| --- | --- | --- | --- | --- |");
        self.rows.iter().for_each(|row| println!("{}", row.line()));
        let json = merged(json!({"machine": machine}), json!(self));
        println!("\n{json}");
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        fs::write(folder.join("bench.json"), format!("{json:#}\n")).unwrap();
        if !self.scale.is_empty() {
            fs::write(folder.join("scale.svg"), super::plot::svg(&self.scale)).unwrap();
        }
    }
}
