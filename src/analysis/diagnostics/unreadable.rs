//! Samples of the replies in which the grader found no answer.

use crate::base::text::{printable, shortened};
use crate::model::record::Record;

const MAX_SAMPLES: usize = 3;
const MAX_ENDING_BYTES: usize = 100;
const MAX_ID_BYTES: usize = 40;

#[derive(Clone, Debug, Default)]
pub(crate) struct Unreadable {
    pub samples: Vec<UnreadableReply>,
}

#[derive(Clone, Debug)]
pub(crate) struct UnreadableReply {
    pub question: String,
    /// The end of the text that was kept, which is where an answer is looked for.
    pub ending: String,
}

impl Unreadable {
    pub(super) fn add(&mut self, record: &Record) {
        let Some(text) = &record.text else { return };
        if !record.unreadable || self.samples.len() == MAX_SAMPLES {
            return;
        }
        let answer = text.answer.trim();
        let start = answer.ceil_char_boundary(answer.len().saturating_sub(MAX_ENDING_BYTES));
        let ellipsis = if start > 0 { "…" } else { "" };
        self.samples.push(UnreadableReply {
            question: printable(&shortened(&record.prompt_id, MAX_ID_BYTES)),
            ending: format!("{ellipsis}{}", printable(&answer[start..])),
        });
    }
}
