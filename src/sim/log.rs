//! The lines that the engines' Harmony parsers write to their logs.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;

/// The default writes nowhere.
#[derive(Clone, Debug, Default)]
pub(crate) struct ServerLog(Option<Arc<File>>);

impl ServerLog {
    pub(crate) fn to(file: File) -> Self {
        Self(Some(Arc::new(file)))
    }

    pub(super) fn vllm_ended_in_header(&self) {
        let time = Timestamp::now().strftime("%m-%d %H:%M:%S");
        self.write(format!(
            "(APIServer pid=1) WARNING {time} [harmony.py:142] Harmony parser ended in a non-terminal state; \
             returning the recovered raw output.\n"
        ));
    }

    pub(super) fn trtllm_failed_batch(&self, tokens: usize, request_number: u64) {
        let time = Timestamp::now().strftime("%m/%d/%Y-%H:%M:%S");
        self.write(format!(
            "[{time}] [TRT-LLM] [E] Streaming: Failed to process token batch of {tokens} tokens for request \
             {request_number}\n"
        ));
    }

    pub(super) fn ollama_skipped(&self, text: &str) {
        let time = Timestamp::now();
        self.write(format!(
            "time={time:.3} level=WARN source=harmonyparser.go \
             msg=\"harmony parser: found message start tag in the middle of the content\" content={text}\n"
        ));
    }

    /// One write a line, so that a reader never sees half of one.
    fn write(&self, line: String) {
        if let Some(mut file) = self.0.as_deref() {
            // An engine goes on serving when its log's disk is full.
            let _ = file.write_all(line.as_bytes());
        }
    }
}
