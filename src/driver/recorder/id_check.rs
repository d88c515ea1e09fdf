//! Decides whether a reply's token ids can be held against Harmony's grammar, and has them checked.

use crate::analysis::harmony_grammar::{self, ParsedReply};
use crate::client::Reply;
use crate::model::record::{Outcome, Record};
use crate::protocol::{RequestShape, harmony};

/// What the fields of every request let a healthy reply look like.
#[derive(Clone, Copy, Debug)]
pub(super) struct RequestTraits {
    /// Stop strings or stop tokens of the user's, which can end a reply anywhere.
    pub has_own_stops: bool,
    pub ignores_eos: bool,
    /// The reply goes on with the prompt's last message, and so starts with no header.
    pub continues_message: bool,
}

impl RequestTraits {
    pub fn of(shape: &RequestShape) -> Self {
        let is_set = |name: &str, value: bool| shape.fields.get(name).is_some_and(|found| *found == value);
        Self {
            has_own_stops: shape.has_own_stops(),
            ignores_eos: shape.sends_ignore_eos(),
            continues_message: is_set("continue_final_message", true)
                || is_set("add_generation_prompt", false),
        }
    }
}

/// `None` unless the ids are Harmony's, and are all of one reply's as far as it got.
pub(super) fn check(record: &Record, reply: &Reply, request: RequestTraits) -> Option<ParsedReply> {
    let ids = reply.token_ids.as_slice();
    let is_harmony = match reply.prompt_end {
        Some(prompt_end) => harmony_grammar::opens_reply(prompt_end),
        None => !request.continues_message && harmony_grammar::looks_like_harmony(ids),
    };
    let is_whole = record.outcome == Outcome::Ok;
    let lacks_ids = ids.is_empty() && (is_whole || !reply.chunks.is_empty());
    if !is_harmony || lacks_ids || reply.has_several_choices {
        return None;
    }
    let billed = record.reported().output_tokens;
    let missing = if is_whole || reply.prompt_end.is_none() {
        billed?.checked_sub(ids.len() as u64)?
    } else {
        // The usage comes last. The echo of the prompt shows that the ids were passed on from the first.
        billed.unwrap_or(0).saturating_sub(ids.len() as u64)
    };
    let may_be_cut = !is_whole || reply.may_be_cut(record.max_tokens);
    let may_lack_end_token = missing == 1 && !may_be_cut && !harmony::ends_turn(ids);
    if missing > 0 && !may_lack_end_token {
        return None;
    }
    let parsed = harmony_grammar::parse(ids, may_be_cut || request.has_own_stops);
    // If the missing id was not the end token after all, its loss may be what looks like an error.
    if missing > 0 && parsed.check.error.is_some() {
        return None;
    }
    Some(parsed)
}
