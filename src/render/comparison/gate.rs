//! What `gate` shows.

use serde_json::{Value, json};

use super::words::{self, KEY_COLUMNS, Line};
use crate::analysis::Severity;
use crate::base::units::number;
use crate::compare::Figure;
use crate::compare::gate::{Check, Judged, Judgement, Reason, Verdict};
use crate::compare::settle::{Effort, Settle};
use crate::render::document::{self, Block};
use crate::render::{Format, csv};

pub(crate) fn render(judgement: &Judgement, format: Format) -> String {
    match format {
        Format::Table => document::for_terminal(&blocks(judgement, true)),
        Format::Markdown => document::as_markdown(&blocks(judgement, true)),
        Format::Json => {
            words::json(json!({"verdict": judgement.verdict, "conclusion": conclusion(judgement)}), judgement)
        }
        Format::Csv => rows(judgement),
    }
}

/// What CSV has no room for.
pub(crate) fn remarks(judgement: &Judgement) -> String {
    document::for_terminal(&blocks(judgement, false))
}

fn blocks(judgement: &Judgement, with_details: bool) -> Vec<Block> {
    let mut blocks = vec![Block::Heading(format!("Gate: {}", word(judgement.verdict).to_uppercase()))];
    blocks.push(Block::Text(conclusion(judgement)));
    blocks.extend(words::simulated(judgement.simulated));
    if with_details {
        let sides = [("Candidate", &judgement.candidates), ("Baseline", &judgement.baselines)];
        blocks.push(Block::List(sides.map(|(tag, runs)| (tag.to_owned(), words::origins(runs))).into()));
        blocks.push(checks(judgement));
        let lines: Vec<Line> = judgement.figures.iter().map(line).collect();
        blocks.extend(words::grids(
            &lines,
            &["Baseline", "Candidate", "Change", "At worst", "Limit", "Result"],
        ));
    }
    blocks.extend(words::differences(&judgement.differences));
    blocks.push(Block::Findings(judgement.findings.clone()));
    blocks
}

/// Those that passed share a line, and the one that the conclusion gives is not said twice.
fn checks(judgement: &Judgement) -> Block {
    let (passed, others): (Vec<&Check>, Vec<&Check>) =
        judgement.checks.iter().partition(|check| check.verdict == Verdict::Pass);
    let deciding = others.iter().position(|check| check.verdict == judgement.verdict);
    let item = |(index, check): (usize, &&Check)| {
        let message = if Some(index) == deciding { "see above" } else { &check.message };
        (word(check.verdict).to_owned(), format!("{}: {message}", check.name))
    };
    let names: Vec<&str> =
        passed.iter().map(|check| check.subject.as_deref().unwrap_or(check.name)).collect();
    let passed = (!names.is_empty()).then(|| (word(Verdict::Pass).to_owned(), names.join(", ")));
    Block::List(passed.into_iter().chain(others.iter().enumerate().map(item)).collect())
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "pass",
        Verdict::Undecided => "NO VERDICT",
        Verdict::Fail => "FAIL",
    }
}

fn line(one: &Judged) -> Line {
    let result = match one.reason {
        Reason::WithinTolerance => "pass",
        Reason::Worse => "FAIL",
        Reason::TooNoisy | Reason::NoiseUnknown => "unsure",
        Reason::NotMeasured => "missing",
        Reason::NotComparable => "unlike",
    };
    let sign = if one.figure.as_loss(1.0) > 0.0 { '+' } else { '-' };
    let limit = format!("{sign}{}", words::percent(one.tolerance));
    let cells = vec![words::change(one.change), words::change(one.at_worst), limit, result.to_owned()];
    Line { key: one.key, figure: one.figure, values: [one.baseline, one.candidate], cells }
}

/// The first reason for the verdict in the order of judging, and what to do about it.
pub(super) fn conclusion(judgement: &Judgement) -> String {
    let verdict = judgement.verdict;
    let deciding: Vec<&Judged> = judgement.figures.iter().filter(|one| one.verdict == verdict).collect();
    let loss =
        |one: &Judged| one.at_worst.map_or(f64::INFINITY, |worst| one.figure.as_loss(worst) - one.tolerance);
    let gravest = deciding.iter().rev().max_by(|a, b| loss(a).total_cmp(&loss(b)));
    let reason = match (verdict, judgement.checks.iter().find(|check| check.verdict == verdict), gravest) {
        (Verdict::Pass, _, None) => "Every point meets the SLOs.".to_owned(),
        (Verdict::Pass, ..) => {
            "A loss beyond the tolerance is ruled out for every figure at every point.".to_owned()
        }
        (_, Some(check), _) => check.message.clone(),
        (_, None, gravest) => {
            let others = (deciding.len() > 1).then(|| {
                let state = if verdict == Verdict::Fail { "that fail" } else { "without a verdict" };
                format!(" It is one of {} figures {state}.", deciding.len())
            });
            let advice = judgement.settle.map(|settle| format!(" {}", advice(settle)));
            gravest.map(|one| sentence(one)).into_iter().chain(others).chain(advice).collect()
        }
    };
    let warnings = judgement.findings.iter().filter(|finding| finding.severity == Severity::Warning);
    let mut doubts: Vec<&str> = warnings.map(|finding| finding.code.as_str()).collect();
    doubts.sort_unstable();
    doubts.dedup();
    match doubts.is_empty() {
        true => reason,
        false => format!("{reason} The runs' own warnings put this in doubt: {}.", doubts.join(", ")),
    }
}

pub(super) fn sentence(one: &Judged) -> String {
    let (subject, limit) =
        (format!("At {}, {}", one.point, one.figure.name()), words::percent(one.tolerance));
    let (change, at_worst) = (words::change(one.change), words::change(one.at_worst));
    let unit = if one.figure == Figure::Throughput || one.figure.is_acceptance() { "" } else { " ms" };
    let went =
        format!("{subject} went from {} to {}{unit} ({change})", number(one.baseline), number(one.candidate));
    match one.reason {
        Reason::WithinTolerance => format!("{went}, at worst {at_worst}: within the tolerance of {limit}."),
        Reason::Worse => format!("{went}: beyond the tolerance of {limit}, and beyond noise."),
        Reason::TooNoisy => {
            format!("{went}, at worst {at_worst}: too noisy to tell at a tolerance of {limit}.")
        }
        Reason::NoiseUnknown => format!("{went}, but one so short a measurement does not show its noise."),
        Reason::NotComparable => format!("{subject} is not comparable."),
        Reason::NotMeasured => match (one.baseline, one.candidate) {
            (None, None) => format!("{subject} was measured on neither side."),
            (None, _) => format!("{subject} was not measured in the baseline."),
            (_, None) => format!("{subject} was measured in the baseline, and not in the candidate."),
            _ => format!("{subject} was not measured in every repeat of the candidate."),
        },
    }
}

fn advice(Settle { count, of, assumes_change, is_lower_bound }: Settle) -> String {
    let Some(count) = count else {
        let why = match assumes_change {
            true => "the change is too near the tolerance: choose another --tolerance",
            false => {
                "the noise is too large: measure longer points, use a quieter machine or widen --tolerance"
            }
        };
        return format!("No likely number of repeats would settle it, as {why}.");
    };
    let effort = match of {
        Effort::RepeatsEachSide => format!("{count} repeats a side (--repeats {count})"),
        Effort::CandidateRepeats => format!("{count} repeats of the candidate (--repeats {count})"),
        Effort::CandidateRuns => format!("{count} separate runs of the candidate"),
        Effort::RunsEachSide => format!("{count} separate runs a side"),
    };
    let premise = if assumes_change { "the changes are as they look" } else { "nothing has changed" };
    match of {
        _ if is_lower_bound => format!("Try {effort}: that may settle it, and will show how many it takes."),
        Effort::CandidateRuns | Effort::RunsEachSide => format!(
            "Runs differ by more than repeats can average out. If {premise}, {effort} would settle it 9 times in 10."
        ),
        _ => format!("If {premise}, {effort} would settle it 9 times in 10."),
    }
}

/// The verdict, then each check, then each figure.
fn rows(judgement: &Judgement) -> String {
    let row = |name: &str, verdict: Verdict, one: Option<&Judged>, message: String| -> Value {
        let numbers = one.map_or([None; 5], |one| {
            [one.baseline, one.candidate, one.change, one.at_worst, Some(one.tolerance)]
        });
        let rest = [json!(one.and_then(|one| one.noise_from)), json!(judgement.simulated), json!(message)];
        let start = [json!(name), json!(verdict)].into_iter().chain(words::key_cells(one.map(|one| one.key)));
        start.chain(numbers.map(|number| json!(number))).chain(rest).collect()
    };
    let whole = std::iter::once(row("gate", judgement.verdict, None, conclusion(judgement)));
    let checks =
        judgement.checks.iter().map(|check| row(check.name, check.verdict, None, check.message.clone()));
    let figures =
        judgement.figures.iter().map(|one| row(one.figure.name(), one.verdict, Some(one), sentence(one)));
    let header = format!(
        "check verdict {KEY_COLUMNS} baseline candidate change at_worst tolerance noise_from simulated message"
    );
    csv::table(&header, whole.chain(checks).chain(figures))
}
