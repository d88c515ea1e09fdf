//! The words and grids for a soak.

use super::grid::{Column, Grid};
use crate::analysis::{Incident, SoakResult, SoakVerdict, Summary, Window, hidden_loss};
use crate::base::text::counted;
use crate::base::units::{ABSENT, duration, moment, number};

/// More windows than this are shown at even steps.
const MAX_ROWS: usize = 40;
const MAX_TROUBLES: usize = 12;

/// The verdict, and then a sentence for each thing that it rests on.
pub(super) fn sentences(summary: &Summary, soak: &SoakResult) -> Vec<String> {
    let held = duration(soak.elapsed_s.round());
    let so_far = if summary.partial {
        format!(", after {held} of {}", duration(soak.planned_s))
    } else {
        String::new()
    };
    let mut sentences = vec![match soak.verdict {
        SoakVerdict::Pass => {
            format!("Soak passed: it held steady for {held}, with no stall, restart or burst of errors.")
        }
        SoakVerdict::Fail => format!("Soak FAILED{so_far}."),
        SoakVerdict::Undecided => {
            format!("The soak has no verdict{so_far}: {}.", soak.reason.as_deref().unwrap_or_default())
        }
    }];
    sentences.extend(limit_of_a_pass(summary, soak));
    sentences.extend(soak.troubles.iter().take(MAX_TROUBLES).map(trouble));
    sentences.extend(
        (soak.troubles.len() > MAX_TROUBLES)
            .then(|| format!("The JSON has all {} troubles.", soak.troubles.len())),
    );
    sentences.extend(soak.gaps.iter().take(MAX_TROUBLES).map(|gap| {
        let length = gap.length_s.map(|length_s| format!(" of {}", duration(length_s))).unwrap_or_default();
        format!(
            "At {} there is a gap{length}, until the soak was resumed. No time or figure includes it.",
            moment(gap.at_s)
        )
    }));
    let baseline = summary.run.plan.goal.soak().and_then(|plan| plan.baseline.as_ref());
    let unlike = baseline.filter(|baseline| !baseline.differences.is_empty());
    sentences.extend(unlike.map(|baseline| {
        format!("The baseline differs from the soak in {}.", baseline.differences.join(", "))
    }));
    sentences
}

fn limit_of_a_pass(summary: &Summary, soak: &SoakResult) -> Option<String> {
    let allowed = summary.run.plan.goal.soak()?.max_drift;
    let hidden = hidden_loss(&soak.drift)?;
    (soak.verdict == SoakVerdict::Pass && hidden > allowed).then(|| {
        format!(
            "Its noise could hide a loss of speed of up to {:.1}%, which is over --max-drift. Longer windows see more.",
            100.0 * hidden
        )
    })
}

fn trouble(trouble: &Incident) -> String {
    let when = match (trouble.began_s, trouble.ended_s) {
        (Some(began_s), Some(ended_s)) if moment(began_s) != moment(ended_s) => {
            format!("From {} to {}", moment(began_s), moment(ended_s))
        }
        (Some(began_s), Some(_)) => format!("At {}", moment(began_s)),
        (Some(began_s), None) => format!("From {}", moment(began_s)),
        (None, _) => "Over all".to_owned(),
    };
    format!("{when} ({}): {}", trouble.kind, trouble.message)
}

/// What is printed as each window ends.
pub(crate) fn window_line(window: &Window, planned_s: f64) -> String {
    let (ttft, tpot) = (window.latencies.ttft_ms, window.latencies.tpot_ms);
    let parts = [
        window.rates.output_tokens_per_s.map(|rate| format!("{} tok/s", number(Some(rate)))),
        ttft.map(|ttft| format!("TTFT {}", crate::base::units::latency(ttft.p50))),
        tpot.map(|tpot| format!("TPOT {}", crate::base::units::latency(tpot.p50))),
        window
            .spec_decode
            .as_ref()
            .and_then(|spec| spec.acceptance_length)
            .map(|length| format!("{length:.2} a step")),
        Some(format!("{} ok, {} failed", window.ok, window.failed)),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    format!("[{}/{}] {}", moment(window.start_s + window.duration_s), moment(planned_s), parts.join(", "))
}

fn grid(
    title: String,
    headings: &[(&'static str, &str)],
    rows: impl Iterator<Item = Vec<String>>,
) -> Option<Grid> {
    let columns = headings.iter().map(|&(name, detail)| Column { name, detail: detail.to_owned() }).collect();
    Some(Grid { title, columns, rows: rows.collect() }).filter(|grid| !grid.rows.is_empty())
}

fn signed_percent(share: Option<f64>) -> String {
    share.map_or_else(|| ABSENT.to_owned(), |share| format!("{:+.1}", 100.0 * share))
}

pub(super) fn grids(summary: &Summary) -> Vec<Grid> {
    let Some(((soak, plan), point)) =
        summary.soak.as_ref().zip(summary.run.plan.goal.soak()).zip(summary.points.first())
    else {
        return Vec::new();
    };
    let drift = soak.drift.iter().map(|one| {
        let least = format!("{:.1}", 100.0 * one.detectable);
        vec![
            one.figure.clone(),
            number(Some(one.start)),
            number(Some(one.end)),
            signed_percent(Some(one.change)),
            least,
        ]
    });
    let distances = soak.baseline.iter().map(|one| {
        vec![one.figure.clone(), number(Some(one.baseline)), number(one.soak), signed_percent(one.change)]
    });
    let all = [
        grid(
            format!(
                "Drift over {}, where {}% is allowed",
                counted(soak.judged_windows, "steady window"),
                (plan.max_drift * 1e4).round() / 100.0
            ),
            &[("", "Figure"), ("At the", "start"), ("At the", "end"), ("Change", "%"), ("Noise", "hides %")],
            drift,
        ),
        plan.baseline.as_ref().and_then(|baseline| {
            let title = format!("The steady state against the baseline, {}", baseline.name);
            grid(title, &[("", "Figure"), ("", "Baseline"), ("", "Soak"), ("Change", "%")], distances)
        }),
        windows(&point.windows, soak),
    ];
    all.into_iter().flatten().collect()
}

fn windows(windows: &[Window], soak: &SoakResult) -> Option<Grid> {
    let step = windows.len().div_ceil(MAX_ROWS).max(1);
    let row = |window: &Window| {
        let holds =
            |at_s: f64| (window.start_s..window.start_s + window.duration_s * step as f64).contains(&at_s);
        let began = soak
            .troubles
            .iter()
            .filter(|trouble| trouble.began_s.is_some_and(holds))
            .map(|trouble| trouble.kind.as_str());
        let mut marks: Vec<&str> =
            began.chain(soak.gaps.iter().any(|gap| holds(gap.at_s)).then_some("gap")).collect();
        marks.sort_unstable();
        marks.dedup();
        let latencies = window.latencies;
        let figures = [
            window.rates.output_tokens_per_s,
            latencies.ttft_ms.map(|of| of.p50),
            latencies.ttft_ms.map(|of| of.p95),
            latencies.tpot_ms.map(|of| of.p50),
        ];
        let counts = [moment(window.start_s), window.ok.to_string(), window.failed.to_string()];
        counts.into_iter().chain(figures.map(number)).chain([marks.join(", ")]).collect()
    };
    let title = if step > 1 { format!("One window in {step}") } else { "Each window".to_owned() };
    let headings = [
        ("", "From"),
        ("", "OK"),
        ("", "Fail"),
        ("Output", "tok/s"),
        ("TTFT", "p50 ms"),
        ("TTFT", "p95 ms"),
        ("TPOT", "p50 ms"),
        ("", "Began"),
    ];
    grid(title, &headings, windows.iter().step_by(step).map(row))
}
