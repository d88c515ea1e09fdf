//! One bad night among the baselines would pass for noise, and so let every later loss through.

use super::{Rules, Verdict, figures};
use crate::compare::faults::{self, Fault, Trend};
use crate::compare::{Figure, Run, likeness, pairing};

/// Takes out the baselines that would themselves fail against the others, and says why for each.
/// The candidate has no say, so a broken one cannot choose the baselines that are like it.
pub(super) fn take_out(baselines: &mut Vec<Run>, rules: &Rules) -> Vec<String> {
    let (most, mut reasons) = (baselines.len() / 2, Vec::new());
    while reasons.len() < most
        && let Some(reason) = take_one(baselines, rules)
    {
        reasons.push(reason);
    }
    reasons
}

fn take_one(baselines: &mut Vec<Run>, rules: &Rules) -> Option<String> {
    for index in 0..baselines.len() {
        let night = [baselines.remove(index)];
        let (why, [night]) = (oddity([baselines, &night], rules), night);
        match why {
            Some(why) => return Some(format!("{} ({why})", night.path)),
            None => baselines.insert(index, night),
        }
    }
    None
}

fn oddity(sides @ [others, night]: [&[Run]; 2], rules: &Rules) -> Option<String> {
    let pairs = pairing::pairs(sides, |_| true);
    let more_faults = |fault: Fault| {
        let change = faults::change(fault, &pairs).filter(|change| change.trend == Trend::Worse)?;
        Some(fault.sentence(&change, ["the other baselines", "it"]))
    };
    if let Some(why) = Fault::ALL.into_iter().find_map(more_faults) {
        return Some(why);
    }
    // Of two nights that differ, nothing says which is the odd one.
    if others.len() < 2 {
        return None;
    }
    let is_unlike =
        |other: &&[Run]| !likeness::unlike_lengths(&pairing::pairs([other, night], |_| true)).is_empty();
    if 2 * others.chunks(1).filter(is_unlike).count() > others.len() {
        return Some("its lengths are unlike those of most baselines".to_owned());
    }
    let judged = figures::judge(&pairing::rows(&pairs, &Figure::GATED, &|_| true), &rules.tolerances);
    let worse = judged.into_iter().find(|one| one.verdict == Verdict::Fail)?;
    Some(format!("its {} at {} is clearly worse than the other baselines'", worse.figure.name(), worse.point))
}
