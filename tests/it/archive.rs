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
    assert!(name.ends_with(&format!("Z-sim-{}.tar.gz", &hash[..12])), "{name}");
    assert_eq!(run.results().len(), 2, "{:?}", run.results());
    let checksum = std::fs::read_to_string(run.archive().with_added_extension("sha256")).unwrap();
    assert_eq!(checksum, format!("{hash}  {name}\n"));
    for part in ["SIMULATED", "TTFT", &name, &hash] {
        assert_contains(&run.stdout, part);
    }

    let mut files = run.files();
    let (first, manifest) = files.remove(0);
    let hashes: Value = files.iter().map(|(name, contents)| (name.clone(), sha256(contents))).collect();
    assert_eq!(first, "manifest.json");
    assert_eq!(files.len(), 7);
    assert_eq!(serde_json::from_str::<Value>(&manifest).unwrap()["files"], hashes);
}

#[test]
fn the_live_summary_the_stored_one_and_a_recomputed_one_are_the_same() {
    let run =
        execute("run --simulate flaky --concurrency 2,8 --num-prompts 40 --max-tokens 12 --format json")
            .exits(0);
    let mut live = run.json();
    let mut recomputed = execute_on("report --format json", &run.archive()).exits(0).json();
    assert_eq!(live["archive"]["sha256"], recomputed["archive"]["sha256"]);
    for summary in [&mut live, &mut recomputed] {
        summary.as_object_mut().unwrap().remove("archive").unwrap();
    }
    assert_eq!(live, recomputed);
    assert_eq!(serde_json::from_str::<Value>(&run.file("summary.json")).unwrap(), live);
}

#[test]
fn token_totals_are_the_servers() {
    let sim = Sim::start("instant");
    let run = run(&sim.url, "--concurrency 8 --num-prompts 100 --max-tokens 300 --warmup 0").exits(0);
    let truth = sim.truth();
    let served = || array(&truth["requests"]).iter().filter(|request| request["max_tokens"] == 300);
    let total = |key| served().map(|request| count(&request[key])).sum::<u64>();
    let point = &run.first_point();
    assert_eq!(point["input_tokens"], total("prompt_tokens"));
    assert_eq!(point["output_tokens"], total("output_tokens"));
}

#[test]
fn a_run_killed_in_its_third_point_keeps_the_first_two() {
    let server = Mock::hanging_after(9);
    let running = start(run_command(&server.url, "--concurrency 1,2,4 --num-prompts 4"));
    let folder = running.wait_for_record_of("out256-c4");
    running.signal(Signal::KILL);
    let _killed = running.finish();
    let records = std::fs::read_to_string(folder.join("requests.jsonl")).unwrap();
    std::fs::write(folder.join("requests.jsonl"), records + r#"{"point":"out2"#).unwrap();

    let report = execute_on("report --format json", &folder).exits(0);
    assert_eq!(column(&report.points(), "/requests/ok"), json!([4, 4, 1]));
    assert_eq!(column(&report.points(), "/stop_reason"), json!(["num_prompts", "num_prompts", "unfinished"]));
    assert_eq!(report.json()["partial"], true);
}

#[test]
fn text_is_kept_as_samples_or_as_asked() {
    let server = Mock::healthy();
    for (flags, replies_kept, is_prompt_hidden) in
        [("", 3, false), ("--save-text all", 10, false), ("--save-text none", 0, true)]
    {
        let run = run(&server.url, &format!("--num-prompts 10 {flags}")).exits(0);
        let records = run.records("measured");
        let with_reply = records.iter().filter(|record| record["text"]["answer"] == " word");
        assert_eq!(with_reply.count(), replies_kept, "{flags}");
        let example_prompt = &run.json()["run"]["example_request"]["messages"][0]["content"];
        assert_eq!(example_prompt == "…", is_prompt_hidden, "{flags}");
    }
}

#[test]
fn an_unwritable_folder_is_refused_before_any_request() {
    let server = Mock::healthy();
    run(&server.url, "--out /dev/null/results").exits(2).stderr_has("--out");
    assert!(server.seen().is_empty());
}

#[test]
fn a_damaged_archive_is_told_from_a_missing_one() {
    let run = execute("run --simulate instant --num-prompts 50").exits(0);
    let whole = std::fs::read(run.archive()).unwrap();
    std::fs::write(run.archive(), &whole[..whole.len() * 3 / 4]).unwrap();
    execute_on("report", &run.archive()).exits(1).stderr_has("is damaged");
    execute("report no-such.tar.gz").exits(2).stderr_has("cannot open no-such.tar.gz");
}

#[test]
fn a_plan_is_refused_before_any_load_unless_its_archive_can_be_read() {
    let nested = |levels| format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
    let server = Mock::healthy();
    let ids = temp_file(format!("extra-body = {{ allowed_token_ids = [{}] }}", "1,".repeat(260_000)));
    for (flags, why) in [
        (format!("--extra-body {}", nested(124)), "Flatten --extra-body"),
        (format!("--profile {}", ids.path().display()), "Shorten --extra-body"),
        ("--rounds 5000 --repeats 1000".to_owned(), "Lower --rounds"),
    ] {
        run(&server.url, &format!("--num-prompts 1 {flags}")).exits(2).stderr_has(why);
    }
    assert!(server.measured().is_empty());

    let deepest = run(&server.url, &format!("--num-prompts 1 --extra-body {}", nested(123))).exits(0);
    execute_on("verify", &deepest.archive()).exits(0);
}
