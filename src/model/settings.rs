//! The flags of a run as its archive keeps them: a profile in JSON, without secrets.

use serde_json::{Map, Value};

/// By the name of the flag, without its dashes.
pub(crate) type Settings = Map<String, Value>;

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
    words.iter().map(|word| crate::base::text::shell_quoted(word)).collect::<Vec<_>>().join(" ")
}

/// A value as it would be typed.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}
