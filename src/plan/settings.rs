//! The flags of a run as its archive keeps them: a profile in JSON, without secrets.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::ValueEnum;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::RunOptions;
use super::values::{List, Paces};
use crate::client::{Secrets, Target};

pub(crate) type Settings = Map<String, Value>;

pub(super) fn of(options: &RunOptions) -> Settings {
    let shown =
        |url: &String| Target::parse_url(url, "").map(|(url, _)| Target::shown(&url)).unwrap_or_default();
    let stored = RunOptions {
        base_url: options.base_url.iter().map(shown).collect(),
        metrics_url: options.metrics_url.iter().map(shown).collect(),
        ..options.clone()
    };
    let mut settings = json!(stored).as_object().cloned().unwrap_or_default();
    settings.retain(|_, value| ![Value::Null, json!(false), json!([]), json!({})].contains(value));
    let secrets = Secrets::of(options);
    let free_text =
        settings.iter_mut().filter(|(key, _)| ["label", "meta", "extra-body"].contains(&key.as_str()));
    free_text.for_each(|(_, value)| secrets.strike_json(value));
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

/// For a POSIX shell.
pub(crate) fn command_line(command: &str, settings: &Settings) -> String {
    let mut words = vec!["bench-serving".to_owned(), command.to_owned()];
    for (key, value) in settings {
        let flag = format!("--{key}");
        let values: Vec<String> = match value {
            Value::Bool(_) => Vec::new(),
            Value::Array(items) if items.iter().all(Value::is_number) => {
                vec![items.iter().map(plain).collect::<Vec<_>>().join(",")]
            }
            Value::Array(items) => items.iter().map(plain).collect(),
            Value::Object(pairs) if key == "meta" => {
                pairs.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect()
            }
            single => vec![plain(single)],
        };
        if *value == true {
            words.push(flag.clone());
        }
        for value in values {
            match value.starts_with('-') {
                true => words.push(format!("{flag}={value}")),
                false => words.extend([flag.clone(), value]),
            }
        }
    }
    words.iter().map(|word| crate::text::shell_quoted(word)).collect::<Vec<_>>().join(" ")
}

/// A value as it would be typed.
pub(super) fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}
