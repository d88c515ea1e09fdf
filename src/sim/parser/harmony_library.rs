//! The streaming parser of the `openai-harmony` library, which vLLM and TensorRT-LLM use, as far as the
//! simulator's replies exercise it.

use super::{OutputChannel, ends_message, known_channel};
use crate::sim::vocabulary::{MESSAGE, START, Token};

/// The library raised an exception. No engine passes on its message.
pub(super) struct Rejected;

pub(super) enum LibraryParser {
    ExpectStart,
    /// With the header's text so far, from `<|start|>` on unless that was in the prompt.
    Header(String),
    Body(Option<OutputChannel>),
}

impl LibraryParser {
    pub(super) fn new() -> Self {
        Self::Header(String::new())
    }

    pub(super) fn read(&mut self, token: &Token) -> Result<Option<OutputChannel>, Rejected> {
        match self {
            Self::ExpectStart if *token == START => *self = Self::Header(START.text.into_owned()),
            Self::ExpectStart => return Err(Rejected),
            Self::Header(header) if *token == MESSAGE => {
                let channel = channel_of(header);
                // After a bad header it expects `<|start|>` again, so it rejects the whole body too.
                *self = Self::ExpectStart;
                let channel = channel?;
                *self = Self::Body(channel);
                return Ok(channel.and_then(OutputChannel::of_header_end));
            }
            Self::Header(header) => header.push_str(&token.text),
            Self::Body(_) if ends_message(token) => *self = Self::ExpectStart,
            Self::Body(channel) => return Ok(*channel),
        }
        Ok(None)
    }
}

fn channel_of(header: &str) -> Result<Option<OutputChannel>, Rejected> {
    let after_role = header.strip_prefix("<|start|>assistant").unwrap_or(header);
    let name = after_role.strip_prefix("<|channel|>").ok_or(Rejected)?;
    let name = name.strip_suffix(" <|constrain|>json").unwrap_or(name);
    if name.starts_with("commentary to=") {
        return Ok(Some(OutputChannel::Arguments));
    }
    if name.contains(' ') {
        return Err(Rejected);
    }
    Ok(known_channel(name))
}
