//! The credentials in free text: a pasted command, a server's configuration or a line of its log.

use super::key::{in_key, is_scheme};
use super::names::{MIN_AMBIGUOUS_BYTES, SecretName, looks_generated};

const QUOTES: [char; 3] = ['"', '\'', '`'];
/// Keeps the time linear in a text that names a key over and over.
const MAX_VALUES_PER_NAME: usize = 100;

/// Such as `--api-key abc def`, `HF_TOKEN=abc`, `{"api_key": ["abc"]}`, `Authorization: Token abc`, `?token=abc`
/// and `https://ann:abc@host`.
pub(crate) fn in_text(text: &str) -> Vec<String> {
    let mut keys = passwords_in_urls(text);
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    let mut rest = text;
    while let Some(start) = rest.find(is_in_name) {
        rest = &rest[start..];
        let name;
        (name, rest) = rest.split_at(rest.find(|letter| !is_in_name(letter)).unwrap_or(rest.len()));
        if name == "-u" || name == "--user" {
            keys.extend(password_for_curl(rest));
        } else if let Some(certainty) = SecretName::of(name) {
            keys.extend(values_of(name, certainty, rest));
        }
    }
    keys.into_iter().flat_map(in_key).collect()
}

fn passwords_in_urls(text: &str) -> Vec<&str> {
    let authorities = text.split("://").skip(1).filter_map(|rest| rest.split(['/', ' ', '"']).next());
    let logins = authorities.filter_map(|authority| Some(authority.rsplit_once('@')?.0));
    logins.map(|login| login.split_once(':').map_or(login, |(_, password)| password)).collect()
}

/// Docker's `-u 1000:1000` has none.
fn password_for_curl(rest: &str) -> Option<&str> {
    let (_, password) = words(rest.trim_start_matches('=')).next()?.split_once(':')?;
    looks_generated(password).then_some(password)
}

/// `rest` is the text after the name.
fn values_of<'a>(name: &str, certainty: SecretName, rest: &'a str) -> Vec<&'a str> {
    let rest = rest.trim_start_matches(|letter| QUOTES.contains(&letter) || letter == '\\').trim_start();
    let is_flag = name.starts_with("--");
    let assigned = ["=>", "=", ":"].into_iter().find_map(|sign| rest.strip_prefix(sign));
    // Without a sign it is a sentence, unless it is `Bearer abc` or a pair such as `('x-api-key', 'abc')`.
    let is_in_pair = rest.starts_with(',') && rest.trim_start_matches([',', ' ', 'b']).starts_with(QUOTES);
    if assigned.is_none() && !is_flag && !is_in_pair && !name.eq_ignore_ascii_case("bearer") {
        return Vec::new();
    }
    let certainty = if assigned.is_some() || is_flag { certainty } else { SecretName::Possible };
    let rest = assigned.unwrap_or(rest);

    let mut words = words(rest).take(MAX_VALUES_PER_NAME).skip_while(|word| is_scheme(word));
    let Some(first) = words.next() else { return Vec::new() };
    if assigned.is_none() && first.starts_with('-') {
        return Vec::new();
    }
    let mut values = Vec::new();
    if certainty.hides(first) {
        values.push(first);
    }
    let further = words.take_while(|word| !starts_another_setting(word));
    let name = name.to_lowercase();
    if rest.trim_start().starts_with(['[', '(']) || (is_flag && certainty == SecretName::Certain) {
        // What follows a flag's first value may be the rest of a sentence.
        values.extend(further.filter(|word| word.len() >= MIN_AMBIGUOUS_BYTES && certainty.hides(word)));
    } else if name.ends_with("keys") || name.ends_with("authorization") {
        values.extend(further.take_while(|word| looks_generated(word)));
    }
    values
}

fn starts_another_setting(word: &str) -> bool {
    // Base64 ends in its padding.
    word.starts_with('-') || word.ends_with(':') || word.trim_end_matches('=').contains('=')
}

/// Each without its quotes, up to the end of the list or the command that they are in.
fn words(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|letter: char| letter.is_whitespace() || "\\[(,".contains(letter));
        let word;
        (word, rest) = quoted_word(rest).or_else(|| bare_word(rest))?;
        Some(word)
    })
}

/// The word, and the text after it.
fn quoted_word(text: &str) -> Option<(&str, &str)> {
    // As Python shows bytes, and pydantic a secret.
    let text = text.strip_prefix('b').or(text.strip_prefix("SecretStr(")).unwrap_or(text);
    let quote = QUOTES.into_iter().find(|&quote| text.starts_with(quote))?;
    let (word, rest) = text[1..].split_once(quote)?;
    // In JSON within JSON, the closing quote is escaped.
    Some((word.trim_end_matches('\\'), rest))
}

fn bare_word(text: &str) -> Option<(&str, &str)> {
    // A quote that is never closed, as in a line that was cut.
    let text = text.trim_start_matches(QUOTES);
    let is_end =
        |letter: char| letter.is_whitespace() || QUOTES.contains(&letter) || "\\{}[](),&;".contains(letter);
    let (word, rest) = text.split_at(text.find(is_end).unwrap_or(text.len()));
    if word.is_empty() { None } else { Some((word, rest)) }
}
