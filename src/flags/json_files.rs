//! The flags whose value is JSON, typed or in a file: `--tools`, `--json-schema` and `--extra-body`.
//!
//! A file is read as the flag is parsed, so an archive holds its contents and never its path.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use serde_json::{Map, Value, json};

use super::checks::refuse;
use super::{RunOptions, values};
use crate::analysis::structure;
use crate::base::error::Result;
use crate::base::runtime::lock;
use crate::base::text;
use crate::dataset::{self, built_in};
use crate::protocol::{OwnField, OwnFields, Protocol, Requirements, ToolChoice};

/// Flags are parsed several times, and a pipe can be read only once.
static PIPES_READ: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

fn read(path: &str) -> Result<String, String> {
    if let Some(text) = lock(&PIPES_READ).get(path) {
        return Ok(text.clone());
    }
    let text = text::read_file(Path::new(path)).map_err(|error| format!("cannot read the file: {error}"))?;
    if !Path::new(path).is_file() {
        lock(&PIPES_READ).insert(path.to_owned(), text.clone());
    }
    Ok(text)
}

/// The text itself, or that of the file which it names behind an `@`.
pub(super) fn extra_body_text(typed: &str) -> Result<String, String> {
    typed.strip_prefix('@').map_or_else(|| Ok(typed.to_owned()), read)
}

pub(super) fn extra_body(typed: &str) -> Result<Map<String, Value>, String> {
    values::json_object(&extra_body_text(typed)?)
}

/// Several values, as in JSON Lines, are a list.
fn json_or_file(typed: &str) -> Result<Value, String> {
    let is_json = typed.trim_start().starts_with(['{', '[']);
    let text = if is_json { typed.to_owned() } else { read(typed.strip_prefix('@').unwrap_or(typed))? };
    let values: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    let mut values = values.map_err(|error| format!("it is not JSON ({error})"))?;
    Ok(if values.len() == 1 { values.remove(0) } else { values.into() })
}

/// In chat's form.
pub(super) fn tools(typed: &str) -> Result<Value, String> {
    let mut value = json_or_file(built_in::tools(typed)?.unwrap_or(typed))?;
    // A whole request, or the answer of an MCP server.
    if let Some(listed) = value.get_mut("tools") {
        value = listed.take();
    }
    let tools = dataset::tools::tools(value).ok_or(
        r#"write a JSON list of tools, each like {"type": "function", "function": {"name": "...", "parameters": {...}}}"#,
    )?;
    let offered = Requirements::of(&Map::from_iter([("tools".to_owned(), tools.clone())])).tools;
    for (index, tool) in offered.iter().enumerate() {
        if offered[..index].iter().any(|earlier| earlier.name == tool.name) {
            return Err(format!("two tools are named {}: keep one", tool.name));
        }
        if let Some(schema) = &tool.schema {
            check_schema(schema).map_err(|why| format!("the parameters of {}: {why}", tool.name))?;
        }
    }
    Ok(tools)
}

/// As chat's `json_schema` has it: with a name, and the schema under `schema`.
pub(super) fn json_schema(typed: &str) -> Result<Value, String> {
    let mut value = json_or_file(typed)?;
    for wrapper in ["response_format", "json_schema"] {
        if let Some(inner) = value.get_mut(wrapper) {
            value = inner.take();
        }
    }
    let Value::Object(mut fields) = value else {
        return Err(r#"write a JSON Schema, like {"type": "object", "properties": {...}}"#.to_owned());
    };
    // No keyword of JSON Schema is named `schema`.
    if !fields.contains_key("schema") {
        fields = Map::from_iter([("schema".to_owned(), fields.into())]);
    }
    check_schema(&fields["schema"])?;
    fields.shift_remove("type");
    fields.entry("name").or_insert("reply".into());
    Ok(fields.into())
}

fn check_schema(schema: &Value) -> Result<(), String> {
    match structure::compile(schema) {
        Ok(_) => Ok(()),
        Err(why) => Err(format!("that is no usable JSON Schema ({why}). Mend it; a $ref must lie within it")),
    }
}

/// In chat's form.
pub(super) fn tool_choice(options: &RunOptions) -> Option<Value> {
    Some(match options.tool_choice.as_deref()? {
        mode @ ("auto" | "none" | "required") => json!(mode),
        name => json!({"type": "function", "function": {"name": name}}),
    })
}

/// What every request carries.
pub(super) fn structure(options: &RunOptions) -> OwnFields {
    let mut fields = OwnFields::default();
    if let Some(tools) = &options.tools {
        fields.add(OwnField::Tools, tools);
    }
    if let Some(choice) = tool_choice(options).filter(|_| has_common_tools(options)) {
        fields.add(OwnField::ToolChoice, &choice);
    }
    if let Some(schema) = &options.json_schema {
        fields.add(OwnField::ResponseFormat, &json!({"type": "json_schema", "json_schema": schema}));
    }
    fields
}

pub(super) fn has_common_tools(options: &RunOptions) -> bool {
    options.tools.is_some() || options.extra_body.as_ref().is_some_and(|fields| fields.contains_key("tools"))
}

/// The fields that the flags give every request, in place of a row's own.
pub(super) fn typed_fields(options: &RunOptions, protocol: Protocol) -> Vec<OwnField> {
    let extra_body = options.extra_body.clone().unwrap_or_default();
    let structure = structure(options);
    let is_typed = |&field: &OwnField| {
        let sets_schema = field == OwnField::ResponseFormat && Requirements::of(&extra_body).format.is_some();
        // A protocol may keep other settings under the same name as the schema.
        let sets_field = protocol.name_of(field) == field.name() && extra_body.contains_key(field.name());
        structure.has(field) || sets_schema || sets_field
    };
    OwnField::ALL.into_iter().filter(is_typed).collect()
}

pub(super) fn check(options: &RunOptions, protocol: Protocol) -> Result<()> {
    let structure = structure(options);
    if (!structure.is_empty() || options.tool_choice.is_some()) && !protocol.capabilities().takes_messages {
        return refuse(
            "--tools, --tool-choice and --json-schema need --endpoint chat, responses or messages",
        );
    }
    let extra_body = options.extra_body.clone().unwrap_or_default();
    let is_in_extra_body = |field: OwnField| extra_body.contains_key(field.name());
    for (field, flag) in OwnField::ALL.into_iter().zip(["--tools", "--tool-choice", "--json-schema"]) {
        let is_given =
            structure.has(field) || (field == OwnField::ToolChoice && options.tool_choice.is_some());
        if is_given && is_in_extra_body(field) {
            return refuse(format!("{flag} and --extra-body both set `{}`: leave one out", field.name()));
        }
    }
    let demanded = protocol.requirements(&extra_body, &structure);
    if let ToolChoice::Named(name) = &demanded.choice
        && !demanded.tools.is_empty()
        && demanded.tool_named(name).is_none()
    {
        let names = text::listed(demanded.tools.iter().map(|tool| tool.name.clone())).unwrap_or_default();
        return refuse(format!(
            "there is no tool named {name}: give --tool-choice auto, required or one of {names}"
        ));
    }
    Ok(())
}
