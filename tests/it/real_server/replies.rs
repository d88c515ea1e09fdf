//! Asks a server for one of the replies of `scripts/scripted_model`, and holds the run against what it should say.

use serde_json::{Value, json};

use crate::common::*;

/// Words of the advice that fits each fault.
pub const TOKEN_ZERO: &str = "`!` is token 0";
pub const LOW_LIMIT: &str = "Raise --max-tokens";
pub const BAD_FORMAT: &str = "could not read";
pub const PAST_THE_END: &str = "--ignore-eos makes the model write past the end";
/// Each is wrong wherever a row does not ask for it.
const DIAGNOSES: [&str; 4] = [TOKEN_ZERO, LOW_LIMIT, BAD_FORMAT, PAST_THE_END];

/// A busy machine can raise these on any reply.
const FINDINGS_ABOUT_SPEED: [&str; 5] = ["client_lag", "slow_trailer", "buffered_stream", "stall", "drift"];
/// Sending one prompt over and over raises these.
const FINDINGS_ABOUT_THE_PROMPT: [&str; 3] = ["low_acceptance", "prefix_cache_hits", "few_samples"];

/// A request, and what a person who saw the reply's tokens would say of it. It starts as a good reply.
pub struct Row {
    keyword: &'static str,
    flags: String,
    max_tokens: u32,
    failure: Option<&'static str>,
    harmony: Option<&'static str>,
    suspects: &'static [&'static str],
    advice: Vec<&'static str>,
}

pub fn say(keyword: &'static str) -> Row {
    let flags = String::new();
    Row { keyword, flags, max_tokens: 64, failure: None, harmony: None, suspects: &[], advice: Vec::new() }
}

impl Row {
    pub fn with_flags(self, flags: &str) -> Self {
        Self { flags: flags.to_owned(), ..self }
    }

    pub fn with_tools(self) -> Self {
        let tool = |name, parameters| json!({"type": "function", "function": {"name": name, "parameters": parameters}});
        let tools = [tool("get_weather", schema("city")), tool("get_time", schema("zone"))];
        self.with_flags(&format!("--extra-body {}", json!({"tools": tools, "parallel_tool_calls": true})))
    }

    pub fn with_schema(self) -> Self {
        self.with_flags(&schema_flag())
    }

    pub fn limit(self, max_tokens: u32) -> Self {
        Self { max_tokens, ..self }
    }

    pub fn fails_as(self, kind: &'static str) -> Self {
        Self { failure: Some(kind), ..self }
    }

    pub fn harmony(self, kind: &'static str) -> Self {
        Self { harmony: Some(kind), ..self }
    }

    pub fn suspects(self, suspects: &'static [&'static str]) -> Self {
        Self { suspects, ..self }
    }

    pub fn advice(mut self, words: &'static str) -> Self {
        self.advice.push(words);
        self
    }

    pub fn send(&self, url: &str) -> Run {
        let Self { keyword, flags, max_tokens, .. } = self;
        let prompts = temp_file(format!("Say {keyword} hello.\n"));
        let load = format!("--dataset {} --num-prompts 1 --warmup 0", prompts.path().display());
        run(url, &format!("--wait-ready 1m --temperature 0 --max-tokens {max_tokens} {load} {flags}"))
    }

    fn is_healthy(&self) -> bool {
        self.failure.is_none() && self.harmony.is_none() && self.suspects.is_empty()
    }

    fn mistakes_in(&self, run: &Run) -> Vec<String> {
        let point = run.first_point();
        let record = run.records("measured").remove(0);
        let once = |kind: Option<&str>| kind.map_or(json!({}), |kind| json!({kind: 1}));
        let findings = findings_about_replies(&point);
        let has_warning = findings.iter().any(|finding| finding["severity"] == "warning");
        let figures = [
            ("outcome", &record["outcome"], json!(if self.failure.is_some() { "failed" } else { "ok" })),
            ("failures", &point["failures"], once(self.failure)),
            ("harmony", &point["harmony"], once(self.harmony)),
            ("suspects", &record["suspects"], json!(self.suspects)),
            ("having a warning", &json!(has_warning), json!(!self.is_healthy())),
        ];
        let mut mistakes = Vec::new();
        for (name, found, expected) in figures {
            if *found != expected {
                mistakes.push(format!("{name} is {found}, not {expected}"));
            }
        }

        let advice: String = findings.iter().map(|finding| string(&finding["advice"])).collect();
        for words in self.advice.iter().filter(|words| !advice.contains(**words)) {
            mistakes.push(format!("the advice lacks {words:?}"));
        }
        let mut ruled_out = DIAGNOSES.to_vec();
        ruled_out.retain(|words| !self.advice.contains(words));
        if point["spec_decode"].is_null() {
            ruled_out.push("Compare with speculation off");
        }
        for words in ruled_out.iter().filter(|words| advice.contains(**words)) {
            mistakes.push(format!("the advice has {words:?}"));
        }
        mistakes
    }
}

fn findings_about_replies(point: &Value) -> Vec<&Value> {
    let is_about_replies = |finding: &&Value| {
        let code = string(&finding["code"]);
        !FINDINGS_ABOUT_SPEED.contains(&code) && !FINDINGS_ABOUT_THE_PROMPT.contains(&code)
    };
    array(&point["findings"]).iter().filter(is_about_replies).collect()
}

fn schema(property: &str) -> Value {
    let place = json!({"type": "string", "enum": ["Paris", "Rome"]});
    json!({"type": "object", "properties": {property: place}, "required": [property], "additionalProperties": false})
}

/// Asks for JSON such as `{"city":"Paris"}`.
pub fn schema_flag() -> String {
    let format = json!({"type": "json_schema", "json_schema": {"name": "place", "schema": schema("city")}});
    format!("--extra-body {}", json!({"response_format": format}))
}

/// Replies that every server reads well, whole and cut by the limit.
pub fn healthy_rows() -> Vec<Row> {
    vec![
        say("a"),
        say("DONE"),
        say("TOOL").with_tools(),
        say("NOTE").with_tools(),
        // In the first header, the reasoning, the second header and the answer.
        say("a").limit(2).advice(LOW_LIMIT),
        say("a").limit(8).advice(LOW_LIMIT),
        say("a").limit(16).advice(LOW_LIMIT),
        say("a").limit(22),
    ]
}

/// Sends every row before it fails, so that one run shows all that is wrong.
#[track_caller]
pub fn assert_rows(url: &str, rows: impl IntoIterator<Item = Row>) {
    let mut report = String::new();
    for row in rows {
        let run = row.send(url);
        let mistakes = row.mistakes_in(&run).join("; ");
        if !mistakes.is_empty() {
            let findings = json!(findings_about_replies(&run.first_point()));
            report += &format!("\n{} in {} tokens: {mistakes}\n  {findings}", row.keyword, row.max_tokens);
        }
    }
    assert!(report.is_empty(), "{report}");
}

/// Three good replies and nine corrupt ones, two at a time.
pub fn run_mixed_prompts(url: &str, flags: &str) -> Run {
    let prompts = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/scripted_model/harmony-prompts.txt");
    let load = "--num-prompts 12 --concurrency 2 --max-tokens 48 --temperature 0";
    let mut command = run_command(url, &format!("--wait-ready 1m {load} {flags}"));
    command.args(["--dataset", prompts]);
    start(command).finish()
}
