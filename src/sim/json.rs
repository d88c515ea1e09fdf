//! JSON bodies: reading a request's fields, and sending a response.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::api_error::{ApiError, ApiErrorKind};

pub(super) fn json_response(body: impl ToString) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

/// A JSON object whose fields are type-checked only when they are read. A `null` counts as absent.
pub(super) struct JsonFields(Map<String, Value>);

impl JsonFields {
    pub(super) fn parse(body: &[u8]) -> Result<Self, ApiError> {
        serde_json::from_slice(body).map(Self).map_err(|error| {
            ApiErrorKind::Schema.with_message(format!("The body is not a JSON object: {error}"))
        })
    }

    pub(super) fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<Option<T>, ApiError> {
        Option::deserialize(self.value(name))
            .map_err(|error| ApiErrorKind::Schema.with_message(format!("Field '{name}': {error}")))
    }

    pub(super) fn require<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<T, ApiError> {
        self.get(name)?.ok_or_else(|| ApiErrorKind::Schema.with_message(format!("Field required: '{name}'")))
    }

    /// A field that the engine does not honour reads as absent, even if its type is wrong.
    pub(super) fn get_if<'a, T: Deserialize<'a>>(
        &'a self,
        is_honoured: bool,
        name: &str,
    ) -> Result<Option<T>, ApiError> {
        if is_honoured { self.get(name) } else { Ok(None) }
    }

    /// A nested object, which is empty if the field is absent.
    pub(super) fn object(&self, name: &str) -> Result<Self, ApiError> {
        Ok(Self(self.get(name)?.unwrap_or_default()))
    }

    pub(super) fn is_true(&self, name: &str) -> Result<bool, ApiError> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    pub(super) fn is_array(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(Value::is_array)
    }

    /// The name of the first field that is not among `known`.
    pub(super) fn first_unknown(&self, known: &[&str]) -> Option<&str> {
        self.0.keys().map(String::as_str).find(|name| !known.contains(name))
    }

    /// Copies of those of the fields that are present.
    pub(super) fn only(&self, names: &[&str]) -> Map<String, Value> {
        let present = names.iter().filter(|name| !self.value(name).is_null());
        present.map(|&name| (name.to_owned(), self.value(name).clone())).collect()
    }

    /// `null` if the field is absent.
    pub(super) fn value(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }

    /// An array, which is empty if the field is absent. It is borrowed, since a history may be long.
    pub(super) fn list(&self, name: &str) -> Result<&[Value], ApiError> {
        match self.value(name) {
            Value::Null => Ok(&[]),
            Value::Array(items) => Ok(items),
            _ => Err(ApiErrorKind::Schema.with_message(format!("Field '{name}': expected an array"))),
        }
    }

    pub(super) fn require_list(&self, name: &str) -> Result<&[Value], ApiError> {
        self.require::<IgnoredAny>(name)?;
        self.list(name)
    }
}

/// Appends the text as a JSON string, with its quotes.
pub(super) fn push_string(out: &mut String, text: &str) {
    if text.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        out.push_str(&Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}
