//! The credentials in a key, a URL, a header and a JSON body.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::MIN_SUBSTRING_BYTES;
use super::key::{in_key, password_in_basic};
use super::names::{SecretName, looks_generated};
use super::text::in_text;
use crate::base::urls;

pub(crate) fn in_url(text: &str) -> Vec<String> {
    let Ok((url, login)) = urls::parse(text, "") else { return in_text(text) };
    let mut values = urls::query_secrets(&url);
    if let Some(login) = login {
        let (user, password) = login.split_once(':').unwrap_or_default();
        // A token may stand in the user's place. A short name such as `user` is an everyday word.
        if user.len() >= MIN_SUBSTRING_BYTES || password.is_empty() {
            values.push(user.to_owned());
        }
        values.extend([password.to_owned(), BASE64_STANDARD.encode(&login)]);
    }
    values.extend(in_text(text));
    values
}

/// Any header may be a credential, whatever its name and scheme. A server may echo one cookie of several.
pub(crate) fn in_header(header: &str) -> Vec<String> {
    let Some((name, value)) = header.split_once(':') else { return Vec::new() };
    if name.trim().eq_ignore_ascii_case("connection") {
        return Vec::new();
    }
    let token = value.split_whitespace().last().unwrap_or_default();
    let mut values = vec![value.trim().to_owned(), token.to_owned()];
    values.extend(value.split(';').filter_map(|pair| Some(pair.split_once('=')?.1.trim().to_owned())));
    values.extend(password_in_basic(token));
    values.extend(in_text(header));
    values
}

/// A `--meta` entry.
pub(crate) fn in_pair(name: &str, value: &str) -> Vec<String> {
    let mut values = in_text(&format!("{name}={value}"));
    if SecretName::of(name).is_some_and(|name| name.hides(value)) {
        values.extend(in_key(value));
    }
    values
}

/// Some gateways take a key in the request's body.
pub(crate) fn in_json(name: &str, value: &Value) -> Vec<String> {
    in_value(SecretName::of(name), value)
}

fn in_value(name: Option<SecretName>, value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => {
            // Under `password`, a JSON schema has words such as `string`.
            let inherited = if name.is_some() { Some(SecretName::Possible) } else { None };
            in_sequence(fields.iter().map(|(name, value)| (SecretName::of(name).or(inherited), value)))
        }
        Value::Array(items) => in_sequence(items.iter().map(|item| (name, item))),
        Value::String(text) if name.is_some_and(|name| name.hides(text)) => in_key(text),
        Value::String(text) => in_prose(text),
        Value::Number(number) if is_secret_number(name, value) => vec![number.to_string()],
        _ => Vec::new(),
    }
}

/// A text may name the value after it, as in `["--api-key", "abc"]` and `{"name": "x-api-key", "value": "abc"}`.
fn in_sequence<'a>(values: impl Iterator<Item = (Option<SecretName>, &'a Value)>) -> Vec<String> {
    let mut found = Vec::new();
    let mut named_by_previous = None;
    for (name, value) in values {
        found.extend(in_value(name.or(named_by_previous), value));
        let is_name = value.as_str().and_then(SecretName::of).is_some();
        named_by_previous = is_name.then_some(SecretName::Possible);
    }
    found
}

/// A prompt or a grammar may well say `key: something`.
fn in_prose(text: &str) -> Vec<String> {
    let mut found = in_text(text);
    let is_url = text.contains("://") && !text.contains(' ');
    if !is_url {
        found.retain(|value| looks_generated(value));
    }
    found
}

/// A short number under such a name is a count or a switch.
pub(super) fn is_secret_number(name: Option<SecretName>, value: &Value) -> bool {
    name == Some(SecretName::Certain) && value.is_number() && value.to_string().len() >= MIN_SUBSTRING_BYTES
}
