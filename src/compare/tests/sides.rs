//! `compare`: what makes a side, and which side leads where.

use super::assert_fits_a_terminal;
use super::synthetic::{DEFAULT_BUILD, SyntheticBuild, empty_point, observation, on_throughput, run_with};
use crate::base::error::Result;
use crate::compare::ComparedRun;
use crate::compare::changes::compare;
use crate::compare::ranking;
use crate::compare::sides::{ComparisonSide, PathRuns, sides};
use crate::model::metric::Metric;
use crate::render::ComparisonFormat;
use crate::render::comparison::compare::render;

/// The name and number of runs of each side that this command line makes.
///
/// Spaces separate its paths. An archive is `label:concurrency`, and a folder is `name/archive,archive`.
fn sides_of(command_line: &str) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    let mut runs_so_far = 0;
    for path in command_line.split(' ') {
        let (name, archives) = path.split_once('/').unwrap_or(("run.tar.gz", path));
        let mut runs = Vec::new();
        for archive in archives.split(',') {
            let (label, concurrency) = archive.split_once(':').unwrap();
            let mut run = run_with(vec![empty_point(concurrency.parse().unwrap())]);
            run.info.label = label.into();
            // Runs that started together would be taken for copies of one.
            runs_so_far += 1;
            run.info.started = runs_so_far.to_string();
            runs.push(run);
        }
        paths.push(PathRuns { name: name.into(), is_folder: path.contains('/'), runs });
    }
    let sides = sides(paths, &[], &mut |_| {})?;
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
        assert_eq!(sides_of(paths).unwrap().join(", "), expected, "{paths}");
    }
    assert!(sides_of("all/m:1,m:8").unwrap_err().to_string().contains("only one side"));
}

fn shown(runs: [(&str, &ComparedRun); 2], format: ComparisonFormat) -> String {
    let mut sides = Vec::new();
    for ((name, run), letter) in runs.into_iter().zip('A'..) {
        sides.push(ComparisonSide { letter: letter.into(), name: name.into(), runs: vec![run.clone()] });
    }
    let report = compare(&sides, false);
    render(&report, &ranking::of_sides(sides, Metric::OutputThroughput), format, &Default::default())
}

#[test]
fn crossing_curves_and_the_loads_at_which_speculation_pays() {
    let factor = |metric, concurrency| {
        let speed_up = match concurrency {
            1 => 1.5,
            4 => 1.2,
            16 => 1.0,
            _ => 0.8,
        };
        on_throughput(metric, speed_up)
    };
    let mut speculating = SyntheticBuild { factor, ..DEFAULT_BUILD }.seeded_run(2);
    for point in &mut speculating.points {
        let length = 2.6 - 0.2 * f64::from(point.key.load.concurrency.unwrap().ilog2());
        point.observations.insert(Metric::AcceptanceLength, observation(length));
    }
    let plain = DEFAULT_BUILD.seeded_run(1);

    let table = shown([("plain", &plain), ("eagle", &speculating)], ComparisonFormat::Table);
    assert_fits_a_terminal(&table);
    insta::assert_snapshot!("compare_table", table);
    let swapped = shown([("eagle", &speculating), ("plain", &plain)], ComparisonFormat::Markdown);
    assert!(swapped.contains("only eagle reports, pays up to concurrency 4"), "{swapped}");
}

#[test]
fn a_wide_interval_around_zero_is_inconclusive_and_says_what_would_settle_it() {
    let noisy = SyntheticBuild { repeat_noise: |_, _| 0.1, ..DEFAULT_BUILD };
    let compared = |build: SyntheticBuild, format| {
        shown([("A", &build.seeded_run(1)), ("B", &build.seeded_run(2))], format)
    };
    assert!(compared(noisy, ComparisonFormat::Csv).contains(",inconclusive,"));
    let text = compared(noisy, ComparisonFormat::Markdown);
    assert!(text.contains("it is too noisy to tell at any load"), "{text}");
    assert!(!text.contains("no change"), "{text}");

    let (_, advice) = text.split_once("(--repeats ").unwrap();
    let repeats = advice.split_once(')').unwrap().0.parse().unwrap();
    let settled = compared(SyntheticBuild { repeats, ..noisy }, ComparisonFormat::Markdown);
    assert!(!settled.contains("inconclusive"), "{settled}");
}
