//! The verdict of a search, a soak or an accuracy test, in sentences. Nothing here is escaped.

use super::soak;
use crate::analysis::{
    AccuracyVerdict, Capacity, PointSummary, ReferenceTest, Shortfall, SoakVerdict, Summary, why_undecided,
};
use crate::base::text::counted;
use crate::base::units::number;
use crate::model::metric::Metric;
use crate::model::plan::{Goal, GoalKind, SearchPlan};

/// A search among rates is no more precise than this anyway.
const MAX_UNSTATED_MARGIN: f64 = 0.05;

/// The first is the verdict itself, and the others are what it rests on. A plain sweep has none.
pub(crate) fn sentences(summary: &Summary) -> Vec<String> {
    match &summary.run.plan.goal {
        Goal::Soak(plan) => soak::sentences(summary, plan),
        Goal::Search(range) => search(summary, *range),
        // A joined curve has the goal of its earliest run, and may have graded points from a later one.
        Goal::Accuracy(_) | Goal::Sweep => accuracy(summary).unwrap_or_default(),
    }
}

/// Whether a run that has a verdict reached a good one.
pub(super) fn has_passed(summary: &Summary) -> bool {
    match summary.run.plan.goal.kind() {
        GoalKind::Sweep => true,
        GoalKind::Search => summary.capacity.is_some() && summary.undecided_at_capacity().is_none(),
        GoalKind::Soak => summary.soak.as_ref().is_some_and(|soak| soak.verdict == SoakVerdict::Pass),
        GoalKind::Accuracy => {
            !summary.partial && of_accuracy(summary).is_none_or(|(worst, _)| worst == AccuracyVerdict::Pass)
        }
    }
}

/// The worst of the points' verdicts against `--reference`.
pub(crate) fn of_accuracy(summary: &Summary) -> Option<(AccuracyVerdict, &PointSummary)> {
    summary
        .points
        .iter()
        .filter_map(|point| Some((point.accuracy.as_ref()?.test?.verdict, point)))
        .max_by_key(|(verdict, _)| *verdict)
}

fn accuracy(summary: &Summary) -> Option<Vec<String>> {
    let (verdict, point) = of_accuracy(summary)?;
    let accuracy = point.accuracy.as_ref()?;
    let ReferenceTest { reference, threshold, detectable, .. } = accuracy.test?;
    let [lowest, highest] = accuracy.bounds?;
    let score = if lowest == highest {
        format!("{lowest:.2}")
    } else {
        format!("between {lowest:.2} and {highest:.2}")
    };
    let scored = format!("at {} it scored {score}", point.load());
    let answer = match verdict {
        AccuracyVerdict::Fail => {
            let tests = summary.points.iter().filter_map(|point| point.accuracy.as_ref()?.test);
            match tests.filter(|test| test.verdict == AccuracyVerdict::Fail).count() {
                ..=1 => format!("Accuracy FAILED: {scored}."),
                count => format!("Accuracy FAILED at {count} points: {scored}, for example."),
            }
        }
        AccuracyVerdict::Undecided | AccuracyVerdict::Pass if threshold <= 0.0 => {
            "Accuracy has no verdict: so few questions could fail no score.".to_owned()
        }
        AccuracyVerdict::Undecided => {
            format!("Accuracy has no verdict: {scored}, so the ungraded questions could decide it.")
        }
        AccuracyVerdict::Pass if summary.partial => {
            "Accuracy has no verdict, since not every load was measured.".to_owned()
        }
        AccuracyVerdict::Pass => "Accuracy passed at every load.".to_owned(),
    };
    let test = format!(
        "Against the reference of {reference}, a score from {threshold:.3} passes. With this many questions, a true loss of {detectable:.3} points fails four times in five."
    );
    Some(vec![answer, test])
}

fn search(summary: &Summary, range: SearchPlan) -> Vec<String> {
    if let Some(capacity) = &summary.capacity
        && let Some(edge) = capacity.met_by.last().and_then(|id| point_named(summary, id))
    {
        capacity_found(summary, capacity, edge)
    } else if summary.partial {
        search_unfinished(summary)
    } else if let Some(probe) = summary.unclear_probe() {
        vec![format!("No verdict: {}", why_unproven(probe))]
    } else {
        no_capacity(summary, range)
    }
}

/// `edge` is the last measurement of the highest load that met the SLOs.
fn capacity_found(summary: &Summary, capacity: &Capacity, edge: &PointSummary) -> Vec<String> {
    let at_least = if capacity.missed_by.is_none() { "at least " } else { "" };
    let met = capacity.met_by.len();
    let measured = summary.points.iter().filter(|point| point.load() == edge.load()).count();
    let how_often =
        if met < measured { format!("in {met} of {measured} measurements") } else { "twice".to_owned() };
    let unit = if edge.workload.is_pooling() { "inputs/s" } else { "output tokens/s" };
    let throughput = number(edge.rates.main());
    let goodput = number(edge.measurements().value(Metric::Goodput));
    let (answer, slos) = match summary.undecided_at_capacity() {
        None => (format!("Capacity: {at_least}{}.", edge.load()), "SLOs"),
        Some(target) => {
            let why = why_undecided(target);
            (
                format!("No verdict: {why}. Without it, the capacity is {at_least}{}.", edge.load()),
                "other SLOs",
            )
        }
    };
    let mut sentences = vec![
        answer,
        format!(
            "That load met the {slos} {how_often}, the last time at {throughput} {unit} and a goodput of {goodput} requests/s."
        ),
    ];
    sentences.extend(agents_held(summary, edge));
    match &capacity.missed_by {
        Some(id) => sentences.extend(point_named(summary, id).and_then(missed_targets)),
        None => sentences.push("That is the top of the range: widen it to find the edge.".to_owned()),
    }
    if capacity.missed_by.is_none()
        && let Some(queue) = edge.open_loop.as_ref().and_then(|open_loop| open_loop.queue)
        && queue.rate_margin > MAX_UNSTATED_MARGIN
    {
        sentences.push(format!(
            "Probes this short can look steady at up to {:.0}% over the server's capacity.",
            100.0 * queue.rate_margin
        ));
    }
    let first_miss = capacity.missed_by.as_ref().and_then(|id| point_named(summary, id));
    let is_between = |point: &PointSummary| {
        edge.load() < point.load() && first_miss.is_some_and(|missed| point.load() < missed.load())
    };
    if edge.rate.is_some() && summary.points.iter().any(is_between) {
        sentences.push(
            "The rates between met the SLOs too, but probes this short cannot show that the server would hold them. \
             Longer ones would allow more."
                .to_owned(),
        );
    }
    sentences
}

/// A number of agents means little without how busy each of them is.
fn agents_held(summary: &Summary, edge: &PointSummary) -> Option<String> {
    let options = &summary.run.plan.workload_options;
    let agents = edge.closed_concurrency().filter(|_| options.sessions.are_agents)?;
    Some(format!(
        "That is {} at once, with prompts of {} tokens and pauses of {} s on average.",
        counted(agents.into(), "agent"),
        edge.mean_input_tokens?.round(),
        number(Some(options.conversations?.think_s))
    ))
}

fn search_unfinished(summary: &Summary) -> Vec<String> {
    let mut sentences = vec!["The search did not finish, so it has no capacity.".to_owned()];
    let met = finished_points(summary).filter(|point| point.slo.as_ref().is_some_and(|slo| slo.met));
    let met = met.filter(|point| point.shortfall().is_none());
    if let Some(highest) = met.max_by(|a, b| a.load().order(b.load())) {
        sentences.push(format!("The highest load that has met the SLOs so far is {}.", highest.load()));
    }
    sentences
}

fn no_capacity(summary: &Summary, range: SearchPlan) -> Vec<String> {
    let mut sentences = vec![format!("No load {} met the SLOs twice.", range.span())];
    // A search ends by measuring a second time on both sides of where the edge would be.
    let mut repeats: Vec<&PointSummary> =
        finished_points(summary).filter(|point| point.repeat == 2).collect();
    repeats.sort_by(|a, b| a.load().order(b.load()));
    sentences.extend(repeats.into_iter().filter_map(missed_targets).take(2));
    sentences
}

fn missed_targets(point: &PointSummary) -> Option<String> {
    let misses = point.slo.as_ref()?.misses_with_margins();
    if !misses.is_empty() {
        return Some(format!("At {}, it missed {}.", point.load(), misses.join(" and ")));
    }
    Some(match point.shortfall()? {
        Shortfall::QueueUnclear | Shortfall::HeldBack => {
            format!("The capacity may be higher: {}", why_unproven(point))
        }
        Shortfall::Failures => format!(
            "At {}, {} of {} requests failed. To allow that, give a target for success.",
            point.load(),
            point.requests.failed,
            point.requests.sent
        ),
    })
}

fn why_unproven(probe: &PointSummary) -> String {
    if probe.shortfall() == Some(Shortfall::HeldBack) {
        return format!("at {}, this machine held back the load. Give the client more cores.", probe.load());
    }
    format!(
        "at {}, the probe was too short to show whether the server keeps up. Make the probes longer.",
        probe.load()
    )
}

fn point_named<'a>(summary: &'a Summary, id: &str) -> Option<&'a PointSummary> {
    summary.points.iter().find(|point| point.id == id)
}

fn finished_points(summary: &Summary) -> impl Iterator<Item = &PointSummary> {
    summary.points.iter().filter(|point| point.stop_reason.is_complete())
}
