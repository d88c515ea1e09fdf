//! What the JSON and the CSV of `compare` and `gate` share.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::compare::PointKey;
use crate::model::record::FORMAT_VERSION;
use crate::render;

/// The CSV's columns for [`point_cells`].
pub(super) const POINT_COLUMNS: &str = "point concurrency rate asked_input_tokens max_tokens depth";

/// One object: the format's version, then the keys of `headline`, then those of `result`.
pub(super) fn json_document(headline: Value, result: &impl Serialize) -> String {
    let mut document = Map::new();
    for part in [json!({"format_version": FORMAT_VERSION}), headline, json!(result)] {
        if let Value::Object(keys) = part {
            document.extend(keys);
        }
    }
    render::json(&document)
}

/// They are empty in a row that is about no point.
pub(super) fn point_cells(key: Option<PointKey>) -> [Value; 6] {
    let Some(key) = key else { return Default::default() };
    [
        json!(key.to_string()),
        json!(key.load.concurrency),
        json!(key.load.rate),
        json!(key.workload.input_tokens),
        json!(key.workload.max_tokens),
        json!(key.workload.depth),
    ]
}
