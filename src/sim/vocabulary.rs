//! The tokens that the simulated model generates, with their ids in gpt-oss's vocabulary, `o200k_harmony`.
//!
//! The ids are written out because loading the vocabulary would hold up the first replies.

use std::borrow::Cow;
use std::sync::LazyLock;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Token {
    pub(super) id: u32,
    pub(super) text: Cow<'static, str>,
}

const fn token(id: u32, text: &'static str) -> Token {
    Token { id, text: Cow::Borrowed(text) }
}

/// Every id below this one is ordinary text.
pub(super) const FIRST_CONTROL_ID: u32 = 199_998;

pub(super) const RETURN: Token = token(200_002, "<|return|>");
pub(super) const CONSTRAIN: Token = token(200_003, "<|constrain|>");
pub(super) const CHANNEL: Token = token(200_005, "<|channel|>");
pub(super) const START: Token = token(200_006, "<|start|>");
pub(super) const END: Token = token(200_007, "<|end|>");
pub(super) const MESSAGE: Token = token(200_008, "<|message|>");
pub(super) const CALL: Token = token(200_012, "<|call|>");

pub(super) const ASSISTANT: Token = token(173_781, "assistant");
pub(super) const ANALYSIS: Token = token(35_644, "analysis");
pub(super) const FINAL: Token = token(17_196, "final");
pub(super) const COMMENTARY: [Token; 2] = [token(12_606, "comment"), token(815, "ary")];
pub(super) const TO_FUNCTIONS: [Token; 4] =
    [token(316, " to"), token(28, "="), token(44_580, "functions"), token(13, ".")];
pub(super) const CONSTRAIN_JSON: [Token; 3] = [token(220, " "), CONSTRAIN, token(4108, "json")];
const JSON_PUNCTUATION: [Token; 6] = [
    token(7534, r#"":""#),
    token(4294, r#"",""#),
    token(10_848, r#"{""#),
    token(18_583, r#""}"#),
    token(1243, r#"":"#),
    token(3532, r#",""#),
];

/// The tags around a call of a model without Harmony. Their ids are in no real vocabulary.
pub(super) const OPEN_CALL: Token = token(300_000, "<tool_call>");
pub(super) const CLOSE_CALL: Token = token(300_001, "</tool_call>");

/// What sampling picks from broken logits.
pub(super) const ZERO: Token = token(0, "!");
pub(super) const UNKNOWN_ROLE: Token = token(33_218, "robot");
pub(super) const UNKNOWN_CHANNEL: Token = token(183_143, "banana");
pub(super) const EXTRA_WORDS: [Token; 3] =
    [token(1236, " some"), token(5018, " extra"), token(6391, " words")];
/// `<|channel|>` as ordinary text, which no parser takes for the control token.
pub(super) const SPELLED_CHANNEL: [Token; 5] =
    [token(27, "<"), token(91, "|"), token(21_453, "channel"), token(91, "|"), token(29, ">")];

/// The words of every reply, each after a space. Each is one token for the simulator's tokenizer too.
const WORD_IDS: &str = "the=290 a=261 of=328 and=326 to=316 in=306 is=382 that=484 it=480 for=395 with=483 as=472 on=402 \
     by=656 from=591 this=495 but=889 not=625 or=503 when=1261 while=2049 after=1934 before=2254 under=1641 \
     over=1072 between=2870 river=20608 garden=13727 window=5734 market=2910 morning=8709 winter=13655 \
     letter=10263 bridge=23273 village=17769 harbor=88835 kitchen=10084 forest=19458 station=11538 \
     engine=6018 teacher=14044 neighbor=13034 island=18149 road=8733 field=3259 stone=14352 paper=6651 \
     music=5383 water=3411 light=4207 table=3293 story=4869 reason=5207 answer=6052 number=2086 \
     picture=8723 journey=12647 weather=11122 evening=14456 people=1665 carries=39046 opens=24061 \
     follows=18183 builds=40340 keeps=18295 finds=22016 brings=15476 turns=18304 holds=18305 shows=7398 \
     reads=31523 writes=26475 waits=99777 moves=19523 grows=42326 begins=18015 returns=7377 watches=38928 \
     crosses=95853 quiet=15095 early=6047 small=3291 bright=13712 heavy=12914 simple=4705 narrow=24125 \
     green=8851 warm=9144 distant=51041 careful=25120 common=5355 steady=37403 old=2890 new=620 long=1701 \
     plain=21402 slowly=22936 often=4783 again=2418 almost=6787 never=3779 always=3324 here=2105 there=1354 \
     soon=6780 together=4717 rather=7542 still=2928 every=1753 some=1236 many=1991 few=3120 other=1273";

static WORDS: LazyLock<Vec<(u32, String)>> = LazyLock::new(|| {
    let entries = WORD_IDS.split(' ').map(|entry| entry.split_once('=').expect("each word has an id"));
    entries.map(|(word, id)| (id.parse().expect("an id is a number"), format!(" {word}"))).collect()
});

/// The word that an arbitrary number selects, with the space before it.
pub(super) fn word(choice: u64) -> Token {
    let (id, text) = &WORDS[(choice % WORDS.len() as u64) as usize];
    token(*id, text)
}

/// A space and then the number, one character a token.
pub(super) fn spelled_number(number: i64) -> Vec<Token> {
    spelled(&format!(" {number}"))
}

/// Any text in gpt-oss's ids: the words and punctuation that are known here, and else one character a token.
pub(super) fn spelled(mut text: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let words = WORDS.iter().map(|(id, word)| token(*id, word));
        let known = words.chain(JSON_PUNCTUATION).filter(|known| text.starts_with(&*known.text));
        let next = known.max_by_key(|known| known.text.len()).unwrap_or_else(|| character(first));
        text = &text[next.text.len()..];
        tokens.push(next);
    }
    tokens
}

/// The id is right for printable ASCII only.
fn character(character: char) -> Token {
    let id = if character.is_ascii_graphic() { u32::from(character) - u32::from('!') } else { 220 };
    Token { id, text: character.to_string().into() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::tokenizer;

    fn words() -> impl Iterator<Item = Token> {
        (0..WORDS.len() as u64).map(word)
    }

    #[test]
    fn every_word_is_one_token() {
        for word in words() {
            assert_eq!(tokenizer::encode(&word.text).len(), 1, "{word:?}");
        }
    }

    #[test]
    fn every_id_is_gpt_osss_own() {
        let vocabulary = tiktoken_rs::o200k_harmony_singleton();
        let framing = [RETURN, CHANNEL, START, END, MESSAGE, ASSISTANT, ANALYSIS, FINAL];
        let faulty =
            [ZERO, UNKNOWN_ROLE, UNKNOWN_CHANNEL].into_iter().chain(EXTRA_WORDS).chain(SPELLED_CHANNEL);
        let calls = [CALL].into_iter().chain(COMMENTARY).chain(TO_FUNCTIONS).chain(CONSTRAIN_JSON);
        let json = spelled(r#"{"a":"Old road ~","b":[1.5],"c":"\n"}"#);
        for token in words()
            .chain(calls)
            .chain(json)
            .chain(framing)
            .chain(faulty)
            .chain(spelled_number(-1_234_567_890))
        {
            assert_eq!(vocabulary.decode(&[token.id]).unwrap(), token.text);
        }
    }
}
