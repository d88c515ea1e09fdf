//! Writes `plan.json`, and refuses a plan whose archive could not be read.

use super::limits::{MAX_EVENTS_BYTES, MAX_JSON_VALUES, MAX_PLAN_BYTES};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::plan::Plan;
use crate::model::record::RunInfo;

/// `summary.json` holds the plan one level down.
const MAX_PLAN_DEPTH: usize = json::MAX_DEPTH - 1;
/// The rest is for the points that a resumed run measures again.
const MAX_PLANNED_EVENTS_BYTES: u64 = MAX_EVENTS_BYTES / 2;
/// What the events have for a point, for each of its rounds, and for the CPU time of each load thread.
const POINT_BYTES: u64 = 1024;
const ROUND_BYTES: u64 = 128;
const THREAD_BYTES: u64 = 12;
/// Each round waits for a reply and then for the disk.
const MAX_ROUNDS_PER_S: f64 = 1000.0;

pub(crate) fn check_plan(run: &RunInfo) -> Result<()> {
    plan_file(run).map(drop)
}

pub(super) fn plan_file(run: &RunInfo) -> Result<String> {
    let file = serde_json::to_string_pretty(run).expect("maps with string keys always serialise") + "\n";
    match check_readable(run, file.as_bytes()) {
        Ok(()) => Ok(file),
        Err(why) => Err(Error::Input(format!("the run's archive could not be read again: {why}"))),
    }
}

fn check_readable(run: &RunInfo, file: &[u8]) -> Result<(), String> {
    let shrink = "Shorten --extra-body, --meta or --label, or split the sweep";
    if json::depth(file) > MAX_PLAN_DEPTH {
        return Err(format!(
            "its plan is nested over {MAX_PLAN_DEPTH} levels, the limit. Flatten --extra-body"
        ));
    }
    if json::weight(file) > MAX_JSON_VALUES {
        return Err(format!("its plan has over {MAX_JSON_VALUES} values, the limit. {shrink}"));
    }
    if file.len() as u64 > MAX_PLAN_BYTES {
        return Err(format!("its plan is past the limit of {} MiB. {shrink}", MAX_PLAN_BYTES >> 20));
    }
    if events_bytes(&run.plan) > MAX_PLANNED_EVENTS_BYTES {
        let fix = "Lower --rounds or --threads, or split the sweep";
        return Err(format!("its events would be past their limit. {fix}"));
    }
    let read: RunInfo = serde_json::from_slice(file).map_err(|error| error.to_string())?;
    read.check_stored()
}

/// About the most that `events.jsonl` can grow to.
fn events_bytes(plan: &Plan) -> u64 {
    let mut rounds = u64::from(plan.round_count());
    if let Some(max_seconds) = plan.max_seconds {
        rounds = rounds.min((max_seconds * MAX_ROUNDS_PER_S) as u64);
    }
    let threads: u64 = plan.points.iter().map(|point| u64::from(point.workers().min(plan.threads))).sum();
    plan.points.len() as u64 * (POINT_BYTES + rounds * ROUND_BYTES) + threads * THREAD_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::planned;

    #[test]
    fn the_longest_sweep_is_accepted() {
        check_plan(&planned(
            "--input-tokens 64 --depth 8 --rate 1 --concurrency 256 --threads 256 --repeats 10000",
        ))
        .unwrap();
    }

    #[test]
    fn rounds_that_the_time_cap_rules_out_take_no_room() {
        check_plan(&planned("--num-prompts 1 --rounds 5000 --repeats 1000 --max-seconds 0.5")).unwrap();
    }

    #[test]
    fn what_a_reader_would_refuse_is_bad_input() {
        type Change = fn(&mut RunInfo);
        let cases: [(Change, &str); 5] = [
            (|run| *run = planned("--num-prompts 1 --rounds 5000 --repeats 1000"), "--rounds"),
            (|run| run.label = "a".repeat(2000), "1024 bytes"),
            (|run| run.meta = [("a".into(), "a".repeat(16 << 20))].into(), "16 MiB"),
            (|run| run.example_request = vec![0; MAX_JSON_VALUES].into(), "500000 values"),
            (|run| *run = planned("--concurrency 1024 --threads 1024 --repeats 10000"), "--threads"),
        ];
        for (change, why) in cases {
            let mut run = planned("");
            change(&mut run);
            let Err(Error::Input(message)) = check_plan(&run) else { panic!("{why}") };
            assert!(message.contains(why), "{message}");
        }
    }
}
