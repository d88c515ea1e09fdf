//! Cuts a reply down to what the model said in answer to this question.

use std::sync::LazyLock;

use regex::Regex;

use super::{pattern, statement};

static REASONING_START: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"<(think|thinking|thought|reasoning|seed:think)>|\[THINK\]|◁think▷|<\|begin_of_thought\|>",
        r"|<\|channel\|>analysis",
    ))
});
/// A server that drops special tokens leaves `assistantfinal` of the header of Harmony's final channel.
static REASONING_END: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"</(think|thinking|thought|reasoning|seed:think)>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>",
        r"|<\|channel\|>final<\|message\|>|assistantfinal",
    ))
});
static END_OF_TURN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"</s>|<eos>|<end_of_turn>|<[|｜](im_end|eot_id|end|endoftext|return|end.of.(text|sentence))[|｜]>",
    )
});
static NEXT_QUESTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?mi)^[#* ]{0,8}((next )?question|q|problem|user|human|问题)( [0-9]{1,3})?\*{0,2}[:：]")
});

/// A server without a reasoning parser leaves the reasoning in the content. Its opening tag may have been
/// part of the prompt, and its closing tag is missing if the reply was cut short.
pub(crate) fn without_reasoning(reply: &str) -> &str {
    let start = REASONING_END.find_iter(reply).last().map_or(0, |end| end.end());
    let after = &reply[start..];
    let end = REASONING_START.find(after).map_or(after.len(), |start| start.start());
    after[..end].trim()
}

/// The reply without its reasoning, and without what a model that failed to stop went on to write.
pub(super) fn own_turn(reply: &str) -> &str {
    let reply = without_reasoning(reply);
    let reply = END_OF_TURN.find(reply).map_or(reply, |end| &reply[..end.start()]);
    // Before any answer, "Question:" only restates the one that was asked.
    let next_question = statement::end_of_first_marker(reply).and_then(|at| NEXT_QUESTION.find_at(reply, at));
    next_question.map_or(reply, |question| &reply[..question.start()]).trim()
}
