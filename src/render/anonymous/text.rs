//! Takes hosts, addresses and paths out of text: those that a run recorded, and whatever has the form of one.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

pub(super) const URL: &str = "URL";
const HOST: &str = "HOST";
const PATH: &str = "PATH";
const MAX_WORD_LIKE_BYTES: usize = 5;
const FILE_EXTENSIONS: &str =
    "gguf safetensors bin json jsonl csv tsv parquet txt log pem toml yaml yml sh py jinja gz tgz tar";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static URLS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?i)\b[a-z][a-z0-9+]*://[^\s"'`<>]*[^\s"'`<>.,;:)]"#));
static LOGINS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b[\w.-]+@[A-Za-z][\w.-]*\w"));
/// The word after `ssh` or a flag such as `--host`.
static NAMED_HOSTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(\bssh(?: +-[pilFJo] +\S+| +-\w+)* +|--(?:[a-z-]*host(?:name)?|nodelist|[a-z-]*addr(?:ess)?)[ =])([A-Za-z0-9][\w.,:\[\]-]*)",
    )
});
static IPV4: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(\d{1,3}(?:\.\d{1,3}){3})(?::\d+)?\b"));
static IPV6: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\[([0-9a-fA-F:]+)\](?::\d+)?|\b([0-9a-fA-F]{1,4}(?::[0-9a-fA-F]{0,4}){2,7})\b")
});
static HOSTS: LazyLock<Regex> = LazyLock::new(|| {
    let domain = r"(?:[a-z0-9-]+\.)+(?:com|net|org|io|ai|dev|cloud|edu|gov|internal|local|localdomain|lan|corp|svc|example|test|invalid)";
    pattern(&format!(r"(?i)\b(?:{domain}(?::\d+)?|[a-z][a-z0-9.-]*:\d{{4,5}}|localhost(?::\d+)?)\b"))
});
static WORDS_WITH_SLASH: LazyLock<Regex> = LazyLock::new(|| {
    let letter = r#"[^\s"'`=,;:()\[\]<>|]"#;
    let windows = r#"(?:\b[A-Za-z]:|\\\\[\w.-]+)\\(?:[\w .-]+\\)*[^\s"']*"#;
    pattern(&format!(r#"{windows}|/(?:home|Users)/\w+ \w+/{letter}*|(?:hf:)?{letter}*/{letter}*"#))
});
static ARCHIVE_NAMES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(\d{8}T\d{6}Z)-\S+-([0-9a-f]{12}\.tar\.gz)"));

#[derive(Default)]
pub(crate) struct Anonymizer {
    /// The longest first. They may have spaces, or look like a model's id.
    paths: Vec<String>,
    hosts: Vec<String>,
    /// Versions, which may look like an address.
    versions: Vec<String>,
    /// By what stands for them, the paths or hosts that have been met so far.
    originals: RefCell<HashMap<String, Vec<String>>>,
    /// An archive is named after its label, which by default is the model, which may be a path.
    pub(super) hides_archive_names: bool,
}

impl Anonymizer {
    pub fn add_path(&mut self, path: &str) {
        let path = path.trim_end_matches('/');
        if path.contains('/') && !path.starts_with("hf:") && !self.paths.iter().any(|known| known == path) {
            self.paths.push(path.to_owned());
            self.paths.sort_by_key(|path| Reverse(path.len()));
        }
    }

    pub(super) fn add_host(&mut self, host: &str) {
        if !host.is_empty() && !self.hosts.iter().any(|known| known == host) {
            self.hosts.push(host.to_owned());
            self.hosts.sort_by_key(|host| Reverse(host.len()));
        }
    }

    pub(super) fn add_version(&mut self, version: &str) {
        self.versions.push(version.to_owned());
    }

    /// `short`, numbered if it already stands for something else. Two checkpoints that are both called `final` must
    /// not pass for one model.
    pub(super) fn alias(&self, original: &str, short: &str) -> String {
        let mut originals = self.originals.borrow_mut();
        let met = originals.entry(short.to_owned()).or_default();
        let index = met.iter().position(|known| known == original).unwrap_or_else(|| {
            met.push(original.to_owned());
            met.len() - 1
        });
        if index == 0 { short.to_owned() } else { format!("{short}#{}", index + 1) }
    }

    fn host_if(&self, is_host: bool, found: &Captures<'_>) -> String {
        if is_host { self.alias(&found[0], HOST) } else { found[0].to_owned() }
    }

    pub fn clean(&self, text: &mut String) {
        for path in &self.paths {
            if text.contains(path) {
                *text = text.replace(path, &self.alias(path, file_name(path)));
            }
        }
        replace(text, &URLS, |_| URL.to_owned());
        replace(text, &NAMED_HOSTS, |found| format!("{}{}", &found[1], self.alias(&found[2], HOST)));
        replace(text, &LOGINS, |found| self.host_if(!found[0].ends_with("@sha256"), found));
        replace(text, &WORDS_WITH_SLASH, |found| {
            let word = found[0].trim_end_matches('.');
            if is_path(word) {
                self.alias(word, file_name(word)) + &found[0][word.len()..]
            } else {
                found[0].to_owned()
            }
        });
        replace(text, &IPV4, |found| {
            let is_version = self.versions.iter().any(|version| version.contains(&found[0]));
            self.host_if(found[1].parse::<Ipv4Addr>().is_ok() && !is_version, found)
        });
        replace(text, &IPV6, |found| {
            let address = found.get(1).or(found.get(2)).map_or("", |address| address.as_str());
            // `a::b` is a name in a program.
            self.host_if(address.parse::<Ipv6Addr>().is_ok() && address.contains(char::is_numeric), found)
        });
        replace(text, &HOSTS, |found| self.host_if(true, found));
        for host in &self.hosts {
            *text = replace_word(text, host, || self.alias(host, HOST));
        }
        if self.hides_archive_names {
            replace(text, &ARCHIVE_NAMES, |found| format!("{}-LABEL-{}", &found[1], &found[2]));
        }
    }

    pub fn cleaned(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.clean(&mut text);
        text
    }

    /// Its texts, and not its keys.
    pub fn clean_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.clean(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.clean_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.clean_json(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

fn replace(text: &mut String, pattern: &Regex, replacement: impl Fn(&Captures<'_>) -> String) {
    *text = pattern.replace_all(text, replacement).into_owned();
}

/// `tok/s`, `openai/gpt-oss-20b`, `/metrics` and `/v1/models` are none.
fn is_path(word: &str) -> bool {
    if word.starts_with("/v1/") || word.starts_with("hf:") {
        return false;
    }
    let extension = word.rsplit_once('.').map_or("", |(_, extension)| extension);
    word.trim_end_matches('/').matches('/').count() > 1
        || ["~", "./", "../", "$"].iter().any(|start| word.starts_with(start))
        || word.contains(":\\")
        || word.starts_with("\\\\")
        || FILE_EXTENSIONS.split(' ').any(|known| known == extension)
}

/// A home folder is named after its owner, so nothing of it is kept.
fn file_name(path: &str) -> &str {
    // In the Hub's cache the last part is a commit, and this one has the model's name.
    if let Some(model) = path.split('/').find_map(|part| part.strip_prefix("models--")) {
        return model;
    }
    let mut parts = path.rsplit(['/', '\\']).filter(|part| !part.is_empty());
    match (parts.next(), parts.next()) {
        (None, _) | (_, Some("home" | "Users")) => PATH,
        (Some(name), _) => name,
    }
}

/// Replaces `host` wherever it is not a part of a longer word.
fn replace_word(text: &str, host: &str, replacement: impl Fn() -> String) -> String {
    // A short name in another case is more likely a word, as `DGX` is beside a host `dgx`. Lowering moves no byte.
    let in_one_case = |text: &str| {
        if host.len() > MAX_WORD_LIKE_BYTES { text.to_ascii_lowercase() } else { text.to_owned() }
    };
    let mut kept = String::new();
    let mut from = 0;
    for (start, _) in in_one_case(text).match_indices(&in_one_case(host)) {
        let end = start + host.len();
        if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric)
        {
            kept += &text[from..start];
            kept += &replacement();
            from = end;
        }
    }
    kept + &text[from..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cleaned(text: &str) -> String {
        let mut anonymizer = Anonymizer::default();
        anonymizer.add_host("dgx7");
        anonymizer.add_path("/srv/secret project/chats.jsonl");
        anonymizer.add_path("acme/chats");
        anonymizer.add_version("0.10.1.1");
        anonymizer.cleaned(text)
    }

    #[test]
    fn hosts_addresses_and_paths_go() {
        for (text, left) in [
            ("read from http://10.0.0.5:8000/metrics.", "read from URL."),
            (
                "upstream 10.1.2.3:443, [fd00::1]:80 and fd00::2 refused",
                "upstream HOST, HOST#2 and HOST#3 refused",
            ),
            ("worker-3.prod.svc and gpu9:30000 and dgx7-b", "HOST and HOST#2 and HOST#3-b"),
            ("ssh -p 22 -t box vllm serve --host=box2", "ssh -p 22 -t HOST vllm serve --host=HOST#2"),
            (r"\\nas01\models\ann\m C:\Users\Ann Lee\n.gguf /home/ann lee/x.gguf", "m n.gguf x.gguf"),
            ("/hub/models--meta--Llama/snapshots/0e9e", "meta--Llama"),
            ("scp ann@box", "scp HOST"),
            ("/ckpt/a/final, /ckpt/b/final or /ckpt/a/final.", "final, final#2 or final."),
            ("-m /home/ann/m/a.gguf -v /home/ann:/root", "-m a.gguf -v PATH:/root"),
            ("--dataset='/srv/secret project/chats.jsonl' acme/chats", "--dataset='chats.jsonl' chats"),
            (r"~/a data/b.csv ../c C:\Users\ann\d.gguf $WORK/e", "a b.csv c d.gguf e"),
        ] {
            assert_eq!(cleaned(text), left);
        }
    }

    #[test]
    fn what_only_looks_like_one_stays() {
        for text in [
            "openai/gpt-oss-20b on vllm 0.10.1.1 at 12.5 tok/s, llama3:70b, dgx70",
            "vllm/vllm-openai@sha256:abcd on a DGX7, a::b",
            "POST /v1/chat/completions and /metrics at 2030-01-31T09:00:00Z, 1:02:03",
            "in8192:ttft_p95<=2s --lengths 1024:8192 hf:a/b/c:test pp512 @ d4096",
        ] {
            assert_eq!(cleaned(text), text);
        }
    }
}
