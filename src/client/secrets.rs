//! Every credential that the flags hold, to be struck from whatever is shown or saved.

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};
use url::form_urlencoded;

use super::Target;
use crate::engine;
use crate::plan::RunOptions;

pub(crate) const REDACTED: &str = "REDACTED";
/// A shorter value, such as `1` or `on`, keeps nothing secret, and is in every message.
const SHORTEST: usize = 3;
/// A shorter value is struck only where it stands as a word of its own.
const SHORTEST_ANYWHERE: usize = 6;
const SECRET_NAME_ENDINGS: [&str; 10] = [
    "api_key",
    "apikey",
    "access_key",
    "secret_key",
    "secret",
    "password",
    "authorization",
    "access_token",
    "auth_token",
    "hf_token",
];

/// Servers echo requests in their errors, and users paste a server's flags into `--meta`.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<[String]>);

impl Secrets {
    pub fn of(options: &RunOptions) -> Self {
        let keys = options.api_key.clone().into_iter().chain(std::env::var("OPENAI_API_KEY").ok());
        let mut values: Vec<String> = keys.map(|key| key.trim().to_owned()).collect();
        values.extend(options.base_url.iter().chain(&options.metrics_url).flat_map(|url| in_url(url)));
        values.extend(options.header.iter().flat_map(|header| in_header(header)));
        values.extend(options.extra_body.iter().flat_map(in_fields));
        values.extend(options.meta.iter().flat_map(|(key, value)| in_meta(key, value)));

        // Ollama's manual has its users send `ollama` as the key, and some gateways want the model in a header.
        let is_public =
            |value: &String| options.model.as_ref() == Some(value) || engine::named(value).is_some();
        values.retain(|value| value.len() >= SHORTEST && !is_public(value));
        let mut spelled: Vec<String> = values.iter().flat_map(|value| spellings(value)).collect();
        // One secret may hold another.
        spelled.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        spelled.dedup();
        Self(spelled.into())
    }

    pub fn strike(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| match secret.len() {
            SHORTEST_ANYWHERE.. => text.replace(secret, REDACTED),
            _ => strike_word(&text, secret),
        })
    }

    pub fn strike_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.strike(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.strike_json(item)),
            Value::Object(fields) => self.strike_fields(fields),
            _ => {}
        }
    }

    pub fn strike_fields(&self, fields: &mut Map<String, Value>) {
        fields.values_mut().for_each(|field| self.strike_json(field));
        let is_echo = |key: &String| {
            self.0.iter().any(|secret| secret.len() >= SHORTEST_ANYWHERE && key.contains(secret))
        };
        if fields.keys().any(is_echo) {
            *fields =
                std::mem::take(fields).into_iter().map(|(key, field)| (self.strike(&key), field)).collect();
        }
    }
}

fn strike_word(text: &str, word: &str) -> String {
    let continues = |letter: char| letter.is_alphanumeric() || "-_".contains(letter);
    let (mut struck, mut copied) = (String::new(), 0);
    for (at, _) in text.match_indices(word) {
        if !text[..at].ends_with(continues) && !text[at + word.len()..].starts_with(continues) {
            struck.extend([&text[copied..at], REDACTED]);
            copied = at + word.len();
        }
    }
    struck + &text[copied..]
}

/// As it was given, and as it looks inside a URL or inside JSON.
fn spellings(secret: &str) -> [String; 5] {
    let in_form: String = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let quoted = Value::from(secret).to_string();
    let in_json = quoted[1..quoted.len() - 1].to_owned();
    [secret.to_owned(), in_form.replace('+', "%20"), in_form, in_json.replace('/', "\\/"), in_json]
}

fn in_url(text: &str) -> Vec<String> {
    let Ok((url, login)) = Target::parse_url(text, "") else { return Vec::new() };
    let mut values = Target::query_secrets(&url);
    if let Some(login) = login {
        let (user, password) = login.split_once(':').unwrap_or_default();
        // A token may stand in the user's place. A short name such as `user` is an everyday word.
        values.extend((user.len() >= SHORTEST_ANYWHERE || password.is_empty()).then(|| user.to_owned()));
        values.extend([password.to_owned(), BASE64_STANDARD.encode(&login)]);
    }
    values
}

/// A server may echo a token without its scheme, one cookie of several, or a login once decoded.
fn in_header(header: &str) -> Vec<String> {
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

fn names_a_secret(name: &str) -> bool {
    let name = name.trim_start_matches('-').to_lowercase().replace('-', "_");
    name == "token" || SECRET_NAME_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Some gateways take a key in the request's body.
fn in_fields(fields: &Map<String, Value>) -> Vec<String> {
    let in_field = |(name, value): (&String, &Value)| match value {
        Value::Object(inner) => in_fields(inner),
        Value::String(text) if names_a_secret(name) || name.to_lowercase().ends_with("key") => {
            vec![text.clone()]
        }
        _ => Vec::new(),
    };
    fields.iter().flat_map(in_field).collect()
}

/// Such as `flags=--api-key abc`, `env=HF_TOKEN=abc` and `registry=https://ann:abc@host`.
fn in_meta(key: &str, value: &str) -> Vec<String> {
    if names_a_secret(key) {
        return vec![value.to_owned()];
    }
    let words: Vec<&str> = value.split_whitespace().collect();
    let after_flags = words
        .windows(2)
        .filter(|pair| pair[0].starts_with("--") && names_a_secret(pair[0]))
        .map(|pair| pair[1]);
    let assigned = words
        .iter()
        .filter_map(|word| word.split_once('='))
        .filter(|(name, _)| names_a_secret(name))
        .map(|(_, value)| value);
    let passwords = words.iter().filter_map(|word| {
        word.split_once("://")?.1.split('/').next()?.rsplit_once('@')?.0.rsplit(':').next()
    });
    after_flags
        .chain(assigned)
        .chain(passwords)
        .map(|value| value.trim_matches(['"', '\'']).to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(flags: &[&str]) -> Secrets {
        Secrets::of(&crate::plan::parse(&flags.iter().map(Into::into).collect::<Vec<_>>()).unwrap())
    }

    #[test]
    fn a_credential_is_struck_wherever_it_was_given() {
        for flag in [
            "--api-key=hunter22\n",
            "--header=X-Auth: Token hunter22",
            "--header=Cookie: a=hunter22; b=2",
            "--header=Authorization: Basic YW5uOmh1bnRlcjIy",
            "--base-url=http://ann:hunter22@h",
            "--base-url=http://hunter22@h",
            "--base-url=h?sig=hunter22",
            "--base-url=h?hunter22",
            "--metrics-url=http://ann:hunter22@other",
            r#"--extra-body={"auth":{"api_key":"hunter22"}}"#,
            "--meta=hf_token=hunter22",
            "--meta=flags=--port 1 --api-key 'hunter22'",
            "--meta=env=A=1 HF_TOKEN=hunter22",
            "--meta=hub=https://ann:hunter22@h/x",
        ] {
            assert_eq!(secrets(&[flag]).strike("bad key hunter22!"), "bad key REDACTED!", "{flag}");
        }
    }

    #[test]
    fn an_echo_is_struck_in_any_spelling_and_as_a_key() {
        let secrets = secrets(&["--api-key=a/b+c\"d="]);
        assert_eq!(secrets.strike(r#"a%2Fb%2Bc%22d%3D a\/b+c\"d= a/b+c\"d="#), [REDACTED; 3].join(" "));
        let mut usage = serde_json::json!({"by": {"a/b+c\"d=": 5}});
        secrets.strike_json(&mut usage);
        assert_eq!(usage, serde_json::json!({"by": {"REDACTED": 5}}));
    }

    #[test]
    fn ordinary_words_are_spared() {
        let secrets = secrets(&[
            "--api-key=test",
            "--header=Connection: close",
            "--header=X-N: 1",
            "--meta=flags=--max-tokens 512",
        ]);
        assert_eq!(secrets.strike("latest key `test`, 1 close 512"), "latest key `REDACTED`, 1 close 512");
    }
}
