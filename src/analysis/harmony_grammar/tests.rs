use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::base::digest;
use crate::engine::errors::harmony_kind;

const MUTATIONS: usize = 10_000;
const THINK: &str = "<|channel|>analysis<|message|>Think it over<|end|>";
/// Model-written.
const VALID: [&str; 8] = [
    "<|channel|>final<|message|>Hi 🦀<|return|>",
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>",
    "<|channel|>analysis<|message|>Look<|end|><|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}<|call|>",
    "<|channel|>analysis<|message|>Run<|end|><|start|>assistant to=python<|channel|>analysis code<|message|>1+1<|call|>",
    "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant to=functions.g<|channel|>commentary json<|message|>{}<|call|>",
    " to=functions.f<|channel|>commentary<|constrain|>json<|message|>{}<|call|>",
    "<|channel|>analysis<|message|>A<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>[1]<|return|>",
    "<|channel|>analysis<|message|>A<|end|><|start|>assistant<|channel|>analysis<|message|>B<|end|><|start|>assistant<|channel|>final<|message|>C<|return|>",
];
/// What a mutation puts in, besides any id at all.
const PIECES: [&str; 26] = [
    "<|start|>",
    "<|end|>",
    "<|message|>",
    "<|channel|>",
    "<|constrain|>",
    "<|return|>",
    "<|call|>",
    "<|endoftext|>",
    "<|reserved_200013|>",
    "!",
    " ",
    "\n",
    "\u{a0}",
    "\u{b}",
    "<",
    "assistant",
    " assistant",
    "user",
    "tool",
    " tool",
    "robot",
    "to=",
    " to=x",
    " one two",
    "final",
    "🦀",
];

fn ids(text: &str) -> Vec<u32> {
    tiktoken_rs::o200k_harmony_singleton().encode_with_special_tokens(text)
}

fn below(count: usize, random: &mut ChaCha8Rng) -> usize {
    random.random_range(0..count as u32) as usize
}

/// It leaves at least one id.
fn mutate(sequence: &mut Vec<u32>, pieces: &[Vec<u32>], random: &mut ChaCha8Rng) {
    let at = below(sequence.len(), random);
    let other = below(sequence.len(), random);
    let piece = pieces[below(pieces.len(), random)].clone();
    match below(8, random) {
        0 if sequence.len() > 1 => drop(sequence.remove(at)),
        1 => sequence.truncate(at + 1),
        2 => sequence.swap(at, other),
        3 => sequence.insert(at, sequence[other]),
        // A few of these are past the vocabulary's end.
        4 => sequence[at] = random.random_range(0..205_000),
        5 => drop(sequence.splice(at..=at, piece)),
        _ => drop(sequence.splice(at..at, piece)),
    }
}

/// No two are alike.
fn mutations() -> BTreeSet<Vec<u32>> {
    let (valid, pieces) = (VALID.map(ids), PIECES.map(ids));
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut mutations = BTreeSet::new();
    while mutations.len() < MUTATIONS {
        let mut sequence = valid[below(valid.len(), &mut random)].clone();
        for _ in 0..=below(3, &mut random) {
            mutate(&mut sequence, &pieces, &mut random);
        }
        mutations.insert(sequence);
    }
    mutations
}

#[test]
#[ignore = "writes the input of tests/captures/harmony-library/verdicts.py"]
fn write_the_mutations() {
    let lines: Vec<String> = mutations().iter().map(|ids| format!("{ids:?}")).collect();
    std::fs::write(std::env::temp_dir().join("harmony-mutations.jsonl"), lines.join("\n")).unwrap();
}

#[test]
fn every_mutation_gets_the_harmony_librarys_message_at_its_position() {
    let verdict = |ids: &Vec<u32>| match parse(ids, false).check.error {
        Some(error) => format!("{} {}", error.position, error.message),
        None => "0 valid".to_owned(),
    };
    let verdicts: Vec<String> = mutations().iter().map(verdict).collect();
    let mut by_first_words = BTreeMap::<String, u32>::new();
    for line in &verdicts {
        *by_first_words.entry(line.split(' ').skip(1).take(2).collect::<Vec<_>>().join(" ")).or_default() +=
            1;
    }
    let mut summary: Vec<String> =
        by_first_words.iter().map(|(words, count)| format!("{count} {words}")).collect();
    summary.push(digest::of_bytes(verdicts.join("\n")));
    let expected = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures/harmony-library/verdicts.txt");
    assert_eq!(summary, std::fs::read_to_string(expected).unwrap().lines().collect::<Vec<_>>());
}

#[test]
fn an_error_has_the_kind_that_it_would_have_if_a_server_reported_it() {
    for error in mutations().iter().filter_map(|ids| parse(ids, false).check.error) {
        assert_eq!(harmony_kind(&error.message), Some(error.kind.as_str()));
    }
}

#[test]
fn a_valid_reply_has_no_error_wherever_the_limit_cuts_it() {
    for text in VALID {
        let whole = ids(text);
        for length in 1..=whole.len() {
            let cut = parse(&whole[..length], true);
            assert_eq!(cut.check.error, None, "{text} at {length}");
            assert!(!cut.has_unknown_channel, "{text} at {length}");
            let ends_in_header = parse(&whole[..length], false).check.error.is_some();
            assert_eq!(cut.check.cut_in_header, ends_in_header, "{text} at {length}");
        }
    }
}

#[test]
fn the_limit_does_not_excuse_a_header_that_had_gone_wrong() {
    for text in [
        "!",
        "Hello from",
        "<|start|>assistant",
        &format!("{THINK}<|start|><|channel|>"),
        &format!("{THINK}<|start|>robot"),
    ] {
        assert_eq!(parse(&ids(text), true).check.error.unwrap().kind, "eos_in_header", "{text}");
    }
}

#[test]
fn an_error_shows_its_place_and_the_tokens_around_it() {
    let sequence = [ids(THINK), vec![0, 999_999], ids(VALID[0])].concat();
    let expected = GrammarError {
        kind: "unexpected_token".into(),
        message: "Unexpected token 0 while expecting start token 200006".into(),
        position: 7,
        token: 0,
        context: Some(format!("{THINK}!<|id_999999|><|channel|>final<|message|>Hi \u{fffd}")),
    };
    assert_eq!(parse(&sequence, false).check.error, Some(expected));
}
