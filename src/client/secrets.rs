//! Finds credentials, and redacts them from whatever is shown or saved.

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};
use url::form_urlencoded;

use crate::base::urls::{self, REDACTED};
use crate::engine;

/// A shorter value, such as `1` or `on`, keeps nothing secret, and is in every message.
const MIN_BYTES: usize = 3;
/// A shorter value is redacted only where it stands as a word of its own.
const MIN_SUBSTRING_BYTES: usize = 6;
const SECRET_NAME_ENDINGS: [&str; 6] = ["api_key", "apikey", "secret", "password", "passwd", "authorization"];
/// These also end names such as `cache_key` and `eos_token`, whose values are short or are no words.
const AMBIGUOUS_NAME_ENDINGS: [&str; 2] = ["key", "token"];
const MIN_AMBIGUOUS_BYTES: usize = 8;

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
        fields.values_mut().for_each(|field| self.redact_json(field));
        let is_echo = |key: &String| {
            self.0.iter().any(|secret| secret.len() >= MIN_SUBSTRING_BYTES && key.contains(secret))
        };
        if fields.keys().any(is_echo) {
            *fields =
                std::mem::take(fields).into_iter().map(|(key, field)| (self.redact(&key), field)).collect();
        }
    }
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
    let others = [
        secret.to_owned(),
        in_form.replace('+', "%20"),
        in_form,
        in_json.replace('/', "\\/"),
        in_json,
        in_html,
    ];
    others.into_iter().chain(with_apostrophes).collect()
}

pub(crate) fn in_url(text: &str) -> Vec<String> {
    let Ok((url, login)) = urls::parse(text, "") else { return Vec::new() };
    let mut values = urls::query_secrets(&url);
    if let Some(login) = login {
        let (user, password) = login.split_once(':').unwrap_or_default();
        // A token may stand in the user's place. A short name such as `user` is an everyday word.
        if user.len() >= MIN_SUBSTRING_BYTES || password.is_empty() {
            values.push(user.to_owned());
        }
        values.extend([password.to_owned(), BASE64_STANDARD.encode(&login)]);
    }
    values
}

/// A server may echo a token without its scheme, one cookie of several, or a login once decoded.
pub(crate) fn in_header(header: &str) -> Vec<String> {
    let Some((name, value)) = header.split_once(':') else { return Vec::new() };
    if name.trim().eq_ignore_ascii_case("connection") {
        return Vec::new();
    }
    let token = value.split_whitespace().last().unwrap_or_default();
    let cookies = value.split(';').filter_map(|pair| Some(pair.split_once('=')?.1.trim()));
    let mut values: Vec<String> =
        [value.trim(), token].into_iter().chain(cookies).map(str::to_owned).collect();
    let login = BASE64_STANDARD.decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    values.extend(login.and_then(|login| Some(login.split_once(':')?.1.to_owned())));
    values
}

pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_lowercase().replace('-', "_");
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    ends_in(&SECRET_NAME_ENDINGS)
        || (ends_in(&AMBIGUOUS_NAME_ENDINGS) && value.len() >= MIN_AMBIGUOUS_BYTES && !value.starts_with('<'))
}

/// Some gateways take a key in the request's body.
pub(crate) fn in_json(name: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(name, value)| in_json(name, value)).collect(),
        Value::Array(items) => items.iter().flat_map(|item| in_json(name, item)).collect(),
        Value::String(text) if is_secret(name, text) => vec![text.clone()],
        _ => Vec::new(),
    }
}

/// The secrets in free text, such as `--api-key abc def`, `HF_TOKEN=abc`, `{"api_key": "abc"}`, `?token=abc` and `https://ann:abc@host`.
pub(crate) fn in_text(text: &str) -> Vec<String> {
    let marked = text.replace(['=', ':'], " = ");
    let words: Vec<&str> = marked
        .split(|letter: char| letter.is_whitespace() || "\"'{}[],&?;".contains(letter))
        .filter(|word| !word.is_empty())
        .collect();
    let mut found = Vec::new();
    for (index, name) in words.iter().enumerate() {
        let values = match &words[index + 1..] {
            ["=", "Bearer" | "Basic", value, ..] | ["=", value, ..] => vec![*value],
            rest if name.starts_with("--") => {
                rest.iter().copied().take_while(|word| !word.starts_with('-') && *word != "=").collect()
            }
            _ => Vec::new(),
        };
        // What follows a flag's first value may be the rest of a sentence.
        let is_value = |(place, value): &(usize, &str)| {
            is_secret(name, value) && (*place == 0 || value.len() >= MIN_AMBIGUOUS_BYTES)
        };
        found.extend(values.into_iter().enumerate().filter(is_value).map(|(_, value)| value));
    }
    let logins = text
        .split_whitespace()
        .filter_map(|word| word.split_once("://")?.1.split('/').next()?.rsplit_once('@'));
    found
        .into_iter()
        .chain(logins.filter_map(|(login, _)| login.rsplit(':').next()))
        .map(str::to_owned)
        .collect()
}
