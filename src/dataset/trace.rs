//! Traces of real traffic: when each request came and how long it was, without its text.

use std::collections::HashSet;
use std::ops::ControlFlow;

use serde_json::Value;

use super::fields::{Fields, Pass, each_row};
use super::trace_times::{self, Times, number};
use super::{Source, skipped};
use crate::base::error::{Error, Result};

/// Mooncake has one hash for each block of this many tokens.
pub(crate) const BLOCK_TOKENS: u32 = 512;
/// Days of a busy service, in about 150 MB.
const MAX_ROWS: usize = 2_000_000;
const MAX_TOKENS: f64 = 16e6;

/// A layout's name, its columns for the two lengths, and the seconds in one unit of a time that is a number.
const LAYOUTS: [(&str, [&str; 2], f64); 3] = [
    ("Mooncake", ["input_length", "output_length"], 1e-3),
    ("BurstGPT", ["Request tokens", "Response tokens"], 1.0),
    ("Azure", ["ContextTokens", "GeneratedTokens"], 1.0),
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call {
    pub line: u64,
    /// From the first call.
    pub at_s: f64,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// Calls with the same first hashes have the same first blocks.
    pub blocks: Box<[u64]>,
    /// The tokens at its start that an earlier call had too.
    pub reusable_tokens: u32,
}

pub(crate) struct Trace {
    /// In the order of their times. Never empty.
    pub calls: Vec<Call>,
    pub layout: String,
    pub pass: Pass,
}

pub(crate) fn read(source: &Source) -> Result<Trace> {
    let (mut calls, mut times, mut name) = (Vec::new(), Times::default(), None);
    let mut pass = each_row(source, &["timestamp"], |row, line, format| {
        let known = LAYOUTS.into_iter().find(|(_, columns, _)| row.get(columns).is_some());
        let (layout, columns, unit_s) =
            known.ok_or("no input_length (Mooncake), Request tokens (BurstGPT) or ContextTokens (Azure)")?;
        name = Some(layout);
        let (call, time) = (
            call(row, line, columns, format.contains(';'))?,
            row.text(&["timestamp"]).ok_or("no timestamp")?,
        );
        times.add(&time, unit_s, format.contains(';'), layout == "Azure")?;
        calls.push(call);
        Ok(if calls.len() == MAX_ROWS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    let mut seconds = times.seconds();
    calls.retain_mut(|call| {
        let at_s = seconds.next().flatten();
        call.at_s = at_s.unwrap_or(0.0);
        at_s.is_none().then(|| skipped::note(&mut pass.skipped, trace_times::UNLIKE, call.line)).is_none()
    });
    calls.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
    let layout = name.map_or(pass.format.clone(), |name| format!("{}, {name}", pass.format));
    Trace { calls, layout, pass }.settled(source)
}

impl Trace {
    /// Leaves out the calls that do not fit, once their replies are cut to `max_tokens`.
    pub fn within(mut self, context: Option<u64>, max_tokens: Option<u32>, source: &Source) -> Result<Self> {
        let Some(context) = context else { return Ok(self) };
        let reason = format!("beyond the server's context length of {context}");
        let needs = |call: &Call| {
            u64::from(call.input_tokens) + u64::from(call.output_tokens.min(max_tokens.unwrap_or(u32::MAX)))
        };
        for call in self.calls.extract_if(.., |call| needs(call) > context) {
            skipped::note(&mut self.pass.skipped, &reason, call.line);
        }
        self.settled(source)
    }

    fn settled(mut self, source: &Source) -> Result<Self> {
        let Some(first_s) = self.calls.first().map(|call| call.at_s) else {
            let reasons: String = self.pass.skipped.iter().map(|skipped| format!(" {skipped}")).collect();
            return Err(Error::Input(format!(
                "{} ({}) has no row to replay.{reasons}",
                source.name(),
                self.layout
            )));
        };
        let mut seen = HashSet::new();
        for call in &mut self.calls {
            // To the microsecond, so that the way in which a time was written leaves no trace.
            call.at_s = ((call.at_s - first_s) * 1e6).round() / 1e6;
            let known = call.blocks.iter().take_while(|&hash| seen.contains(hash)).count() as u32;
            call.reusable_tokens = known.saturating_mul(BLOCK_TOKENS).min(call.input_tokens);
            seen.extend(call.blocks.iter().copied());
        }
        Ok(self)
    }
}

fn call(
    row: &Fields<'_>,
    line: u64,
    columns: [&str; 2],
    has_decimal_commas: bool,
) -> Result<Call, &'static str> {
    let count = |column: &str| {
        let text = row.text(&[column])?;
        let count = number(&text, has_decimal_commas).or_else(|| number(&text, !has_decimal_commas))?;
        (count.fract() == 0.0 && (0.0..=MAX_TOKENS).contains(&count)).then_some(count as u32)
    };
    let (input_tokens, output_tokens) =
        count(columns[0]).zip(count(columns[1])).ok_or("a length that is no count of tokens")?;
    if input_tokens == 0 || output_tokens == 0 {
        return Err("no tokens, which marks a request that failed");
    }
    Ok(Call {
        line,
        at_s: 0.0,
        input_tokens,
        output_tokens,
        blocks: hashes(row.get(&["hash_ids"])).ok_or("hash_ids that are no list of whole numbers")?,
        reusable_tokens: 0,
    })
}

fn hashes(cell: Option<Value>) -> Option<Box<[u64]>> {
    match cell {
        None => Some(Box::default()),
        Some(Value::Array(items)) => items.iter().map(hash).collect(),
        Some(Value::String(text)) => text
            .split(['[', ']', ',', ';', ' '])
            .filter(|item| !item.is_empty())
            .map(|item| hash(&item.into()))
            .collect(),
        Some(single) => Some([hash(&single)?].into()),
    }
}

/// A whole number, also as text or as `7.0`.
fn hash(item: &Value) -> Option<u64> {
    let text = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
    let digits = text.trim().trim_end_matches(".0");
    digits.parse().ok().or_else(|| digits.parse().ok().map(i64::cast_unsigned))
}
