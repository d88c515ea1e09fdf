//! A row's fields by their names, whether the row is JSON or a table's, and which of them have been used.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};

use serde_json::Value;
use serde_json::value::RawValue;

use super::format::{RowContent, TableRow};
use super::json::{self, JsonObject};
use super::reader::NOT_UTF8;
use super::skipped::SkipReason;
use crate::model::record::UnusedKind;

/// The keys under which the batch files of OpenAI, Anthropic and Bedrock have each request.
const BATCH_KEYS: [&str; 3] = ["body", "params", "modelInput"];
/// The ends of the URLs in a batch file that generate text.
const GENERATING_PATHS: [&str; 3] = ["completions", "responses", "messages"];

pub(super) const PYTHON_LIST: SkipReason =
    "a list as Python prints it; save the rows as JSON Lines or Parquet";

#[derive(Default)]
pub(super) struct RowFields<'a> {
    fields: Vec<RowField<'a>>,
    /// See `RowOptions::prompt_alone`.
    pub prompt_alone: bool,
    /// What is sent besides the prompt.
    pub sent: RefCell<Vec<&'static str>>,
    /// What is left out within a field that is used, such as a key of one message.
    pub unused_within: RefCell<Vec<(String, UnusedKind)>>,
    /// Why the images of its fields were left out, if they were.
    pub image_problem: Cell<Option<SkipReason>>,
}

pub(super) struct RowField<'a> {
    pub name: Cow<'a, str>,
    content: FieldContent<'a>,
    is_used: Cell<bool>,
}

enum FieldContent<'a> {
    Json(&'a RawValue),
    /// It need not be UTF-8.
    Cell(Vec<u8>),
}

impl<'a> RowFields<'a> {
    pub fn of(content: RowContent<'a>) -> Result<Self, SkipReason> {
        match content {
            RowContent::Object(object) => Ok(Self::of_json_row(object)),
            RowContent::Table(TableRow { header, cells }) => {
                let cells = cells.into_iter().map(FieldContent::Cell);
                Ok(Self::new(header.iter().map(Cow::from).zip(cells)))
            }
            RowContent::Text(_) => Err("text without named fields"),
            RowContent::Unreadable(reason) => Err(reason),
        }
    }

    /// `None` if the value is not an object.
    pub fn of_object(value: &'a RawValue) -> Option<Self> {
        Some(Self::new(json_fields(JsonObject::of(value)?)))
    }

    /// The objects in a list. It takes one pass over the text, unless the list holds other values too.
    pub fn of_each_object(list: &'a RawValue) -> Vec<Self> {
        match serde_json::from_str::<Vec<JsonObject<'a>>>(list.get()) {
            Ok(objects) => objects.into_iter().map(|object| Self::new(json_fields(object))).collect(),
            Err(_) => json::items(list).into_iter().flatten().filter_map(Self::of_object).collect(),
        }
    }

    /// A batch file's request and the fields around it make one row.
    fn of_json_row(row: JsonObject<'a>) -> Self {
        let request_under = |key: &'static str| {
            let request = JsonObject::of(row.get(key)?)?;
            (key == "body" || request.get("messages").is_some()).then_some((key, request))
        };
        let Some((key, request)) = BATCH_KEYS.into_iter().find_map(request_under) else {
            return Self::new(json_fields(row));
        };
        let around = json_fields(row).filter(|(name, _)| !json::same_name(name, key));
        let row = Self::new(json_fields(request).chain(around));
        row.take(&["method"]);
        if row.text(&["url"]).is_some_and(|url| GENERATING_PATHS.iter().any(|path| url.ends_with(path))) {
            row.take(&["url"]);
        }
        row
    }

    fn new(fields: impl Iterator<Item = (Cow<'a, str>, FieldContent<'a>)>) -> Self {
        let fields = fields.map(|(name, content)| RowField { name, content, is_used: Cell::new(false) });
        Self { fields: fields.collect(), ..Self::default() }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_ref())
    }

    pub fn all(&self) -> impl Iterator<Item = &RowField<'a>> {
        self.fields.iter()
    }

    /// The field of this name, however it is cased or spaced, even if it is empty. The exact spelling comes first.
    pub fn named(&self, name: &str) -> Option<&RowField<'a>> {
        let exact = self.fields.iter().find(|field| field.name == name);
        exact.or_else(|| self.fields.iter().find(|field| same_letters(&field.name, name)))
    }

    /// The first of these fields that is there and not empty.
    pub fn first(&self, names: &[&str]) -> Option<&RowField<'a>> {
        names.iter().filter_map(|name| self.named(name)).find(|field| !field.is_empty())
    }

    /// Like [`Self::first`], and it counts as used.
    pub fn take(&self, names: &[&str]) -> Option<&RowField<'a>> {
        self.first(names).inspect(|field| field.mark_used())
    }

    /// The text of [`Self::first`], if that is a string, a number or a boolean.
    pub fn text(&self, names: &[&str]) -> Option<String> {
        self.first(names)?.text()
    }

    /// Like [`Self::text`], and if there is any it counts as used.
    pub fn take_text(&self, names: &[&str]) -> Option<String> {
        let field = self.first(names)?;
        field.text().inspect(|_| field.mark_used())
    }

    pub fn note_unused(&self, name: String, kind: UnusedKind) {
        self.unused_within.borrow_mut().push((name, kind));
    }

    pub fn note_sent(&self, name: &'static str) {
        let mut sent = self.sent.borrow_mut();
        if !sent.contains(&name) {
            sent.push(name);
        }
    }
}

fn json_fields(object: JsonObject<'_>) -> impl Iterator<Item = (Cow<'_, str>, FieldContent<'_>)> {
    object.into_fields().map(|(name, value)| (name.into(), FieldContent::Json(value)))
}

impl RowField<'_> {
    pub fn mark_used(&self) {
        self.is_used.set(true);
    }

    pub fn mark_unused(&self) {
        self.is_used.set(false);
    }

    pub fn is_used(&self) -> bool {
        self.is_used.get()
    }

    pub fn is_empty(&self) -> bool {
        match &self.content {
            FieldContent::Json(value) => matches!(value.get(), "null" | "\"\""),
            FieldContent::Cell(cell) => cell.trim_ascii().is_empty(),
        }
    }

    /// Absent for a table's cell.
    pub fn json(&self) -> Option<&RawValue> {
        match self.content {
            FieldContent::Json(value) => Some(value),
            FieldContent::Cell(_) => None,
        }
    }

    /// A JSON string as it is, or a cell without the space around it.
    pub fn string(&self) -> Result<String, SkipReason> {
        match &self.content {
            FieldContent::Json(value) => json::text(value),
            FieldContent::Cell(cell) => Ok(str::from_utf8(cell).map_err(|_| NOT_UTF8)?.trim().to_owned()),
        }
    }

    /// A string, or a number or a boolean as it would be typed.
    pub fn text(&self) -> Option<String> {
        match self.value()? {
            Value::Null | Value::Array(_) | Value::Object(_) => None,
            scalar => Some(unquoted(scalar)),
        }
    }

    pub fn value(&self) -> Option<Value> {
        match &self.content {
            FieldContent::Json(value) => serde_json::from_str(value.get()).ok(),
            FieldContent::Cell(_) => self.string().ok().map(Value::from),
        }
    }

    /// A list or an object. Tables and Parquet files often hold one as JSON in a string.
    pub fn structure(&self) -> Option<Cow<'_, RawValue>> {
        if let Some(value) = self.json()
            && json::is_structure(value)
        {
            return Some(Cow::Borrowed(value));
        }
        let start = match &self.content {
            FieldContent::Json(value) => value.get().as_bytes().strip_prefix(b"\"")?,
            FieldContent::Cell(cell) => cell,
        };
        // Ordinary text is not copied. A backslash may start an escaped line break.
        if !matches!(start.trim_ascii_start().first(), Some(b'[' | b'{' | b'\\')) {
            return None;
        }
        let value = RawValue::from_string(self.string().ok()?).ok()?;
        json::is_structure(&value).then_some(Cow::Owned(value))
    }

    /// Whether it is a list as pandas writes one into a table, which is not JSON.
    pub fn is_python_list(&self) -> bool {
        let FieldContent::Cell(cell) = &self.content else { return false };
        let cell = cell.trim_ascii();
        (cell.starts_with(b"['") || cell.starts_with(b"[{'")) && cell.ends_with(b"]")
    }

    pub fn parsed_structure(&self) -> Option<Value> {
        serde_json::from_str(self.structure()?.get()).ok()
    }
}

/// Whether two names have the same letters and digits, as `Request tokens` and `request_tokens` do.
pub(super) fn same_letters(one: &str, other: &str) -> bool {
    // Nearly all names are ASCII, and every row's are compared dozens of times.
    if one.is_ascii() && other.is_ascii() {
        let letters =
            |name| str::bytes(name).filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase());
        return letters(one).eq(letters(other));
    }
    let letters =
        |name| str::chars(name).filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase);
    letters(one).eq(letters(other))
}

/// A string's own text, or the JSON of any other value.
pub(super) fn unquoted(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
