//! A closed loop whose workers are pausing after failures when its time cap comes.

use crate::analysis::analyse;
use crate::model::record::{Event, Record, StopReason};
use crate::testing::{OkRequest, Saved, failed, planned};

/// Of a point with a time cap at 10 s, whose one request ends after 1 s.
fn duration_s(change: fn(Record) -> Record, stop_reason: StopReason, version: u32) -> f64 {
    let run = planned("");
    let point = || run.plan.points[0].id.clone();
    let events = [
        Event::PointStarted { point: point(), attempt: 1, at_us: 0 },
        Event::SendingStopped { point: point(), attempt: 1, round: 1, at_us: 10_000_000 },
        Event::PointEnded { point: point(), attempt: 1, at_us: 10_000_000, stop_reason, records: None },
    ];
    let request = OkRequest { worker: 0, sent_ms: 0, ttft_ms: 1000, tpot_ms: 0, tokens: 1 };
    let saved =
        Saved { records: vec![change(Record { point: point(), ..request.record() })], samples: Vec::new() };
    analyse(&run, &events, &saved, version).unwrap().summary.points[0].duration_s.unwrap()
}

#[test]
fn the_pause_after_a_refusal_is_in_the_duration_from_version_3() {
    let refused = |record| failed("rate_limited", record);
    assert_eq!(duration_s(refused, StopReason::MaxSeconds, 3), 10.0);
    assert_eq!(duration_s(refused, StopReason::MaxSeconds, 2), 1.0);
    assert_eq!(duration_s(refused, StopReason::ServerDown, 3), 1.0);
    assert_eq!(duration_s(|record| record, StopReason::MaxSeconds, 3), 1.0);
}
