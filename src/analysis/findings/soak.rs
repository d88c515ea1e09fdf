//! A soak's troubles as findings. They take the place of the rules that judge a short point over time.

use super::{Facts, Remark};
use crate::analysis::Incident;
use crate::base::units::moment;

/// The first trouble that `is_meant` speaks for all.
fn first(facts: &Facts<'_>, advice: &str, is_meant: impl Fn(&Incident) -> bool) -> Option<Remark> {
    let trouble = facts.soak?.troubles.iter().find(|trouble| is_meant(trouble))?;
    Some(Remark::warning(
        0.0,
        format!("{} It began at {}.", trouble.message, moment(trouble.began_s?)),
        advice,
    ))
}

fn is_of_acceptance(trouble: &Incident) -> bool {
    trouble.figure.as_ref().is_some_and(|figure| figure.starts_with("acceptance"))
}

pub(super) fn drift(facts: &Facts<'_>) -> Option<Remark> {
    let advice = "Look for heat, a filling KV cache, a leak or other load. --sampling shuffled rules out the prompts' order.";
    first(facts, advice, |trouble| trouble.kind == "drift" && !is_of_acceptance(trouble))
}

pub(super) fn acceptance_falls(facts: &Facts<'_>) -> Option<Remark> {
    let advice = "Try --sampling shuffled to rule out the prompts' order. If it still falls, see whether a restart cures it.";
    first(facts, advice, |trouble| trouble.kind == "drift" && is_of_acceptance(trouble))
}

pub(super) fn stall(facts: &Facts<'_>) -> Option<Remark> {
    first(facts, "See what the server's log says at that time: errors, a compilation or a swap.", |trouble| {
        trouble.kind == "stall"
    })
}

pub(super) fn error_burst(facts: &Facts<'_>) -> Option<Remark> {
    first(facts, "See what the server's log says at that time.", |trouble| trouble.kind == "error_burst")
}
