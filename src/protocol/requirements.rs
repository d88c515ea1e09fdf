//! What a request demands of its reply: a call to one of its tools, or JSON of some form.
//!
//! It is read from the fields as they are sent, in any protocol's form, so that `--extra-body` counts too.

use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Requirements {
    pub tools: Vec<OfferedTool>,
    pub choice: ToolChoice,
    pub forbids_parallel_calls: bool,
    pub format: Option<JsonFormat>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OfferedTool {
    pub name: String,
    /// Of its arguments. Absent if it has none, and then takes any object.
    pub schema: Option<Value>,
    /// A custom tool of OpenAI's, whose input is no JSON.
    pub takes_free_text: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum JsonFormat {
    AnyObject,
    Schema(Value),
}

impl Requirements {
    pub fn of(fields: &Map<String, Value>) -> Self {
        let field = |name: &str| fields.get(name).unwrap_or(&Value::Null);
        Self {
            tools: field("tools").as_array().into_iter().flatten().filter_map(OfferedTool::of).collect(),
            choice: ToolChoice::of(field("tool_choice")),
            forbids_parallel_calls: *field("parallel_tool_calls") == false
                || field("tool_choice")["disable_parallel_tool_use"] == true,
            format: JsonFormat::of(fields),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tools.is_empty() && self.format.is_none()
    }

    pub fn forces_a_call(&self) -> bool {
        !self.tools.is_empty() && matches!(self.choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    pub fn tool_named(&self, name: &str) -> Option<&OfferedTool> {
        self.tools.iter().find(|tool| tool.name == name)
    }
}

impl OfferedTool {
    fn of(tool: &Value) -> Option<Self> {
        let function = tool.get("function").or(tool.get("custom")).unwrap_or(tool);
        let schema = function.get("parameters").or(function.get("input_schema"));
        Some(Self {
            name: function["name"].as_str()?.to_owned(),
            schema: schema.filter(|schema| !schema.is_null()).cloned(),
            takes_free_text: tool["type"] == "custom" && schema.is_none(),
        })
    }
}

impl ToolChoice {
    pub fn of(choice: &Value) -> Self {
        if let Some(name) = choice["function"]["name"].as_str().or(choice["name"].as_str()) {
            return Self::Named(name.to_owned());
        }
        match choice.as_str().or(choice["type"].as_str()) {
            Some("none") => Self::None,
            // The second is the word of the Messages API.
            Some("required" | "any") => Self::Required,
            Some(_) | None => Self::Auto,
        }
    }
}

impl JsonFormat {
    fn of(fields: &Map<String, Value>) -> Option<Self> {
        let field = |name: &str| fields.get(name).unwrap_or(&Value::Null);
        let formats = [field("response_format"), &field("text")["format"], &field("output_config")["format"]];
        // The fields of vLLM's and llama-server's own.
        let schemas = [&field("structured_outputs")["json"], field("guided_json"), field("json_schema")];
        formats
            .into_iter()
            .find_map(Self::of_format)
            .or_else(|| schemas.into_iter().find_map(Self::of_schema))
    }

    pub(super) fn of_format(format: &Value) -> Option<Self> {
        if !matches!(format["type"].as_str()?, "json_schema" | "json_object") {
            return None;
        }
        let mut schemas = [&format["json_schema"]["schema"], &format["schema"]].into_iter();
        Some(schemas.find_map(Self::of_schema).unwrap_or(Self::AnyObject))
    }

    /// Engines also take a schema as JSON in a string.
    fn of_schema(schema: &Value) -> Option<Self> {
        match schema {
            Value::Object(_) => Some(Self::Schema(schema.clone())),
            Value::String(json) => serde_json::from_str(json).ok().map(Self::Schema),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::protocol::{OwnField, OwnFields, Protocol};

    #[test]
    fn every_protocols_form_demands_the_same() {
        let schema = json!({"type": "object", "properties": {"city": {"const": null}}});
        for (choice, expected) in [
            (json!("auto"), ToolChoice::Auto),
            (json!("none"), ToolChoice::None),
            (json!("required"), ToolChoice::Required),
            (json!({"type": "function", "function": {"name": "look"}}), ToolChoice::Named("look".into())),
        ] {
            let mut own = OwnFields::default();
            own.add(
                OwnField::Tools,
                &json!([{"type": "function", "function": {"name": "look", "parameters": schema}}]),
            );
            own.add(OwnField::ToolChoice, &choice);
            own.add(
                OwnField::ResponseFormat,
                &json!({"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}),
            );
            let expected = Requirements {
                tools: vec![OfferedTool {
                    name: "look".into(),
                    schema: Some(schema.clone()),
                    takes_free_text: false,
                }],
                choice: expected,
                forbids_parallel_calls: false,
                format: Some(JsonFormat::Schema(schema.clone())),
            };
            for protocol in [Protocol::Chat, Protocol::Responses, Protocol::Messages] {
                assert_eq!(Requirements::of(&protocol.translated(&own)), expected, "{protocol:?}");
            }
        }
    }
}
