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
const SECRET_NAME_ENDINGS: [&str; 6] = ["api_key", "apikey", "secret", "password", "passwd", "authorization"];
/// These also end names such as `cache_key` and `eos_token`, whose values are short or are no words.
const DOUBTFUL_NAME_ENDINGS: [&str; 2] = ["key", "token"];
const SHORTEST_DOUBTFUL: usize = 8;

/// Servers echo requests in their errors, and users paste a server's flags into `--meta`.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<[String]>);

impl Secrets {
    pub fn of(options: &RunOptions) -> Self {
        let keys = options.api_key.clone().into_iter().chain(std::env::var("OPENAI_API_KEY").ok());
        let mut values: Vec<String> = keys.map(|key| key.trim().to_owned()).collect();
        values.extend(options.base_url.iter().chain(&options.metrics_url).flat_map(|url| in_url(url)));
        // A gateway may want in a header what the run says openly anyway.
        let is_stated = |value: &String| {
            [&options.model, &options.label, &options.reasoning_effort]
                .iter()
                .any(|flag| flag.as_ref() == Some(value))
        };
        values.extend(
            options.header.iter().flat_map(|header| in_header(header)).filter(|value| !is_stated(value)),
        );
        values.extend(options.extra_body.iter().flatten().flat_map(|(name, value)| in_json(name, value)));
        for (key, value) in &options.meta {
            values.extend(in_text(value).into_iter().chain(is_secret(key, value).then(|| value.clone())));
        }
        Self::from_values(values)
    }

    /// For a line of the server's log, which may hold secrets that this run was never given.
    pub fn named_in(line: &str) -> Self {
        Self::from_values(in_text(line))
    }

    fn from_values(mut values: Vec<String>) -> Self {
        // Ollama's manual has its users send `ollama` as the key.
        values.retain(|value| value.len() >= SHORTEST && engine::named(value).is_none());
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

/// As it was given, and as it looks inside a URL, JSON or HTML.
fn spellings(secret: &str) -> Vec<String> {
    let in_form: String = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let quoted = Value::from(secret).to_string();
    let in_json = quoted[1..quoted.len() - 1].to_owned();
    let in_html =
        secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    let with_apostrophes = ["&#39;", "&#x27;"].map(|entity| in_html.replace('\'', entity));
    let plainer = [
        secret.to_owned(),
        in_form.replace('+', "%20"),
        in_form,
        in_json.replace('/', "\\/"),
        in_json,
        in_html,
    ];
    plainer.into_iter().chain(with_apostrophes).collect()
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

fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_lowercase().replace('-', "_");
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    ends_in(&SECRET_NAME_ENDINGS)
        || (ends_in(&DOUBTFUL_NAME_ENDINGS) && value.len() >= SHORTEST_DOUBTFUL && !value.starts_with('<'))
}

/// Some gateways take a key in the request's body.
fn in_json(name: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(name, value)| in_json(name, value)).collect(),
        Value::Array(items) => items.iter().flat_map(|item| in_json(name, item)).collect(),
        Value::String(text) if is_secret(name, text) => vec![text.clone()],
        _ => Vec::new(),
    }
}

/// Such as `--api-key abc def`, `HF_TOKEN=abc`, `{"api_key": "abc"}`, `?token=abc` and `https://ann:abc@host`.
fn in_text(text: &str) -> Vec<String> {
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
            is_secret(name, value) && (*place == 0 || value.len() >= SHORTEST_DOUBTFUL)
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
            "--meta=license_key=hunter22",
            "--meta=env=GITHUB_TOKEN=hunter22",
            "--meta=flags=--api-key first hunter22 --port 1",
            r#"--meta=config={"api_key": "hunter22"}"#,
            "--meta=url=https://h/x?a=1&token=hunter22",
            r#"--extra-body={"auth":[{"api_token":"hunter22"}]}"#,
            "--meta=hub=https://ann:hunter22@h/x",
        ] {
            assert_eq!(secrets(&[flag]).strike("bad key hunter22!"), "bad key REDACTED!", "{flag}");
        }
    }

    #[test]
    fn an_echo_is_struck_in_any_spelling_and_as_a_key() {
        let secrets = secrets(&["--api-key=a/b+c\"d="]);
        assert_eq!(secrets.strike(r#"a%2Fb%2Bc%22d%3D a\/b+c\"d= a/b+c\"d="#), [REDACTED; 3].join(" "));
        assert_eq!(secrets.strike("a/b+c&quot;d="), REDACTED);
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
            "--meta=cache_key=main",
            "--header=X-Run: base",
            "--label=base",
        ]);
        assert_eq!(
            secrets.strike("latest key `test`, 1 close 512 main base"),
            "latest key `REDACTED`, 1 close 512 main base"
        );
    }
}
