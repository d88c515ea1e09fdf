//! The rules for the text of a header, and all that can be wrong with a reply.

use super::START;
use crate::protocol::Role;
use crate::protocol::harmony::{CHANNEL, CHANNELS, CONSTRAIN, RECIPIENT};

/// Worded as the Harmony library words it, so that an error reads the same whoever finds it.
#[derive(Debug, thiserror::Error)]
pub(super) enum Violation {
    #[error("Unexpected token {0} while expecting start token {START}")]
    UnexpectedToken(u32),
    #[error("Unexpected EOS while waiting for message header to complete")]
    EosInHeader,
    #[error("could not decode header")]
    Undecodable,
    #[error("channel marker present but no channel value found in header")]
    MissingChannel,
    #[error("message header did not contain a role")]
    MissingRole,
    #[error("Unknown role: {0}")]
    UnknownRole(String),
    #[error("unexpected tokens remaining in message header: Some({0:?})")]
    Leftover(String),
}

impl Violation {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::UnexpectedToken(_) => "unexpected_token",
            Self::EosInHeader => "eos_in_header",
            Self::Undecodable => "decode",
            Self::MissingChannel => "missing_channel",
            Self::MissingRole => "missing_role",
            Self::UnknownRole(_) => "unknown_role",
            Self::Leftover(_) => "header_leftover",
        }
    }
}

pub(super) struct Header {
    pub has_known_channel: bool,
}

/// A header has a role, and may have a channel, a recipient and a content type. The first one's role is in the prompt.
pub(super) fn read(text: &str, is_first: bool) -> Result<Header, Violation> {
    let (channel, rest) = split_off_channel(text)?;
    let rest = rest.replace(CONSTRAIN, &format!(" {CONSTRAIN}"));
    let words: Vec<&str> = rest.trim().split_ascii_whitespace().collect();
    let words = if is_first { without(Role::Assistant, &words) } else { after_role(&words)? };
    let leftover = match words {
        [leftover @ .., last] if last.starts_with(RECIPIENT) => leftover,
        [leftover @ .., _recipient, _content_type] => leftover,
        [] | [_] => &[],
    };
    if !leftover.is_empty() {
        return Err(Violation::Leftover(leftover.join(" ")));
    }
    // A call is passed on whatever its channel.
    let is_call = words.iter().any(|word| word.starts_with(RECIPIENT));
    Ok(Header { has_known_channel: is_call || channel.is_some_and(|channel| CHANNELS.contains(&channel)) })
}

fn split_off_channel(text: &str) -> Result<(Option<&str>, String), Violation> {
    let Some((before, marked)) = text.split_once(CHANNEL) else { return Ok((None, text.to_owned())) };
    let length = marked.find(|letter: char| letter == '<' || letter.is_whitespace()).unwrap_or(marked.len());
    let (channel, after) = marked.split_at(length);
    if channel.is_empty() {
        return Err(Violation::MissingChannel);
    }
    Ok((Some(channel), [before, after].concat()))
}

fn after_role<'a, 'b>(words: &'a [&'b str]) -> Result<&'a [&'b str], Violation> {
    match words {
        [] => Err(Violation::MissingRole),
        [role, rest @ ..] if Role::named(role).is_some() => Ok(rest),
        [name] if !name.starts_with(RECIPIENT) => Err(Violation::UnknownRole((*name).to_owned())),
        // A tool's name stands in place of its role.
        [_tool, rest @ ..] => Ok(without(Role::Tool, rest)),
    }
}

fn without<'a, 'b>(role: Role, words: &'a [&'b str]) -> &'a [&'b str] {
    words.strip_prefix(&[role.name()]).unwrap_or(words)
}
