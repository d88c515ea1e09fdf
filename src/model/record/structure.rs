//! What became of tools and schemas: in one reply, and in the server's trial before the load.

use serde::{Deserialize, Serialize};

/// A reply against the tools and the schema of its request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StructureCheck {
    pub verdict: StructureVerdict,
    /// The first thing that is wrong, or why it is unchecked. With `--save-text none`, without the model's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StructureVerdict {
    Valid,
    /// The record's `suspects` say how.
    Invalid,
    /// A limit ended it. It has a `problem`, and is suspect, if no ending could have made it valid.
    CutShort,
    /// It answered in text, as it was free to.
    NoCall,
    /// Its schema could not be used, and nothing else is wrong.
    #[serde(other)]
    Unchecked,
}

/// Whether the server held a trial reply to what the run's requests demand. Each is absent if none demands it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Enforcement {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Enforced>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub required_call: Option<Enforced>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_call: Option<Enforced>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Enforced {
    Yes,
    No,
    /// It wrote text up to the token limit, and might have made the call after that.
    TextFirst,
    /// The trial failed, or had no answer.
    #[serde(other)]
    Unknown,
}

impl Enforcement {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
