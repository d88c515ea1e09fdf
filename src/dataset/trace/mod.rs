//! Traces of real traffic: when each request came and how long it was, without its text.

mod layout;
mod rows;
#[cfg(test)]
mod tests;
mod times;
mod units;
mod weka;

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use self::rows::TraceRows;
pub(crate) use self::units::TimeUnit;
pub(crate) use self::weka::{SessionTrace, TracedAgent, TracedSession};
use super::{DatasetFormat, DatasetSource, FileScan, skipped};
use crate::base::error::{Error, Result};

/// Over 30,000 years, so anything larger is not a time.
const MAX_SECONDS: f64 = 1e12;

/// The flags that say how to read a trace.
#[derive(Clone, Copy, Default)]
pub(crate) struct TraceOptions {
    pub format: Option<DatasetFormat>,
    pub time_unit: Option<TimeUnit>,
    pub block_tokens: Option<u32>,
    /// The times of arrival are then not used.
    pub is_closed_loop: bool,
}

/// One request of a trace.
#[derive(Clone, Debug, Default, PartialEq)]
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
    /// The id that its row gives.
    pub session: Option<Box<str>>,
    /// The rest of the session that it opens.
    pub later_turns: Vec<TraceTurn>,
}

/// A request that waits for the reply before it, and carries the session's history.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TraceTurn {
    pub pause_s: f64,
    /// Without the history.
    pub input_tokens: u32,
    pub output_tokens: u32,
}

pub(crate) struct Trace {
    /// In the order of their times. Never empty.
    pub calls: Vec<TraceRequest>,
    /// The tokens that each hash stands for.
    pub block_tokens: u32,
    /// In words, if they are not those that the columns' names stand for.
    pub unusual_units: Option<String>,
    /// Why the file may mean something else, each with the flag that settles it.
    pub doubts: Vec<String>,
    /// Those without a time of arrival.
    pub untimed_sessions: usize,
    pub scan: FileScan,
}

pub(crate) enum TraceFile {
    /// With their times of arrival.
    Requests(Trace),
    Sessions(SessionTrace),
}

pub(crate) fn read(source: &DatasetSource, options: TraceOptions) -> Result<TraceFile> {
    let rows = rows::read(source, options)?;
    if rows.sessions.is_empty() {
        return of_requests(rows, source, options).map(TraceFile::Requests);
    }
    let TraceRows { sessions, requests, mut scan, .. } = rows;
    for request in requests {
        skipped::count_row(&mut scan.skipped, "a single request among sessions", request.line);
    }
    scan.layout = format!("{}, {}", scan.layout, weka::NAME);
    Ok(TraceFile::Sessions(SessionTrace { sessions, scan }))
}

fn beyond_context(context: u64) -> String {
    format!("beyond the server's context length of {context}")
}

fn of_requests(rows: TraceRows, source: &DatasetSource, options: TraceOptions) -> Result<Trace> {
    let TraceRows { mut requests, layout, has_dates, untimed_lines, mut scan, .. } = rows;
    let Some(layout) = layout else {
        return Err(skipped::nothing_usable(source, &scan.layout, "row to replay", &scan.skipped));
    };
    scan.layout = format!("{}, {}", scan.layout, layout.name);
    let mut times: Vec<f64> =
        requests.iter().map(|request| request.at_s).filter(|time| !time.is_nan()).collect();
    times.sort_by(f64::total_cmp);
    let by_size = times.get(times.len() / 2).and_then(|&median| TimeUnit::of_unix_time(median));
    let certain_unit = if has_dates { Some(TimeUnit::Seconds) } else { options.time_unit.or(by_size) };
    let time_unit = certain_unit.unwrap_or(layout.time_unit);
    let block = units::block_size(&requests, layout.block_tokens, options.block_tokens);
    // Few logs have fractions of a millisecond, and another block size means that another program wrote the file.
    let has_fractions = times.iter().any(|time| time.fract() != 0.0);
    let has_other_blocks = block.tokens != layout.block_tokens;
    let time_doubt = if certain_unit.is_some() || options.is_closed_loop {
        None
    } else {
        time_unit.doubt(&times, has_fractions || has_other_blocks)
    };
    if let Some(doubt) = &time_doubt
        && has_fractions
        && has_other_blocks
    {
        return Err(Error::Input(format!("{}: {doubt}", source.name())));
    }

    for request in &mut requests {
        if untimed_lines.contains(&request.line) {
            request.at_s = times.first().copied().unwrap_or(0.0);
        }
        request.at_s *= time_unit.seconds();
    }
    for request in
        requests.extract_if(.., |request| request.at_s.is_nan() || request.at_s.abs() >= MAX_SECONDS)
    {
        skipped::count_row(&mut scan.skipped, "a time that is written unlike most others", request.line);
    }
    requests.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));

    let doubts = time_doubt.into_iter().chain(block.doubt).collect();
    let usual = layout.usual();
    let is_usual = block.tokens == usual.block_tokens && (has_dates || time_unit == usual.time_unit);
    let unusual_units =
        (!is_usual).then(|| format!("{}, {} tokens a block", time_unit.words(), block.tokens));
    if let Some(units) = &unusual_units {
        scan.layout = format!("{} ({units})", scan.layout);
    }
    Trace {
        calls: requests,
        block_tokens: block.tokens,
        unusual_units,
        doubts,
        untimed_sessions: untimed_lines.len(),
        scan,
    }
    .ready_to_replay(source)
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
        let reason = beyond_context(context);
        // A session whose first turn fits ends when its history no longer does.
        let tokens = |request: &TraceRequest| {
            u64::from(request.input_tokens)
                + u64::from(request.output_tokens.min(max_tokens.unwrap_or(u32::MAX)))
        };
        for request in self.calls.extract_if(.., |request| tokens(request) > context) {
            for _ in 0..=request.later_turns.len() {
                skipped::count_row(&mut self.scan.skipped, &reason, request.line);
            }
        }
        self.ready_to_replay(source)
    }

    /// Sets what depends on which requests are left: their times from the first, and their shared prefixes.
    fn ready_to_replay(mut self, source: &DatasetSource) -> Result<Self> {
        let Some(first_s) = self.calls.first().map(|request| request.at_s) else {
            return Err(skipped::nothing_usable(
                source,
                &self.scan.layout,
                "row to replay",
                &self.scan.skipped,
            ));
        };
        let mut seen = HashSet::new();
        for request in &mut self.calls {
            // Rounded to the microsecond, so that a time is the same however it was written.
            request.at_s = ((request.at_s - first_s) * 1e6).round() / 1e6;
            // A cache reuses a block only behind the same blocks, and some traces hash each block by itself.
            let mut prefix = DefaultHasher::new();
            let mut shared_blocks = 0_u32;
            for block in &request.blocks {
                block.hash(&mut prefix);
                let is_new = seen.insert(prefix.finish());
                shared_blocks += u32::from(!is_new);
            }
            request.reusable_tokens =
                shared_blocks.saturating_mul(self.block_tokens).min(request.input_tokens);
        }
        Ok(self)
    }
}
