//! A soak against the short run at its load.

use crate::analysis::setup;
use crate::analysis::{BaselineDelta, PointSummary, baseline_deltas, mean_baseline_metrics};
use crate::base::text::{distinct, listed};
use crate::base::units::{latency, number};
use crate::model::metric::Metric;
use crate::model::plan::RunKind;
use crate::model::record::RunInfo;
use crate::render::campaign::{Campaign, NamedCurve, WorkloadSeries};
use crate::render::soak::signed_percent;
use crate::render::words::{self, joined_with_and};

/// The soak's own `--baseline` wins over the page's sweeps. Absent for any other kind of run.
pub(super) fn against_short_run(campaign: &Campaign<'_>, series: &WorkloadSeries<'_>) -> Option<String> {
    let summary = &series.curve.curve.joined;
    let soak = summary.soak.as_ref()?;
    let point = summary.points.first()?;
    if let Some(baseline) = summary.run.plan.goal.soak().and_then(|plan| plan.baseline.as_ref()) {
        return sentence("its baseline", point, &soak.baseline, &baseline.differences);
    }
    let sweeps = campaign.sections.iter().filter(|section| section.kind == RunKind::Sweep);
    let sweeps: Vec<&WorkloadSeries<'_>> = sweeps.flat_map(|section| &section.series).collect();
    let is_at_its_load = |other: &&PointSummary| {
        other.stored_load() == point.stored_load() && other.stop_reason.is_complete() && other.requests.ok > 0
    };
    let mut alike = sweeps.clone();
    alike.retain(|sweep| {
        sweep.workload == series.workload
            && sweep.curve.has_server_of(&series.curve)
            && sweep.summaries().iter().any(is_at_its_load)
    });
    // Where one kind of run has several labels, they name configurations, and the soak's own must match.
    let has_other_label = |named: &NamedCurve<'_>, of: &NamedCurve<'_>| {
        named.curve.joined.run.label != of.curve.joined.run.label && named.shares_chart_with(of)
    };
    let has_rival = |of: &NamedCurve<'_>| campaign.curves().any(|named| has_other_label(named, of));
    alike.retain(|sweep| {
        sweep.run().label == series.run().label || !(has_rival(&sweep.curve) || has_rival(&series.curve))
    });
    if alike.len() > 1 {
        alike.retain(|sweep| sweep.curve.differences_from(&series.curve).is_empty());
    }
    let [sweep] = alike.as_slice() else {
        let own = throughput_alone(point)?;
        let why = format!(
            " No one sweep here has this server and workload at {}, to compare it with.",
            point.load()
        );
        return Some(own + if sweeps.is_empty() { "" } else { &why });
    };
    let baseline = mean_baseline_metrics(sweep.summaries().into_iter().filter(is_at_its_load));
    // The runs of one sweep may be tuned for their loads.
    let at_its_load = sweep.points.iter().filter(|other| is_at_its_load(&other.summary));
    let differences = distinct(at_its_load.flat_map(|other| differences(&other.run.run, &summary.run)));
    let name = if sweep.run().label == series.run().label {
        "the sweep".to_owned()
    } else {
        format!("the sweep \"{}\"", words::name(&sweep.run().label))
    };
    sentence(&name, point, &baseline_deltas(&baseline, point), &differences)
}

fn differences(sweep: &RunInfo, soak: &RunInfo) -> Vec<String> {
    let mut differences: Vec<String> =
        setup::differences(sweep, soak).iter().map(ToString::to_string).collect();
    differences.extend((sweep.address() != soak.address()).then(|| "the server's address".to_owned()));
    differences
}

fn throughput_alone(point: &PointSummary) -> Option<String> {
    let main = point.main_metrics();
    let p95 = latency(point.measurements_from_schedule().value(main.latency_p95())?);
    let rate = number(point.rates.main());
    Some(format!(
        "At {} it gave {rate} {}, and its {} p95 was {p95}.",
        point.load(),
        main.unit,
        main.latency.title()
    ))
}

fn sentence(
    name: &str,
    point: &PointSummary,
    deltas: &[BaselineDelta],
    differences: &[String],
) -> Option<String> {
    let clause = |metric: Metric, subject: &str, write: &dyn Fn(f64) -> String| {
        let delta = deltas.iter().find(|delta| delta.figure == metric.key())?;
        let change = signed_percent(Some(delta.change?));
        Some(format!("{subject} {} against {} ({change}%)", write(delta.soak?), write(delta.baseline)))
    };
    let main = point.main_metrics();
    let with_unit = |rate| format!("{} {}", number(Some(rate)), main.unit);
    let clauses = [
        clause(main.throughput, &format!("{} is", main.title.to_lowercase()), &with_unit),
        clause(main.latency_p95(), &format!("{} p95", main.latency.title()), &latency),
    ];
    let clauses: Vec<String> = clauses.into_iter().flatten().collect();
    if clauses.is_empty() {
        return None;
    }
    let differ = listed(differences.iter().cloned()).map(|list| format!(" The two differ in {list}."));
    Some(format!(
        "Beside {name} at {}, in the steady state where there was one, {}.{}",
        point.load(),
        joined_with_and(&clauses),
        differ.unwrap_or_default()
    ))
}
