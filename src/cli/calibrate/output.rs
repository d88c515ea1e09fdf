//! What `calibrate` shows.

use serde_json::{Value, json};

use super::measure::Calibration;
use super::verdict::{LoadTiming, TimingVerdict};
use crate::base::text::counted;
use crate::base::units::{ABSENT, number};
use crate::model::record::TimeSource;
use crate::render::document::{Block, Document};
use crate::render::grid::Grid;
use crate::render::{Render, csv, json};

const HEADINGS: [(&str, &str); 7] = [
    ("", "Streams"),
    ("TTFT error", "p50 ms"),
    ("TTFT error", "p99 ms"),
    ("TPOT error", "p50 ms"),
    ("In", "flight"),
    ("CPU", "cores"),
    ("", "Verdict"),
];

impl Render for Calibration {
    fn document(&self) -> Document {
        let title = format!("Timing error against the simulator, at {} tokens/s a stream", self.tokens_per_s);
        let grid = Grid::new(title, &HEADINGS, self.loads.iter().map(row).collect());
        let mut document = vec![Block::Grid(grid), Block::Text(conclusion(self))];
        let time_source = self.loads.iter().filter_map(|load| load.time_source).reduce(TimeSource::and);
        document.extend(time_source.map(|source| Block::Text(about_times(source).to_owned())));
        document
    }

    fn json(&self) -> String {
        json(self)
    }

    /// One row a load, with the keys that it has in the JSON as columns.
    fn csv(&self) -> String {
        let mut rows = Vec::new();
        for load in &self.loads {
            let Value::Object(fields) = json!(load) else { continue };
            if rows.is_empty() {
                rows.push(fields.keys().cloned().collect());
            }
            rows.push(fields.values().map(csv::cell).collect());
        }
        csv::rows(rows)
    }
}

fn row(load: &LoadTiming) -> Vec<String> {
    let signed = |ms: Option<f64>| ms.map_or_else(|| ABSENT.to_owned(), |ms| format!("{ms:+.2}"));
    let verdict = match load.verdict {
        TimingVerdict::Faithful => "faithful",
        TimingVerdict::ClientLags => "client lags",
        TimingVerdict::Undecided => "undecided",
    };
    vec![
        load.concurrency.to_string(),
        signed(load.ttft_p50_error_ms),
        signed(load.ttft_p99_error_ms),
        signed(load.tpot_p50_error_ms),
        number(load.mean_in_flight),
        number(load.cpu_cores),
        verdict.to_owned(),
    ]
}

fn conclusion(calibration: &Calibration) -> String {
    let reach = match calibration.highest_faithful {
        Some(concurrency) => format!(
            "This machine times {} faithfully, which is {} chunks a second.",
            counted(concurrency.into(), "stream"),
            u64::from(concurrency) * u64::from(calibration.tokens_per_s)
        ),
        None => "This machine timed no load faithfully; other work may be keeping it busy.".to_owned(),
    };
    let first_miss = calibration.loads.iter().find_map(why_not_faithful);
    format!("{reach} {}", first_miss.as_deref().unwrap_or("No higher load was tried."))
}

fn about_times(source: TimeSource) -> &'static str {
    match source {
        TimeSource::Kernel => {
            "Chunks were timed by the kernel as they arrived, so a read may be late by up to one gap between chunks."
        }
        TimeSource::Clock => {
            "Chunks were timed by the clock as they were read: this system gave no receive times."
        }
        TimeSource::Mixed => {
            "Some chunks were timed by the kernel as they arrived, and some by the clock at the read."
        }
    }
}

fn why_not_faithful(load: &LoadTiming) -> Option<String> {
    let concurrency = load.concurrency;
    match load.verdict {
        TimingVerdict::Faithful => None,
        TimingVerdict::ClientLags => Some(format!("At {concurrency} its own delay shows in the metrics.")),
        TimingVerdict::Undecided => Some(format!(
            "At {concurrency} the error may be the simulator's, so the client alone may manage more."
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::{Host, Tool};
    use crate::render::{OutputFormat, render};

    /// Faithful at 64 streams, and with this verdict at 256.
    fn calibration(verdict: TimingVerdict) -> Calibration {
        let light = LoadTiming {
            concurrency: 64,
            ttft_p50_error_ms: Some(0.214),
            ttft_p99_error_ms: Some(1.5),
            tpot_p50_error_ms: Some(-0.012),
            mean_in_flight: Some(63.8),
            cpu_cores: Some(0.25),
            simulator_late_p99_ms: Some(0.5),
            verdict: TimingVerdict::Faithful,
            time_source: Some(TimeSource::Kernel),
        };
        let heavy = LoadTiming {
            concurrency: 256,
            ttft_p99_error_ms: Some(12.0),
            tpot_p50_error_ms: None,
            verdict,
            ..light
        };
        Calibration {
            tool: Tool::default(),
            host: Host::default(),
            tokens_per_s: 100,
            first_token_ms: 50.0,
            loads: vec![light, heavy],
            highest_faithful: Some(64),
        }
    }

    #[test]
    fn terminal() {
        insta::assert_snapshot!(render(&calibration(TimingVerdict::ClientLags), OutputFormat::Table));
    }

    #[test]
    fn markdown() {
        insta::assert_snapshot!(render(&calibration(TimingVerdict::Undecided), OutputFormat::Markdown));
    }

    #[test]
    fn csv() {
        insta::assert_snapshot!(render(&calibration(TimingVerdict::ClientLags), OutputFormat::Csv));
    }
}
