//! Decides whether a reply's token ids can be held against Harmony's grammar, and has them checked.

use crate::analysis::harmony_grammar::{self, ParsedReply};
use crate::client::Reply;
use crate::model::record::Record;
use crate::protocol::RequestShape;

/// What the fields of every request let a healthy reply look like.
#[derive(Clone, Copy, Debug)]
pub(super) struct RequestTraits {
    /// Stop strings or stop tokens of the user's, which can end a reply anywhere.
    pub has_own_stops: bool,
    /// The reply goes on with the prompt's last message, and so starts with no header.
    pub continues_message: bool,
}

impl RequestTraits {
    pub fn of(shape: &RequestShape) -> Self {
        let is_set = |name: &str, value: bool| shape.fields.get(name).is_some_and(|found| *found == value);
        Self {
            has_own_stops: ["stop", "stop_token_ids"].iter().any(|name| shape.fields.contains_key(*name)),
            continues_message: is_set("continue_final_message", true)
                || is_set("add_generation_prompt", false),
        }
    }
}

/// `None` unless the ids are Harmony's, and are all of one reply's.
pub(super) fn check(record: &Record, reply: &Reply, request: RequestTraits) -> Option<ParsedReply> {
    let ids = reply.token_ids.as_slice();
    let is_harmony = match reply.prompt_end {
        Some(prompt_end) => harmony_grammar::opens_reply(prompt_end),
        None => !request.continues_message && harmony_grammar::looks_like_harmony(ids),
    };
    if !is_harmony || ids.is_empty() || reply.has_several_choices {
        return None;
    }
    let missing = record.reported().output_tokens?.checked_sub(ids.len() as u64)?;
    let may_lack_end_token = missing == 1 && !record.reached_limit() && !harmony_grammar::ends_turn(ids);
    if missing > 0 && !may_lack_end_token {
        return None;
    }
    let parsed = harmony_grammar::parse(ids, record.reached_limit() || request.has_own_stops);
    // If the missing id was not the end token after all, its loss may be what looks like an error.
    if missing > 0 && parsed.check.error.is_some() {
        return None;
    }
    Some(parsed)
}
