//! Turns typed flags into the settings that an archive keeps.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::ValueEnum;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::placeholders::{self, ANY_PORT, PORT};
use super::values::{NumberList, flatten};
use super::{RunOptions, secrets};
use crate::base::urls;
use crate::client::Secrets;
use crate::model::flag_policy::{self, FLAGS, FlagPolicy, Secrecy};
use crate::model::plan::Count;
use crate::model::settings::{Settings, as_typed};

/// The given flags that their policy lets an archive keep, with their secrets redacted.
pub(super) fn to_store(options: &RunOptions) -> Settings {
    let secrets = secrets::given_in(options);
    let mut settings = Settings::new();
    for (name, mut value) in unredacted_values(options) {
        let Some(policy) = flag_policy::find_stored(&name) else { continue };
        match policy.secrecy {
            Secrecy::Public => change_texts(&mut value, &|text| secrets.redact_name(text)),
            Secrecy::InUrl => change_texts(&mut value, &|text| redacted_url(text, &secrets)),
            Secrecy::InText => secrets.redact_json(&mut value),
            Secrecy::Secret => continue,
        }
        settings.insert(name, value);
    }
    settings
}

/// Stored or not, in the order of the policy table.
pub(super) fn given_flags(options: &RunOptions) -> Vec<&'static FlagPolicy> {
    let values = unredacted_values(options);
    FLAGS.iter().filter(|policy| values.contains_key(policy.name)).collect()
}

/// Of every flag that was given, the API key included.
fn unredacted_values(options: &RunOptions) -> Settings {
    let not_given = [Value::Null, json!(false), json!([]), json!({})];
    let mut values = json!(options).as_object().cloned().unwrap_or_default();
    values.retain(|_, value| !not_given.contains(value));
    values
}

/// Of a flag that has one text or several, at any depth.
fn change_texts(value: &mut Value, change: &dyn Fn(&str) -> String) {
    if let Value::Array(items) = value {
        items.iter_mut().for_each(|item| change_texts(item, change));
    } else if let Value::Object(fields) = value {
        fields.values_mut().for_each(|field| change_texts(field, change));
    } else if let Value::String(text) = value {
        *text = change(text);
    }
}

/// One that cannot be parsed is emptied, since its secret cannot be told from the rest.
fn redacted_url(text: &str, secrets: &Secrets) -> String {
    let parsed = urls::parse(&placeholders::with_any_port(text), "");
    let url = parsed.map(|(url, _)| secrets.redact_url(&urls::redacted(&url))).unwrap_or_default();
    if placeholders::has(text, PORT) { url.replace(ANY_PORT, &format!("{{{PORT}}}")) } else { url }
}

// The rest is for `serialize_with`. Each gives a value in the form that a profile has it.

pub(super) fn one_or_many<S: Serializer>(values: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    match values {
        [one] => one.serialize(serializer),
        many => many.serialize(serializer),
    }
}

/// Serde's own would fail on a path that is not UTF-8.
pub(super) fn path<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}

pub(super) fn paths<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

pub(super) fn lists<S: Serializer>(
    lists: &[NumberList<impl Copy + Serialize>],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    flatten(lists).serialize(serializer)
}

/// One is stored by itself, and several as the one argument that gives them.
pub(super) fn counts<S: Serializer>(lists: &[NumberList<Count>], serializer: S) -> Result<S::Ok, S::Error> {
    match flatten(lists).as_slice() {
        [] => serializer.serialize_none(),
        [one] => one.serialize(serializer),
        many => many
            .iter()
            .map(|count| as_typed(&json!(count)))
            .collect::<Vec<_>>()
            .join(" ")
            .serialize(serializer),
    }
}

pub(super) fn pairs<S: Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    pairs.iter().cloned().collect::<BTreeMap<_, _>>().serialize(serializer)
}

pub(super) fn choice<S: Serializer>(
    choice: &Option<impl ValueEnum>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let value = choice.as_ref().and_then(ValueEnum::to_possible_value);
    value.as_ref().map(|value| value.get_name()).serialize(serializer)
}

pub(super) fn text<S: Serializer>(value: &Option<impl ToString>, serializer: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(serializer)
}
