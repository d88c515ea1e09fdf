//! Tools, the choice among them and a reply's schema, from the forms that datasets have into chat's.
//!
//! Each function gives `None` for a form that it does not know.

use serde_json::{Map, Value, json};

/// JSON Schema's types, each with the names of Python and Java that BFCL and xLAM have for it.
const TYPES: [(&str, &[&str]); 7] = [
    ("object", &["dict", "hashmap", "map"]),
    ("array", &["list", "tuple", "set", "arraylist"]),
    ("string", &["str", "char"]),
    ("number", &["float", "double"]),
    ("integer", &["int", "long"]),
    ("boolean", &["bool"]),
    ("null", &[]),
];
/// In a schema, these may well be null.
const NULLABLE_KEYS: [&str; 2] = ["default", "const"];

pub(crate) fn tools(mut value: Value) -> Option<Value> {
    remove_nulls(&mut value);
    let listed = match value {
        Value::Array(items) if !items.is_empty() => items,
        Value::Object(_) => vec![value],
        _ => return None,
    };
    listed.iter().map(tool).collect()
}

/// A data frame pads each row's objects with the keys of all other rows, and servers refuse those.
fn remove_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|key, field| !field.is_null() || NULLABLE_KEYS.contains(&key.as_str()));
        fields.values_mut().for_each(remove_nulls);
    } else if let Value::Array(items) = value {
        items.iter_mut().for_each(remove_nulls);
    }
}

/// From chat's own form, or from a bare function as BFCL and the Responses and Messages APIs have it.
fn tool(value: &Value) -> Option<Value> {
    if value["function"]["name"].is_string() {
        return Some(json!({"type": "function", "function": value["function"]}));
    }
    if is_providers_tool(value) {
        return None;
    }
    let mut function = Map::new();
    function.insert("name".to_owned(), value["name"].as_str()?.into());
    for key in ["description", "strict"] {
        function.extend(value.get(key).map(|field| (key.to_owned(), field.clone())));
    }
    if let Some(parameters) =
        ["parameters", "input_schema", "inputSchema"].iter().find_map(|key| value.get(key))
    {
        function.insert("parameters".to_owned(), schema_of(parameters.as_object()?));
    }
    Some(json!({"type": "function", "function": function}))
}

/// One such as `web_search` or `bash_20250124`, which has no definition to send.
pub(super) fn is_providers_tool(tool: &Value) -> bool {
    let has_other_type = tool["type"].as_str().is_some_and(|kind| kind != "function" && kind != "custom");
    has_other_type && !tool["function"]["name"].is_string()
}

fn schema_of(parameters: &Map<String, Value>) -> Value {
    // xLAM has only the properties.
    let is_bare = !parameters.contains_key("properties") && parameters.values().all(Value::is_object);
    let mut schema =
        if is_bare { json!({"type": "object", "properties": parameters}) } else { json!(parameters) };
    use_json_types(&mut schema);
    schema
}

/// A type that JSON has no name for, such as `any`, is left open.
fn use_json_types(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(written) = schema.get("type").and_then(Value::as_str) {
        // As in `List[int]` or `str, optional`.
        let word = written
            .split(|letter: char| !letter.is_ascii_alphabetic())
            .next()
            .unwrap_or_default()
            .to_lowercase();
        match TYPES.iter().find(|(name, others)| *name == word || others.contains(&word.as_str())) {
            Some((name, _)) => schema.insert("type".to_owned(), json!(name)),
            None => schema.shift_remove("type"),
        };
    }
    if let Some(items) = schema.get_mut("items") {
        use_json_types(items);
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(use_json_types);
    }
}

pub(super) fn tool_choice(value: Value) -> Option<Value> {
    if let Some(name) = value["function"]["name"].as_str().or(value["name"].as_str()) {
        return Some(json!({"type": "function", "function": {"name": name}}));
    }
    match value.as_str().or(value["type"].as_str())? {
        mode @ ("auto" | "none" | "required") => Some(json!(mode)),
        // The word of the Messages API.
        "any" => Some(json!("required")),
        _ => None,
    }
}

pub(super) fn response_format(mut value: Value) -> Option<Value> {
    remove_nulls(&mut value);
    match value["type"].as_str()? {
        // The Responses API has the name and the schema beside the type.
        "json_schema" if value["json_schema"].is_null() => {
            value.as_object_mut()?.shift_remove("type");
            Some(json!({"type": "json_schema", "json_schema": value}))
        }
        "text" | "json_object" | "json_schema" | "structural_tag" => Some(value),
        _ => None,
    }
}
