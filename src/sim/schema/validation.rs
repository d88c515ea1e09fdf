//! Whether a value fits a schema. In doubt it does, so a value that is rejected here is rejected by any validator.

use serde_json::{Map, Value};

use super::{MAX_DEPTH, item_schema, list, referenced, type_names};

/// Bounds the work on a schema whose alternatives refer to each other.
const MAX_STEPS: u32 = 20_000;

/// `schema` is `root` or a part of it. `oneOf` is read as `anyOf`.
pub(super) fn accepts(root: &Value, schema: &Value, value: &Value) -> bool {
    Validator { root, steps: 0 }.accepts(schema, value, 0)
}

struct Validator<'a> {
    root: &'a Value,
    steps: u32,
}

impl Validator<'_> {
    fn accepts(&mut self, schema: &Value, value: &Value, depth: u32) -> bool {
        self.steps += 1;
        if !schema.is_object() || depth > MAX_DEPTH || self.steps > MAX_STEPS {
            return *schema != false;
        }
        let depth = depth + 1;
        let fits_own_kind = match value {
            Value::Null | Value::Bool(_) => true,
            Value::Number(number) => number.as_f64().is_none_or(|number| is_in_range(schema, number)),
            Value::String(text) => is_within(schema, "minLength", "maxLength", text.chars().count() as f64),
            Value::Array(items) => self.accepts_array(schema, items, depth),
            Value::Object(fields) => self.accepts_object(schema, fields, depth),
        };
        fits_own_kind
            && (schema.get("type").is_none() || type_names(schema).any(|name| has_type(value, name)))
            && schema.get("const").is_none_or(|constant| is_same(constant, value))
            && schema["enum"].as_array().is_none_or(|options| options.iter().any(|one| is_same(one, value)))
            && referenced(self.root, schema).is_none_or(|target| self.accepts(target, value, depth))
            && list(&schema["allOf"]).iter().all(|part| self.accepts(part, value, depth))
            && ["anyOf", "oneOf"]
                .iter()
                .filter_map(|keyword| schema[keyword].as_array())
                .all(|branches| branches.iter().any(|branch| self.accepts(branch, value, depth)))
    }

    fn accepts_array(&mut self, schema: &Value, items: &[Value], depth: u32) -> bool {
        is_within(schema, "minItems", "maxItems", items.len() as f64)
            && items
                .iter()
                .enumerate()
                .all(|(index, item)| self.accepts(item_schema(schema, index), item, depth))
    }

    fn accepts_object(&mut self, schema: &Value, fields: &Map<String, Value>, depth: u32) -> bool {
        // A name that is not listed may match a pattern, and patterns are not read.
        let others = if schema["patternProperties"].is_null() {
            &schema["additionalProperties"]
        } else {
            &Value::Null
        };
        list(&schema["required"]).iter().filter_map(Value::as_str).all(|name| fields.contains_key(name))
            && fields.iter().all(|(name, field)| {
                self.accepts(schema["properties"].get(name).unwrap_or(others), field, depth)
            })
    }
}

fn has_type(value: &Value, name: &str) -> bool {
    match name {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => true,
    }
}

/// JSON Schema takes 1 and 1.0 for one number.
fn is_same(left: &Value, right: &Value) -> bool {
    left == right || (left.is_number() && left.as_f64() == right.as_f64())
}

fn is_in_range(schema: &Value, number: f64) -> bool {
    is_within(schema, "minimum", "maximum", number)
        && schema["exclusiveMinimum"].as_f64().is_none_or(|bound| number > bound)
        && schema["exclusiveMaximum"].as_f64().is_none_or(|bound| number < bound)
}

fn is_within(schema: &Value, lower: &str, upper: &str, amount: f64) -> bool {
    schema[lower].as_f64().is_none_or(|bound| amount >= bound)
        && schema[upper].as_f64().is_none_or(|bound| amount <= bound)
}
