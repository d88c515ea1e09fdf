//! The words and numbers that every format for people shares. Nothing here is escaped.

use crate::analysis::{Severity, Summary};
use crate::plan::{Cache, Endpoint, Mode, Workload};
use crate::record::{RunInfo, Tool};
use crate::text::counted;

pub(crate) const ABSENT: &str = "-";

/// At least three significant digits, and no more decimals than those take.
pub(crate) fn number(value: Option<f64>) -> String {
    match value {
        None => ABSENT.to_owned(),
        Some(0.0) => "0".to_owned(),
        Some(value) if value >= 99.95 => format!("{value:.0}"),
        Some(value) if value >= 9.995 => format!("{value:.1}"),
        Some(value) if value >= 0.9995 => format!("{value:.2}"),
        Some(value) => format!("{value:.3}"),
    }
}

/// `439 ms`, `1.56 s`.
pub(crate) fn latency(ms: f64) -> String {
    let amount = |value: f64| number(Some(value).filter(|value| value.is_finite()));
    if ms < 999.5 { format!("{} ms", amount(ms)) } else { format!("{} s", amount(ms / 1e3)) }
}

/// A time since the start, to the second: `0:45`, `12:05`, `2:03:10`.
pub(crate) fn moment(seconds: f64) -> String {
    match seconds.round() as u64 {
        whole @ ..3600 => format!("{}:{:02}", whole / 60, whole % 60),
        whole => format!("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60),
    }
}

/// `45s`, `12m 5s`, `2h 3m`.
pub(crate) fn duration(seconds: f64) -> String {
    let whole = seconds.ceil() as u64;
    let (large, small) = match whole {
        ..60 => return format!("{whole}s"),
        60..3600 => ((whole / 60, 'm'), (whole % 60, 's')),
        3600.. => ((whole.div_ceil(60) / 60, 'h'), (whole.div_ceil(60) % 60, 'm')),
    };
    if small.0 == 0 {
        format!("{}{}", large.0, large.1)
    } else {
        format!("{}{} {}{}", large.0, large.1, small.0, small.1)
    }
}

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
    let endpoint = if run.plan.endpoint == Endpoint::Chat { "Chat" } else { "Completions" };
    let cache = if run.plan.cache == Cache::Cold {
        if run.plan.shares_prefixes() { "cache cold but for what is shared" } else { "cold cache" }
    } else {
        "cache kept"
    };
    let cap = run
        .plan
        .points
        .first()
        .and_then(|point| point.concurrency)
        .map(|cap| format!(", at most {cap} at once"))
        .unwrap_or_default();
    let load = match (run.plan.shaping.arrivals, &run.plan.shaping.trace) {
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
    let shaping = &run.plan.shaping;
    let output = match workload.max_tokens {
        None if shaping.trace.is_some() => None,
        None => Some("up to the dataset's reply lengths out".to_owned()),
        Some(tokens) if run.plan.request.exact_output && shaping.trace.is_none() => {
            Some(format!("{tokens} tokens out"))
        }
        Some(tokens) => Some(format!("up to {tokens} tokens out")),
    };
    let parts = [
        Some(input),
        shaping.shared_prefix.map(|prefix| {
            format!("{} of them shared in {}", prefix.tokens, counted(prefix.groups.into(), "group"))
        }),
        shaping.conversations.map(|all| format!("up to {}", counted(all.turns.into(), "turn"))),
        output,
        shaping.length_jitter.map(|share| format!("lengths ±{}%", (share * 1e4).round() / 100.0)),
        workload.depth.map(|depth| format!("at depth {depth}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// How far a run has got.
pub(crate) fn progress(summary: &Summary) -> String {
    let (plan, finished) =
        (&summary.run.plan, summary.points.iter().filter(|point| point.stop_reason.is_complete()).count());
    match Mode::of(plan) {
        Mode::Run | Mode::Accuracy => format!("{finished} of {} points finished", plan.points.len()),
        Mode::Search => format!("{} finished", counted(finished as u64, "probe")),
        Mode::Soak => {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_and_absence() {
        let shown =
            [None, Some(0.0), Some(0.0421), Some(5.126), Some(9.999), Some(99.96), Some(12345.6)].map(number);
        assert_eq!(shown, ["-", "0", "0.042", "5.13", "10.0", "100", "12346"]);
    }

    #[test]
    fn durations_round_up() {
        assert_eq!([0.2, 60.0, 725.0, 7321.0].map(duration), ["1s", "1m", "12m 5s", "2h 3m"]);
    }
}
