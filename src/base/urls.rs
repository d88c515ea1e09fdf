//! URLs as people type them, and as they may be shown and stored.

use std::fmt::Display;

use url::{Host, Url};

use super::error::{Error, Result};

/// What stands in the place of a secret.
pub(crate) const REDACTED: &str = "REDACTED";
/// Query keys whose values are shown. Any other may be a credential.
const PUBLIC_QUERY_KEYS: [&str; 2] = ["api-version", "model"];

/// Whether two stored texts are equal but for secrets. An earlier version may have kept one that this one redacts.
pub(crate) fn equal_but_for_secrets(a: &str, b: &str) -> bool {
    a == b || could_be_redacted_to(a, b) || could_be_redacted_to(b, a)
}

fn could_be_redacted_to(text: &str, redacted: &str) -> bool {
    let kept: Vec<&str> = redacted.split(REDACTED).collect();
    let [first, middle @ .., last] = kept.as_slice() else { return false };
    let Some(mut rest) = text.strip_prefix(first) else { return false };
    for part in middle {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}

/// The URL without its login, and that login as `user:password`. An error names `flag`.
pub(crate) fn parse(text: &str, flag: &str) -> Result<(Url, Option<String>)> {
    let text = text.trim();
    let with_scheme = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let refuse =
        |why: &dyn Display| Error::Input(format!("{flag}: {why}. Write it like http://localhost:8000"));
    let mut url = Url::parse(&with_scheme).map_err(|error| refuse(&error))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(refuse(&"only http and https are spoken"));
    }
    let login = login(&url);
    if url.set_username("").is_err() || url.set_password(None).is_err() {
        return Err(refuse(&"it has no host"));
    }
    url.set_fragment(None);
    Ok((url, login))
}

fn login(url: &Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let encoded = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    Some(percent_encoding::percent_decode_str(&encoded).decode_utf8_lossy().into_owned())
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        // Servers print 0.0.0.0 as their address, and connecting to it reaches this machine.
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        None => false,
    }
}

/// The values of the query that may be credentials. A key without a value may itself be one.
pub(crate) fn query_secrets(url: &Url) -> Vec<String> {
    let private = url.query_pairs().filter(|(key, _)| !PUBLIC_QUERY_KEYS.contains(&key.as_ref()));
    private.map(|(key, value)| if value.is_empty() { key } else { value }.into_owned()).collect()
}

pub(crate) fn redacted(url: &Url) -> String {
    let mut redacted = url.clone();
    if url.query().is_some() {
        let pairs = url.query_pairs().map(|(key, value)| {
            if PUBLIC_QUERY_KEYS.contains(&key.as_ref()) {
                (key, value)
            } else if value.is_empty() {
                (REDACTED.into(), value)
            } else {
                (key, REDACTED.into())
            }
        });
        redacted.query_pairs_mut().clear().extend_pairs(pairs);
    }
    redacted.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redacted_secret_equals_any_other() {
        let redacted = "--api-key REDACTED --tp 2 --token REDACTED";
        assert!(equal_but_for_secrets("--api-key id:abc --tp 2 --token REDACTED", redacted));
        assert!(equal_but_for_secrets(redacted, "--api-key a --tp 2 --token b"));
        assert!(!equal_but_for_secrets(redacted, "--api-key a --tp 4 --token b"));
        assert!(!equal_but_for_secrets("ab", "abab"));
    }
}
