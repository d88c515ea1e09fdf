//! The wording that a terminal, Markdown and HTML share. Nothing here is escaped.

use crate::analysis::{Severity, Summary};
use crate::base::text::counted;
use crate::base::units::moment;
use crate::model::plan::{Cache, GoalKind, Plan, Workload};
use crate::model::record::{RunInfo, Tool};

const SHORT_COMMIT_BYTES: usize = 12;

pub(super) fn engine(run: &RunInfo) -> String {
    let server = &run.server;
    if let Some(preset) = &run.plan.simulate {
        return format!("the simulator ({preset})");
    }
    if server.simulated {
        return format!("the simulator ({})", server.engine);
    }
    match &server.version {
        Some(version) => format!("{} {version}", server.engine),
        None if server.engine == "generic" => "an unrecognised engine".to_owned(),
        None => server.engine.clone(),
    }
}

/// What was measured: the label, the model and the engine.
pub(crate) fn headline(run: &RunInfo) -> String {
    let model = &run.server.model;
    let label = if run.label == *model { String::new() } else { format!("{}: ", run.label) };
    format!("{label}{model} on {}", engine(run))
}

/// How it was measured: the protocol, the kind of load, the cache and the time.
pub(crate) fn setting(run: &RunInfo) -> String {
    let plan = &run.plan;
    let protocol = plan.protocol.capabilities().title;
    let cache = match plan.cache {
        Cache::Cold if plan.shares_prefixes() => "cache cold but for what is shared",
        Cache::Cold => "cold cache",
        Cache::Keep => "cache kept",
    };
    format!("{protocol}, {}, {cache}, {}", arrivals(plan), run.started)
}

fn arrivals(plan: &Plan) -> String {
    let cap = plan.max_in_flight().map(|cap| format!(", at most {cap} at once")).unwrap_or_default();
    if let Some(arrivals) = plan.workload_options.arrivals {
        format!("{arrivals}{cap}")
    } else if plan.is_open_loop() {
        format!("a trace's arrivals{cap}")
    } else {
        "closed loop".to_owned()
    }
}

pub(super) fn workload(run: &RunInfo, workload: Workload) -> String {
    let options = &run.plan.workload_options;
    let mut parts = vec![match workload.input_tokens {
        Some(tokens) => format!("ISL {tokens}"),
        None => run.dataset.short_name().to_owned(),
    }];
    if let Some(prefix) = options.shared_prefix {
        parts.push(format!("{} of them shared in {}", prefix.tokens, counted(prefix.groups.into(), "group")));
    }
    if let Some(conversations) = options.conversations {
        parts.push(format!("up to {}", counted(conversations.turns.into(), "turn")));
    }
    if let Some(tokens) = options.sessions.turn_tokens {
        let on_average = if options.sessions.long_tail { " on average" } else { "" };
        parts.push(format!("each with {tokens} more{on_average}"));
    }
    parts.extend(options.images.map(|images| images.to_string()));
    parts.extend(pooling_size(workload).or_else(|| output_length(&run.plan, workload)));
    if let Some(share) = options.length_jitter {
        parts.push(format!("lengths ±{}", flag_percent(share)));
    }
    if let Some(depth) = workload.depth {
        parts.push(format!("at depth {depth}"));
    }
    parts.join(", ")
}

/// Absent for generation.
pub(super) fn pooling_size(workload: Workload) -> Option<String> {
    if workload.own_documents {
        return Some("each row's own documents".to_owned());
    }
    let documents = workload.documents.map(|count| counted(count.into(), "document"));
    documents.or(workload.batch_size.map(|size| format!("batch size {size}")))
}

/// Absent where a trace gives every request its own.
fn output_length(plan: &Plan, workload: Workload) -> Option<String> {
    let is_trace = plan.workload_options.trace.is_some();
    match workload.max_tokens {
        None if is_trace => None,
        None => Some("OSL up to the dataset's own".to_owned()),
        Some(tokens) if plan.request.forces_length() && !is_trace => Some(format!("OSL {tokens}")),
        Some(tokens) => Some(format!("OSL up to {tokens}")),
    }
}

/// A share that a flag gave, without trailing zeros: `5%`, `12.5%`.
pub(super) fn flag_percent(share: f64) -> String {
    format!("{}%", (share * 1e4).round() / 100.0)
}

/// How far a run has got.
pub(crate) fn progress(summary: &Summary) -> String {
    let plan = &summary.run.plan;
    let finished = summary.points.iter().filter(|point| point.stop_reason.is_complete()).count();
    match plan.goal.kind() {
        GoalKind::Sweep | GoalKind::Accuracy => {
            format!("{finished} of {} points finished", plan.points.len())
        }
        GoalKind::Search => format!("{} finished", counted(finished as u64, "probe")),
        GoalKind::Soak => {
            let elapsed_s = summary.soak.as_ref().map_or(0.0, |soak| soak.elapsed_s);
            format!("{} of {} done", moment(elapsed_s), moment(plan.max_seconds.unwrap_or_default()))
        }
    }
}

/// What a reader must know before reading any number.
pub(crate) fn caveats(summary: &Summary) -> Vec<String> {
    let mut caveats = Vec::new();
    if summary.simulated {
        caveats.push("SIMULATED: these results are not those of a real server.".to_owned());
    }
    if let Some(reason) = &summary.partial_reason {
        caveats.push(format!("PARTIAL, {}: {}.", progress(summary), reason.trim_end_matches('.')));
    }
    caveats
}

/// Where an archive is, and its hash. A folder has none.
pub(crate) fn archive_lines(path: &str, sha256: Option<&str>) -> Vec<String> {
    let mut lines = vec![format!("Archive  {path}")];
    if let Some(sha256) = sha256 {
        lines.push(format!("SHA-256  {sha256}"));
    }
    lines
}

pub(super) fn severity(severity: Severity) -> &'static str {
    match severity {
        Severity::Note => "Note",
        Severity::Warning => "Warning",
    }
}

pub(crate) fn tool(tool: &Tool) -> String {
    let Some(sha) = &tool.git_sha else { return format!("bench-serving {}", tool.version) };
    let commit = &sha[..sha.floor_char_boundary(SHORT_COMMIT_BYTES)];
    let dirty = if sha.ends_with("-dirty") { "-dirty" } else { "" };
    format!("bench-serving {} ({commit}{dirty})", tool.version)
}
