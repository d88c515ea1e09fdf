//! Reads a trace's rows, and gathers the turns of each session.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use super::layout::TraceLayout;
use super::times::{NumericTime, TraceTimes};
use super::weka::{self, SessionReader};
use super::{TraceOptions, TraceRequest, TraceTurn, TracedSession};
use crate::base::error::Result;
use crate::dataset::fields::RowFields;
use crate::dataset::format::RowReader;
use crate::dataset::number::DecimalSeparator;
use crate::dataset::scan::scan_fields;
use crate::dataset::skipped::SkipReason;
use crate::dataset::{DatasetSource, FileScan, RowOptions, row_request};

/// Enough for days of a busy service, and about 200 MB in memory.
const MAX_ROWS: u64 = 2_000_000;
const TIME_COLUMN: &str = "timestamp";
const SESSION_COLUMN: &str = "session_id";

pub(super) struct TraceRows {
    /// In the file's order. Their times are numbers as written, or dates in seconds; NaN if they have no meaning.
    pub requests: Vec<TraceRequest>,
    /// Absent if no row has one.
    pub layout: Option<TraceLayout>,
    pub has_dates: bool,
    /// Of the rows that open a session, and have no time.
    pub untimed_lines: HashSet<u64>,
    /// Of the rows that hold a whole session.
    pub sessions: Vec<TracedSession>,
    pub scan: FileScan,
}

struct RowGatherer {
    options: TraceOptions,
    decimal: DecimalSeparator,
    requests: Vec<TraceRequest>,
    times: TraceTimes,
    layout: Option<TraceLayout>,
    untimed_lines: HashSet<u64>,
    /// By session, the index of its latest request.
    sessions: HashMap<String, usize>,
    whole_sessions: SessionReader,
}

pub(super) fn read(source: &DatasetSource, options: TraceOptions) -> Result<TraceRows> {
    let row_options = RowOptions { format: options.format, ..RowOptions::NONE };
    let rows = RowReader::open_with_fields(source, row_options, &[TIME_COLUMN, SESSION_COLUMN])?;
    let mut gatherer = RowGatherer {
        options,
        // Spreadsheets separate cells with semicolons where the comma is the decimal separator.
        decimal: if rows.separator() == Some(b';') {
            DecimalSeparator::Comma
        } else {
            DecimalSeparator::Point
        },
        requests: Vec::new(),
        times: TraceTimes::default(),
        layout: None,
        untimed_lines: HashSet::new(),
        sessions: HashMap::new(),
        whole_sessions: SessionReader::default(),
    };
    let mut kept = 0;
    let scan = scan_fields(rows, |row, line, scan| {
        gatherer.add(row, line)?;
        scan.fields.add(row, &|_| false);
        kept += 1;
        Ok(if kept == MAX_ROWS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    let RowGatherer { mut requests, times, layout, untimed_lines, whole_sessions, .. } = gatherer;
    for (request, time) in requests.iter_mut().zip(times.values()) {
        request.at_s = time.unwrap_or(f64::NAN);
    }
    Ok(TraceRows {
        requests,
        layout,
        has_dates: times.has_dates(),
        untimed_lines,
        sessions: whole_sessions.sessions,
        scan,
    })
}

impl RowGatherer {
    fn add(&mut self, row: &RowFields<'_>, line: u64) -> Result<(), SkipReason> {
        if weka::is_session(row) {
            return self.whole_sessions.add(row, line, self.options.block_tokens);
        }
        let layout = TraceLayout::of(row)?;
        self.layout = Some(layout);
        let mut request = layout.untimed_request(row, line, self.decimal)?;
        let session = row.take_text(&[SESSION_COLUMN]);
        if let Some(time) = row.take_text(&[TIME_COLUMN]) {
            let numeric =
                if self.options.time_unit.is_some() { NumericTime::AsWritten } else { layout.numeric_time };
            self.times.add(&time, numeric, self.decimal)?;
        } else if let Some(&opening) = session.as_ref().and_then(|id| self.sessions.get(id)) {
            let TraceRequest { input_tokens, output_tokens, .. } = request;
            let pause_s = row_request::delay_s(row).unwrap_or(0.0);
            self.requests[opening].later_turns.push(TraceTurn { pause_s, input_tokens, output_tokens });
            return Ok(());
        } else if session.is_some() {
            self.times.add_none();
            self.untimed_lines.insert(line);
        } else {
            return Err("no timestamp");
        }
        if let Some(id) = session {
            request.session = Some(id.as_str().into());
            self.sessions.insert(id, self.requests.len());
        }
        self.requests.push(request);
        Ok(())
    }
}
