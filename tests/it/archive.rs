//! What a run leaves behind.

use crate::common::mock::Mock;
use crate::common::packing::sha256;
use crate::common::*;
use serde_json::{Value, json};

#[test]
fn the_quick_start_shows_a_table_and_seals_an_archive() {
    let run = execute("run --simulate --profile quick-start --max-tokens 8").exits(0);
    let hash = sha256(std::fs::read(run.archive()).unwrap());
    let name = run.archive().file_name().unwrap().to_str().unwrap().to_owned();
    assert!(
        name.ends_with(&format!("Z-sim-{}.tar.gz", &hash[..12])) && run.results().len() == 2,
        "{:?}",
        run.results()
    );
    let checksum = std::fs::read_to_string(run.archive().with_added_extension("sha256")).unwrap();
    assert_eq!(checksum, format!("{hash}  {name}\n"));
    assert!(
        ["SIMULATED", "TTFT", &name, &hash].iter().all(|part| run.stdout.contains(part)),
        "{}",
        run.stdout
    );

    let mut files = run.files();
    let (first, manifest) = files.remove(0);
    let hashes: Value = files.iter().map(|(name, contents)| (name.clone(), sha256(contents))).collect();
    assert_eq!((first.as_str(), files.len()), ("manifest.json", 7));
    assert_eq!(serde_json::from_str::<Value>(&manifest).unwrap()["files"], hashes);
}

#[test]
fn the_live_summary_the_stored_one_and_a_recomputed_one_are_the_same() {
    let run =
        execute("run --simulate flaky --concurrency 2,8 --num-prompts 40 --max-tokens 12 --format json")
            .exits(0);
    let again = execute(&format!("report {} --format json", run.archive().display())).exits(0);
    let [live, recomputed] = [run.json(), again.json()].map(|mut summary| {
        let archive = summary.as_object_mut().unwrap().remove("archive").unwrap();
        (summary, archive["sha256"].clone())
    });
    assert_eq!(live, recomputed);
    assert_eq!(serde_json::from_str::<Value>(&run.file("summary.json")).unwrap(), live.0);
}

#[test]
fn token_totals_are_the_servers() {
    let sim = Sim::start("instant");
    let run = run(&sim.url, "--concurrency 8 --num-prompts 100 --max-tokens 300 --warmup 0").exits(0);
    let truth = sim.truth();
    let served =
        || truth["requests"].as_array().unwrap().iter().filter(|request| request["max_tokens"] == 300);
    let total = |key| served().map(|request| count(&request[key])).sum::<u64>();
    let point = &run.points()[0];
    assert_eq!(
        (count(&point["input_tokens"]), count(&point["output_tokens"])),
        (total("prompt_tokens"), total("output_tokens"))
    );
}

#[test]
fn a_run_killed_in_its_third_point_keeps_the_first_two() {
    let server = Mock::measuring(
        |number, request, responder| if number < 9 { responder.as_usual(request) } else { responder.hang() },
    );
    let running = start(run_command(&server.url, "--concurrency 1,2,4 --num-prompts 4"));
    let folder = running.wait_for_record_of("out256-c4");
    running.signal("KILL");
    let _killed = running.finish();
    let records = std::fs::read_to_string(folder.join("requests.jsonl")).unwrap();
    std::fs::write(folder.join("requests.jsonl"), records + r#"{"point":"out2"#).unwrap();

    let report = execute(&format!("report {} --format json", folder.display())).exits(0);
    let points: Vec<_> =
        report.points().iter().map(|point| json!([point["requests"]["ok"], point["stop_reason"]])).collect();
    assert_eq!(json!(points), json!([[4, "num_prompts"], [4, "num_prompts"], [1, "unfinished"]]));
    assert_eq!(report.json()["partial"], true);
}

#[test]
fn text_is_kept_as_samples_or_as_asked() {
    let server = Mock::healthy();
    let kept = |flags: &str| {
        let run = run(&server.url, &format!("--num-prompts 10 {flags}")).exits(0);
        let example = run.json()["run"]["example_request"]["messages"][0]["content"].clone();
        (
            run.records("measured").iter().filter(|record| record["text"]["answer"] == " word").count(),
            example == "…",
        )
    };
    assert_eq!(
        [kept(""), kept("--save-text all"), kept("--save-text none")],
        [(3, false), (10, false), (0, true)]
    );
}

#[test]
fn an_unwritable_folder_is_refused_before_any_request() {
    let server = Mock::healthy();
    run(&server.url, "--out /dev/null/results").exits(2).says("--out");
    assert!(server.seen().is_empty());
}

#[test]
fn a_damaged_archive_is_told_from_a_missing_one() {
    let run = execute("run --simulate instant --num-prompts 50").exits(0);
    let whole = std::fs::read(run.archive()).unwrap();
    std::fs::write(run.archive(), &whole[..whole.len() * 3 / 4]).unwrap();
    execute(&format!("report {}", run.archive().display())).exits(1).says("is damaged");
    execute("report no-such.tar.gz").exits(2).says("cannot open no-such.tar.gz");
}
