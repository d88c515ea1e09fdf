//! Tokenizers that run here: the embedded tiktoken vocabularies and Hugging Face's `tokenizer.json`.

use std::path::{Path, PathBuf};

use tiktoken_rs::CoreBPE;

use super::hub::Hub;
use crate::base::error::{Error, Result};
use crate::base::{digest, text};
use crate::model::record::ServerInfo;

const TOKENIZER_FILE: &str = "tokenizer.json";

#[derive(Clone, Copy)]
struct EmbeddedVocabulary {
    name: &'static str,
    /// The first call loads it, which takes a few hundred milliseconds.
    get: fn() -> &'static CoreBPE,
}

const O200K_HARMONY: EmbeddedVocabulary =
    EmbeddedVocabulary { name: "o200k_harmony", get: tiktoken_rs::o200k_harmony_singleton };
const O200K_BASE: EmbeddedVocabulary =
    EmbeddedVocabulary { name: "o200k_base", get: tiktoken_rs::o200k_base_singleton };
const CL100K_BASE: EmbeddedVocabulary =
    EmbeddedVocabulary { name: "cl100k_base", get: tiktoken_rs::cl100k_base_singleton };

const VOCABULARIES: [EmbeddedVocabulary; 5] = [
    O200K_HARMONY,
    O200K_BASE,
    CL100K_BASE,
    EmbeddedVocabulary { name: "p50k_base", get: tiktoken_rs::p50k_base_singleton },
    EmbeddedVocabulary { name: "r50k_base", get: tiktoken_rs::r50k_base_singleton },
];

/// OpenAI's hosted models, by the start of their name. The first match counts.
const OPENAI_MODELS: [(&str, EmbeddedVocabulary); 8] = [
    ("gpt-4o", O200K_BASE),
    ("gpt-4.1", O200K_BASE),
    ("gpt-5", O200K_BASE),
    ("o1", O200K_BASE),
    ("o3", O200K_BASE),
    ("o4", O200K_BASE),
    ("gpt-4", CL100K_BASE),
    ("gpt-3.5", CL100K_BASE),
];

/// tiktoken's time is quadratic in the length of text without spaces, and it panics on a huge stretch.
const MAX_PIECE_BYTES: usize = 8 << 10;

pub(crate) struct LocalTokenizer {
    pub name: String,
    /// The hash of `tokenizer.json`. An embedded vocabulary has none, since its name identifies it.
    pub sha256: Option<String>,
    backend: TokenizerBackend,
}

enum TokenizerBackend {
    Tiktoken(EmbeddedVocabulary),
    HuggingFace(Box<tokenizers::Tokenizer>),
}

impl LocalTokenizer {
    /// `spec` is a file, a folder, a tiktoken name or a Hugging Face model id.
    pub fn load(spec: &str) -> Result<Self> {
        let path = Path::new(spec);
        if path.is_dir() {
            return Self::from_file(spec, &path.join(TOKENIZER_FILE));
        }
        if path.exists() {
            return Self::from_file(spec, path);
        }
        if spec.starts_with("openai/gpt-oss") {
            return Ok(Self::from_vocabulary(O200K_HARMONY));
        }
        if let Some(embedded) = Self::embedded(spec) {
            return Ok(embedded);
        }
        if !is_hub_id(spec) {
            let names = VOCABULARIES.map(|vocabulary| vocabulary.name).join(", ");
            return Err(Error::Input(format!(
                "--tokenizer {spec} is no file, folder or Hugging Face id (org/model), nor one of {names}"
            )));
        }
        Self::from_file(spec, &fetch_from_hub(spec)?)
    }

    pub fn embedded(name: &str) -> Option<Self> {
        VOCABULARIES.into_iter().find(|vocabulary| vocabulary.name == name).map(Self::from_vocabulary)
    }

    /// For estimates where the model's own tokenizer is unknown.
    pub fn stand_in() -> Self {
        Self::from_vocabulary(O200K_BASE)
    }

    /// The embedded vocabulary of a model that is known to use one.
    pub fn for_model(server: &ServerInfo, hosts_openai_models: bool) -> Option<Self> {
        if server.serves_gpt_oss() {
            return Some(Self::from_vocabulary(O200K_HARMONY));
        }
        if !hosts_openai_models {
            return None;
        }
        let (_, vocabulary) = OPENAI_MODELS.into_iter().find(|(start, _)| server.model.starts_with(start))?;
        Some(Self::from_vocabulary(vocabulary))
    }

    fn from_vocabulary(vocabulary: EmbeddedVocabulary) -> Self {
        Self {
            name: vocabulary.name.to_owned(),
            sha256: None,
            backend: TokenizerBackend::Tiktoken(vocabulary),
        }
    }

    fn from_file(name: &str, path: &Path) -> Result<Self> {
        let refuse = |why: String| Error::Input(format!("--tokenizer: cannot use {}: {why}", path.display()));
        let json = text::read_file(path).map_err(|error| refuse(error.to_string()))?;
        let mut tokenizer = tokenizers::Tokenizer::from_bytes(&json)
            .map_err(|error| refuse(format!("it is not a Hugging Face tokenizer.json ({error})")))?;
        // Some files ask for padding or truncation, which would falsify every count.
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| refuse(error.to_string()))?;
        Ok(Self {
            name: name.to_owned(),
            sha256: digest::of_file(path),
            backend: TokenizerBackend::HuggingFace(Box::new(tokenizer)),
        })
    }

    /// The token ids, without the special tokens that the tokenizer would add around the text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(text, false)
    }

    pub fn count(&self, text: &str) -> Result<usize> {
        Ok(self.encode(text)?.len())
    }

    pub fn count_with_special_tokens(&self, text: &str) -> Result<usize> {
        Ok(self.ids(text, true)?.len())
    }

    fn ids(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        match &self.backend {
            TokenizerBackend::Tiktoken(vocabulary) => {
                let pieces = text::pieces(text, MAX_PIECE_BYTES);
                Ok(pieces.flat_map(|piece| (vocabulary.get)().encode_ordinary(piece)).collect())
            }
            TokenizerBackend::HuggingFace(tokenizer) => match tokenizer.encode_fast(text, add_special_tokens)
            {
                Ok(encoding) => Ok(encoding.get_ids().to_vec()),
                Err(error) => Err(Error::Input(format!("the tokenizer {} failed: {error}", self.name))),
            },
        }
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

/// Uses the copy that Hugging Face's own tools have cached, else downloads one into this tool's cache.
fn fetch_from_hub(id: &str) -> Result<PathBuf> {
    let hub = Hub::from_env();
    let in_hub_cache = hub.cached_model_file(id, TOKENIZER_FILE);
    if in_hub_cache.is_file() {
        return Ok(in_hub_cache);
    }
    let path = hub.cache_home.join("bench-serving").join(id.replace('/', "--")).join(TOKENIZER_FILE);
    if !path.is_file() {
        hub.download(id, "main", TOKENIZER_FILE, &path, None).map_err(|error| {
            Error::Input(format!(
                "--tokenizer {id} is no local path and could not be downloaded: {error}. \
                 The path of a tokenizer.json also works"
            ))
        })?;
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn gpt_oss_has_its_vocabulary_offline() {
        let server = ServerInfo { model: "openai/GPT-OSS-20b".into(), ..ServerInfo::default() };
        let tokenizer = LocalTokenizer::for_model(&server, false).unwrap();
        assert_eq!(tokenizer.name, "o200k_harmony");
        assert_eq!(tokenizer.encode("!").unwrap(), [0]);
        assert_eq!(tokenizer.count(&" the".repeat(10_000)).unwrap(), 10_000);
    }

    #[test]
    fn an_openai_name_on_another_engine_gets_no_vocabulary() {
        let server = ServerInfo { model: "gpt-4o".into(), ..Default::default() };
        let on = |engine| {
            LocalTokenizer::for_model(&server, crate::engine::named(engine).unwrap().hosts_openai_models)
        };
        assert!(on("openai").is_some());
        assert!(on("vllm").is_none());
    }

    #[test]
    fn a_tokenizer_file_is_not_allowed_to_truncate() {
        let folder = tempfile::tempdir().unwrap();
        let json = r#"{"truncation":{"max_length":2,"strategy":"LongestFirst","stride":0},
            "pre_tokenizer":{"type":"Whitespace"},"model":{"type":"WordLevel","vocab":{"?":0,"a":1},"unk_token":"?"}}"#;
        fs::write(folder.path().join("tokenizer.json"), json).unwrap();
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
