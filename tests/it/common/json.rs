//! Reads JSON values, and panics with the value if it has another type.

use serde_json::Value;

#[track_caller]
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn array(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not an array"))
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A JSON array of what each row has at a JSON pointer such as `/requests/ok`.
pub fn column(rows: &[Value], pointer: &str) -> Value {
    rows.iter()
        .map(|row| row.pointer(pointer).unwrap_or_else(|| panic!("no {pointer} in {row}")).clone())
        .collect()
}

/// The codes of a summary's or a point's findings of one severity.
pub fn finding_codes(of: &Value, severity: &str) -> Vec<String> {
    let chosen = array(&of["findings"]).iter().filter(|finding| finding["severity"] == severity);
    chosen.map(|finding| string(&finding["code"]).to_owned()).collect()
}

#[track_caller]
pub fn finding(point: &Value, code: &str) -> Value {
    let found = array(&point["findings"]).iter().find(|finding| finding["code"] == code);
    found.unwrap_or_else(|| panic!("no {code} in {}", point["findings"])).clone()
}
