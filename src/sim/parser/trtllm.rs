//! TensorRT-LLM logs each engine output in which the Harmony library rejects a token, and drops all its text.

use super::harmony_library::{LibraryParser, Rejected};
use super::{OutputChannel, ParsedToken, ReplyParser};
use crate::sim::ServerLog;
use crate::sim::reply::PlannedEnding;
use crate::sim::vocabulary::Token;

/// It ends a reply at the first text after this many runs of one channel: the reasoning and the answer.
const MAX_CHANNEL_RUNS: u32 = 2;

pub(super) struct HarmonyParser {
    library: LibraryParser,
    log: ServerLog,
    request_number: u64,
    has_batch_failed: bool,
    latest_channel: Option<OutputChannel>,
    channel_runs: u32,
}

impl HarmonyParser {
    pub(super) fn new(log: ServerLog, request_number: u64) -> Self {
        let library = LibraryParser::new();
        Self { library, log, request_number, has_batch_failed: false, latest_channel: None, channel_runs: 0 }
    }

    fn has_too_many_runs(&self) -> bool {
        self.channel_runs > MAX_CHANNEL_RUNS
    }
}

impl ReplyParser for HarmonyParser {
    fn read(&mut self, token: &Token) -> Option<OutputChannel> {
        // The exception leaves the rest of the batch unread.
        if self.has_batch_failed {
            return None;
        }
        let channel = match self.library.read(token) {
            Ok(channel) => channel?,
            Err(Rejected) => {
                self.has_batch_failed = true;
                return None;
            }
        };
        if let OutputChannel::CallStart | OutputChannel::Arguments = channel {
            return Some(channel);
        }
        if self.latest_channel != Some(channel) {
            self.latest_channel = Some(channel);
            self.channel_runs += 1;
        }
        if self.has_too_many_runs() { None } else { Some(channel) }
    }

    fn end_batch(&mut self, batch: &mut [ParsedToken]) -> Option<PlannedEnding> {
        if self.has_batch_failed {
            self.has_batch_failed = false;
            self.log.trtllm_failed_batch(batch.len(), self.request_number);
            for parsed in batch {
                parsed.channel = None;
            }
        }
        self.has_too_many_runs().then_some(PlannedEnding::StopThenCancelled)
    }
}
