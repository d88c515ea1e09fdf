//! The parts of one credential, each of which a server may echo by itself.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

use super::names::looks_generated;

const SCHEMES: [&str; 6] = ["bearer", "basic", "token", "key", "apikey", "api-key"];

/// The key, and what is secret in one such as `Bearer abc`, `id:abc` or `Basic YTpi`.
pub(crate) fn in_key(key: &str) -> Vec<String> {
    let key = key.trim();
    let token = match key.split_once(' ') {
        Some((scheme, token)) if is_scheme(scheme) => token.trim(),
        _ => key,
    };
    let mut values = vec![key.to_owned(), token.to_owned()];
    values.push(percent_decode_str(token).decode_utf8_lossy().into_owned());
    values.extend(password_in_basic(token));
    let parts = token.split([' ', ':', '=', ';', ',']).map(|part| part.trim_end_matches('.'));
    values.extend(parts.filter(|part| looks_generated(part)).map(str::to_owned));
    values
}

/// Whether it is the word before the token in an `Authorization` header.
pub(super) fn is_scheme(word: &str) -> bool {
    SCHEMES.iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
}

pub(super) fn password_in_basic(token: &str) -> Option<String> {
    let login = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
    Some(login.split_once(':')?.1.to_owned())
}
