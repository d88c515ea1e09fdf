//! JSON Schema, as far as the simulated model needs it to write JSON that fits.

mod instance;
#[cfg(test)]
mod tests;
mod validation;
mod violation;

use serde_json::Value;

pub(super) use instance::instance;
use validation::accepts;
pub(super) use violation::violation;

const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
/// Bounds the recursion through a schema that refers to itself.
const MAX_DEPTH: u32 = 48;

/// The first name in a `type` that JSON Schema lacks. No engine can compile such a schema.
pub(super) fn unknown_type(schema: &Value) -> Option<&str> {
    let mut nested = schema["properties"].as_object().into_iter().flat_map(|properties| properties.values());
    type_names(schema)
        .find(|name| !TYPES.contains(name))
        .or_else(|| nested.find_map(unknown_type))
        .or_else(|| unknown_type(schema.get("items")?))
}

fn type_names(schema: &Value) -> impl Iterator<Item = &str> {
    schema["type"].as_str().into_iter().chain(list(&schema["type"]).iter().filter_map(Value::as_str))
}

/// What a local `$ref` points to.
fn referenced<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

fn item_schema(schema: &Value, index: usize) -> &Value {
    list(&schema["prefixItems"]).get(index).unwrap_or(&schema["items"])
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
