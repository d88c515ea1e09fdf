//! Finds credentials, and redacts them from whatever is shown or saved.

mod key;
mod names;
mod text;
mod values;

use std::sync::Arc;

use serde_json::{Map, Value};
use url::form_urlencoded;

pub(crate) use self::key::in_key;
pub(crate) use self::names::is_credential_name;
use self::names::{SecretName, looks_generated};
pub(crate) use self::text::in_text;
use self::values::is_secret_number;
pub(crate) use self::values::{in_header, in_json, in_pair, in_url};
use crate::base::urls::REDACTED;
use crate::engine;

/// A shorter value, such as `1` or `on`, keeps nothing secret, and is in every message.
const MIN_BYTES: usize = 3;
/// A shorter value is redacted only where it stands as a word of its own.
const MIN_SUBSTRING_BYTES: usize = 6;
/// A shorter value of letters alone may be an everyday word, such as a header's `production`.
const MIN_RARE_WORD_BYTES: usize = 12;
/// A shorter start of a key may be only its maker's prefix, such as `sk-ant-api03-`.
const MIN_CUT_OFF_BYTES: usize = 16;

/// Servers echo requests in their errors, and users paste a server's flags into `--meta`.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<[String]>);

impl Secrets {
    /// For a line of the server's log, which may hold secrets that this run was never given.
    pub fn named_in(line: &str) -> Self {
        Self::from_values(in_text(line))
    }

    pub fn from_values(mut values: Vec<String>) -> Self {
        // Ollama's manual has its users send `ollama` as the key.
        values.retain(|value| value.len() >= MIN_BYTES && engine::named(value).is_none());
        let mut spelled: Vec<String> = values.iter().flat_map(|value| spellings(value)).collect();
        // The longest first, since one secret may hold another.
        spelled.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        spelled.dedup();
        Self(spelled.into())
    }

    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in self.0.iter() {
            text = if secret.len() >= MIN_SUBSTRING_BYTES {
                text.replace(secret, REDACTED)
            } else {
                redact_word(&text, secret)
            };
        }
        for secret in self.0.iter().filter(|secret| looks_generated(secret)) {
            text = redact_cut_off(&text, secret);
        }
        text
    }

    /// For a URL or a message with one. A short secret such as `api` is more likely a part of any URL.
    pub fn redact_url(&self, url: &str) -> String {
        self.redact_those(url, |secret| secret.len() >= MIN_SUBSTRING_BYTES)
    }

    /// For a path or an id, which a later command needs as it is. An everyday word in it is a coincidence.
    pub fn redact_name(&self, name: &str) -> String {
        self.redact_those(name, |secret| {
            let is_word = secret.len() < MIN_RARE_WORD_BYTES && secret.chars().all(char::is_alphabetic);
            secret.len() >= MIN_SUBSTRING_BYTES && !is_word
        })
    }

    fn redact_those(&self, text: &str, is_redacted: fn(&str) -> bool) -> String {
        let mut text = text.to_owned();
        for secret in self.0.iter().filter(|secret| is_redacted(secret)) {
            text = text.replace(secret, REDACTED);
        }
        text
    }

    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(fields) => self.redact_fields(fields),
            _ => {}
        }
    }

    pub fn redact_fields(&self, fields: &mut Map<String, Value>) {
        for (name, field) in fields.iter_mut() {
            if field.is_number()
                && self.0.contains(&field.to_string())
                && is_secret_number(SecretName::of(name), field)
            {
                *field = REDACTED.into();
            }
            self.redact_json(field);
        }
        let is_echo = |key: &String| {
            self.0.iter().any(|secret| secret.len() >= MIN_SUBSTRING_BYTES && key.contains(secret))
        };
        if fields.keys().any(is_echo) {
            *fields =
                std::mem::take(fields).into_iter().map(|(key, field)| (self.redact(&key), field)).collect();
        }
    }
}

/// A server may cut its echo short, and leave most of a key.
fn redact_cut_off(text: &str, secret: &str) -> String {
    let Some(start) = secret.get(..MIN_CUT_OFF_BYTES) else { return text.to_owned() };
    let mut redacted = String::new();
    let mut rest = text;
    while let Some(at) = rest.find(start) {
        let same = rest[at..].chars().zip(secret.chars()).take_while(|(found, expected)| found == expected);
        let length: usize = same.map(|(found, _)| found.len_utf8()).sum();
        redacted.extend([&rest[..at], REDACTED]);
        rest = &rest[at + length..];
    }
    redacted + rest
}

fn redact_word(text: &str, word: &str) -> String {
    let continues = |letter: char| letter.is_alphanumeric() || "-_".contains(letter);
    let mut redacted = String::new();
    let mut copied = 0;
    for (at, _) in text.match_indices(word) {
        if !text[..at].ends_with(continues) && !text[at + word.len()..].starts_with(continues) {
            redacted.extend([&text[copied..at], REDACTED]);
            copied = at + word.len();
        }
    }
    redacted + &text[copied..]
}

/// As it was given, and as it looks inside a URL, JSON or HTML.
fn spellings(secret: &str) -> Vec<String> {
    let in_form: String = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let quoted = Value::from(secret).to_string();
    let in_json = quoted[1..quoted.len() - 1].to_owned();
    let in_html =
        secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    let with_apostrophes = ["&#39;", "&#x27;"].map(|entity| in_html.replace('\'', entity));
    // A URL's host is written in lower case.
    let in_host = if looks_generated(secret) { secret.to_lowercase() } else { secret.to_owned() };
    let others = [
        secret.to_owned(),
        in_host,
        in_form.replace('+', "%20"),
        in_form,
        in_json.replace('/', "\\/"),
        in_json,
        in_html,
    ];
    others.into_iter().chain(with_apostrophes).collect()
}

#[cfg(test)]
mod tests {
    use super::Secrets;

    #[test]
    fn a_key_that_an_echo_cut_short_is_redacted() {
        let secrets = Secrets::from_values(vec!["sk-proj-Zq9abCd7Xy42abcdEFGH".to_owned()]);
        assert_eq!(secrets.redact("bad key sk-proj-Zq9abCd7Xy42ab... given"), "bad key REDACTED... given");
        assert_eq!(secrets.redact("keys start with sk-proj-"), "keys start with sk-proj-");
    }
}
