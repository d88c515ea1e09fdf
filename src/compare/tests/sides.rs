//! `compare`: what makes a side, who leads where, and vLLM's result files.

use super::made_up::{Build, USUAL, point, reading, run_with, throughput};
use super::*;
use crate::compare::changes::{Comparisons, Outcome, compare};
use crate::compare::sides::{Argument, Side, sides};
use crate::compare::{Figure, NoiseSource, vllm};
use crate::render::comparison::compare::render;

const DETAILED: &str = include_str!("../../../tests/captures/vllm-bench-serve/detailed.json");
const PLAIN: &str = include_str!("../../../tests/captures/vllm-bench-serve/plain.json");

/// Paths between spaces, a folder's runs between commas after its `/`, and each run as `label:concurrency`.
fn grouped(paths: &str) -> Result<Vec<String>> {
    let mut made = 0;
    let mut run = |text: &str| {
        let (label, users) = text.split_once(':').unwrap();
        let mut run = run_with(vec![point(users.parse().unwrap())]);
        made += 1;
        (run.info.label, run.info.started) = (label.into(), made.to_string());
        run
    };
    let argument = |path: &str| {
        let (name, runs) = path.split_once('/').unwrap_or(("run.tar.gz", path));
        Argument {
            name: name.into(),
            is_folder: path.contains('/'),
            runs: runs.split(',').map(&mut run).collect(),
        }
    };
    let sides = sides(paths.split(' ').map(argument).collect(), &[], &mut |_| {})?;
    Ok(sides.iter().map(|side| format!("{} {}", side.name, side.runs.len())).collect())
}

#[test]
fn sides_follow_paths_then_labels_then_repeated_points() {
    for (paths, expected) in [
        ("m:1 m:1", "A 1, B 1"),
        ("m:1 m:8", "A 1, B 1"),
        ("m:1 m:1 m:1", "A 1, B 1, C 1"),
        ("m:1 m:8 m:1 m:8", "A 2, B 2"),
        ("on:1 off:1 on:8 off:8 on:8", "on 3, off 2"),
        ("all/on:1,off:1,on:8,off:8", "on 2, off 2"),
        ("old/m:1,m:1 new/m:1,m:1", "old 2, new 2"),
        ("old/m:1,m:1 m:1", "old 2, run.tar.gz 1"),
    ] {
        assert_eq!(grouped(paths).unwrap().join(", "), expected, "{paths}");
    }
    assert!(grouped("all/m:1,m:8").unwrap_err().to_string().contains("only one side"));
}

fn of_runs(sides: [(&str, Run); 2]) -> Comparisons {
    let side =
        |((name, run), letter): ((&str, Run), char)| Side { letter, name: name.into(), runs: vec![run] };
    compare(&sides.into_iter().zip('A'..).map(side).collect::<Vec<_>>(), false)
}

#[test]
fn crossing_curves_and_the_loads_at_which_speculation_pays() {
    let gain = |figure, users| throughput(figure, [1.5, 1.2, 1.0, 0.8][u32::ilog2(users) as usize / 2]);
    let mut speculating = Build { factor: gain, ..USUAL }.once(2);
    for point in &mut speculating.points {
        let length = 2.6 - 0.2 * f64::from(point.key.load.concurrency.unwrap().ilog2());
        point.readings.insert(Figure::AcceptanceLength, reading(length));
    }
    let (plain, speculating) = (("plain", USUAL.once(1)), ("eagle", speculating));
    let table = render(&of_runs([plain.clone(), speculating.clone()]), Format::Table);
    assert!(table.lines().all(|line| line.chars().count() <= 80));
    insta::assert_snapshot!("compare_table", table);
    let swapped = render(&of_runs([speculating, plain]), Format::Markdown);
    assert!(swapped.contains("only eagle reports, pays up to concurrency 4"), "{swapped}");
}

fn of_files(texts: [&str; 2]) -> Comparisons {
    let file = |text| Argument { name: "f".into(), is_folder: false, runs: vllm::read("f", text).unwrap() };
    compare(&sides(texts.map(file).into(), &[], &mut |_| {}).unwrap(), false)
}

fn edited(text: &str, changes: Value) -> String {
    let mut result: Value = serde_json::from_str(text).unwrap();
    result.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    result.to_string() + "\n"
}

#[test]
fn a_detailed_file_gives_vllms_own_figures_and_their_noise() {
    let stated: Value = serde_json::from_str(DETAILED).unwrap();
    let keys = [(Figure::TtftP50, "median_ttft_ms"), (Figure::TpotP50, "median_tpot_ms")];
    let from_arrays = edited(DETAILED, keys.iter().map(|(_, key)| (*key, Value::Null)).collect());
    let changes = of_files([DETAILED, &from_arrays]).comparisons.remove(0).changes;
    for (figure, key) in keys {
        let one = changes.iter().find(|one| one.figure == figure).unwrap();
        assert!((one.second.unwrap() / stated[key].as_f64().unwrap() - 1.0).abs() < 1e-4, "{key}");
        assert_eq!((one.outcome, one.noise_from), (Outcome::NoChange, Some(NoiseSource::WithinRun)));
    }
    assert!(changes.iter().any(|one| one.figure == Figure::TtftP95));
}

#[test]
fn a_plain_file_shows_no_noise_and_its_zeros_are_no_measurements() {
    let other = edited(PLAIN, json!({"median_tpot_ms": 0.0, "output_throughput": 5.0}));
    let changes = of_files([PLAIN, &other]).comparisons.remove(0).changes;
    let outcome = |figure| changes.iter().find(|one| one.figure == figure).unwrap().outcome;
    assert_eq!([Figure::Throughput, Figure::TtftP99].map(outcome), [Outcome::NoiseUnknown; 2]);
    assert_eq!(outcome(Figure::TpotP50), Outcome::NotMeasured);
}

#[test]
fn appended_results_are_runs_and_pair_by_their_lengths() {
    let line = |rate: f64, input: u32| {
        edited(PLAIN, json!({"output_throughput": rate, "total_input_tokens": input}))
    };
    let file = |rate: f64| {
        [line(rate, 256), line(rate / 4.0, 8192), line(rate + 0.1, 260), line(rate / 4.0, 8200)].concat()
    };
    let mut changes = of_files([&file(10.0), &file(20.0)]).comparisons.remove(0).changes;
    changes.retain(|one| one.figure == Figure::Throughput);
    let found: Vec<_> = changes.iter().map(|one| (one.key.workload.input_tokens, one.outcome)).collect();
    assert_eq!(found, [(Some(32), Outcome::Better), (Some(1024), Outcome::Better)]);

    let longer = of_files([PLAIN, &edited(PLAIN, json!({"total_output_tokens": 8192}))]);
    assert!(longer.comparisons[0].not_comparable[0].contains("8 tokens against 1024") && !longer.is_whole());
}

#[test]
fn other_files_are_refused_with_the_reason() {
    let ramp = edited(PLAIN, json!({"ramp_up_strategy": "linear"}));
    for (text, reason) in [
        ("", "holds no result"),
        (&PLAIN[..100], "not valid JSON"),
        ("{\"a\": 1}", "no `completed`"),
        ("{\"format_version\": 1}", "name the run's archive"),
        (&ramp, "rising load"),
    ] {
        assert!(vllm::read("f", text).unwrap_err().contains(reason), "{reason}");
    }
}
