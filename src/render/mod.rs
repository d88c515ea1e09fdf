//! One file for each output format.

pub(crate) mod comparison;
pub(crate) mod csv;
pub(crate) mod dataset;
pub(crate) mod document;
pub(crate) mod grid;
mod html;
pub(crate) mod legacy;
pub(crate) mod markdown;
pub(crate) mod phrases;
pub(crate) mod pp_tg;
pub(crate) mod preview;
mod provenance;
pub(crate) mod requests;
mod server_grids;
pub(crate) mod slo;
pub(crate) mod soak;
pub(crate) mod table;
#[cfg(test)]
mod tests;
pub(crate) mod verdict;
pub(crate) mod vllm;
mod workload_grids;

use clap::ValueEnum;
use serde_json::json;

pub(crate) use self::html::html;
pub(crate) use self::table::findings_text;
use crate::analysis::{Curve, Summary};
use crate::archive::{REPORT, SUMMARY_CSV, SUMMARY_JSON};
use crate::model::record::FORMAT_VERSION;

/// The formats that every result has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Markdown,
    Json,
    Csv,
}

/// Those of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum RunFormat {
    /// For a terminal
    #[default]
    Table,
    /// For a forum or a pull request, with the provenance
    Markdown,
    /// The whole summary
    Json,
    /// A row for each point
    Csv,
    /// A row for each request
    RequestsCsv,
    /// As `vllm bench serve --save-result` writes it, a line for each point
    VllmJson,
    /// Prefill and generation speed by --depth, in Markdown
    PpTg,
    /// A page with charts, which needs no other file
    Html,
}

impl RunFormat {
    /// The format for a result that has no records, such as a dry run's.
    pub fn nearest(self) -> Format {
        match self {
            Self::Table | Self::Html | Self::PpTg => Format::Table,
            Self::Markdown => Format::Markdown,
            Self::Json | Self::VllmJson => Format::Json,
            Self::Csv | Self::RequestsCsv => Format::Csv,
        }
    }
}

pub(crate) fn render(summary: &Summary, format: Format) -> String {
    let runs = std::slice::from_ref(summary);
    match format {
        Format::Table => table::table(summary, runs),
        Format::Markdown => markdown::markdown(summary, runs),
        Format::Json => json(summary),
        Format::Csv => csv::csv(std::iter::once((summary, summary.points.as_slice()))),
    }
}

pub(crate) fn render_curves(curves: &[Curve], format: Format) -> String {
    if let [curve] = curves
        && let [summary] = curve.runs.as_slice()
    {
        return render(summary, format);
    }
    let each = |render: fn(&Summary, &[Summary]) -> String| {
        curves.iter().map(|curve| render(&curve.joined, &curve.runs)).collect::<Vec<_>>().join("\n")
    };
    let object = |Curve { joined, runs, .. }: &Curve| json!({"label": joined.run.label, "findings": joined.findings, "runs": runs});
    match format {
        Format::Table => each(table::table),
        Format::Markdown => each(markdown::markdown),
        Format::Json => json(
            &json!({"format_version": FORMAT_VERSION, "curves": curves.iter().map(object).collect::<Vec<_>>()}),
        ),
        Format::Csv => csv::csv(curves.iter().flat_map(Curve::parts)),
    }
}

/// The files of an archive that follow from its others.
pub(crate) fn derived_files(curve: &Curve) -> [(&'static str, String); 3] {
    [
        (SUMMARY_JSON, render(&curve.joined, Format::Json)),
        (SUMMARY_CSV, render(&curve.joined, Format::Csv)),
        (REPORT, html(std::slice::from_ref(curve))),
    ]
}

pub(crate) fn json(value: &impl serde::Serialize) -> String {
    harmless_json(serde_json::to_string_pretty(value).expect("maps with string keys always serialise"))
}

/// JSON may hold some characters raw that a terminal takes for escape codes, or that reorder a line.
fn harmless_json(json: String) -> String {
    let needs_escape = |letter: char| letter >= '\u{7f}' && crate::base::text::is_control(letter);
    let escaped = |letter: char| {
        if needs_escape(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.to_string() }
    };
    (if json.contains(needs_escape) { json.chars().map(escaped).collect() } else { json }) + "\n"
}
