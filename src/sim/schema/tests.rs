use serde_json::{Value, json};

use super::*;

fn instances(schema: &Value) -> impl Iterator<Item = Value> {
    (0..50).map(|seed| instance(schema, seed))
}

fn order() -> Value {
    json!({
        "type": "object",
        "properties": {
            "id": {"type": "integer", "exclusiveMinimum": 10, "maximum": 12},
            "share": {"type": "number", "exclusiveMinimum": 0.01, "exclusiveMaximum": 0.02},
            "debt": {"type": "integer", "exclusiveMaximum": -5},
            "code": {"type": "string", "minLength": 30, "maxLength": 31},
            "note": {"type": ["string", "null"]},
            "unit": {"enum": ["kg", "°C"]},
            "version": {"const": 2},
            "point": {"type": "array", "prefixItems": [{"type": "boolean"}, {"type": "null"}], "items": false},
            "parts": {"type": "array", "items": {"$ref": "#/$defs/part"}, "minItems": 4, "maxItems": 4},
        },
        "required": ["id", "share", "debt", "code", "unit", "version", "point", "parts"],
        "additionalProperties": false,
        "$defs": {"part": {
            "properties": {"inner": {"anyOf": [{"$ref": "#/$defs/part"}, {"type": "null"}]}},
            "required": ["inner"],
        }},
    })
}

#[test]
fn an_instance_obeys_every_keyword() {
    let schema = order();
    for value in instances(&schema) {
        assert!(accepts(&schema, &schema, &value), "{value}");
        assert!((11..=12).contains(&value["id"].as_i64().unwrap()), "{value}");
        assert_eq!(value["share"], 0.015);
        assert!(value["debt"].as_i64().unwrap() < -5, "{value}");
        assert!((30..=31).contains(&value["code"].as_str().unwrap().len()), "{value}");
        assert!(value["unit"] == "kg" || value["unit"] == "°C", "{value}");
        assert_eq!(value["version"], 2);
        assert!(matches!(list(&value["point"]), [Value::Bool(_), Value::Null]), "{value}");
        assert_eq!(list(&value["parts"]).iter().filter(|part| part.get("inner").is_some()).count(), 4);
    }
    assert_eq!(instance(&schema, 1), instance(&schema, 1));
    assert_ne!(instance(&schema, 1), instance(&schema, 2));
}

#[test]
fn an_instance_fits_only_one_branch_of_one_of() {
    let schema = json!({"oneOf": [{"type": "integer"}, {"type": "integer", "maximum": 50}]});
    let exclusive = instances(&schema).filter(|value| value.as_i64().unwrap() > 50).count();
    assert_eq!(exclusive, 50);
}

#[test]
fn schemas_without_an_end_give_a_bounded_instance() {
    for schema in [
        json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}),
        json!({"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}}, "required": ["a", "b"]}),
        json!({"type": "array", "minItems": 1e12, "items": {"type": "string", "minLength": 1e12}}),
    ] {
        assert!(instance(&schema, 0).to_string().len() < 1 << 20, "{schema}");
    }
}

#[test]
fn a_violation_breaks_any_schema_that_can_be_broken() {
    let broken = |schema: Value, valid: Value| violation(&schema, &valid);
    let optional = json!({"properties": {"n": {"type": "integer"}}});
    assert_eq!(broken(optional.clone(), json!({"n": 1})), Some(json!({"n": "wrong"})));
    assert_eq!(broken(optional, json!({})), Some(json!({"n": "wrong"})));
    assert_eq!(broken(json!({"required": ["a"]}), json!({"a": 1})), Some(json!({})));
    assert_eq!(
        broken(json!({"additionalProperties": false}), json!({})),
        Some(json!({"unexpected": "wrong"}))
    );
    assert_eq!(broken(json!({"type": "object"}), json!({})), Some(json!("wrong")));
    for anything in [json!({}), json!(true), Value::Null, json!({"properties": {"a": {}}})] {
        assert_eq!(broken(anything, json!({"a": 1})), None);
    }
}
