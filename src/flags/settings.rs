//! Turns typed flags into the settings that an archive keeps.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::ValueEnum;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::RunOptions;
use super::values::{List, Paces};
use crate::base::urls;
use crate::model::settings::Settings;

pub(super) fn of(options: &RunOptions) -> Settings {
    let shown = |url: &String| urls::parse(url, "").map(|(url, _)| urls::redacted(&url)).unwrap_or_default();
    let stored = RunOptions {
        base_url: options.base_url.iter().map(shown).collect(),
        metrics_url: options.metrics_url.iter().map(shown).collect(),
        ..options.clone()
    };
    let mut settings = json!(stored).as_object().cloned().unwrap_or_default();
    settings.retain(|_, value| ![Value::Null, json!(false), json!([]), json!({})].contains(value));
    let secrets = super::secrets::given_in(options);
    let free_text =
        settings.iter_mut().filter(|(key, _)| ["label", "meta", "extra-body"].contains(&key.as_str()));
    free_text.for_each(|(_, value)| secrets.redact_json(value));
    settings
}

pub(super) fn is_ever_stored(key: &str) -> bool {
    json!(RunOptions::default()).get(key).is_some()
}

pub(super) fn one_or_many<S: Serializer>(values: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    match values {
        [one] => one.serialize(serializer),
        many => many.serialize(serializer),
    }
}

pub(super) fn path<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}

pub(super) fn paths<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

pub(super) fn lists<S: Serializer>(lists: &[List], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(lists.iter().flat_map(|list| &list.0))
}

pub(super) fn paces<S: Serializer>(paces: &[Paces], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paces.iter().flat_map(|paces| &paces.0))
}

pub(super) fn pairs<S: Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    pairs.iter().cloned().collect::<BTreeMap<_, _>>().serialize(serializer)
}

pub(super) fn choice<S: Serializer>(
    choice: &Option<impl ValueEnum>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    choice
        .as_ref()
        .and_then(ValueEnum::to_possible_value)
        .as_ref()
        .map(|value| value.get_name())
        .serialize(serializer)
}
