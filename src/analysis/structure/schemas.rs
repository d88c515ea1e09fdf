//! Compiled JSON Schemas. Nothing is fetched for them, from the network or from a file.

use std::collections::HashMap;

use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use crate::base::digest;

/// A dataset may have a schema in every row.
const MAX_KEPT: usize = 1000;
const MAX_QUOTED_BYTES: usize = 80;

/// By the hash of its JSON, each schema or why it cannot be used.
#[derive(Default)]
pub(super) struct Schemas(HashMap<[u8; 32], Result<Validator, String>>);

impl Schemas {
    pub fn compiled(&mut self, schema: &Value) -> Result<&Validator, &String> {
        let hash = digest::raw(schema.to_string());
        if self.0.len() == MAX_KEPT && !self.0.contains_key(&hash) {
            self.0.clear();
        }
        self.0.entry(hash).or_insert_with(|| compile(schema)).as_ref()
    }
}

/// `format` is only an annotation, as in the current draft, whichever draft the schema names.
pub(crate) fn compile(schema: &Value) -> Result<Validator, String> {
    let options = jsonschema::options().offline().should_validate_formats(false);
    options.build(schema).map_err(|error| describe(&error))
}

pub(super) fn describe(error: &ValidationError<'_>) -> String {
    // A long value is not quoted, so that the reason survives the shortening of the message.
    let is_long = error.instance().to_string().len() > MAX_QUOTED_BYTES;
    let reason = if is_long { error.masked().to_string() } else { error.to_string() };
    match error.instance_path().as_str() {
        "" => reason,
        path => format!("at {path}, {reason}"),
    }
}
