//! Changes a value as little as it takes to break its schema.

use serde_json::{Value, json};

use super::accepts;

/// Bounds the search in a large value.
const MAX_PLACES: usize = 64;

/// `None` if no change was found that the schema rejects.
pub(in crate::sim) fn violation(schema: &Value, valid: &Value) -> Option<Value> {
    let mut places = Vec::new();
    add_places(&mut places, valid, "");
    let absent = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
    let added = absent.map(String::as_str).chain(["unexpected"]).filter(|_| valid.is_object());
    let wrong_values =
        [json!("wrong"), json!(-1e15), json!(0.5), json!(1e15), json!([]), json!({}), Value::Null];

    let replaced = |place: &str, wrong: &Value| {
        let mut value = valid.clone();
        *value.pointer_mut(place).expect("the place was found in this value") = wrong.clone();
        value
    };
    let with_field = |name: &str, wrong: &Value| {
        let mut value = valid.clone();
        value[name] = wrong.clone();
        value
    };
    let wrong_parts = places.iter().flat_map(|place| wrong_values.iter().map(|wrong| replaced(place, wrong)));
    let wrong_fields = added.flat_map(|name| wrong_values.iter().map(move |wrong| with_field(name, wrong)));
    let wrong_wholes = [json!({})].into_iter().chain(wrong_values.clone());
    wrong_parts.chain(wrong_fields).chain(wrong_wholes).find(|value| !accepts(schema, schema, value))
}

/// Adds the JSON pointers of the value's parts.
fn add_places(places: &mut Vec<String>, value: &Value, pointer: &str) {
    let parts: Vec<_> = match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, part)| (name.replace('~', "~0").replace('/', "~1"), part)).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, part)| (index.to_string(), part)).collect()
        }
        _ => return,
    };
    for (step, part) in parts {
        if places.len() < MAX_PLACES {
            let place = format!("{pointer}/{step}");
            places.push(place.clone());
            add_places(places, part, &place);
        }
    }
}
