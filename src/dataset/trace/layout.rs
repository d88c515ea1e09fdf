//! The columns of the published traces, and one row read by them.

use serde_json::Value;

use super::times::NumericTime;
use super::{TimeUnit, TraceRequest};
use crate::dataset::fields::{self, RowFields};
use crate::dataset::number::{self, DecimalSeparator};
use crate::dataset::skipped::SkipReason;

#[derive(Clone, Copy)]
pub(super) struct TraceLayout {
    pub name: &'static str,
    input_column: &'static str,
    output_column: &'static str,
    pub numeric_time: NumericTime,
    pub time_unit: TimeUnit,
    pub block_tokens: u32,
}

const MOONCAKE: TraceLayout = TraceLayout {
    name: "Mooncake",
    input_column: "input_length",
    output_column: "output_length",
    numeric_time: NumericTime::AsWritten,
    time_unit: TimeUnit::Milliseconds,
    block_tokens: 512,
};

const LAYOUTS: &[TraceLayout] = &[
    MOONCAKE,
    TraceLayout {
        name: "BurstGPT",
        input_column: "Request tokens",
        output_column: "Response tokens",
        time_unit: TimeUnit::Seconds,
        ..MOONCAKE
    },
    TraceLayout {
        name: "Azure",
        input_column: "ContextTokens",
        output_column: "GeneratedTokens",
        numeric_time: NumericTime::SpreadsheetDaysOrAsWritten,
        time_unit: TimeUnit::Seconds,
        ..MOONCAKE
    },
];

/// It has Mooncake's columns, and `parent_chat_id` besides.
const BAILIAN: TraceLayout =
    TraceLayout { name: "Qwen-Bailian", time_unit: TimeUnit::Seconds, block_tokens: 16, ..MOONCAKE };

impl TraceLayout {
    pub fn of(row: &RowFields<'_>) -> Result<Self, SkipReason> {
        let layout = Self::by_columns(|names| row.first(names).is_some()).ok_or(
            "no input_length (Mooncake), Request tokens (BurstGPT), ContextTokens (Azure) or requests (Weka)",
        )?;
        let is_bailian = layout.name == MOONCAKE.name && row.named("parent_chat_id").is_some();
        Ok(if is_bailian { BAILIAN } else { layout })
    }

    fn by_columns(has_any: impl Fn(&[&str]) -> bool) -> Option<Self> {
        LAYOUTS.iter().copied().find(|layout| has_any(&[layout.input_column, layout.output_column]))
    }

    /// The layout that its columns of lengths stand for by themselves.
    pub fn usual(self) -> Self {
        Self::by_columns(|names| names.contains(&self.input_column)).unwrap_or(self)
    }

    /// Its time is NaN, since how to read a time is known only after the last row.
    pub fn untimed_request(
        self,
        row: &RowFields<'_>,
        line: u64,
        decimal: DecimalSeparator,
    ) -> Result<TraceRequest, SkipReason> {
        let count = |column| number::token_count(&row.take_text(&[column])?, decimal);
        let length = |column| count(column).ok_or("a length that is no count of tokens");
        let input_tokens = length(self.input_column)?;
        let output_tokens = length(self.output_column)?;
        if input_tokens == 0 || output_tokens == 0 {
            return Err("no tokens, which marks a request that failed");
        }
        let blocks = match row.take(&["hash_ids"]) {
            Some(field) => {
                field.value().and_then(block_hashes).ok_or("hash_ids that are no list of whole numbers")?
            }
            None => Box::default(),
        };
        Ok(TraceRequest {
            line,
            at_s: f64::NAN,
            input_tokens,
            output_tokens,
            blocks,
            ..TraceRequest::default()
        })
    }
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
