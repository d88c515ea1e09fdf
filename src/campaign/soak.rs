//! Soaks with their alerts, and the warnings of runs: on a steady server, one that slows down, and under overload.

use super::lengths::Lengths;
use super::run::{ModelRun, Planned};
use super::server::Server;
use super::shapes::{Loop, Shape};
use super::trials::{self, Rate, print_heading, print_row};
use crate::analysis::{Incident, IncidentKind, Journals, LiveSoak, Severity, SoakVerdict, Summary};
use crate::base::clock::micros;
use crate::model::plan::GoalKind;
use crate::model::record::{Event, Record, Sample};
use crate::base::error::Result;

const SOAK_S: f64 = 300.0;
const RUN_S: f64 = 60.0;

struct InMemory<'a>(&'a [Record]);

impl Journals for InMemory<'_> {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()> {
        self.0.iter().cloned().for_each(visit);
        Ok(())
    }

    fn each_sample(&self, _: &mut dyn FnMut(Sample)) -> Result<()> {
        Ok(())
    }
}

fn planned(goal: GoalKind, flags: &str, lengths: Lengths, length_s: f64) -> Planned {
    Planned::new(goal, &format!("{flags} --max-seconds {length_s}"), lengths)
}

/// Follows the soak as its monitor does, and gives the first alerts.
fn alerts(run: &ModelRun) -> Vec<Incident> {
    let plan = &run.info.plan;
    let window_us = micros(plan.goal.soak().unwrap().window_s);
    let first_send_us = run.records.iter().map(|record| record.sent_us).min().unwrap();
    let started: Vec<Event> = run.events.iter().take(1).cloned().collect();
    let mut soak = LiveSoak::start(&run.info, &started, &InMemory(&[]), first_send_us).unwrap();
    let mut later = run.records.as_slice();
    for window in 1..=micros(plan.max_seconds.unwrap()) / window_us {
        let now_us = first_send_us + window * window_us + 1;
        let (ended, rest) = later.split_at(later.partition_point(|record| record.end_us <= now_us));
        later = rest;
        soak.add(&started, &InMemory(ended)).unwrap();
        let oldest_send_us = later.iter().map(|record: &Record| record.sent_us).fold(now_us, u64::min);
        let alerts = soak.judge(now_us, oldest_send_us).alerts;
        if !alerts.is_empty() {
            return alerts;
        }
    }
    Vec::new()
}

fn verdict(summary: &Summary) -> SoakVerdict {
    summary.soak.as_ref().unwrap().verdict
}

/// More workers than slots do queue, and that warning is right.
fn wrong_warning(summary: &Summary, shape: Shape) -> Option<String> {
    let mut warnings = summary.findings.iter().filter(|finding| finding.severity == Severity::Warning);
    let wrong = warnings.find(|finding| shape.kind != Loop::ClosedAboveSlots || finding.code != "queueing")?;
    Some(format!("{}: {}", wrong.code, wrong.message))
}

#[test]
fn a_steady_server_seldom_fails_a_soak_alerts_or_warns() {
    let server = Server::default();
    let mut misses = Vec::new();
    print_heading(&["Load", "Soak passes", "Fails or alerts", "Soak warns", "Run warns"]);
    for shape in Shape::all() {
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
            examples.extend(incidents.first().map(|incident| incident.message.clone()).or(of_soak).or(of_run));
        }
        print_row(shape, &[passes, alarms, soak_warns, run_warns]);
        if ![alarms, soak_warns, run_warns].iter().all(|rate| rate.is_at_most(0.02)) {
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
    for shape in Shape::all() {
        let plan = planned(GoalKind::Soak, &shape.flags(&Server::default()), shape.lengths, SOAK_S);
        let [mut step_passes, mut step_fails, mut step_alerts, mut slide_passes, mut slide_fails] = [Rate::default(); 5];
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
        if step_passes.hits > 0 || !step_fails.is_at_least(0.9) {
            misses.push(shape.to_string());
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}

#[test]
fn an_overloaded_server_never_passes_a_soak_and_a_run_warns() {
    let server = Server::default();
    let mut misses = Vec::new();
    print_heading(&["Load", "Soak passes", "Fails", "Alerts", "Run warns", "Run is called steady"]);
    for (load, capped) in [(1.1, false), (1.1, true), (2.0, false), (2.0, true)] {
        for lengths in [Lengths::Fixed, Lengths::HeavyTailed] {
            let shape = Shape { kind: Loop::Open { load, capped }, lengths };
            let flags = shape.flags(&server);
            let soak_plan = planned(GoalKind::Soak, &flags, lengths, SOAK_S);
            let run_plan = planned(GoalKind::Sweep, &flags, lengths, RUN_S);
            let [mut passes, mut fails, mut alerted, mut warns, mut silent] = [Rate::default(); 5];
            for seed in 0..trials::count(1) {
                let soak = soak_plan.with_seed(seed).run(&server, seed);
                let verdict = verdict(&soak.analyse().summary);
                passes.add(verdict == SoakVerdict::Pass);
                fails.add(verdict == SoakVerdict::Fail);
                alerted.add(alerts(&soak).iter().any(|alert| alert.is(IncidentKind::Overload)));
                let findings = run_plan.with_seed(seed).run(&server, seed).analyse().summary.findings;
                let overload = findings.iter().find(|finding| finding.code == "overload");
                warns.add(overload.is_some_and(|finding| finding.severity == Severity::Warning));
                silent.add(overload.is_none());
            }
            print_row(shape, &[passes, fails, alerted, warns, silent]);
            if passes.hits > 0 || !warns.is_at_least(1.0) {
                misses.push(shape.to_string());
            }
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}
