//! The names and numbers that `compare` and `gate` word alike.

use crate::base::units::ABSENT;
use crate::compare::RunOrigin;
use crate::model::plan::{Load, StoredLoad, Workload};
use crate::render::phrases;

/// `+4.2%`, `-35%`, or a factor like `12x` for what is too large to read as a percentage.
pub(super) fn change(share: Option<f64>) -> String {
    match share.map(|share| share * 100.0) {
        None => ABSENT.to_owned(),
        Some(percent) if percent >= 99_900.0 => ">1000x".to_owned(),
        Some(percent) if percent >= 900.0 => format!("{:.0}x", 1.0 + percent / 100.0),
        Some(percent) if percent.abs() >= 19.95 => format!("{percent:+.0}%"),
        Some(percent) if percent.abs() >= 0.05 => format!("{percent:+.1}%"),
        Some(_) => "0.0%".to_owned(),
    }
}

/// Both ends in one unit: `+4.2% to +9.0%`, or `9.5x to 12x`.
pub(super) fn interval(ends: [f64; 2]) -> String {
    let as_changes = ends.map(|end| change(Some(end)));
    if !as_changes.iter().any(|end| end.ends_with('x')) {
        return as_changes.join(" to ");
    }
    let factor = |share: f64| match 1.0 + share {
        10.0.. => change(Some(share)),
        factor @ 1.0.. => format!("{factor:.1}x"),
        factor => format!("{factor:.2}x"),
    };
    ends.map(factor).join(" to ")
}

/// As it was typed, without the rounding error of the share.
pub(super) fn tolerance(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}

pub(in crate::render) fn workload(workload: Workload) -> String {
    let Workload { input_tokens, max_tokens, depth, .. } = workload;
    let mut text = match input_tokens {
        Some(tokens) => format!("ISL {tokens}"),
        None => "Dataset prompts".to_owned(),
    };
    if let Some(tokens) = max_tokens {
        text += &format!(", OSL up to {tokens}");
    }
    if let Some(size) = phrases::pooling_size(workload) {
        text += &format!(", {size}");
    }
    if let Some(tokens) = depth {
        text += &format!(", at depth {tokens}");
    }
    text
}

/// A load as it reads inside a sentence.
pub(in crate::render) fn load(load: StoredLoad) -> String {
    match (load.load(), load.concurrency) {
        (Load::Closed(_), None) => "unlimited concurrency".to_owned(),
        (rate @ Load::Rate(_), Some(cap)) => format!("{rate}, {cap} at once"),
        (load, _) => load.to_string(),
    }
}

/// For a column whose heading gives the kind of load.
pub(super) fn load_cell(load: StoredLoad) -> String {
    match (load.load(), load.concurrency) {
        (Load::Closed(_), Some(concurrency)) => concurrency.to_string(),
        (Load::Closed(_), None) => "all".to_owned(),
        (Load::Rate(level) | Load::Trace(level), Some(cap)) => format!("{level} c{cap}"),
        (Load::Rate(level) | Load::Trace(level), None) => level.to_string(),
    }
}

/// Their number, and the paths of the first and the last.
pub(super) fn runs(runs: &[RunOrigin]) -> String {
    match runs {
        [] => "none".to_owned(),
        [only] => only.path.clone(),
        [first, .., last] if first.path == last.path => format!("{} runs in {}", runs.len(), first.path),
        [first, .., last] => format!("{} runs, from {} to {}", runs.len(), first.path, last.path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_has_one_unit() {
        let shown = [[0.042, 0.09], [8.53, 11.0], [-0.5, 20.0]].map(interval);
        assert_eq!(shown, ["+4.2% to +9.0%", "9.5x to 12x", "0.50x to 21x"]);
    }
}
