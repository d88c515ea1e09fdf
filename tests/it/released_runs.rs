//! Runs that release 0.1.0 began, and that were killed with SIGKILL in the middle of a point, can be
//! finished.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::*;

/// A scratch copy of a kept run, since resuming writes to the folder and seals it.
struct KilledRun {
    folder: PathBuf,
    /// Its points and records as they were before resuming.
    points: Vec<Value>,
    records: String,
    _scratch: TempDir,
}

impl KilledRun {
    fn copy_of(name: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join(name);
        fs::create_dir(&folder).unwrap();
        for entry in fs::read_dir(kept("0.1.0").join(name)).unwrap() {
            let entry = entry.unwrap();
            fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
        }
        Self {
            points: execute_on("report --format json", &folder).exits(0).points(),
            records: fs::read_to_string(folder.join("requests.jsonl")).unwrap(),
            folder,
            _scratch: scratch,
        }
    }

    /// Finishes the run, and checks that its archive is complete and verifies.
    fn resume(&self, command: &str) -> Run {
        let resumed = execute_on(&format!("{command} --format json --resume"), &self.folder).exits(0);
        assert_eq!(resumed.json()["partial"], false);
        let verification = execute_on("verify --format json", &resumed.printed_archive()).exits(0);
        assert_eq!(verification.json()["verdict"], "verified");
        resumed
    }

    /// The records that resuming added. The earlier ones must be in the archive unchanged.
    fn added_records(&self, resumed: &Run) -> Vec<Value> {
        let files = packing::unpack(&resumed.printed_archive());
        let added = packing::contents_of(&files, "requests.jsonl").strip_prefix(&self.records);
        json_lines(added.expect("the earlier records come first"))
    }
}

/// The points that the records belong to, in order.
fn point_ids(records: &[Value]) -> Vec<&str> {
    let mut ids: Vec<&str> = records.iter().map(|record| string(&record["point"])).collect();
    ids.dedup();
    ids
}

/// `gate` and `compare` pair the candidate's one point with the baseline's. Their verdicts depend on noise,
/// and are not checked.
#[track_caller]
fn assert_serves_as_baseline(baseline: &Path, candidate: &Run) {
    let point = &candidate.first_point()["id"];
    let gate =
        execute_on(&format!("gate --format json --baseline {}", baseline.display()), &candidate.archive())
            .json();
    assert_eq!(column(array(&gate["baselines"]), "/path"), json!([baseline]));
    for name in ["intact", "complete"] {
        let check = array(&gate["checks"]).iter().find(|check| check["name"] == name).unwrap();
        assert_eq!(check["verdict"], "pass", "{check}");
    }
    assert_eq!(gate["figures"][0]["point"], *point, "{gate}");
    assert!(gate["figures"][0]["change"].is_f64(), "{gate}");

    let compared = execute_on(&format!("compare --format json {}", baseline.display()), &candidate.archive())
        .exits(0)
        .json();
    let change = &compared["comparisons"][0]["changes"][0];
    assert_eq!(change["point"], *point, "{compared}");
    assert!(change["change"].is_f64(), "{compared}");
}

#[test]
fn a_released_sweep_resumes() {
    let killed = KilledRun::copy_of("unfinished-sweep");
    assert_eq!(column(&killed.points, "/stop_reason"), json!(["num_prompts", "num_prompts", "unfinished"]));
    // As release 0.1.0 reports them.
    assert_eq!(
        column(&killed.points[..2], "/output_tokens_per_s"),
        json!([191.93653298642582, 378.136365426782])
    );

    let resumed = killed.resume("run").stderr_has("2 of 4 points finished");
    assert_eq!(resumed.points()[..2], killed.points[..2]);
    assert_eq!(column(&resumed.points(), "/requests/ok"), json!([6, 6, 6, 6]));
    assert_eq!(point_ids(&killed.added_records(&resumed)), ["out48-c3", "out48-c4"]);

    let candidate =
        execute("run --simulate --concurrency 2 --num-prompts 6 --max-tokens 48 --warmup 0 --format json");
    assert_serves_as_baseline(&resumed.printed_archive(), &candidate.exits(0));
}

#[test]
fn a_released_search_resumes() {
    let _cpu = cpu::timing_sensitive();
    let killed = KilledRun::copy_of("unfinished-search");
    assert_eq!(column(&killed.points, "/stop_reason"), json!(["num_prompts", "num_prompts", "unfinished"]));
    // As release 0.1.0 reports them.
    assert_eq!(column(&killed.points[..2], "/ttft_ms/max"), json!([12.626, 11.668]));

    // A third request waits 1.2 s for a slot, which misses the run's SLO of ttft_max<=700ms.
    let sim = Sim::start("--slots 2 --step-ms 300 --step-ms-per-request 0");
    let resumed = killed.resume(&format!("search --base-url {}", sim.url)).stderr_has("2 probes finished");
    assert_eq!(resumed.points()[..2], killed.points[..2]);
    assert_eq!(
        point_ids(&killed.added_records(&resumed)),
        ["in32-out5-c4", "in32-out5-c3", "in32-out5-c3-r2", "in32-out5-c2-r2"]
    );
    assert_eq!(resumed.json()["capacity"]["concurrency"], 2);

    let candidate =
        run(&sim.url, "--concurrency 1 --input-tokens 32 --max-tokens 5 --num-prompts 1x --warmup 0");
    assert_serves_as_baseline(&resumed.printed_archive(), &candidate.exits(0));
}

#[test]
fn a_released_soak_resumes() {
    let _cpu = cpu::timing_sensitive();
    let killed = KilledRun::copy_of("unfinished-soak");
    assert_eq!(column(&killed.points, "/stop_reason"), json!(["unfinished"]));
    // It was killed in the fourth of its ten windows of a second.
    let whole_windows = &array(&killed.points[0]["windows"])[..3];
    // As release 0.1.0 reports them.
    assert_eq!(
        column(whole_windows, "/ttft_ms/p50"),
        json!([402.74649999999997, 402.228, 402.03099999999995])
    );

    let sim = Sim::start("--prefill-ms 400 --step-ms 50 --step-ms-per-request 0");
    let resumed = killed.resume(&format!("soak --base-url {}", sim.url)).stderr_has("0:04 of 0:10 done");
    let point = resumed.first_point();
    assert_eq!(array(&point["windows"])[..3], *whole_windows);
    let added = killed.added_records(&resumed).len() as u64;
    assert_eq!(point["requests"]["sent"], count(&killed.points[0]["requests"]["sent"]) + added);
    let soak = &resumed.json()["soak"];
    assert_within(number(&soak["elapsed_s"]), 9.0..12.0);
    assert_eq!(array(&soak["gaps"]).len(), 1, "{soak}");

    let candidate =
        run(&sim.url, "--concurrency 4 --input-tokens 32 --max-tokens 4 --num-prompts 8 --warmup 0");
    assert_serves_as_baseline(&resumed.printed_archive(), &candidate.exits(0));
}
