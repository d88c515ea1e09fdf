//! What one row of a file asks of the server.

use std::borrow::Cow;
use std::sync::Arc;

use super::accuracy::AnswerKey;
use crate::protocol::{Image, Message, OwnFields};

const PROMPT_OVERHEAD_BYTES: usize = 200;
const MESSAGE_OVERHEAD_BYTES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Prompt {
    /// The row's own id, else its number, counted from 1.
    pub id: String,
    /// Of the file, where its row starts.
    pub line: u64,
    pub category: Option<String>,
    /// Never empty, and never ends with the assistant's.
    pub messages: Vec<Message>,
    pub own_fields: OwnFields,
    /// For rerank, the row's own documents; its message is then the query. For embeddings, the inputs of a row
    /// that lists several, after the first, which is its message.
    pub documents: Vec<String>,
    /// The row's limit on its reply; in vLLM's sampling, the length of the recorded reply.
    pub reply_tokens: Option<u32>,
    /// What the user says after each reply, if conversations are played.
    pub later_turns: Vec<LaterTurn>,
    /// Whether the row has later turns, and conversations are not played.
    pub has_unplayed_turns: bool,
    /// What a reply is graded by, in an accuracy run.
    pub answer_key: Option<AnswerKey>,
    /// A hash of the right answer or of the tests, as the file has them.
    pub answer_hash: Option<[u8; 32]>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LaterTurn {
    pub input: TurnInput,
    /// Between the last reply and this turn, if the row says.
    pub pause_s: Option<f64>,
    pub reply_tokens: Option<u32>,
}

/// What follows a reply.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TurnInput {
    UserText(String),
    Recorded(Arc<RecordedStep>),
    /// So many tokens of synthetic text: the results of the reply's calls, or else the user's words.
    Synthetic(u32),
}

/// One step of an agent's transcript.
#[derive(Debug, PartialEq)]
pub(crate) struct RecordedStep {
    /// It stands in for the model's reply where what follows would not fit that.
    pub reply: Message,
    /// Tool results, the user's words, or both. Never empty.
    pub inputs: Vec<Message>,
}

impl LaterTurn {
    pub fn of(text: String) -> Self {
        Self { input: TurnInput::UserText(text), pause_s: None, reply_tokens: None }
    }

    pub fn user_text(&self) -> Option<&str> {
        match &self.input {
            TurnInput::UserText(text) => Some(text),
            TurnInput::Recorded(_) | TurnInput::Synthetic(_) => None,
        }
    }

    pub(super) fn recorded_messages(&self) -> impl Iterator<Item = &Message> {
        let step = match &self.input {
            TurnInput::Recorded(step) => Some(step),
            TurnInput::UserText(_) | TurnInput::Synthetic(_) => None,
        };
        step.into_iter().flat_map(|step| std::iter::once(&step.reply).chain(&step.inputs))
    }
}

impl Prompt {
    /// Every text that it sends and each image's hash, in a fixed order. Archives hold a hash of these.
    pub fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.sent_texts().chain(self.images().map(|image| Cow::from(&image.sha256)))
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.messages.iter().flat_map(Message::images)
    }

    pub(super) fn sent_texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let messages =
            self.messages.iter().chain(self.later_turns.iter().flat_map(LaterTurn::recorded_messages));
        let of_messages = messages
            .flat_map(|message| std::iter::once(message.text()).chain(message.other_texts().map(Cow::from)));
        let of_later_turns = self.later_turns.iter().filter_map(LaterTurn::user_text);
        let of_own_fields = self.own_fields.iter().map(|(_, json)| json);
        let of_documents = self.documents.iter().map(String::as_str);
        of_messages.chain(of_later_turns.chain(of_own_fields).chain(of_documents).map(Cow::from))
    }

    /// Whether it is an agent's transcript that is played step by step.
    pub fn has_recorded_steps(&self) -> bool {
        self.later_turns.iter().any(|turn| matches!(turn.input, TurnInput::Recorded(_)))
    }

    pub(super) fn quotes(&self, text: &str) -> bool {
        self.sent_texts().any(|sent| sent.contains(text))
    }

    /// Roughly the memory that it takes. The overheads are fixed so that every machine keeps the same
    /// prompts, and they stop millions of tiny ones from slipping under a cap.
    pub(super) fn estimated_bytes(&self) -> usize {
        let labels = self.id.len() + self.category.as_ref().map_or(0, String::len);
        let pieces = self.messages.len() + self.later_turns.len() + self.documents.len();
        let texts: usize = self.texts().map(|text| text.len()).sum();
        let images: usize = self.images().map(|image| MESSAGE_OVERHEAD_BYTES + image.bytes.len()).sum();
        PROMPT_OVERHEAD_BYTES + labels + MESSAGE_OVERHEAD_BYTES * pieces + texts + images
    }
}
