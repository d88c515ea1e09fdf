use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;

use super::*;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Label {
    Right,
    Wrong,
    Unreadable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Style {
    /// A letter if there are choices.
    expected: String,
    choices: Option<Vec<String>>,
    reply: String,
    label: Label,
    /// Set for a known limit of the grader.
    mismarked_as: Option<Label>,
}

impl Style {
    fn expected(&self) -> Expected {
        match &self.choices {
            Some(choices) => {
                Expected::choice(usize::from(self.expected.as_bytes()[0] - b'A'), choices.clone())
            }
            None => answer(&self.expected),
        }
    }
}

fn answer(text: &str) -> Expected {
    Expected::any_of(&[text.to_owned()])
}

fn capitals() -> Expected {
    Expected::choice(1, ["London", "Paris", "Rome"].map(String::from).to_vec())
}

fn label_of(grade: &Grade) -> Label {
    match (&grade.given, grade.is_right) {
        (None, false) => Label::Unreadable,
        (Some(_), false) => Label::Wrong,
        (Some(_), true) => Label::Right,
        (None, true) => panic!("a reply without an answer was right"),
    }
}

#[test]
fn every_reply_style_is_graded_as_labelled_or_is_a_known_limit() {
    let mut seen = HashSet::new();
    let mut mismarked = Vec::new();
    for line in include_str!("reply_styles.jsonl").lines() {
        let style: Style = serde_json::from_str(line).unwrap();
        let grade = style.expected().grade(&style.reply);
        if label_of(&grade) != style.mismarked_as.unwrap_or(style.label) {
            mismarked.push(format!("{line}\n    {grade:?}"));
        }
        assert!(seen.insert((style.expected, style.choices, style.reply)), "repeated: {line}");
    }
    assert!(mismarked.is_empty(), "{} of {}:\n{}", mismarked.len(), seen.len(), mismarked.join("\n"));
}

#[test]
fn the_given_answer_is_the_whole_answer_without_its_wrapping() {
    for (expected, reply, given) in [
        (answer("2"), "So **Answer:** $2\\sqrt{3}$.", "2\\sqrt{3}"),
        (answer("18"), "Answer: 18 or 20 eggs", "18 or 20"),
        (answer("Paris"), "Answer: **Rome**<|im_end|>", "Rome"),
        (capitals(), "Answer: (b) or (c)", "B, C"),
        (capitals(), "Answer: Rome", "C"),
    ] {
        assert_eq!(expected.grade(reply).given.as_deref(), Some(given), "{reply}");
    }
}

#[test]
fn any_of_several_answers_is_right_and_the_first_is_shown() {
    let expected = Expected::any_of(&["1,200.50", "a lot", "\\pi"].map(String::from));
    assert_eq!(expected.to_string(), "1200.5");
    for reply in ["Answer: 1200.5", "Answer: A lot.", "Answer: π"] {
        assert!(expected.grade(reply).is_right, "{reply}");
    }
    assert_eq!(label_of(&expected.grade("Answer: a little")), Label::Wrong);
    assert_eq!(capitals().to_string(), "B");
}

#[test]
fn only_a_plain_number_is_asked_for_as_a_number() {
    for number in ["18", " -1,200.5 ", "$3", "1/2", ".5"] {
        assert!(answer(number).instruction().ends_with("only the number."), "{number}");
    }
    for other in ["1,5", "\\frac{1}{2}", "50%", "1e3", "1 200", "Paris"] {
        assert!(answer(other).instruction().ends_with("only the answer."), "{other}");
    }
    assert!(capitals().instruction().ends_with("only the letter of your choice."));
    assert_eq!(answer("1,200"), Expected::number(1200.0));
}

#[test]
fn a_mention_may_be_anywhere_but_is_the_whole_number() {
    assert!(Expected::number(12.0).is_mentioned_in("<think>12, surely</think> Answer: 7"));
    assert!(!Expected::number(12.0).is_mentioned_in("120 or -12"));
}

#[test]
fn reasoning_is_removed_whether_or_not_both_its_tags_are_there() {
    for reply in
        ["<think>a</think> b", "a</think>b", "b <think>a", "[THINK]a[/THINK]b", "analysisaassistantfinalb"]
    {
        assert_eq!(without_reasoning(reply), "b", "{reply}");
    }
}

#[test]
fn deep_nesting_and_endless_repetition_give_a_short_wrong_answer() {
    for piece in
        ["(", "{", "-", "2^", "|", "\\sqrt", "\\frac{", "\\sin", "\\boxed{", "\\{", "1,", "ﷺ", "Answer: "]
    {
        let reply = format!("Answer: {}3", piece.repeat(20_000));
        for expected in [answer("7"), answer("Paris"), capitals()] {
            let grade = expected.grade(&reply);
            assert!(!grade.is_right, "{piece}");
            assert!(grade.given.unwrap_or_default().len() <= MAX_GIVEN_BYTES, "{piece}");
        }
    }
}

fn any_text() -> impl Strategy<Value = String> {
    let pieces = "Answer: ~answer is ~\"answer\":~####~\\boxed{~\\text{~\\frac~\\sqrt~\\log_~\
        \\begin{pmatrix}~\\end{pmatrix}~\\overline{3}~\\left(~\\{~\\}~\\\\~\\~{~}~(~)~[~]~|~^~_~&~=~<~\
        ≈~±~∪~-~/~*~**~%~$~,~.~:~ ~\n~0~12~000~1e999~x~A~b~i~ or ~ not ~one~ million~\
        !}~ m~½~²~é~答案：~</think>~<|im_end|>";
    let known = prop::sample::select(pieces.split('~').map(String::from).collect::<Vec<_>>());
    let piece = prop_oneof![9 => known, 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..16).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_panics_or_is_right_without_an_answer(reply in any_text(), right in any_text()) {
        let choice = Expected::choice(0, vec![right.clone(), reply.clone()]);
        for expected in [answer("12"), answer(&right), choice] {
            label_of(&expected.grade(&reply));
            label_of(&expected.grade(&format!("Answer: {reply}")));
        }
    }

    #[test]
    fn an_integer_is_told_from_its_neighbour_after_any_reasoning(number: i64, reasoning in any_text()) {
        let expected = answer(&number.to_string());
        let grade = |given: i64| expected.grade(&format!("<think>{reasoning}</think>Answer: {given}"));
        prop_assert!(grade(number).is_right);
        prop_assert!(!grade(number ^ 1).is_right);
    }
}
