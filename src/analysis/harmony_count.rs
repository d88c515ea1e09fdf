//! A point's count of Harmony errors, from its records and the server's log, and whether it could miss any.

use std::collections::BTreeMap;

use super::ServerLog;
use super::diagnostics::{HarmonyTally, KindCounts};
use super::findings::log_kind;
use super::timeline::Timeline;
use crate::engine::series::LOG_ALL;
use crate::engine::{self, Signal};
use crate::model::record::{LOG_SOURCE, RunInfo};

/// The kind of error.
const EOS_IN_HEADER: &str = "eos_in_header";

pub(super) struct HarmonyCount {
    /// Absent where no parser runs.
    pub by_kind: Option<BTreeMap<String, u64>>,
    pub is_lower_bound: bool,
}

pub(super) struct HarmonyEvidence<'a> {
    pub tally: &'a HarmonyTally,
    pub log: Option<&'a ServerLog>,
    /// Whether the log was written to, and read throughout the point.
    pub log_is_whole: bool,
    pub sent: u64,
}

/// A log's lines about the parser, less those that healthy replies explain.
#[derive(Clone, Copy, Default)]
pub(super) struct LoggedErrors {
    in_header: u64,
    others: u64,
}

impl LoggedErrors {
    pub fn of(log: Option<&ServerLog>, tally: &HarmonyTally) -> Self {
        let Some(log) = log else { return Self::default() };
        let lines = log.counts.get(log_kind::HARMONY).copied().unwrap_or(0);
        let about_headers = log.ended_in_header.min(lines);
        Self {
            in_header: about_headers.saturating_sub(tally.maybe_cut_in_header),
            others: lines - about_headers,
        }
    }

    pub fn total(self) -> u64 {
        self.in_header + self.others
    }

    /// A request has at most one error, and an error may take several lines.
    fn by_kind(self, requests: u64) -> BTreeMap<String, u64> {
        let in_header = self.in_header.min(requests);
        let kinds = [(EOS_IN_HEADER, in_header), (KindCounts::OTHER, self.others.min(requests - in_header))];
        kinds
            .into_iter()
            .filter(|&(_, count)| count > 0)
            .map(|(kind, count)| (kind.to_owned(), count))
            .collect()
    }
}

impl HarmonyCount {
    pub fn of(run: &RunInfo, evidence: HarmonyEvidence<'_>, version: u32) -> Self {
        let HarmonyEvidence { tally, log, log_is_whole, sent } = evidence;
        if !run.plan.protocol.capabilities().parses_replies {
            return Self { by_kind: None, is_lower_bound: false };
        }
        if version < 3 {
            let hides_errors = engine::of(&run.server).hid_harmony_errors_before_version_3();
            return Self {
                by_kind: Some(tally.errors.counts()),
                is_lower_bound: hides_errors && run.server.serves_gpt_oss(),
            };
        }
        // No line names its record, so the log counts only where the records cannot hold the same errors.
        let counts_log = tally.errors.total() == 0 && tally.checked_replies == 0;
        let logged = LoggedErrors::of(log, tally);
        let by_kind = if counts_log { logged.by_kind(sent) } else { tally.errors.counts() };
        let has_uncounted_lines = !counts_log && logged.total() > tally.errors.total();
        let has_whole_log =
            log.is_some() && log_is_whole && run.plan.replica_count() == 1 && !has_uncounted_lines;
        let is_exact = saw_every_error(run, tally, has_whole_log);
        Self { by_kind: Some(by_kind), is_lower_bound: expects_harmony(run, tally) && !is_exact }
    }
}

/// gpt-oss may be served under any name, so a sight of its markers or its token ids counts too.
pub(super) fn expects_harmony(run: &RunInfo, tally: &HarmonyTally) -> bool {
    run.server.serves_gpt_oss() || tally.saw_markers || tally.checked_replies > 0
}

pub(super) fn log_is_whole(timeline: &Timeline) -> bool {
    let mut logs = timeline.sources.iter().filter(|(name, _)| name.starts_with(LOG_SOURCE));
    logs.all(|(_, log)| log.error.is_none())
        && timeline.total.gained(Signal::LogLines(LOG_ALL.0)) != Some(0.0)
}

fn saw_every_error(run: &RunInfo, tally: &HarmonyTally, has_whole_log: bool) -> bool {
    if tally.checked_replies > 0 && tally.unchecked_replies == 0 {
        return true;
    }
    // Every parser drops some text without an error, such as all that follows the end of the turn.
    if tally.unexplained_replies > 0 || run.plan.request.sends_ignore_eos() {
        return false;
    }
    let engine = engine::of(&run.server);
    !engine.hides_harmony_errors || (engine.logs_every_harmony_error && has_whole_log)
}
