//! vLLM skips every token that the Harmony library rejects, and tells nobody.

use super::harmony_library::LibraryParser;
use super::{OutputChannel, ReplyParser};
use crate::sim::ServerLog;
use crate::sim::api_error::ApiError;
use crate::sim::vocabulary::Token;

pub(super) struct HarmonyParser {
    library: LibraryParser,
    log: ServerLog,
}

impl HarmonyParser {
    pub(super) fn new(log: ServerLog) -> Self {
        Self { library: LibraryParser::new(), log }
    }
}

impl ReplyParser for HarmonyParser {
    fn read(&mut self, token: &Token) -> Option<OutputChannel> {
        self.library.read(token).unwrap_or(None)
    }

    /// An unfinished header becomes the answer, even if only the token limit cut it.
    fn finish(&mut self) -> Result<String, ApiError> {
        let LibraryParser::Header(header) = &mut self.library else { return Ok(String::new()) };
        self.log.vllm_ended_in_header();
        Ok(std::mem::take(header))
    }
}
