//! A dataset's name on the command line: `hf:OWNER/NAME[/CONFIG][:SPLIT][@REVISION]`.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::text::printable;
use crate::model::record::HubOrigin;

const PREFIX: &str = "hf:";
const COMMIT_DIGITS: usize = 40;

#[derive(Debug, PartialEq)]
pub(crate) struct HubName {
    /// `OWNER/NAME`.
    pub(super) id: String,
    /// Or the path of one file.
    pub(super) config: Option<String>,
    pub(super) split: Option<String>,
    pub(super) revision: Option<String>,
}

impl HubName {
    /// `None` if `given` is the path of a file.
    pub fn of(given: &Path) -> Option<Result<Self>> {
        let text = given.to_str()?.strip_prefix(PREFIX)?;
        if given.exists() {
            return None;
        }
        Some(Self::parse(text).ok_or_else(|| {
            Error::Input(format!(
                "hf:{} is no dataset's name; write hf:OWNER/NAME[/CONFIG][:SPLIT], like hf:openai/gsm8k/main:test",
                printable(text)
            ))
        }))
    }

    fn parse(text: &str) -> Option<Self> {
        // Hugging Face's own tools write hf://datasets/OWNER/NAME.
        let text = text.strip_prefix("//datasets/").unwrap_or(text);
        let (text, revision) = split_off(text, '@');
        let (text, split) = split_off(text, ':');
        let mut parts = text.splitn(3, '/');
        let (owner, name) = (parts.next()?, parts.next()?);
        let config = parts.next().map(str::to_owned);
        let is_blank = [&config, &split, &revision].iter().any(|part| part.as_deref() == Some(""));
        let has_safe_revision = revision.as_deref().is_none_or(is_inside_folder);
        if is_blank || !is_id_part(owner) || !is_id_part(name) || !has_safe_revision {
            return None;
        }
        Some(Self { id: format!("{owner}/{name}"), config, split, revision })
    }

    /// The name that gives the very files of a stored run. `None` unless its revision is a commit.
    pub fn pinned_to(origin: &HubOrigin) -> Option<String> {
        let HubOrigin { id, config, split, revision, .. } = origin;
        is_commit(revision).then(|| format!("{PREFIX}{id}/{config}:{split}@{revision}"))
    }

    /// Whether a path that does not exist may have been meant as `OWNER/NAME`.
    pub fn could_be_meant_by(path: &Path) -> bool {
        let is_id = path.to_str().and_then(Self::parse).is_some();
        is_id && path.extension().is_none() && !path.parent().is_some_and(Path::exists)
    }
}

fn split_off(text: &str, separator: char) -> (&str, Option<String>) {
    match text.rsplit_once(separator) {
        Some((before, after)) => (before, Some(after.to_owned())),
        None => (text, None),
    }
}

fn is_id_part(part: &str) -> bool {
    part.starts_with(|first: char| first.is_ascii_alphanumeric())
        && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

pub(super) fn is_commit(revision: &str) -> bool {
    is_hex(revision, COMMIT_DIGITS)
}

pub(super) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Names from the Hub become paths in the cache, and must not lead out of it.
pub(super) fn is_inside_folder(path: &str) -> bool {
    path.split('/').all(|part| !["", ".", ".."].contains(&part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_after_the_id_may_be_left_out() {
        for (text, config, split, revision) in [
            ("hf:a/b", None, None, None),
            ("hf://datasets/a/b", None, None, None),
            ("hf:a/b:test", None, Some("test"), None),
            ("hf:a/b/data/x.json", Some("data/x.json"), None, None),
            ("hf:a/b/main:test@refs/pr/1", Some("main"), Some("test"), Some("refs/pr/1")),
        ] {
            let name = HubName::of(Path::new(text)).unwrap().unwrap();
            let parts = (name.config.as_deref(), name.split.as_deref(), name.revision.as_deref());
            assert_eq!((name.id.as_str(), parts), ("a/b", (config, split, revision)), "{text}");
        }
        for text in ["hf:gsm8k", "hf:a/", "hf:../b", "hf:a/b:", "hf:a/b@../x", "hf:a/b?x"] {
            assert!(HubName::of(Path::new(text)).unwrap().is_err(), "{text}");
        }
        assert!(HubName::of(Path::new("a/b")).is_none());
    }
}
