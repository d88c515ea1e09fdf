//! A conversation in one form, whichever protocol it came in, and the chat template that makes a prompt of it.

mod chat;
mod images;
mod messages;
mod responses;
mod rules;

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::Value;

use super::Dialect;
use super::api_error::{ApiError, ApiErrorKind};
use super::tokenizer;

pub(super) use images::PromptImages;
pub(super) use rules::{JsonFormat, OutputRules, Tool, ToolChoice};

const ASSISTANT: &str = "assistant";

pub(super) struct Conversation<'a> {
    turns: Vec<Turn<'a>>,
    pub(super) images: PromptImages,
    pub(super) rules: OutputRules,
}

enum Turn<'a> {
    Text {
        role: &'a str,
        text: Cow<'a, str>,
    },
    Reasoning(Cow<'a, str>),
    /// Its arguments are compact JSON, since not every protocol keeps their spaces.
    Call {
        id: &'a str,
        name: &'a str,
        arguments: String,
    },
    Result {
        id: &'a str,
        text: Cow<'a, str>,
    },
}

impl<'a> Turn<'a> {
    fn text(role: &'a str, content: &'a Value) -> Self {
        Self::Text { role, text: text_of(content) }
    }

    /// Those that a protocol has in a field of their own.
    fn instructions(content: &'a Value) -> Option<Self> {
        (!content.is_null()).then(|| Self::text("system", content))
    }

    /// `arguments` is an object, or JSON in a string.
    fn call(id: &'a str, name: &'a str, arguments: &Value) -> Self {
        let arguments = match arguments.as_str() {
            Some(text) => {
                serde_json::from_str::<Value>(text).map_or(text.to_owned(), |json| json.to_string())
            }
            None => arguments.to_string(),
        };
        Self::Call { id, name, arguments }
    }

    fn is_instructions(&self) -> bool {
        matches!(self, Self::Text { role: "system" | "developer", .. })
    }

    fn is_reasoning_or_call(&self) -> bool {
        matches!(self, Self::Reasoning(_) | Self::Call { .. })
    }
}

impl Conversation<'_> {
    /// The tools follow the instructions. All that the assistant wrote opens as the prompt ends, so a prompt is a
    /// prefix of the next turn's.
    pub(super) fn prompt(&self) -> String {
        let instructions = self.turns.iter().take_while(|turn| turn.is_instructions()).count();
        let mut messages: Vec<_> = (0..instructions).filter_map(|index| self.message(index)).collect();
        messages.extend(self.rules.tools.iter().map(|tool| ("tools", tool.declaration().into())));
        messages.extend((instructions..self.turns.len()).filter_map(|index| self.message(index)));
        tokenizer::apply_chat_template(&messages)
    }

    /// A turn's role and content. The empty text beside a call or reasoning has none, as only chat must send it.
    fn message(&self, index: usize) -> Option<(&str, Cow<'_, str>)> {
        let mut neighbours = self.turns.iter().take(index + 2).skip(index.saturating_sub(1));
        Some(match &self.turns[index] {
            Turn::Text { role: ASSISTANT, text }
                if text.is_empty() && neighbours.any(Turn::is_reasoning_or_call) =>
            {
                return None;
            }
            Turn::Reasoning(text) if text.is_empty() => return None,
            Turn::Text { role, text } => (*role, text.as_ref().into()),
            Turn::Reasoning(text) => (ASSISTANT, format!("<think>{text}</think>").into()),
            Turn::Call { name, arguments, .. } => {
                (ASSISTANT, format!("<call>{name}{arguments}</call>").into())
            }
            Turn::Result { text, .. } => ("tool", text.as_ref().into()),
        })
    }

    pub(super) fn check_tool_history(&self, engine: Dialect) -> Result<(), ApiError> {
        let mut called = HashSet::new();
        let mut unanswered = Vec::new();
        for turn in &self.turns {
            match *turn {
                Turn::Call { id, .. } => {
                    called.insert(id);
                    unanswered.push(id);
                }
                Turn::Result { id, .. } if called.contains(id) => unanswered.retain(|&other| other != id),
                Turn::Result { id, .. } => {
                    return Err(invalid(format!("No tool call found for the tool result with id '{id}'.")));
                }
                Turn::Text { .. } | Turn::Reasoning(_) => {}
            }
        }
        match unanswered.first() {
            Some(id) if engine == Dialect::Openai => {
                Err(invalid(format!("No tool result found for the tool call with id '{id}'.")))
            }
            _ => Ok(()),
        }
    }
}

/// The text of a string, or of a list of parts.
fn text_of(content: &Value) -> Cow<'_, str> {
    match content {
        Value::String(text) => text.into(),
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => "".into(),
    }
}

fn required_text<'a>(object: &'a Value, key: &str) -> Result<&'a str, ApiError> {
    object[key].as_str().ok_or_else(|| ApiErrorKind::Schema.with_message(format!("Field required: '{key}'")))
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiErrorKind::Invalid.with_message(message)
}
