//! The Hugging Face Hub: its address, token and cache, taken from the environment as `huggingface_hub` takes them.

mod dataset;
mod listing;
mod name;
mod splits;

use std::path::{Path, PathBuf};
use std::{env, fs};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(crate) use self::dataset::HubDataset;
pub(crate) use self::name::HubName;
use super::download::download;
use crate::base::error::{Error, Result};
use crate::base::text::printable;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_PATH: &AsciiSet = &IN_SEGMENT.remove(b'/');
const TRUE_VALUES: [&str; 4] = ["1", "on", "yes", "true"];

/// Gives an environment variable's value, unless it is unset or blank.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) struct Hub {
    /// The folder of all of the user's caches.
    pub cache_home: PathBuf,
    cache: PathBuf,
    endpoint: String,
    token: Option<String>,
    /// The variable that forbids downloads, if one does.
    offline_by: Option<&'static str>,
}

impl Hub {
    pub fn from_env() -> Self {
        let variable = |name: &str| non_blank(&env::var(name).ok()?);
        Self::new(&variable, &env::home_dir().unwrap_or_else(env::temp_dir))
    }

    fn new(variable: Variables<'_>, user_home: &Path) -> Self {
        let path = |name: &str| Some(expanded(&variable(name)?, variable, user_home));
        let is_true = |name: &&str| {
            variable(name).is_some_and(|value| TRUE_VALUES.contains(&value.to_lowercase().as_str()))
        };
        let cache_home = path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| cache_home.join("huggingface"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = variable("HF_TOKEN")
            .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
            .or_else(|| non_blank(&fs::read_to_string(token_file).ok()?));
        // The first that is set decides, even if it says no.
        let offline_switch =
            ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| variable(name).is_some());
        Self {
            cache_home,
            cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home.join("hub")),
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned()),
            token: if is_true(&"HF_HUB_DISABLE_IMPLICIT_TOKEN") { None } else { token },
            offline_by: offline_switch.filter(is_true),
        }
    }

    /// Where Hugging Face's tools would keep a file of a model's main branch. `id` is `org/model`.
    pub fn cached_model_file(&self, id: &str, file: &str) -> PathBuf {
        let repository = self.cache.join(format!("models--{}", id.replace('/', "--")));
        let revision = fs::read_to_string(repository.join("refs/main")).unwrap_or_default();
        repository.join("snapshots").join(revision.trim()).join(file)
    }

    /// `repo_path` is `org/model` or `datasets/org/name`. The token goes to the endpoint's origin alone.
    pub fn download(
        &self,
        repo_path: &str,
        revision: &str,
        file: &str,
        to: &Path,
        sha256: Option<&str>,
    ) -> Result<()> {
        let path =
            format!("{repo_path}/resolve/{}/{}", segment(revision), utf8_percent_encode(file, IN_PATH));
        self.get(&path, file, to, sha256)
    }

    /// `what` names it in an error.
    fn get(&self, path: &str, what: &str, to: &Path, sha256: Option<&str>) -> Result<()> {
        if let Some(switch) = self.offline_by {
            return Err(Error::Input(format!("{switch} forbids downloading {}; unset it", printable(what))));
        }
        let url = format!("{}/{path}", self.endpoint.trim_end_matches('/'));
        download(&url, to, sha256, self.token.as_deref())
    }
}

/// A revision such as `refs/pr/1` is one segment of a URL's path.
fn segment(revision: &str) -> String {
    utf8_percent_encode(revision, IN_SEGMENT).to_string()
}

fn non_blank(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// With a leading `~`, `$NAME` or `${NAME}` replaced. A service's or a job's settings pass through no shell.
fn expanded(path: &str, variable: Variables<'_>, user_home: &Path) -> PathBuf {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    if first == "~" {
        return user_home.join(rest);
    }
    match first.strip_prefix('$').and_then(|name| variable(name.trim_matches(['{', '}']))) {
        Some(folder) => Path::new(&folder).join(rest),
        None => path.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `settings` is like `A=1 B=2`.
    fn hub_in(user_home: &Path, settings: &str) -> Hub {
        let variable = |name: &str| {
            settings.split(' ').find_map(|setting| non_blank(setting.strip_prefix(name)?.strip_prefix('=')?))
        };
        Hub::new(&variable, user_home)
    }

    fn hub(settings: &str) -> Hub {
        hub_in(Path::new("/no/home"), settings)
    }

    #[test]
    fn the_most_specific_variable_names_the_cache() {
        for (settings, cache) in [
            ("HF_HOME=", "/no/home/.cache/huggingface/hub"),
            ("XDG_CACHE_HOME=/x", "/x/huggingface/hub"),
            ("XDG_CACHE_HOME=/x HF_HOME=/h", "/h/hub"),
            ("HF_HOME=/h HUGGINGFACE_HUB_CACHE=/old", "/old"),
            ("HUGGINGFACE_HUB_CACHE=/old HF_HUB_CACHE=/new", "/new"),
            ("HF_HOME=~/hf", "/no/home/hf/hub"),
            ("HF_HOME=${SCRATCH}/hf SCRATCH=/s", "/s/hf/hub"),
        ] {
            assert_eq!(hub(settings).cache, Path::new(cache), "{settings}");
        }
    }

    #[test]
    fn only_a_true_value_means_offline() {
        for (settings, offline_by) in [
            ("HF_HUB_OFFLINE=1", Some("HF_HUB_OFFLINE")),
            ("HF_HUB_OFFLINE=True", Some("HF_HUB_OFFLINE")),
            ("HF_HUB_OFFLINE= TRANSFORMERS_OFFLINE=yes", Some("TRANSFORMERS_OFFLINE")),
            ("HF_HUB_OFFLINE=false", None),
            ("HF_HUB_OFFLINE=0 TRANSFORMERS_OFFLINE=1", None),
        ] {
            assert_eq!(hub(settings).offline_by, offline_by, "{settings}");
        }
    }

    #[test]
    fn the_token_comes_from_a_variable_or_else_from_the_login_file() {
        let home = tempfile::tempdir().unwrap();
        for (folder, token) in [(".cache/huggingface", "usual\n"), ("xdg/huggingface", "xdg"), ("hf", "home")]
        {
            fs::create_dir_all(home.path().join(folder)).unwrap();
            fs::write(home.path().join(folder).join("token"), token).unwrap();
        }
        for (settings, token) in [
            ("HF_TOKEN=", Some("usual")),
            ("XDG_CACHE_HOME=~/xdg", Some("xdg")),
            ("XDG_CACHE_HOME=~/xdg HF_HOME=~/hf", Some("home")),
            ("HF_HOME=~/hf HF_TOKEN_PATH=~/xdg/huggingface/token", Some("xdg")),
            ("HUGGING_FACE_HUB_TOKEN=old", Some("old")),
            ("HUGGING_FACE_HUB_TOKEN=old HF_TOKEN=new", Some("new")),
            ("HF_HOME=~/none", None),
            ("HF_HUB_DISABLE_IMPLICIT_TOKEN=1", None),
        ] {
            assert_eq!(hub_in(home.path(), settings).token.as_deref(), token, "{settings}");
        }
    }
}
