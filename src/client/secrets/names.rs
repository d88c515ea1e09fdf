//! Which names are those of credentials, and which values could be one.

/// A shorter value is more likely a word or a setting than a credential.
pub(super) const MIN_AMBIGUOUS_BYTES: usize = 8;
/// From this length, letters alone are no everyday word.
const MIN_LETTERS_ONLY_BYTES: usize = 16;

const CERTAIN_ENDINGS: [&str; 9] = [
    "api_key",
    "apikey",
    "api_keys",
    "apikeys",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "authorization",
];
/// These also end names such as `cache_key` and `eos_token`, whose values are short or are no words.
const LIKELY_ENDINGS: [&str; 7] =
    ["key", "token", "secrets", "passwords", "access_tokens", "api_tokens", "auth_tokens"];
/// These also take ordinary words, as in `auth=disabled`.
const POSSIBLE_ENDINGS: [&str; 9] =
    ["keys", "auth", "bearer", "cookie", "credential", "credentials", "pass", "pwd", "signature"];
/// Only as whole names, unlike in `max_tokens`.
const POSSIBLE_NAMES: [&str; 2] = ["tokens", "sig"];

/// How surely a name is that of a credential.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SecretName {
    Certain,
    Likely,
    Possible,
}

impl SecretName {
    pub fn of(name: &str) -> Option<Self> {
        let name = name.to_lowercase().replace('-', "_");
        // As in `API_KEY_2`.
        let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '_');
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        if ends_in(&CERTAIN_ENDINGS) {
            Some(Self::Certain)
        } else if ends_in(&LIKELY_ENDINGS) {
            Some(Self::Likely)
        } else if ends_in(&POSSIBLE_ENDINGS) || POSSIBLE_NAMES.contains(&name) {
            Some(Self::Possible)
        } else {
            None
        }
    }

    /// Whether the value is a secret under such a name.
    pub fn hides(self, value: &str) -> bool {
        match self {
            Self::Certain => true,
            Self::Likely => value.len() >= MIN_AMBIGUOUS_BYTES && !value.starts_with('<'),
            Self::Possible => value.split_whitespace().last().is_some_and(looks_generated),
        }
    }
}

pub(crate) fn is_credential_name(name: &str) -> bool {
    SecretName::of(name) == Some(SecretName::Certain)
}

/// Whether it is one word that no person would write as a setting.
pub(super) fn looks_generated(value: &str) -> bool {
    let is_one_word = !value.contains(char::is_whitespace) && !value.starts_with(['<', '[']);
    let has_digit = value.contains(|letter: char| letter.is_ascii_digit());
    let min_bytes = if has_digit { MIN_AMBIGUOUS_BYTES } else { MIN_LETTERS_ONLY_BYTES };
    is_one_word && value.len() >= min_bytes && value.contains(char::is_alphabetic)
}
