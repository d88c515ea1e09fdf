//! Finds what names or holds a row's images: paths, URLs and base64.

use std::path::Path;

use serde_json::Value;

use super::reader::inline_data;
use crate::dataset::fields::{RowField, RowFields, same_letters};
use crate::dataset::unused::has_content;

/// The likeliest first. Each may be followed by an `s` or a number.
const FIELD_NAMES: [&str; 12] = [
    "image",
    "img",
    "decoded_image",
    "image_base64",
    "image_data",
    "input_image",
    "image_path",
    "img_path",
    "image_file",
    "image_filename",
    "image_url",
    "img_url",
];
/// Of the APIs' parts and the Hub's struct, whose `path` is only a name if it has `bytes`.
const KEYS: [&str; 9] = ["bytes", "image_url", "image", "source", "url", "data", "src", "path", "file_id"];

/// Those of the row's fields, which then count as used.
pub(super) fn take(row: &RowFields<'_>) -> Vec<String> {
    let mut found: Vec<_> = row
        .all()
        .filter(|field| !field.is_used())
        .filter_map(|field| Some((rank(&field.name)?, field, in_field(field))))
        .filter(|(_, _, references)| !references.is_empty())
        .collect();
    found.sort_by_key(|(rank, ..)| *rank);
    let has_data = |references: &[String]| inline_data(&references[0]).is_some();
    let with_data = found.iter().find(|(_, _, references)| has_data(references));
    let Some(&((chosen, _), ..)) = with_data.or(found.first()) else { return Vec::new() };
    for ((name, _), field, references) in &found {
        // Beside an image's data, a path or a URL says where it came from.
        if *name == chosen || (with_data.is_some() && !has_data(references)) {
            field.mark_used();
        }
    }
    found.retain(|((name, _), ..)| *name == chosen);
    found.into_iter().flat_map(|(_, _, references)| references).collect()
}

pub fn is_image_field(field: &RowField<'_>) -> bool {
    rank(&field.name).is_some() && !in_field(field).is_empty()
}

/// The name's place in [`FIELD_NAMES`], and its number.
fn rank(name: &str) -> Option<(usize, Option<u32>)> {
    let name = name.trim();
    if let Some(place) = FIELD_NAMES.iter().position(|known| same_letters(known, name)) {
        return Some((place, None));
    }
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let place =
        FIELD_NAMES.iter().position(|known| same_letters(known, stem.trim_end_matches(['s', 'S'])))?;
    Some((place, name[stem.len()..].parse().ok()))
}

fn in_field(field: &RowField<'_>) -> Vec<String> {
    let value = if field.is_python_list() {
        field.text().and_then(|list| serde_json::from_str(&list.replace('\'', "\"")).ok())
    } else {
        field.parsed_structure()
    };
    match value.or_else(|| field.value()) {
        Some(Value::String(text)) if !could_name_image(text.trim()) => Vec::new(),
        value => value.as_ref().map(in_value).unwrap_or_default(),
    }
}

/// `image` may also hold a count, a caption or the name of a container, such as `python:3.12`.
fn could_name_image(text: &str) -> bool {
    let extension = Path::new(text).extension().and_then(|extension| extension.to_str());
    let has_extension = extension.is_some_and(|it| it.len() <= 4 && it.starts_with(char::is_alphabetic));
    let is_scalar = text.parse::<f64>().is_ok() || text.to_lowercase().parse::<bool>().is_ok();
    let is_bare_name = !text.contains([' ', ':']) && !is_scalar;
    has_extension || is_bare_name || text.contains("://") || inline_data(text).is_some()
}

pub(super) fn in_value(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) if has_content(value) => vec![text.trim().to_owned()],
        Value::Array(items) => items.iter().flat_map(in_value).collect(),
        // Parquet's bytes that are no image are given as their number. Empty data is reported as no image.
        Value::Object(_) if value["bytes"].is_number() => vec!["data:;base64,".to_owned()],
        Value::Object(_) => {
            let mut under_keys = KEYS.iter().map(|key| in_value(&value[key]));
            under_keys.find(|references| !references.is_empty()).unwrap_or_default()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => Vec::new(),
    }
}
