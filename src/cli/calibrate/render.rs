//! What `calibrate` shows.

use serde_json::json;

use super::measure::Calibration;
use super::verdict::{Load, Verdict};
use crate::base::text::counted;
use crate::base::units::{ABSENT, number};
use crate::render::grid::{Column, Grid};
use crate::render::{Format, csv, markdown, table};

const COLUMNS: [(&str, &str); 7] = [
    ("", "Streams"),
    ("TTFT error", "p50 ms"),
    ("TTFT error", "p99 ms"),
    ("TPOT error", "p50 ms"),
    ("In", "flight"),
    ("CPU", "cores"),
    ("", "Verdict"),
];

pub(crate) fn render(calibration: &Calibration, format: Format) -> String {
    match format {
        Format::Table => format!(
            "{}\n{}",
            table::grid_text(&grid(calibration)),
            table::wrapped(&conclusion(calibration), "")
        ),
        Format::Markdown => {
            format!("{}\n\n{}\n", markdown::table(&grid(calibration)), conclusion(calibration))
        }
        Format::Json => crate::render::json(calibration),
        Format::Csv => {
            let loads: Vec<_> =
                calibration.loads.iter().filter_map(|load| json!(load).as_object().cloned()).collect();
            let header = loads.first().map(|load| load.keys().cloned().collect());
            csv::rows(
                header.into_iter().chain(loads.iter().map(|load| load.values().map(csv::cell).collect())),
            )
        }
    }
}

fn grid(calibration: &Calibration) -> Grid {
    let error = |ms: Option<f64>| ms.map_or_else(|| ABSENT.to_owned(), |ms| format!("{ms:+.2}"));
    let row = |load: &Load| {
        let verdict = match load.verdict {
            Verdict::Faithful => "faithful",
            Verdict::ClientLags => "client lags",
            Verdict::Undecided => "undecided",
        };
        let errors = [load.ttft_p50_error_ms, load.ttft_p99_error_ms, load.tpot_p50_error_ms].map(error);
        let rest = [number(load.mean_in_flight), number(load.cpu_cores), verdict.to_owned()];
        std::iter::once(load.concurrency.to_string()).chain(errors).chain(rest).collect()
    };
    Grid {
        title: format!(
            "Timing error against the simulator, at {} tokens/s a stream",
            calibration.tokens_per_s
        ),
        columns: COLUMNS.map(|(name, detail)| Column { name, detail: detail.to_owned() }).into(),
        rows: calibration.loads.iter().map(row).collect(),
    }
}

fn conclusion(calibration: &Calibration) -> String {
    let reach = match calibration.highest_faithful {
        Some(streams) => format!(
            "This machine times {} faithfully, which is {} chunks a second.",
            counted(streams.into(), "stream"),
            u64::from(streams) * u64::from(calibration.tokens_per_s)
        ),
        None => "This machine timed no load faithfully; other work may be keeping it busy.".to_owned(),
    };
    let beyond = match calibration.loads.iter().find(|load| load.verdict != Verdict::Faithful) {
        None => "No higher load was tried.".to_owned(),
        Some(Load { verdict: Verdict::Undecided, concurrency, .. }) => {
            format!("At {concurrency} the error may be the simulator's, so the client alone may manage more.")
        }
        Some(Load { concurrency, .. }) => format!("At {concurrency} its own delay shows in the figures."),
    };
    format!("{reach} {beyond}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::{Host, Tool};

    /// Faithful at 64 streams, and with this verdict at 256.
    fn calibration(verdict: Verdict) -> Calibration {
        let light = Load {
            concurrency: 64,
            ttft_p50_error_ms: Some(0.214),
            ttft_p99_error_ms: Some(1.5),
            tpot_p50_error_ms: Some(-0.012),
            mean_in_flight: Some(63.8),
            cpu_cores: Some(0.25),
            simulator_late_p99_ms: Some(0.5),
            verdict: Verdict::Faithful,
        };
        let heavy = Load {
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
        insta::assert_snapshot!(render(&calibration(Verdict::ClientLags), Format::Table));
    }

    #[test]
    fn markdown() {
        insta::assert_snapshot!(render(&calibration(Verdict::Undecided), Format::Markdown));
    }

    #[test]
    fn csv() {
        insta::assert_snapshot!(render(&calibration(Verdict::ClientLags), Format::Csv));
    }
}
