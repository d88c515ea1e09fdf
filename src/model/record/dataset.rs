//! Where a run's prompts came from, and what of the file was sent and what was not.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::text::{counted, listed};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DatasetInfo {
    pub name: String,
    pub layout: String,
    /// Of the file as stored. Absent for a pipe, and in `plan.json` for a file that is hashed later.
    pub sha256: Option<String>,
    /// Of the prompts that were taken from it, in order.
    pub prompts_sha256: Option<String>,
    /// Of the right answers or the tests of those prompts, in an accuracy run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answers_sha256: Option<String>,
    /// How many prompts were taken from it; absent for synthetic prompts, which never run out.
    pub prompts: Option<u64>,
    /// How many rows were read, the skipped ones included. Reading stops once there are enough prompts.
    pub rows_read: Option<u64>,
    pub read_to_end: Option<bool>,
    pub skipped: Vec<Skipped>,
    /// What rows sent besides their prompt. Absent for synthetic prompts, and in archives of releases that sent
    /// only the prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_fields: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unused_fields: Vec<UnusedField>,
    /// The prompts that open a conversation whose later turns were not played.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unplayed_conversations: Option<u64>,
    /// In words, if they are not those that a trace's column names stand for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_units: Option<String>,
    /// Why a trace may mean something else than was replayed, each with the flag that settles it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trace_doubts: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hub: Option<HubOrigin>,
}

/// The name in `sent_fields` of a row's limit on its reply, whatever the row calls it.
pub(crate) const ROW_LIMIT_FIELD: &str = "max_tokens";

impl DatasetInfo {
    /// Without a file's folder, which means nothing on another machine.
    pub fn short_name(&self) -> &str {
        if self.hub.is_some() { &self.name } else { self.name.rsplit('/').next().unwrap_or_default() }
    }

    pub fn sent(&self, field: &str) -> bool {
        self.sent_fields.iter().flatten().any(|name| name == field)
    }
}

/// The rows that were skipped for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Skipped {
    pub reason: String,
    pub rows: u64,
    pub first_line: u64,
}

impl fmt::Display for Skipped {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { reason, rows, first_line } = self;
        match rows {
            1 => write!(out, "Skipped the row on line {first_line}: {reason}."),
            _ => write!(out, "Skipped {rows} rows, the first on line {first_line}: {reason}."),
        }
    }
}

/// A field that has content and was not sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct UnusedField {
    pub name: String,
    pub rows: u64,
    pub kind: UnusedKind,
    /// Of the first image in it that could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// From the least to the most likely to matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UnusedKind {
    /// A flag gave every request its own value.
    Overruled,
    /// A word or two, which may well be a label.
    Short,
    /// A request's setting, such as `temperature`.
    Setting,
    /// It makes several rows one conversation.
    Session,
    /// A message's time, from which no wait follows.
    Time,
    /// A tool or a part that only its provider can run or read.
    Provider,
    /// The endpoint has no place for it.
    Unsupported,
    Media,
    #[serde(other)]
    Content,
}

impl UnusedKind {
    pub fn words(self) -> &'static str {
        match self {
            Self::Time => "a time",
            Self::Provider => "its provider's own",
            Self::Overruled => "a flag takes its place",
            Self::Short => "a word or two",
            Self::Setting => "a request's setting",
            Self::Session => "joins rows into a conversation",
            Self::Unsupported => "only chat takes it",
            Self::Media => "an image or a recording",
            Self::Content => "text or data",
        }
    }
}

impl UnusedField {
    /// The fields that are likeliest to matter come first, since a long list is cut.
    pub fn list(fields: &[Self]) -> Option<String> {
        let mut fields: Vec<&Self> = fields.iter().collect();
        fields.sort_by_key(|field| std::cmp::Reverse(field.kind));
        let worded = |field: &Self| {
            let what = field.reason.as_deref().unwrap_or(field.kind.words());
            format!("\"{}\" ({what}, in {})", field.name, counted(field.rows, "row"))
        };
        listed(fields.into_iter().map(worded))
    }
}

/// A dataset on the Hugging Face Hub.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HubOrigin {
    /// `OWNER/NAME`.
    pub id: String,
    pub config: String,
    pub split: String,
    /// The commit.
    pub revision: String,
    /// Those of the split's files that were read.
    pub files: Vec<HashedFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HashedFile {
    pub path: String,
    pub sha256: String,
}
