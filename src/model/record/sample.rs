//! One line of `telemetry.jsonl`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The source of the samples of the first `--server-log`. Later ones have a number after it.
pub(crate) const LOG_SOURCE: &str = "log";

/// One reading of one source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub point: String,
    pub attempt: u32,
    pub when: When,
    /// When the reading was complete.
    pub at_us: u64,
    /// A URL without credentials, `gpu`, `memory` or `log`.
    pub source: String,
    #[serde(flatten)]
    pub reading: Reading,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum When {
    /// After the warm-up, before the first measured request.
    Before,
    #[default]
    During,
    After,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reading {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<Series>,
    /// The first few new lines of each kind in the server's log.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<LogLine>,
    /// Lines of a metrics page that should have been used and could not be parsed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unparsed_lines: Option<u64>,
    /// How long the reading took, if it was under load and may have blocked the server for that long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Reading {
    pub fn of(series: Vec<Series>) -> Self {
        Self { series, ..Self::default() }
    }

    pub fn failed(why: impl Into<String>) -> Self {
        Self { error: Some(why.into()), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Series {
    pub name: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Always finite.
    pub value: f64,
}

impl Series {
    pub fn new(name: &str, value: f64) -> Self {
        Self { name: name.to_owned(), labels: BTreeMap::new(), value }
    }

    pub fn labelled(mut self, label: &str, value: impl ToString) -> Self {
        self.labels.insert(label.to_owned(), value.to_string());
        self
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogLine {
    /// `harmony`, `out_of_memory` or `crash`.
    pub kind: String,
    pub text: String,
}
