//! Tokenizers that run here: the embedded tiktoken vocabularies and Hugging Face's `tokenizer.json`.

use std::path::{Path, PathBuf};

use tiktoken_rs::CoreBPE;

use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::dataset::download;
use crate::model::record::ServerInfo;

type Vocabulary = fn() -> &'static CoreBPE;

const TIKTOKEN: [(&str, Vocabulary); 5] = [
    ("o200k_harmony", tiktoken_rs::o200k_harmony_singleton),
    ("o200k_base", tiktoken_rs::o200k_base_singleton),
    ("cl100k_base", tiktoken_rs::cl100k_base_singleton),
    ("p50k_base", tiktoken_rs::p50k_base_singleton),
    ("r50k_base", tiktoken_rs::r50k_base_singleton),
];

/// Models whose vocabulary is embedded, by the start of their name. The first match counts.
const KNOWN_MODELS: [(&str, &str); 8] = [
    ("gpt-4o", "o200k_base"),
    ("gpt-4.1", "o200k_base"),
    ("gpt-5", "o200k_base"),
    ("o1", "o200k_base"),
    ("o3", "o200k_base"),
    ("o4", "o200k_base"),
    ("gpt-4", "cl100k_base"),
    ("gpt-3.5", "cl100k_base"),
];

/// tiktoken is quadratic in a run without spaces, and panics on a huge one.
const MAX_PIECE_BYTES: usize = 8 << 10;

pub(crate) struct LocalTokenizer {
    pub name: String,
    /// Of `tokenizer.json`; an embedded vocabulary is fixed by its name.
    pub sha256: Option<String>,
    kind: Kind,
}

enum Kind {
    /// Loaded on first use, which takes a few hundred milliseconds.
    Tiktoken(Vocabulary),
    HuggingFace(Box<tokenizers::Tokenizer>),
}

impl LocalTokenizer {
    /// `spec` is a file, a folder, a tiktoken name or a Hugging Face model id.
    pub fn load(spec: &str) -> Result<Self> {
        let path = Path::new(spec);
        if path.is_dir() {
            return Self::from_file(spec, &path.join("tokenizer.json"));
        } else if path.exists() {
            return Self::from_file(spec, path);
        }
        let gpt_oss = spec.starts_with("openai/gpt-oss");
        if let Some(embedded) = Self::embedded(if gpt_oss { "o200k_harmony" } else { spec }) {
            return Ok(embedded);
        }
        if !is_hub_id(spec) {
            let names = TIKTOKEN.map(|(name, _)| name).join(", ");
            return Err(Error::Input(format!(
                "--tokenizer {spec} is no file, folder or Hugging Face id (org/model), nor one of {names}"
            )));
        }
        Self::from_file(spec, &fetch_from_hub(spec)?)
    }

    pub fn embedded(name: &str) -> Option<Self> {
        let (name, vocabulary) = TIKTOKEN.into_iter().find(|(known, _)| *known == name)?;
        Some(Self { name: name.to_owned(), sha256: None, kind: Kind::Tiktoken(vocabulary) })
    }

    /// For estimates where the model's own tokenizer is unknown.
    pub fn stand_in() -> Self {
        Self {
            name: "o200k_base".to_owned(),
            sha256: None,
            kind: Kind::Tiktoken(tiktoken_rs::o200k_base_singleton),
        }
    }

    /// The embedded vocabulary of a model that is known to use one.
    pub fn for_model(server: &ServerInfo) -> Option<Self> {
        if server.serves_gpt_oss() {
            return Self::embedded("o200k_harmony");
        }
        // Local servers are often given OpenAI's names, to please clients.
        let known = KNOWN_MODELS
            .iter()
            .find(|(start, _)| server.engine == "openai" && server.model.starts_with(start));
        Self::embedded(known?.1)
    }

    fn from_file(name: &str, path: &Path) -> Result<Self> {
        let refuse = |why: String| Error::Input(format!("--tokenizer: cannot use {}: {why}", path.display()));
        let json = crate::base::text::read_file(path).map_err(|error| refuse(error.to_string()))?;
        let mut tokenizer = tokenizers::Tokenizer::from_bytes(&json)
            .map_err(|error| refuse(format!("it is not a Hugging Face tokenizer.json ({error})")))?;
        // Some files ask for both, which would falsify every count.
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| refuse(error.to_string()))?;
        Ok(Self {
            name: name.to_owned(),
            sha256: digest::of_file(path),
            kind: Kind::HuggingFace(Box::new(tokenizer)),
        })
    }

    /// Without any token that the tokenizer would add around the text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(text, false)
    }

    pub fn count_with_special_tokens(&self, text: &str) -> Result<usize> {
        Ok(self.ids(text, true)?.len())
    }

    fn ids(&self, text: &str, special: bool) -> Result<Vec<u32>> {
        match &self.kind {
            Kind::Tiktoken(vocabulary) => Ok(crate::base::text::pieces(text, MAX_PIECE_BYTES)
                .flat_map(|piece| vocabulary().encode_ordinary(piece))
                .collect()),
            Kind::HuggingFace(tokenizer) => match tokenizer.encode_fast(text, special) {
                Ok(encoding) => Ok(encoding.get_ids().to_vec()),
                Err(error) => Err(Error::Input(format!("the tokenizer {} failed: {error}", self.name))),
            },
        }
    }

    pub fn count(&self, text: &str) -> Result<usize> {
        Ok(self.encode(text)?.len())
    }
}

fn is_hub_id(spec: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    !spec.ends_with(".json")
        && spec.split_once('/').is_some_and(|(owner, model)| is_name(owner) && is_name(model))
}

/// Uses the copy that Hugging Face's own tools have cached, else downloads one beside theirs.
fn fetch_from_hub(id: &str) -> Result<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).map(PathBuf::from);
    let caches = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let caches = caches.unwrap_or_else(std::env::temp_dir);
    let hub = variable("HF_HUB_CACHE")
        .unwrap_or_else(|| variable("HF_HOME").unwrap_or_else(|| caches.join("huggingface")).join("hub"));
    let flat_id = id.replace('/', "--");
    let repository = hub.join(format!("models--{flat_id}"));
    let revision = std::fs::read_to_string(repository.join("refs/main")).unwrap_or_default();
    let theirs = repository.join("snapshots").join(revision.trim()).join("tokenizer.json");
    let ours = caches.join("bench-serving").join(flat_id).join("tokenizer.json");
    if let Some(cached) = [&theirs, &ours].into_iter().find(|path| path.is_file()) {
        return Ok(cached.clone());
    }
    let unavailable = |why: String| {
        Error::Input(format!(
            "--tokenizer {id} is no local path and could not be downloaded: {why}. \
             Give the path of a tokenizer.json, or set HF_TOKEN for a gated model"
        ))
    };
    if std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| !matches!(value.as_str(), "" | "0")) {
        return Err(unavailable("HF_HUB_OFFLINE is set".into()));
    }
    let folder = ours.parent().unwrap_or(&caches);
    std::fs::create_dir_all(folder).map_err(|error| Error::cannot_write(folder, error))?;
    let url = download::hub_url(id, "main", "tokenizer.json");
    download::download(&url, &ours, None, download::hub_token().as_deref())
        .map_err(|error| unavailable(error.to_string()))?;
    Ok(ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpt_oss_has_its_vocabulary_offline() {
        let server = ServerInfo { model: "openai/GPT-OSS-20b".into(), ..ServerInfo::default() };
        let tokenizer = LocalTokenizer::for_model(&server).unwrap();
        assert_eq!(tokenizer.name, "o200k_harmony");
        assert_eq!(tokenizer.encode("!").unwrap(), [0]);
        assert_eq!(tokenizer.count(&" the".repeat(10_000)).unwrap(), 10_000);
    }

    #[test]
    fn a_borrowed_name_earns_no_vocabulary() {
        let server =
            |engine: &str| ServerInfo { engine: engine.into(), model: "gpt-4o".into(), ..Default::default() };
        assert!(LocalTokenizer::for_model(&server("openai")).is_some());
        assert!(LocalTokenizer::for_model(&server("vllm")).is_none());
    }

    #[test]
    fn a_tokenizer_file_is_not_allowed_to_truncate() {
        let folder = tempfile::tempdir().unwrap();
        let json = r#"{"truncation":{"max_length":2,"strategy":"LongestFirst","stride":0},
            "pre_tokenizer":{"type":"Whitespace"},"model":{"type":"WordLevel","vocab":{"?":0,"a":1},"unk_token":"?"}}"#;
        std::fs::write(folder.path().join("tokenizer.json"), json).unwrap();
        let tokenizer = LocalTokenizer::load(folder.path().to_str().unwrap()).unwrap();
        assert_eq!(tokenizer.encode("a b a a").unwrap(), [1, 0, 1, 1]);
        assert_eq!(tokenizer.sha256, Some(digest::of_bytes(json)));
    }

    #[test]
    fn a_mistyped_path_is_not_looked_up_online() {
        for spec in ["./models/x", "/no/such", "models/tokenizer.json", "o200k"] {
            assert!(LocalTokenizer::load(spec).err().unwrap().to_string().contains("is no file"), "{spec}");
        }
    }
}
