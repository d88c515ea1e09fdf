//! Makes up a value that fits a schema. The seed decides which.

use serde_json::{Map, Value, json};

use super::{MAX_DEPTH, accepts, item_schema, list, referenced, type_names};
use crate::sim::{hash, vocabulary};

/// From this depth on, only what the schema requires is written, so that a recursive one ends.
const OPTIONAL_DEPTH: u32 = 4;
/// Bounds the values and words of one instance, whatever minimum the schema sets.
const MAX_STEPS: u32 = 20_000;
/// Tries at a value that fits the whole of a schema, and only one branch of its `oneOf`.
const ATTEMPTS: u32 = 64;

pub(in crate::sim) fn instance(schema: &Value, seed: u64) -> Value {
    Generator { root: schema, state: seed, steps: 0 }.value(schema, 0)
}

struct Generator<'a> {
    root: &'a Value,
    state: u64,
    steps: u32,
}

impl Generator<'_> {
    fn below(&mut self, bound: usize) -> usize {
        self.state = hash::mix(self.state, 1);
        (self.state % bound as u64) as usize
    }

    fn pick<'a, T>(&mut self, options: &'a [T]) -> Option<&'a T> {
        options.get(self.below(options.len().max(1)))
    }

    fn take_step(&mut self) -> bool {
        self.steps += 1;
        self.steps <= MAX_STEPS
    }

    fn value(&mut self, schema: &Value, depth: u32) -> Value {
        let mut value = Value::Null;
        for _ in 0..ATTEMPTS {
            if depth > MAX_DEPTH || !self.take_step() {
                break;
            }
            let mut merged = json!({});
            let one_of = self.merge(&mut merged, schema, depth);
            value = self.value_of_merged(&merged, depth);
            let fitting = one_of.iter().filter(|branch| accepts(self.root, branch, &value)).count();
            if fitting <= 1 && accepts(self.root, schema, &value) {
                break;
            }
        }
        value
    }

    /// Adds the keywords of the schema, of what it refers to, and of one of its alternatives. Returns the branches
    /// of its `oneOf`.
    fn merge(&mut self, merged: &mut Value, schema: &Value, depth: u32) -> Vec<Value> {
        let Some(keywords) = schema.as_object().filter(|_| depth <= MAX_DEPTH && self.take_step()) else {
            return Vec::new();
        };
        for (keyword, value) in
            keywords.iter().filter(|(name, _)| !["$defs", "definitions"].contains(&name.as_str()))
        {
            match (keyword.as_str(), &mut merged[keyword], value) {
                ("properties", Value::Object(known), Value::Object(more)) => known.extend(more.clone()),
                ("required", Value::Array(known), Value::Array(more)) => known.extend(more.clone()),
                (_, known, _) => *known = value.clone(),
            }
        }
        let mut one_of = list(&schema["oneOf"]).to_vec();
        let chosen = ["anyOf", "oneOf"].map(|keyword| self.branch(list(&schema[keyword]), depth));
        let parts = referenced(self.root, schema).into_iter().chain(list(&schema["allOf"]));
        for part in parts.chain(chosen.into_iter().flatten()) {
            let inner = self.merge(merged, part, depth + 1);
            if one_of.is_empty() {
                one_of = inner;
            }
        }
        one_of
    }

    fn branch<'a>(&mut self, branches: &'a [Value], depth: u32) -> Option<&'a Value> {
        let is_leaf = |branch: &&Value| {
            branch["type"].as_str().is_some_and(|name| !["object", "array"].contains(&name))
        };
        branches.iter().find(is_leaf).filter(|_| depth >= OPTIONAL_DEPTH).or_else(|| self.pick(branches))
    }

    fn value_of_merged(&mut self, schema: &Value, depth: u32) -> Value {
        if let Some(fixed) = schema.get("const").or_else(|| self.pick(list(&schema["enum"]))) {
            return fixed.clone();
        }
        let types: Vec<_> = type_names(schema).collect();
        if depth >= OPTIONAL_DEPTH && types.contains(&"null") {
            return Value::Null;
        }
        match self.pick(&types).copied().unwrap_or_else(|| implied_type(schema, depth)) {
            "null" => Value::Null,
            "boolean" => json!(self.below(2) == 0),
            "integer" => json!(self.multiple(schema, 1.0) as i64),
            "number" => json!(self.number(schema)),
            "array" => self.array(schema, depth),
            "object" => self.object(schema, depth),
            _ => json!(self.string(schema)),
        }
    }

    /// A multiple of `multipleOf`, or else of `unit`, near the schema's lower bound.
    fn multiple(&mut self, schema: &Value, unit: f64) -> f64 {
        let unit = schema["multipleOf"].as_f64().filter(|&step| step > 0.0).unwrap_or(unit);
        let bound = |keyword: &str| schema[keyword].as_f64().map(|bound| bound / unit);
        let lower = [bound("minimum").map(f64::ceil), bound("exclusiveMinimum").map(|low| low.floor() + 1.0)];
        let upper =
            [bound("maximum").map(f64::floor), bound("exclusiveMaximum").map(|high| high.ceil() - 1.0)];
        let high = upper.into_iter().flatten().fold(f64::INFINITY, f64::min);
        // Generated schemas often give the bounds of a machine's integers, which no model writes.
        let usual_low = if high < 0.0 { high - 99.0 } else { 0.0 };
        let low = lower.into_iter().flatten().fold(usual_low, f64::max);
        (low + self.below((high - low).clamp(0.0, 99.0) as usize + 1) as f64) * unit
    }

    fn number(&mut self, schema: &Value) -> f64 {
        let number = self.multiple(schema, 0.25);
        let bound = |keywords: [&str; 2]| keywords.iter().find_map(|keyword| schema[keyword].as_f64());
        match (bound(["exclusiveMinimum", "minimum"]), bound(["exclusiveMaximum", "maximum"])) {
            (Some(low), Some(high)) if !accepts(self.root, schema, &json!(number)) => low.midpoint(high),
            _ => number,
        }
    }

    fn string(&mut self, schema: &Value) -> String {
        if let Some(example) = schema["format"].as_str().and_then(example_of_format) {
            return example.to_owned();
        }
        let min_length = count(schema, "minLength").unwrap_or(0);
        let mut text = String::new();
        let mut words = 1 + self.below(4);
        while (words > 0 || text.len() <= min_length) && self.take_step() {
            text.push_str(&vocabulary::word(self.below(usize::MAX) as u64).text);
            words = words.saturating_sub(1);
        }
        text.chars().skip(1).take(count(schema, "maxLength").unwrap_or(usize::MAX)).collect()
    }

    fn array(&mut self, schema: &Value, depth: u32) -> Value {
        let prefix = list(&schema["prefixItems"]).len();
        let usual = if prefix > 0 || depth >= OPTIONAL_DEPTH { prefix } else { 1 + self.below(3) };
        let length = usual.max(count(schema, "minItems").unwrap_or(0));
        let length = length.min(count(schema, "maxItems").unwrap_or(usize::MAX));
        let mut items = Vec::new();
        while items.len() < length && *item_schema(schema, items.len()) != false && self.take_step() {
            let item = self.value(item_schema(schema, items.len()), depth + 1);
            if schema["uniqueItems"] != true || !items.contains(&item) {
                items.push(item);
            } else if items.len() >= count(schema, "minItems").unwrap_or(0) {
                break;
            }
        }
        Value::Array(items)
    }

    fn object(&mut self, schema: &Value, depth: u32) -> Value {
        let required: Vec<_> = list(&schema["required"]).iter().filter_map(Value::as_str).collect();
        let mut fields = Map::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let is_wanted = depth < OPTIONAL_DEPTH && *property != false && self.below(2) == 0;
            if is_wanted || required.contains(&name.as_str()) {
                fields.insert(name.clone(), self.value(property, depth + 1));
            }
        }
        for name in required {
            fields.entry(name).or_insert_with(|| self.value(&schema["additionalProperties"], depth + 1));
        }
        Value::Object(fields)
    }
}

/// The type that a schema without `type` seems to mean.
fn implied_type(schema: &Value, depth: u32) -> &'static str {
    let has_any = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
    if has_any(&["items", "prefixItems", "minItems"]) {
        "array"
    } else if has_any(&["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]) {
        "number"
    } else if depth == 0 || has_any(&["properties", "required"]) {
        "object"
    } else {
        "string"
    }
}

fn example_of_format(format: &str) -> Option<&'static str> {
    match format {
        "date" => Some("2025-03-14"),
        "time" => Some("09:26:53Z"),
        "date-time" => Some("2025-03-14T09:26:53Z"),
        "email" => Some("someone@example.com"),
        "uri" => Some("https://example.com/"),
        "uuid" => Some("3f2b8c1e-5d4a-4e6f-9a7b-0c1d2e3f4a5b"),
        _ => None,
    }
}

fn count(schema: &Value, keyword: &str) -> Option<usize> {
    schema[keyword].as_f64().map(|count| count as usize)
}
