//! Holds the model to queueing theory and to the driver's behaviour.

use super::lengths::Lengths;
use super::run::Planned;
use super::server::Server;
use super::shapes::{Loop, Shape};
use super::trials::{self, Rate};
use crate::analysis::{PointSummary, Summary};
use crate::model::plan::GoalKind;

/// One slot, and exactly 100 ms for a reply of ten tokens.
fn ten_a_second() -> Server {
    Server {
        slots: 1,
        prefill_ms: 0.0,
        prefill_ms_per_token: 0.0,
        prefill_jitter_ms: 0.0,
        step_ms: 10.0,
        step_ms_per_request: 0.0,
        step_noise: 0.0,
        ..Server::default()
    }
}

fn summary(goal: GoalKind, flags: &str, server: &Server) -> Summary {
    Planned::new(goal, &format!("--max-tokens 10 {flags}"), Lengths::Fixed).run(server, 1).analyse().summary
}

fn point(flags: &str, server: &Server) -> PointSummary {
    summary(GoalKind::Sweep, flags, server).points.remove(0)
}

#[test]
fn one_slot_has_the_wait_of_an_md1_queue_in_the_server_or_in_a_capped_client() {
    for cap in ["", "--concurrency 1"] {
        let point = point(&format!("--rate 5 --num-prompts 4000 --max-seconds 1000 {cap}"), &ten_a_second());
        // Pollaczek and Khinchine: at half load, the mean wait is half of the service time.
        let e2e_ms = point.open_loop.unwrap().from_schedule.e2e_ms.unwrap().mean;
        assert!((e2e_ms - 150.0).abs() < 8.0, "{cap}: {e2e_ms}");
        assert_eq!(point.latencies.e2e_ms.unwrap().max == 100.0, !cap.is_empty());
    }
}

#[test]
fn the_capacity_follows_the_slowdown() {
    let planned = Planned::new(GoalKind::Sweep, "--max-tokens 10 --rate 1", Lengths::Fixed);
    assert!((planned.capacity(&ten_a_second()) - 10.0).abs() < 0.01);
    assert!((planned.capacity(&ten_a_second().with_slowdown(|_| 2.0)) - 5.0).abs() < 0.01);
}

#[test]
fn an_overload_leaves_a_backlog_under_a_cap_and_cut_off_requests_without() {
    let overload = "--rate 20 --arrivals constant --max-seconds 10 --drain-seconds 2";
    let capped = point(&format!("{overload} --concurrency 1"), &ten_a_second());
    assert_eq!((capped.requests.ok, capped.open_loop.unwrap().unsent), (100, 100));
    let uncapped = point(overload, &ten_a_second()).requests;
    assert_eq!((uncapped.ok, uncapped.cut_off), (120, 80));
}

#[test]
fn a_conversation_keeps_its_worker_while_it_thinks() {
    let point = point("--dataset d.jsonl --turns 3 --think-time 1s --num-prompts 2", &ten_a_second());
    assert_eq!(point.requests.ok, 6);
    assert!((point.duration_s.unwrap() - 4.6).abs() < 0.01);
}

#[test]
fn a_search_and_a_soak_run_to_their_end() {
    let flags = "--concurrency 1..16 --num-prompts 40 --slo e2e_p50<=450ms";
    let search = summary(GoalKind::Search, flags, &ten_a_second());
    assert!(!search.partial && search.capacity.is_some());
    let soak = summary(GoalKind::Soak, "--max-seconds 60", &ten_a_second());
    assert!(!soak.partial && soak.soak.is_some());
}

#[test]
fn every_shape_is_served_whole_at_the_load_that_it_names() {
    let server = Server::default();
    trials::print_heading(&["Load", "Served whole"]);
    for shape in Shape::all() {
        let flags = format!("{} --num-prompts 100", shape.flags(&server));
        let planned = Planned::new(GoalKind::Sweep, &flags, shape.lengths);
        let requests = if shape.kind == Loop::Conversations { 300 } else { 100 };
        let mut served = Rate::default();
        for trial in 0..trials::count(1) {
            let summary = planned.with_seed(trial).run(&server, trial).analyse().summary;
            served.add(summary.points[0].requests.ok == requests);
        }
        trials::print_row(shape, &[served]);
        assert!(served.is_at_least(1.0), "{shape}");
    }
}
