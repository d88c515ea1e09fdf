//! One file for each output format.

pub(crate) mod calibration;
mod csv;
mod grid;
mod html;
pub(crate) mod legacy;
mod markdown;
pub(crate) mod phrases;
pub(crate) mod preview;
mod provenance;
mod server_grids;
mod table;

use clap::ValueEnum;

pub(crate) use self::html::html;
pub(crate) use self::table::findings_text;
use crate::analysis::Summary;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Markdown,
    Json,
    Csv,
}

pub(crate) fn render(summary: &Summary, format: Format) -> String {
    match format {
        Format::Table => table::table(summary),
        Format::Markdown => markdown::markdown(summary),
        Format::Json => json(summary),
        Format::Csv => csv::csv(summary),
    }
}

pub(crate) fn json(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string_pretty(value).expect("maps with string keys always serialise");
    // JSON may hold these raw, but a terminal takes them for escape codes.
    let escaped = |letter: char| match letter {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    let is_plain = !json.contains(|letter| ('\u{7f}'..='\u{9f}').contains(&letter));
    (if is_plain { json } else { json.chars().map(escaped).collect() }) + "\n"
}
