//! The flags of a run as its archive keeps them: a profile in JSON, without secrets.

use serde_json::{Map, Value};

use super::flag_policy::{self, FromArchive, ValueKind};
use crate::base::text::shell_quoted;

/// By the name of the flag, without its dashes.
pub(crate) type Settings = Map<String, Value>;

/// The command that gives these settings, quoted for a POSIX shell.
pub(crate) fn command_line(command: &str, settings: &Settings) -> String {
    format!("bench-serving {command} {}", as_flags(settings)).trim_end().to_owned()
}

/// Quoted for a POSIX shell.
pub(crate) fn as_flags(settings: &Settings) -> String {
    let mut words = Vec::new();
    for (name, value) in settings {
        let flag = format!("--{name}");
        if *value == true {
            words.push(flag.clone());
        }
        for argument in arguments(name, value) {
            // As a word of its own it would be taken for a flag.
            if argument.starts_with('-') {
                words.push(format!("{flag}={argument}"));
            } else {
                words.extend([flag.clone(), argument]);
            }
        }
    }
    words.iter().map(|word| shell_quoted(word)).collect::<Vec<_>>().join(" ")
}

/// The flag's value at each time that it is typed. A switch has none.
fn arguments(name: &str, value: &Value) -> Vec<String> {
    if let Some(pairs) = value.as_object()
        && let Some(policy) = flag_policy::find_stored(name)
        && let ValueKind::Pairs(separator) = policy.value
    {
        return joined_pairs(pairs, separator);
    }
    match value {
        Value::Array(_) if flag_policy::find(name).is_some_and(|policy| policy.value == ValueKind::Json) => {
            vec![value.to_string()]
        }
        Value::Bool(_) => Vec::new(),
        Value::Array(items) if items.iter().all(Value::is_number) => {
            vec![items.iter().map(as_typed).collect::<Vec<_>>().join(",")]
        }
        Value::Array(items) => items.iter().map(as_typed).collect(),
        single => vec![as_typed(single)],
    }
}

/// Each entry as it would be typed, like `gpu=H100`.
pub(crate) fn joined_pairs(pairs: &Map<String, Value>, separator: &str) -> Vec<String> {
    pairs.iter().map(|(key, value)| format!("{key}{separator}{}", as_typed(value))).collect()
}

/// Text without its quotes, and a whole number without `.0`.
pub(crate) fn as_typed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// Those that hold text for a shell, which a stored run never supplies.
pub(crate) fn commands_in(settings: &Settings) -> Settings {
    with_rule(settings, |rule| rule == FromArchive::NeverRun)
}

/// Those that name a file which a stored run supplies only if its hash is known.
pub(crate) fn prompt_files_in(settings: &Settings) -> Settings {
    with_rule(settings, |rule| matches!(rule, FromArchive::IfSameFile { .. }))
}

fn with_rule(settings: &Settings, is_wanted: fn(FromArchive) -> bool) -> Settings {
    let mut kept = settings.clone();
    kept.retain(|name, _| flag_policy::find(name).is_some_and(|policy| is_wanted(policy.from_archive)));
    kept
}
