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
