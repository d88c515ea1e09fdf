//! Traces of real traffic: when each request came and how long it was, without its text.

mod number;
#[cfg(test)]
mod tests;
mod times;

use std::collections::HashSet;
use std::ops::ControlFlow;

use serde_json::Value;

use self::number::DecimalSeparator;
use self::times::{NumericTimeUnit, TraceTimes};
use super::DatasetSource;
use super::fields::{self, FieldScan, RowFields, scan_fields};
use super::format::RowReader;
use super::skipped::{self, SkipReason};
use crate::base::error::Result;

/// Mooncake has one hash for each block of this many tokens.
pub(crate) const BLOCK_TOKENS: u32 = 512;
/// Enough for days of a busy service, and about 150 MB in memory.
const MAX_ROWS: usize = 2_000_000;
const MAX_TOKENS: f64 = 16e6;
const TIME_COLUMN: &str = "timestamp";

/// The columns of a published trace.
struct TraceLayout {
    name: &'static str,
    input_column: &'static str,
    output_column: &'static str,
    time_unit: NumericTimeUnit,
}

const LAYOUTS: &[TraceLayout] = &[
    TraceLayout {
        name: "Mooncake",
        input_column: "input_length",
        output_column: "output_length",
        time_unit: NumericTimeUnit::Milliseconds,
    },
    TraceLayout {
        name: "BurstGPT",
        input_column: "Request tokens",
        output_column: "Response tokens",
        time_unit: NumericTimeUnit::Seconds,
    },
    TraceLayout {
        name: "Azure",
        input_column: "ContextTokens",
        output_column: "GeneratedTokens",
        time_unit: NumericTimeUnit::SpreadsheetDaysOrSeconds,
    },
];

/// One request of a trace.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TraceRequest {
    pub line: u64,
    /// Seconds after the trace's first request.
    pub at_s: f64,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// A hash of each block of the prompt. Requests whose first hashes are equal share that prefix.
    pub blocks: Box<[u64]>,
    /// The length of the prefix that it shares with earlier requests.
    pub reusable_tokens: u32,
}

pub(crate) struct Trace {
    /// In the order of their times. Never empty.
    pub calls: Vec<TraceRequest>,
    /// The file's format and layout, in words for the user.
    pub layout: String,
    pub pass: FieldScan,
}

pub(crate) fn read(source: &DatasetSource) -> Result<Trace> {
    let rows = RowReader::open_with_fields(source, &[TIME_COLUMN])?;
    // Spreadsheets separate cells with semicolons where the comma is the decimal separator.
    let decimal =
        if rows.separator() == Some(b';') { DecimalSeparator::Comma } else { DecimalSeparator::Point };
    let mut requests = Vec::new();
    let mut times = TraceTimes::default();
    let mut layout_name = None;
    let mut scan = scan_fields(rows, |row, line| {
        let layout = TraceLayout::of(row)?;
        layout_name = Some(layout.name);
        let request = layout.untimed_request(row, line, decimal)?;
        let time = row.text(&[TIME_COLUMN]).ok_or("no timestamp")?;
        times.add(&time, layout.time_unit, decimal)?;
        requests.push(request);
        Ok(if requests.len() == MAX_ROWS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    for (request, at_s) in requests.iter_mut().zip(times.seconds()) {
        match at_s {
            Some(at_s) => request.at_s = at_s,
            None => skipped::count_row(
                &mut scan.skipped,
                "a time that is written unlike most others",
                request.line,
            ),
        }
    }
    requests.retain(|request| !request.at_s.is_nan());
    requests.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
    let layout = match layout_name {
        Some(name) => format!("{}, {name}", scan.format),
        None => scan.format.clone(),
    };
    Trace { calls: requests, layout, pass: scan }.ready_to_replay(source)
}

impl Trace {
    /// Skips the requests that do not fit the context length, once their replies are cut to `max_tokens`.
    pub fn within(
        mut self,
        context: Option<u64>,
        max_tokens: Option<u32>,
        source: &DatasetSource,
    ) -> Result<Self> {
        let Some(context) = context else { return Ok(self) };
        let reason = format!("beyond the server's context length of {context}");
        let total_tokens = |request: &TraceRequest| {
            let output_tokens = request.output_tokens.min(max_tokens.unwrap_or(u32::MAX));
            u64::from(request.input_tokens) + u64::from(output_tokens)
        };
        for request in self.calls.extract_if(.., |request| total_tokens(request) > context) {
            skipped::count_row(&mut self.pass.skipped, &reason, request.line);
        }
        self.ready_to_replay(source)
    }

    /// Sets what depends on which requests are left: their times from the first, and their shared prefixes.
    fn ready_to_replay(mut self, source: &DatasetSource) -> Result<Self> {
        let Some(first_s) = self.calls.first().map(|request| request.at_s) else {
            return Err(skipped::nothing_usable(source, &self.layout, "row to replay", &self.pass.skipped));
        };
        let mut seen = HashSet::new();
        for request in &mut self.calls {
            // Rounded to the microsecond, so that a time is the same however it was written.
            request.at_s = ((request.at_s - first_s) * 1e6).round() / 1e6;
            let shared_blocks = request.blocks.iter().take_while(|&hash| seen.contains(hash)).count() as u32;
            request.reusable_tokens = shared_blocks.saturating_mul(BLOCK_TOKENS).min(request.input_tokens);
            seen.extend(request.blocks.iter().copied());
        }
        Ok(self)
    }
}

impl TraceLayout {
    fn of(row: &RowFields<'_>) -> Result<&'static Self, SkipReason> {
        let layout =
            LAYOUTS.iter().find(|layout| row.get(&[layout.input_column, layout.output_column]).is_some());
        layout.ok_or("no input_length (Mooncake), Request tokens (BurstGPT) or ContextTokens (Azure)")
    }

    /// Its time is NaN, since how to read a time is known only after the last row.
    fn untimed_request(
        &self,
        row: &RowFields<'_>,
        line: u64,
        decimal: DecimalSeparator,
    ) -> Result<TraceRequest, SkipReason> {
        let length = |column| token_count(row, column, decimal).ok_or("a length that is no count of tokens");
        let input_tokens = length(self.input_column)?;
        let output_tokens = length(self.output_column)?;
        if input_tokens == 0 || output_tokens == 0 {
            return Err("no tokens, which marks a request that failed");
        }
        let blocks = match row.get(&["hash_ids"]) {
            Some(hashes) => block_hashes(hashes).ok_or("hash_ids that are no list of whole numbers")?,
            None => Box::default(),
        };
        Ok(TraceRequest { line, at_s: f64::NAN, input_tokens, output_tokens, blocks, reusable_tokens: 0 })
    }
}

fn token_count(row: &RowFields<'_>, column: &str, decimal: DecimalSeparator) -> Option<u32> {
    let text = row.text(&[column])?;
    let count = number::parse(&text, decimal).or_else(|| number::parse(&text, decimal.other()))?;
    if count.fract() != 0.0 || !(0.0..=MAX_TOKENS).contains(&count) {
        return None;
    }
    Some(count as u32)
}

/// From a JSON list, a list in a table's cell, or a single number.
fn block_hashes(hashes: Value) -> Option<Box<[u64]>> {
    match hashes {
        Value::Array(items) => items.into_iter().map(|item| block_hash(&fields::unquoted(item))).collect(),
        Value::String(cell) => {
            cell.split(['[', ']', ',', ';', ' ']).filter(|item| !item.is_empty()).map(block_hash).collect()
        }
        single => Some([block_hash(&single.to_string())?].into()),
    }
}

/// A whole number, which may be negative or written as `7.0`.
fn block_hash(text: &str) -> Option<u64> {
    let digits = text.trim().trim_end_matches(".0");
    digits.parse().ok().or_else(|| digits.parse().ok().map(i64::cast_unsigned))
}
