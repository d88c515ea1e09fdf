//! Looks for corruption in replies that ended normally, since newer servers swallow parser errors.

use crate::model::record::{Record, Text};

const MARKERS: [&str; 8] = [
    "<|start|>",
    "<|channel|>",
    "<|message|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|constrain|>",
    "<|reserved_",
];
/// What is left of a Harmony header when its special tokens are dropped and no parser runs.
const STRIPPED_HEADERS: [&str; 3] = ["assistantfinal", "assistantcommentary", "assistantanalysis"];
/// TensorRT-LLM streams commentary as content, wrapped in this and `<|end|>`, on purpose.
const PREAMBLE: &str = "<|channel|>commentary<|message|>";
/// Headers, end tokens and the like are billed but give no text.
const UNSTREAMED_ALLOWANCE: u64 = 16;

/// The suspect kinds that apply to an `ok` request.
pub(crate) fn suspects(record: &Record, text: &Text, chat: bool) -> Vec<String> {
    let answer = without_preambles(&text.answer);
    let parts = [answer.as_str(), text.reasoning.as_str()];
    // A reply may quote a marker that its prompt asked about.
    let leaks = |needles: &[&str]| {
        needles
            .iter()
            .any(|needle| parts.iter().any(|part| part.contains(needle)) && !text.prompt.contains(needle))
    };
    let glued_channel = answer.strip_prefix("analysis").is_some_and(starts_like_a_sentence);
    let could_hold =
        (most_tokens(&text.answer) + most_tokens(&text.reasoning)).max(record.chunk_bytes.len() as u64);
    let dropped = record.streamed_tokens().unwrap_or(0) > could_hold + UNSTREAMED_ALLOWANCE;
    let empty = record.chunk_bytes.is_empty() && record.hidden_reasoning_tokens() == 0;
    let checks = [
        ("leaked_tokens", chat && leaks(&MARKERS)),
        ("leaked_stripped", chat && (leaks(&STRIPPED_HEADERS) || glued_channel)),
        ("degenerate", parts.iter().any(|part| is_degenerate(part))),
        ("silent_drop", chat && dropped),
        ("empty", empty && !(chat && dropped)),
    ];
    checks.into_iter().filter(|(_, found)| *found).map(|(kind, _)| kind.to_owned()).collect()
}

/// The text from just before its first sign of corruption, if it has one.
pub(crate) fn from_corruption(text: &str) -> Option<&str> {
    let signs =
        MARKERS.iter().chain(&STRIPPED_HEADERS).chain(&["!!!!!!!!"]).filter_map(|sign| text.find(sign));
    let at = signs.chain(text.starts_with("analysis").then_some(0)).min()?;
    Some(&text[text.floor_char_boundary(at.saturating_sub(40))..])
}

/// As `The user` does, and the rest of an identifier such as `analysisResult = 1` does not.
fn starts_like_a_sentence(text: &str) -> bool {
    let after_word = text.trim_start_matches(|letter: char| letter.is_alphabetic() || letter == '\'');
    let goes_on = after_word
        .trim_start_matches([',', ':'])
        .strip_prefix(' ')
        .is_some_and(|rest| !rest.starts_with(['=', '(', ':', '{']));
    after_word.len() < text.len() && goes_on
}

/// A generous bound: a token for every two Latin letters of a word, and for every other byte.
fn most_tokens(text: &str) -> u64 {
    let runs = text.as_bytes().chunk_by(|before, next| {
        next.is_ascii_alphabetic() && (before.is_ascii_alphabetic() || *before == b' ')
    });
    runs.map(|run| (run.len() - usize::from(run.len() > 1 && run[0] == b' ')).div_ceil(2) as u64).sum()
}

fn without_preambles(answer: &str) -> String {
    let mut pieces = answer.split(PREAMBLE);
    let before = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(before, |kept, piece| kept + &piece.replacen("<|end|>", " ", 1))
}

/// Token 0 is `!`, and it is what broken logits pick. Such a run seldom ends, unlike a banner in code.
fn is_degenerate(text: &str) -> bool {
    let trailing = text.len() - text.trim_end_matches('!').len();
    let nothing_else = trailing == text.len() && trailing >= 8;
    nothing_else || trailing >= 32 || text.as_bytes().split(|&byte| byte != b'!').any(|run| run.len() > 132)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(prompt: &str, answer: &str, output_tokens: u64, chat: bool) -> Vec<String> {
        let chunk_bytes = if answer.is_empty() { vec![] } else { vec![answer.len() as u32] };
        let record = Record { output_tokens: Some(output_tokens), chunk_bytes, ..Record::default() };
        suspects(&record, &Text { prompt: prompt.into(), answer: answer.into(), ..Text::default() }, chat)
    }

    #[test]
    fn corrupt_replies_are_suspect() {
        assert_eq!(check("", "<|channel|>!!!", 4, true), ["leaked_tokens"]);
        assert_eq!(check("", "analysisThe user asks.assistantfinalHi", 9, true), ["leaked_stripped"]);
        assert_eq!(check("", "analysisWe need to", 9, true), ["leaked_stripped"]);
        assert_eq!(check("", &"!".repeat(1000), 1000, true), ["degenerate"]);
        assert_eq!(check("", &format!("Sure{}", "!".repeat(40)), 41, false), ["degenerate"]);
        assert_eq!(check("", "Hi", 200, true), ["silent_drop"]);
        assert_eq!(check("", &" word".repeat(50), 256, true), ["silent_drop"]);
        assert_eq!(check("", "", 200, true), ["silent_drop"]);
        assert_eq!(check("", "", 1, true), ["empty"]);
    }

    #[test]
    fn lookalikes_are_not() {
        let banner = format!("{0}\n! Fortran\n{0}\nend", "!".repeat(80));
        for answer in [
            "Wow!!!",
            &"-".repeat(80),
            &banner,
            "analysis of the data shows",
            "analysisResult = run()",
            "<|channel|>commentary<|message|>Let me look.<|end|>Here it is.",
        ] {
            assert_eq!(check("", answer, 5, true), [""; 0], "{answer}");
        }
        assert_eq!(check("", &"1 2 a🦀".repeat(20), 160, true), [""; 0]);
        assert_eq!(check("What does <|end|> do?", "<|end|> closes a message.", 5, true), [""; 0]);
        assert_eq!(check("", "<|channel|>final<|message|>Hi", 5, false), [""; 0]);
    }
}
