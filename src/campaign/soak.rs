//! Soaks with their alerts, and the warnings of runs: on a steady server, one that slows down, and under overload.

use super::lengths::Lengths;
use super::run::{ModelRun, Planned};
use super::server::Server;
use super::shapes::{Loop, Shape};
use super::trials::{self, Rate, print_heading, print_row};
use crate::analysis::{Incident, IncidentKind, Severity, SoakVerdict, Summary};
use crate::model::plan::GoalKind;
use crate::testing::first_alerts;

const SOAK_S: f64 = 300.0;
const RUN_S: f64 = 60.0;

/// The server's name for a table, if it is not the default one, the server, and the load.
type Cell = (&'static str, Server, Shape);

/// Each shape on the default server, and each open loop without a cap also on one with many slots.
fn cells(shapes: Vec<Shape>) -> impl Iterator<Item = Cell> {
    let mut all: Vec<Cell> = shapes.iter().map(|&shape| ("", Server::default(), shape)).collect();
    for shape in shapes {
        if matches!(shape.kind, Loop::Open { capped: false, .. }) {
            all.push((", 256 slots", Server::with_many_slots(), shape));
        }
    }
    trials::cells(all)
}

fn planned(goal: GoalKind, flags: &str, lengths: Lengths, length_s: f64) -> Planned {
    Planned::new(goal, &format!("{flags} --max-seconds {length_s}"), lengths)
}

fn alerts(run: &ModelRun) -> Vec<Incident> {
    first_alerts(&run.info, &run.events, &run.records).map(|(_, alerts)| alerts).unwrap_or_default()
}

fn verdict(summary: &Summary) -> SoakVerdict {
    summary.soak.as_ref().unwrap().verdict
}

/// More workers than slots do queue, and that warning is right.
fn wrong_warning(summary: &Summary, shape: Shape) -> Option<String> {
    let mut warnings = summary.findings.iter().filter(|finding| finding.severity == Severity::Warning);
    let wrong =
        warnings.find(|finding| shape.kind != Loop::ClosedAboveSlots || finding.code != "queueing")?;
    Some(format!("{}: {}", wrong.code, wrong.message))
}

#[test]
fn a_steady_server_seldom_fails_a_soak_alerts_or_warns() {
    let mut misses = Vec::new();
    print_heading(&["Load", "Soak passes", "Fails or alerts", "Soak warns", "Run warns"]);
    for (name, server, shape) in cells(Shape::all()) {
        let flags = shape.flags(&server);
        let soak_plan = planned(GoalKind::Soak, &flags, shape.lengths, SOAK_S);
        let run_plan = planned(GoalKind::Sweep, &flags, shape.lengths, RUN_S);
        let [mut passes, mut alarms, mut soak_warns, mut run_warns] = [Rate::default(); 4];
        let mut examples = Vec::new();
        for seed in 0..trials::count(1) {
            let soak = soak_plan.with_seed(seed).run(&server, seed);
            let summary = soak.analyse().summary;
            let incidents = [alerts(&soak), summary.soak.as_ref().unwrap().troubles.clone()].concat();
            passes.add(verdict(&summary) == SoakVerdict::Pass);
            alarms.add(!incidents.is_empty());
            let of_soak = wrong_warning(&summary, shape);
            soak_warns.add(of_soak.is_some());
            let of_run = wrong_warning(&run_plan.with_seed(seed).run(&server, seed).analyse().summary, shape);
            run_warns.add(of_run.is_some());
            examples
                .extend(incidents.first().map(|incident| incident.message.clone()).or(of_soak).or(of_run));
        }
        print_row(format!("{shape}{name}"), &[passes, alarms, soak_warns, run_warns]);
        if ![alarms, soak_warns, run_warns].iter().all(|rate| 50 * rate.hits <= rate.trials) {
            examples.truncate(6);
            misses.push(format!("{shape}: {examples:#?}"));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn a_soak_never_passes_a_server_that_becomes_a_fifth_slower() {
    let step = Server::default().with_slowdown(|at_s| if at_s < SOAK_S / 2.0 { 1.0 } else { 1.25 });
    let slide = Server::default().with_slowdown(|at_s| 1.0 + 0.25 * at_s / SOAK_S);
    let mut misses = Vec::new();
    print_heading(&["Load", "Step passes", "Step fails", "Step alerts", "Slide passes", "Slide fails"]);
    for shape in trials::cells(Shape::all()) {
        let plan = planned(GoalKind::Soak, &shape.flags(&Server::default()), shape.lengths, SOAK_S);
        let [mut step_passes, mut step_fails, mut step_alerts, mut slide_passes, mut slide_fails] =
            [Rate::default(); 5];
        for seed in 0..trials::count(1) {
            let soak = plan.with_seed(seed).run(&step, seed);
            let of_step = verdict(&soak.analyse().summary);
            step_passes.add(of_step == SoakVerdict::Pass);
            step_fails.add(of_step == SoakVerdict::Fail);
            step_alerts.add(!alerts(&soak).is_empty());
            let of_slide = verdict(&plan.with_seed(seed).run(&slide, seed).analyse().summary);
            slide_passes.add(of_slide == SoakVerdict::Pass);
            slide_fails.add(of_slide == SoakVerdict::Fail);
        }
        print_row(shape, &[step_passes, step_fails, step_alerts, slide_passes, slide_fails]);
        if step_passes.hits + slide_passes.hits > 0 || 10 * step_fails.hits < 9 * step_fails.trials {
            misses.push(shape.to_string());
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}

#[test]
fn an_overloaded_server_never_passes_a_soak_and_a_run_warns() {
    let mut misses = Vec::new();
    print_heading(&["Load", "Soak passes", "Fails", "Alerts", "Run warns", "Run says nothing"]);
    let mut shapes = Vec::new();
    for (load, capped) in [(1.1, false), (1.1, true), (2.0, false), (2.0, true)] {
        let kind = Loop::Open { load, capped };
        shapes.extend([Lengths::Fixed, Lengths::HeavyTailed].map(|lengths| Shape { kind, lengths }));
    }
    for (name, server, shape) in cells(shapes) {
        let flags = shape.flags(&server);
        let soak_plan = planned(GoalKind::Soak, &flags, shape.lengths, SOAK_S);
        let run_plan = planned(GoalKind::Sweep, &flags, shape.lengths, RUN_S);
        let [mut passes, mut fails, mut alerted, mut warns, mut silent] = [Rate::default(); 5];
        for seed in 0..trials::count(1) {
            let soak = soak_plan.with_seed(seed).run(&server, seed);
            let verdict = verdict(&soak.analyse().summary);
            passes.add(verdict == SoakVerdict::Pass);
            fails.add(verdict == SoakVerdict::Fail);
            alerted.add(!alerts(&soak).is_empty());
            let severity = overload_severity(&run_plan.with_seed(seed).run(&server, seed));
            warns.add(severity == Some(Severity::Warning));
            silent.add(severity.is_none());
        }
        print_row(format!("{shape}{name}"), &[passes, fails, alerted, warns, silent]);
        // A cell that misses its target, as the docs state: a minute is not always enough to tell.
        let is_known_miss = server.slots > 8 && shape.lengths == Lengths::HeavyTailed;
        let warns_enough = if is_known_miss { warns.is_at_least(0.9) } else { warns.hits == warns.trials };
        if passes.hits > 0 || !warns_enough {
            misses.push(format!("{shape}{name}"));
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}

fn overload_severity(run: &ModelRun) -> Option<Severity> {
    let findings = run.analyse().summary.findings;
    findings.iter().find(|finding| finding.code == "overload").map(|finding| finding.severity)
}

#[test]
fn arrivals_that_are_never_sent_fail_a_soak_and_its_success_target() {
    let flags = "--input-tokens 256 --max-tokens 32 --rate 28 --concurrency 8";
    let soak = planned(GoalKind::Soak, flags, Lengths::Fixed, 30.0).run(&Server::default(), 0);
    let summary = soak.analyse().summary;
    let point = &summary.points[0];
    assert_eq!(point.success_rate, Some(1.0));
    let success = &point.slo.as_ref().unwrap().targets[0];
    assert!((0.45..0.55).contains(&success.value.unwrap()), "{success:?}");
    assert_eq!(success.counted_as_misses, point.open_loop.as_ref().unwrap().unsent);
    let incidents = summary.soak.unwrap().troubles;
    assert!(incidents.iter().any(|incident| incident.is(IncidentKind::Overload)), "{incidents:?}");
    assert!(alerts(&soak)[0].is(IncidentKind::Overload));
}

#[test]
fn conversations_that_arrive_too_fast_are_an_overload() {
    let at_rate = |rate: f64| {
        let flags = format!("--dataset conversations.jsonl --turns 3 --max-tokens 32 --rate {rate}");
        overload_severity(&planned(GoalKind::Sweep, &flags, Lengths::Fixed, RUN_S).run(&Server::default(), 0))
    };
    // The server holds about 4.5 a second.
    assert_eq!(at_rate(5.2), Some(Severity::Warning));
    assert_ne!(at_rate(4.0), Some(Severity::Warning));
}

#[test]
fn workers_that_leave_lockstep_are_no_drift() {
    let server = Server {
        slots: 48,
        prefill_budget_tokens: 8192,
        prefill_ms: 18.0,
        prefill_ms_per_token: 1.0 / 24.0,
        prefill_jitter_ms: 10.0,
        step_ms: 3.0,
        step_ms_per_request: 0.1,
        ..Server::default()
    };
    let flags = "--input-tokens 1024 --max-tokens 256 --concurrency 64";
    let soak = planned(GoalKind::Soak, flags, Lengths::Fixed, 80.0).run(&server, 0);
    assert_eq!(soak.analyse().summary.soak.unwrap().troubles, []);
    assert_eq!(alerts(&soak), []);
}
