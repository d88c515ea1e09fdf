//! OpenAI's `messages`. The prompt is the conversation up to its last user message.

use serde_json::value::RawValue;

use super::{BLANK, Layout};
use crate::dataset::json::{self, Object};
use crate::protocol::{Message, Role};

const ROLES: [&str; 4] = ["system", "developer", "user", "assistant"];

pub(super) struct Messages;

pub(super) fn recognise(row: &Object) -> Option<Box<dyn Layout>> {
    Messages.field(row).map(|_| Box::new(Messages) as _)
}

impl Layout for Messages {
    fn description(&self) -> String {
        "OpenAI messages".to_owned()
    }

    fn field<'a>(&self, row: &Object<'a>) -> Option<&'a RawValue> {
        row.get("messages").filter(|list| json::items(list).is_some())
    }

    fn conversation(&self, field: &RawValue) -> Result<(Vec<Message>, Vec<String>), &'static str> {
        let mut messages = self.messages(field)?;
        let first = messages.iter().position(|message| message.role == Role::User).unwrap_or(0);
        let later = messages.split_off(first + 1).into_iter().filter(|message| message.role == Role::User);
        Ok((messages, later.map(|message| message.text()).collect()))
    }

    fn messages(&self, field: &RawValue) -> Result<Vec<Message>, &'static str> {
        let mut turns: Vec<_> = json::items(field).into_iter().flatten().map(with_role).collect();
        let last = turns.iter().rposition(|turn| turn.as_ref().is_some_and(|(role, _)| role == "user"));
        turns.truncate(last.ok_or("no user message")? + 1);
        let messages = turns.into_iter().map(message).collect::<Result<Vec<_>, _>>()?;
        if messages.last().is_some_and(|last| last.text().trim().is_empty()) {
            return Err(BLANK);
        }
        Ok(messages)
    }
}

fn with_role(turn: &RawValue) -> Option<(String, Object<'_>)> {
    let turn = Object::of(turn)?;
    Some((json::text(turn.get("role")?).ok()?.trim().to_lowercase(), turn))
}

/// Leaving out a tool call or an image would measure a lighter request than the row's, so the row is skipped.
fn message(turn: Option<(String, Object)>) -> Result<Message, &'static str> {
    let (role, turn) = turn.ok_or("a message without a role")?;
    let calls_tools = turn.get("tool_calls").and_then(json::items).is_some_and(|calls| calls.count() > 0);
    if calls_tools || !ROLES.contains(&role.as_str()) {
        return Err("a tool call, or a role other than system, developer, user and assistant");
    }
    let content = turn.first_of(&["content"]).ok_or("a message without content")?;
    let content = match json::items(content) {
        // vLLM joins text parts in the same way.
        Some(parts) => parts.map(part_text).collect::<Result<Vec<_>, _>>()?.join("\n"),
        None => json::text(content)?,
    };
    Ok(Message::new(Role::named(&role).ok_or("an unknown role")?, content))
}

fn part_text(part: &RawValue) -> Result<String, &'static str> {
    match Object::of(part) {
        Some(part) => json::text(part.get("text").ok_or("an image or another part that is not text")?),
        None => json::text(part),
    }
}
