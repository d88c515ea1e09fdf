//! What `--dry-run` shows.

use serde_json::{Value, json};

use super::document::{Block, Document};
use super::{Render, csv, phrases};
use crate::base::text::counted;
use crate::base::units::duration;
use crate::model::plan::{Goal, Plan, Point};
use crate::model::record::RunInfo;

const CSV_HEADER: &str = "id concurrency repeat asked_input_tokens max_tokens num_prompts max_seconds simulated rate trace_speed depth";

pub(crate) struct DryRun {
    pub run: RunInfo,
    /// Where requests go, without credentials.
    pub url: String,
    /// The first request, whole.
    pub request: Value,
}

impl Render for DryRun {
    fn document(&self) -> Document {
        let run = &self.run;
        let mut lines = vec!["Dry run: no load was sent.".to_owned(), phrases::headline(run), String::new()];
        if let Some(command) = run.settings.get("serve").and_then(Value::as_str) {
            lines.extend([format!("The server was not started: {command}"), String::new()]);
        }
        lines.extend(scope_and_time(run));
        let id_width = run.plan.points.iter().map(|point| point.id.len()).max().unwrap_or(0);
        for point in &run.plan.points {
            let warmup = warmup(&run.plan, point);
            lines.push(format!("  {:id_width$}  {warmup}, then {}", point.id, stop_conditions(run, point)));
        }
        lines.push(String::new());
        lines.push(format!("POST {}", self.url));
        lines.extend(super::json(&run.example_request).lines().map(str::to_owned));
        vec![Block::Preformatted(lines)]
    }

    fn json(&self) -> String {
        super::json(&json!({
            "dry_run": true,
            "simulated": self.run.server.simulated,
            "run": self.run,
            "points": self.run.plan.points,
            "longest_seconds": self.run.plan.longest_seconds_with(self.run.dataset.prompts),
            "url": self.url,
            "request": self.request,
        }))
    }

    fn csv(&self) -> String {
        let row = |point: &Point| {
            let load = point.stored_load();
            json!([
                point.id,
                load.concurrency,
                point.repeat,
                point.workload.input_tokens,
                point.workload.max_tokens,
                point.num_prompts,
                self.run.plan.max_seconds,
                self.run.server.simulated,
                load.rate,
                load.trace_speed,
                point.workload.depth
            ])
        };
        csv::table(CSV_HEADER, self.run.plan.points.iter().map(row))
    }
}

fn scope(plan: &Plan) -> String {
    match &plan.goal {
        Goal::Search(range) => {
            format!("A search {}, with probes like this", range.span())
        }
        Goal::Sweep | Goal::Soak(_) | Goal::Accuracy(_) => counted(plan.points.len() as u64, "point"),
    }
}

/// Without a time cap the only bound is that of the timeouts, which says nothing of how long a run will take.
fn scope_and_time(RunInfo { plan, dataset, .. }: &RunInfo) -> Vec<String> {
    let seconds = plan.longest_seconds_with(dataset.prompts);
    let longest = if seconds.is_finite() { duration(seconds) } else { "the trace's own time".to_owned() };
    if plan.max_seconds.is_some() || plan.total_seconds.is_some() || !seconds.is_finite() {
        return vec![format!("{}, taking at most {longest} after the pre-flight check:", scope(plan))];
    }
    vec![
        format!("There is no time cap. If every request timed out, it would take {longest}."),
        format!("{}:", scope(plan)),
    ]
}

fn warmup(plan: &Plan, point: &Point) -> String {
    let warmup = match point.warmup {
        Some(count) => counted(count, "warm-up"),
        None => counted(point.warmup_requests(), "short warm-up"),
    };
    let lead_ins = if plan.starts_midway(point) { point.workers().into() } else { 0 };
    match plan.priming_requests(point) + lead_ins {
        0 => warmup,
        priming_requests => format!("{warmup} and {priming_requests} to fill the cache"),
    }
}

/// `100 requests or 5m`.
fn stop_conditions(run: &RunInfo, point: &Point) -> String {
    let requests = point.num_prompts.map(|asked| request_count(run, asked));
    match (requests, run.plan.max_seconds.map(duration)) {
        (Some(requests), Some(time)) => format!("{requests} or {time}"),
        (Some(only), None) | (None, Some(only)) => only,
        (None, None) => "the whole trace".to_owned(),
    }
}

fn request_count(run: &RunInfo, asked: u64) -> String {
    if let Some(rounds) = run.plan.rounds {
        return format!("{} of {}", counted(rounds.into(), "round"), counted(asked, "request"));
    }
    let noun = if run.plan.workload_options.conversations.is_some() { "conversation" } else { "request" };
    match run.dataset.prompts {
        // Without reuse, a point ends when the dataset does.
        Some(available) if !run.plan.reuse_prompts => counted(asked.min(available), noun),
        Some(_) | None => counted(asked, noun),
    }
}
