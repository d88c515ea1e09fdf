//! OpenAI's `messages`. The prompt is the conversation up to its last user message.
//!
//! Leaving out a tool call or an image would measure a lighter request than the row's, so a row with one
//! is skipped.

use serde_json::value::RawValue;

use super::{BLANK_PROMPT, Layout, RecordedConversation};
use crate::dataset::json::{self, JsonObject};
use crate::dataset::skipped::SkipReason;
use crate::protocol::{Message, MessagePart, Role, ToolCall};

const TOOL_OR_UNKNOWN_ROLE: SkipReason =
    "a tool call, or a role other than system, developer, user and assistant";

pub(super) struct OpenAiMessages;

pub(super) fn recognise(row: &JsonObject) -> Option<Box<dyn Layout>> {
    if OpenAiMessages.prompt_field(row).is_some() { Some(Box::new(OpenAiMessages)) } else { None }
}

impl Layout for OpenAiMessages {
    fn description(&self) -> String {
        "OpenAI messages".to_owned()
    }

    fn prompt_field<'a>(&self, row: &JsonObject<'a>) -> Option<&'a RawValue> {
        row.get("messages").filter(|list| json::is_array(list))
    }

    fn messages(&self, field: &RawValue) -> Result<Vec<Message>, SkipReason> {
        let mut turns: Vec<_> = json::items(field).into_iter().flatten().map(RawMessage::of).collect();
        let last_by_user =
            turns.iter().rposition(|turn| turn.as_ref().is_ok_and(|turn| turn.role == Role::User));
        turns.truncate(last_by_user.ok_or("no user message")? + 1);
        let mut messages = Vec::with_capacity(turns.len());
        for turn in turns {
            let ParsedMessage { message, content_problem } = turn?.parse();
            if uses_tools(&message) {
                return Err(TOOL_OR_UNKNOWN_ROLE);
            }
            if let Some(reason) = content_problem {
                return Err(reason);
            }
            messages.push(message);
        }
        if messages.last().is_some_and(|last| last.text().trim().is_empty()) {
            return Err(BLANK_PROMPT);
        }
        Ok(messages)
    }

    fn conversation(&self, field: &RawValue) -> Result<RecordedConversation, SkipReason> {
        let is_by_user = |message: &Message| message.role == Role::User;
        let mut opening = self.messages(field)?;
        let first_by_user = opening.iter().position(is_by_user).unwrap_or(0);
        let later = opening.split_off(first_by_user + 1);
        let later_turns = later.into_iter().filter(is_by_user).map(Message::into_text).collect();
        Ok(RecordedConversation { opening, later_turns })
    }
}

fn uses_tools(message: &Message) -> bool {
    let is_tool_part = |part: &MessagePart| match part {
        MessagePart::Text(_) => false,
        MessagePart::ToolCall(_) | MessagePart::ToolResult { .. } => true,
    };
    message.role == Role::Tool || message.parts.iter().any(is_tool_part)
}

/// A message of which only the role has been read, since those after the last user message are not needed.
struct RawMessage<'a> {
    role: Role,
    fields: JsonObject<'a>,
}

struct ParsedMessage {
    message: Message,
    /// Why the content is missing from the message's parts, if it cannot be read.
    content_problem: Option<SkipReason>,
}

impl<'a> RawMessage<'a> {
    fn of(value: &'a RawValue) -> Result<Self, SkipReason> {
        const NO_ROLE: SkipReason = "a message without a role";
        let fields = JsonObject::of(value).ok_or(NO_ROLE)?;
        let name = text_field(&fields, "role").ok_or(NO_ROLE)?;
        let role = Role::named(&name.trim().to_lowercase()).ok_or(TOOL_OR_UNKNOWN_ROLE)?;
        Ok(Self { role, fields })
    }

    /// The content comes first among the parts, and then any tool calls.
    fn parse(&self) -> ParsedMessage {
        let listed_calls = self.fields.get("tool_calls").and_then(json::items);
        let tool_calls: Vec<ToolCall> = listed_calls.into_iter().flatten().map(tool_call).collect();
        let mut parts = Vec::with_capacity(1 + tool_calls.len());
        let mut content_problem = None;
        match self.fields.first_of(&["content"]).map(content_text) {
            Some(Ok(text)) => parts.push(self.content_part(text)),
            Some(Err(reason)) => content_problem = Some(reason),
            None if tool_calls.is_empty() => content_problem = Some("a message without content"),
            // A message that calls a tool needs no content.
            None => {}
        }
        parts.extend(tool_calls.into_iter().map(MessagePart::ToolCall));
        ParsedMessage { message: Message { role: self.role, parts }, content_problem }
    }

    fn content_part(&self, text: String) -> MessagePart {
        match self.role {
            Role::System | Role::Developer | Role::User | Role::Assistant => MessagePart::Text(text),
            Role::Tool => {
                let call_id = text_field(&self.fields, "tool_call_id").unwrap_or_default();
                MessagePart::ToolResult { call_id, text }
            }
        }
    }
}

/// Whatever the call lacks is left empty.
fn tool_call(value: &RawValue) -> ToolCall {
    let Some(fields) = JsonObject::of(value) else {
        return ToolCall::default();
    };
    let id = text_field(&fields, "id").unwrap_or_default();
    let Some(function) = fields.get("function").and_then(JsonObject::of) else {
        return ToolCall { id, ..ToolCall::default() };
    };
    let arguments = match function.first_of(&["arguments"]) {
        // The API has the JSON in a string, and some datasets have the object itself.
        Some(value) => json::text(value).unwrap_or_else(|_| value.get().to_owned()),
        None => String::new(),
    };
    ToolCall { id, name: text_field(&function, "name").unwrap_or_default(), arguments }
}

fn text_field(object: &JsonObject, key: &str) -> Option<String> {
    json::text(object.get(key)?).ok()
}

/// A string, or a list of text parts, which are joined by line breaks as vLLM joins them.
fn content_text(content: &RawValue) -> Result<String, SkipReason> {
    match json::items(content) {
        Some(parts) => Ok(parts.map(part_text).collect::<Result<Vec<_>, _>>()?.join("\n")),
        None => json::text(content),
    }
}

fn part_text(part: &RawValue) -> Result<String, SkipReason> {
    match JsonObject::of(part) {
        Some(part) => json::text(part.get("text").ok_or("an image or another part that is not text")?),
        None => json::text(part),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::to_raw_value;
    use serde_json::{Value, json};

    use super::*;

    fn parsed(message: Value) -> Message {
        let parsed = RawMessage::of(&to_raw_value(&message).unwrap()).unwrap().parse();
        assert_eq!(parsed.content_problem, None);
        parsed.message
    }

    fn call_part(id: &str, name: &str, arguments: &str) -> MessagePart {
        MessagePart::ToolCall(ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() })
    }

    #[test]
    fn tool_calls_follow_the_text() {
        let message = parsed(json!({"role": "assistant", "content": "Wait.", "tool_calls": [
            {"id": "c1", "type": "function", "function": {"name": "add", "arguments": "{\"a\": 1}"}},
            {"id": "c2", "function": {"name": "negate", "arguments": {"a": 2}}},
        ]}));
        assert_eq!(message.role, Role::Assistant);
        assert_eq!(
            message.parts,
            [
                MessagePart::Text("Wait.".into()),
                call_part("c1", "add", r#"{"a": 1}"#),
                call_part("c2", "negate", r#"{"a":2}"#)
            ]
        );
    }

    #[test]
    fn a_tool_call_needs_no_content() {
        let message = parsed(json!({"role": "assistant", "content": null, "tool_calls": [{"id": "c1"}]}));
        assert_eq!(message.parts, [call_part("c1", "", "")]);
    }

    #[test]
    fn a_tool_message_is_the_result_of_its_call() {
        let message = parsed(json!({"role": "tool", "tool_call_id": "c1", "content": [{"text": "a"}, "b"]}));
        assert_eq!(message.role, Role::Tool);
        assert_eq!(message.parts, [MessagePart::ToolResult { call_id: "c1".into(), text: "a\nb".into() }]);
    }

    #[test]
    fn a_conversation_opens_at_the_first_user_message_and_keeps_only_the_users_later_ones() {
        let messages = json!([
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "One"},
            {"role": "assistant", "content": "Yes"},
            {"role": "user", "content": "Two"},
        ]);
        let conversation = OpenAiMessages.conversation(&to_raw_value(&messages).unwrap()).unwrap();
        assert_eq!(
            conversation.opening,
            [Message::new(Role::System, "Be brief.".into()), Message::user("One".into())]
        );
        assert_eq!(conversation.later_turns, ["Two"]);
    }

    #[test]
    fn the_first_bad_message_gives_the_reason_and_its_tools_outrank_its_content() {
        let user = json!({"role": "user", "content": "Hi"});
        let tool = json!({"role": "tool", "content": "4"});
        let image = json!([{"type": "image_url"}]);
        for (messages, expected) in [
            (
                json!([{"role": "assistant", "content": image, "tool_calls": [7]}, user]),
                Some(TOOL_OR_UNKNOWN_ROLE),
            ),
            (json!([{"role": "tool"}, user]), Some(TOOL_OR_UNKNOWN_ROLE)),
            (json!([{"role": "critic"}, user]), Some(TOOL_OR_UNKNOWN_ROLE)),
            (json!([tool, {"content": "Hi"}, user]), Some(TOOL_OR_UNKNOWN_ROLE)),
            (json!([{"content": "Hi"}, tool, user]), Some("a message without a role")),
            (json!([{"role": "assistant", "tool_calls": []}, tool, user]), Some("a message without content")),
            (json!([tool]), Some("no user message")),
            (json!([user, tool]), None),
        ] {
            let reason = OpenAiMessages.messages(&to_raw_value(&messages).unwrap()).err();
            assert_eq!(reason, expected, "{messages}");
        }
    }
}
