//! A soak's incidents as findings. They take the place of the rules that judge a short point over time.

use super::speculation::FALLING_ACCEPTANCE_ADVICE;
use super::{FindingDraft, PointContext};
use crate::analysis::{Incident, IncidentKind};
use crate::base::units::moment;
use crate::model::metric::Metric;
use crate::model::plan::Sampling;

/// Quotes only the first incident that matches. An incident's kind is the code of its finding.
fn first_incident(
    context: &PointContext<'_>,
    advice: &str,
    is_match: impl Fn(&Incident) -> bool,
) -> Option<FindingDraft> {
    let incident = context.soak?.troubles.iter().find(|incident| is_match(incident))?;
    let message = format!("{} It began at {}.", incident.message, moment(incident.began_s?));
    Some(FindingDraft::warning(0.0, message, advice))
}

fn is_about_acceptance(incident: &Incident) -> bool {
    let keys = [Metric::AcceptanceLength, Metric::AcceptanceRate].map(Metric::key);
    incident.figure.as_ref().is_some_and(|key| keys.contains(key))
}

pub(super) fn drift(context: &PointContext<'_>) -> Option<FindingDraft> {
    let is_in_file_order = context.run.plan.sampling.is_some_and(|sampling| sampling != Sampling::Shuffled);
    let order = if is_in_file_order { " --sampling shuffled rules out the prompts' order." } else { "" };
    let advice = format!("Look for heat, a filling KV cache, a leak or other load.{order}");
    first_incident(context, &advice, |incident| {
        incident.is(IncidentKind::Drift) && !is_about_acceptance(incident)
    })
}

pub(super) fn acceptance_falls(context: &PointContext<'_>) -> Option<FindingDraft> {
    first_incident(context, FALLING_ACCEPTANCE_ADVICE, |incident| {
        incident.is(IncidentKind::Drift) && is_about_acceptance(incident)
    })
}

pub(super) fn stall(context: &PointContext<'_>) -> Option<FindingDraft> {
    let advice = "See what the server's log says at that time: errors, a compilation or a swap.";
    first_incident(context, advice, |incident| incident.is(IncidentKind::Stall))
}

pub(super) fn error_burst(context: &PointContext<'_>) -> Option<FindingDraft> {
    let advice = "See what the server's log says at that time.";
    first_incident(context, advice, |incident| incident.is(IncidentKind::ErrorBurst))
}
