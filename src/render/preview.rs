//! What `--dry-run` shows.

use serde_json::{Value, json};

use super::{Format, csv, phrases};
use crate::base::text::{counted, printable};
use crate::model::plan::Point;
use crate::model::record::RunInfo;

pub(crate) struct Preview {
    pub run: RunInfo,
    /// Where requests go, without credentials.
    pub url: String,
    /// The first request, whole.
    pub request: Value,
}

pub(crate) fn render(preview: &Preview, format: Format) -> String {
    let plan = &preview.run.plan;
    match format {
        Format::Table => text(preview),
        Format::Markdown => {
            text(preview).lines().map(|line| format!("    {line}").trim_end().to_owned() + "\n").collect()
        }
        Format::Json => super::json(&json!({
            "dry_run": true,
            "simulated": preview.run.server.simulated,
            "run": preview.run,
            "points": plan.points,
            "longest_seconds": plan.longest_seconds(),
            "url": preview.url,
            "request": preview.request,
        })),
        Format::Csv => {
            let header = "id concurrency repeat asked_input_tokens max_tokens num_prompts max_seconds simulated rate trace_speed depth";
            let row = |point: &Point| {
                let Point { id, repeat, workload, num_prompts, .. } = point;
                let load = point.stored_load();
                let (input, output, simulated) =
                    (workload.input_tokens, workload.max_tokens, preview.run.server.simulated);
                json!([
                    id,
                    load.concurrency,
                    repeat,
                    input,
                    output,
                    num_prompts,
                    plan.max_seconds,
                    simulated,
                    load.rate,
                    load.trace_speed,
                    workload.depth
                ])
            };
            csv::table(header, plan.points.iter().map(row))
        }
    }
}

fn text(preview: &Preview) -> String {
    let (run, plan) = (&preview.run, &preview.run.plan);
    let id_width = plan.points.iter().map(|point| point.id.len()).max().unwrap_or(0);
    let describe = |point: &Point| {
        let rounds =
            plan.rounds.map(|rounds| format!("{} of ", counted(rounds.into(), "round"))).unwrap_or_default();
        let supply =
            run.dataset.prompts.filter(|_| !plan.reuse_prompts && plan.rounds.is_none()).unwrap_or(u64::MAX);
        let count =
            point.num_prompts.map(|count| format!("{rounds}{}", counted(count.min(supply), "request")));
        let caps: Vec<String> =
            count.into_iter().chain(plan.max_seconds.map(crate::base::units::duration)).collect();
        let warmup = match point.warmup {
            Some(count) => counted(count, "warm-up"),
            None => counted(point.warmup_requests(), "short warm-up"),
        };
        let warmup = match plan.priming_requests(point) {
            0 => warmup,
            priming_requests => format!("{warmup} and {priming_requests} to fill the cache"),
        };
        format!(
            "  {:id_width$}  {warmup}, then {}\n",
            point.id,
            if caps.is_empty() { "the whole trace".to_owned() } else { caps.join(" or ") }
        )
    };
    format!(
        "Dry run: no load was sent.\n{}\n\n{}, taking at most {} after the pre-flight check:\n{}\nPOST {}\n{}",
        printable(&phrases::headline(run)),
        match plan.goal.search() {
            Some(range) => format!(
                "A search from {} to {}, with probes like this",
                range.lowest,
                range.load(range.highest)
            ),
            None => counted(plan.points.len() as u64, "point"),
        },
        Some(plan.longest_seconds())
            .filter(|seconds| seconds.is_finite())
            .map_or("the trace's own time".to_owned(), crate::base::units::duration),
        plan.points.iter().map(describe).collect::<String>(),
        printable(&preview.url),
        super::json(&run.example_request),
    )
}
