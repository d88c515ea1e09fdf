//! The words and numbers that every format for people shares. Nothing here is escaped.

use crate::analysis::{Severity, Summary};
use crate::base::text::counted;
use crate::base::units::moment;
use crate::model::plan::{Cache, GoalKind, Workload};
use crate::model::record::{RunInfo, Tool};

pub(super) fn engine(run: &RunInfo) -> String {
    let server = &run.server;
    match (&run.plan.simulate, &server.version) {
        (Some(preset), _) => format!("the simulator ({preset})"),
        (None, _) if server.simulated => format!("the simulator ({})", server.engine),
        (None, Some(version)) => format!("{} {version}", server.engine),
        (None, None) if server.engine == "generic" => "an unrecognised engine".to_owned(),
        (None, None) => server.engine.clone(),
    }
}

/// What was measured.
pub(crate) fn headline(run: &RunInfo) -> String {
    let (server, engine) = (&run.server, engine(run));
    let label = if run.label == server.model { String::new() } else { format!("{}: ", run.label) };
    format!("{label}{} on {engine}", server.model)
}

/// How it was measured.
pub(crate) fn setting(run: &RunInfo) -> String {
    let endpoint = run.plan.protocol.capabilities().title;
    let cache = if run.plan.cache == Cache::Cold {
        if run.plan.shares_prefixes() { "cache cold but for what is shared" } else { "cold cache" }
    } else {
        "cache kept"
    };
    let cap = run
        .plan
        .points
        .first()
        .and_then(|point| point.concurrency())
        .map(|cap| format!(", at most {cap} at once"))
        .unwrap_or_default();
    let load = match (run.plan.workload_options.arrivals, &run.plan.workload_options.trace) {
        (Some(arrivals), _) => format!("{arrivals}{cap}"),
        (_, Some(_)) => format!("a trace's arrivals{cap}"),
        _ => "closed loop".to_owned(),
    };
    format!("{endpoint}, {load}, {cache}, {}", run.started)
}

pub(super) fn workload(run: &RunInfo, workload: Workload) -> String {
    let input = match workload.input_tokens {
        Some(tokens) => format!("{tokens} tokens in"),
        None => run.dataset.name.rsplit('/').next().unwrap_or_default().to_owned(),
    };
    let workload_options = &run.plan.workload_options;
    let output = match workload.max_tokens {
        None if workload_options.trace.is_some() => None,
        None => Some("up to the dataset's reply lengths out".to_owned()),
        Some(tokens) if run.plan.request.exact_output && workload_options.trace.is_none() => {
            Some(format!("{tokens} tokens out"))
        }
        Some(tokens) => Some(format!("up to {tokens} tokens out")),
    };
    let parts = [
        Some(input),
        workload_options.shared_prefix.map(|prefix| {
            format!("{} of them shared in {}", prefix.tokens, counted(prefix.groups.into(), "group"))
        }),
        workload_options.conversations.map(|all| format!("up to {}", counted(all.turns.into(), "turn"))),
        output,
        workload_options.length_jitter.map(|share| format!("lengths ±{}%", (share * 1e4).round() / 100.0)),
        workload.depth.map(|depth| format!("at depth {depth}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// How far a run has got.
pub(crate) fn progress(summary: &Summary) -> String {
    let (plan, finished) =
        (&summary.run.plan, summary.points.iter().filter(|point| point.stop_reason.is_complete()).count());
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

/// What a reader must know before reading any figure.
pub(crate) fn caveats(summary: &Summary) -> Vec<String> {
    let simulated =
        summary.simulated.then(|| "SIMULATED: these figures are not those of a real server.".to_owned());
    let partial = summary
        .partial_reason
        .as_ref()
        .map(|reason| format!("PARTIAL, {}: {}.", progress(summary), reason.trim_end_matches('.')));
    simulated.into_iter().chain(partial).collect()
}

pub(super) fn severity(severity: Severity) -> &'static str {
    match severity {
        Severity::Note => "Note",
        Severity::Warning => "Warning",
    }
}

pub(crate) fn tool(tool: &Tool) -> String {
    let commit = tool.git_sha.as_ref().map(|sha| {
        let edited = if sha.ends_with("-dirty") { "-dirty" } else { "" };
        format!(" ({}{edited})", &sha[..sha.floor_char_boundary(12)])
    });
    format!("bench-serving {}{}", tool.version, commit.unwrap_or_default())
}
