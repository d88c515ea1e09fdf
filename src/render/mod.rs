//! Turns results into output: a document for a terminal or Markdown, JSON, CSV, and the formats that only a run has.

pub(crate) mod anonymous;
mod campaign;
pub(crate) mod comparison;
mod cost;
pub(crate) mod csv;
pub(crate) mod dataset;
pub(crate) mod document;
pub(crate) mod grid;
mod grid_builder;
mod html;
pub(crate) mod legacy;
pub(crate) mod matrix_preview;
pub(crate) mod phrases;
mod point_grid;
mod points_csv;
mod pp_tg;
pub(crate) mod preview;
mod provenance;
pub(crate) mod requests;
mod server_grids;
mod slo;
pub(crate) mod soak;
mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod verdict;
pub(crate) mod vllm;
mod words;
mod workload_grids;

use clap::ValueEnum;
use serde::Serialize;

pub(crate) use self::campaign::{PageOptions, markdown, pp_tg_markdown};
use self::document::{Document, as_markdown, for_terminal};
pub(crate) use self::html::html;
pub(crate) use self::summary::{curves_csv, curves_json, findings_text, terminal};
use crate::analysis::Curve;
use crate::archive::{REPORT, SUMMARY_CSV, SUMMARY_JSON};
use crate::base::text::is_control;

/// The formats that every result has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum OutputFormat {
    #[default]
    Table,
    Markdown,
    Json,
    Csv,
}

/// The formats of a measured run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum RunFormat {
    /// For a terminal
    #[default]
    Table,
    /// For a forum or a pull request: the page without its charts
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

/// The formats of `compare` and `matrix`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum ComparisonFormat {
    #[default]
    Table,
    /// For a forum, with the commands and the hashes
    Markdown,
    Json,
    Csv,
    /// A page with charts, which needs no other file
    Html,
}

impl RunFormat {
    /// Absent for one that only a single run has.
    pub fn for_comparison(self) -> Option<ComparisonFormat> {
        match self {
            Self::Table => Some(ComparisonFormat::Table),
            Self::Markdown => Some(ComparisonFormat::Markdown),
            Self::Json => Some(ComparisonFormat::Json),
            Self::Csv => Some(ComparisonFormat::Csv),
            Self::Html => Some(ComparisonFormat::Html),
            Self::RequestsCsv | Self::VllmJson | Self::PpTg => None,
        }
    }

    /// The format for a result that has no records, such as a dry run's.
    pub fn nearest(self) -> OutputFormat {
        match self {
            Self::Table | Self::Html | Self::PpTg => OutputFormat::Table,
            Self::Markdown => OutputFormat::Markdown,
            Self::Json | Self::VllmJson => OutputFormat::Json,
            Self::Csv | Self::RequestsCsv => OutputFormat::Csv,
        }
    }
}

/// A command's result, which can be shown in every [`OutputFormat`].
pub(crate) trait Render {
    fn document(&self) -> Document;
    fn json(&self) -> String;
    fn csv(&self) -> String;
}

pub(crate) fn render(result: &(impl Render + ?Sized), format: OutputFormat) -> String {
    match format {
        OutputFormat::Table => for_terminal(&result.document()),
        OutputFormat::Markdown => as_markdown(&result.document()),
        OutputFormat::Json => result.json(),
        OutputFormat::Csv => result.csv(),
    }
}

/// The files of an archive that are computed from its records.
pub(crate) fn derived_files(curve: &Curve) -> [(&'static str, String); 3] {
    let curves = std::slice::from_ref(curve);
    let page = if anonymous::was_asked_for(curves) {
        html(&anonymous::curves(curves.to_vec()), &PageOptions::default())
    } else {
        html(curves, &PageOptions::default())
    };
    [(SUMMARY_JSON, json(&curve.joined)), (SUMMARY_CSV, curves_csv(curves)), (REPORT, page)]
}

/// One run, in any format that needs no more than its summary.
#[cfg(any(test, fuzzing))]
pub(crate) fn render_summary(summary: &crate::analysis::Summary, format: OutputFormat) -> String {
    let curves = [Curve::from(summary.clone())];
    match format {
        OutputFormat::Table => terminal(&curves, &PageOptions::default()),
        OutputFormat::Markdown => markdown(&curves, &PageOptions::default()),
        OutputFormat::Json => curves_json(&curves),
        OutputFormat::Csv => curves_csv(&curves),
    }
}

pub(crate) fn json(value: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(value).expect("maps with string keys always serialise");
    escape_controls(&json) + "\n"
}

/// JSON may hold DEL and the control characters above it raw, though they can drive a terminal or reorder a line.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character >= '\u{7f}' && is_control(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
