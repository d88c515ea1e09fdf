//! What a request demands of the reply's form: tool calls or JSON.

use serde_json::{Value, json};

use super::{invalid, required_text};
use crate::sim::api_error::ApiError;

#[derive(Debug, Default)]
pub(in crate::sim) struct OutputRules {
    pub(in crate::sim) tools: Vec<Tool>,
    pub(in crate::sim) tool_choice: ToolChoice,
    pub(in crate::sim) allows_parallel_calls: bool,
    pub(in crate::sim) json_format: Option<JsonFormat>,
}

#[derive(Debug)]
pub(in crate::sim) struct Tool {
    pub(in crate::sim) name: String,
    description: String,
    /// A JSON Schema, or `null`.
    pub(in crate::sim) parameters: Value,
}

#[derive(Debug, Default, PartialEq)]
pub(in crate::sim) enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
}

#[derive(Debug)]
pub(in crate::sim) enum JsonFormat {
    AnyObject,
    Schema(Value),
}

impl OutputRules {
    pub(in crate::sim) fn is_plain_text(&self) -> bool {
        self.tools.is_empty() && self.json_format.is_none()
    }

    pub(in crate::sim) fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.name == name)
    }

    pub(in crate::sim) fn check_tool_choice(&self) -> Result<(), ApiError> {
        match &self.tool_choice {
            ToolChoice::Required if self.tools.is_empty() => {
                Err(invalid("When using `tool_choice`, `tools` must be set."))
            }
            ToolChoice::Named(name) if self.tool(name).is_none() => Err(invalid(
                "The tool specified in `tool_choice` does not match any of the specified `tools`",
            )),
            _ => Ok(()),
        }
    }
}

impl Tool {
    pub(super) fn parse(function: &Value, schema_key: &str) -> Result<Self, ApiError> {
        Ok(Self {
            name: required_text(function, "name")?.to_owned(),
            description: function["description"].as_str().unwrap_or("").to_owned(),
            parameters: function[schema_key].clone(),
        })
    }

    /// How the prompt shows it.
    pub(super) fn declaration(&self) -> String {
        json!({"name": self.name, "description": self.description, "parameters": self.parameters}).to_string()
    }
}

impl ToolChoice {
    /// OpenAI's: a word, or else an object of which `function` is the part with the name.
    pub(super) fn parse(choice: &Value, function: &Value) -> Result<Self, ApiError> {
        match choice.as_str() {
            _ if choice.is_null() => Ok(Self::Auto),
            Some("auto") => Ok(Self::Auto),
            Some("none") => Ok(Self::None),
            Some("required") => Ok(Self::Required),
            Some(other) => Err(invalid(format!("Invalid value for `tool_choice`: {other}"))),
            None => Ok(Self::Named(required_text(function, "name")?.to_owned())),
        }
    }
}

impl JsonFormat {
    /// `schema` is where the protocol keeps it within `format`.
    pub(super) fn parse(format: &Value, schema: &Value) -> Result<Option<Self>, ApiError> {
        if format.is_null() {
            return Ok(None);
        }
        match required_text(format, "type")? {
            "text" => Ok(None),
            "json_object" => Ok(Some(Self::AnyObject)),
            "json_schema" if schema.is_null() => Err(invalid("The format 'json_schema' needs a schema.")),
            "json_schema" => Ok(Some(Self::Schema(schema.clone()))),
            other => Err(invalid(format!("Invalid type of format: {other}"))),
        }
    }
}
