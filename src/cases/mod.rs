//! Situations with a known right answer, on made-up timestamps: from bytes to a record to its figures.

mod captures;
mod comparisons;
mod counters;
mod curves;
mod findings;
mod outputs;
mod over_time;
mod page;
mod run;
mod slos;
mod soaks;
mod stream;
mod workloads;

use std::ffi::OsString;

use bytes::Bytes;
use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::analysis::{self, Analysis, Journals, PointSummary, Summary};
use crate::client::{Ending, Exchange, Pulse, Secrets};
use crate::error::Result;
use crate::plan::{Endpoint, Job};
use crate::record::{CountSource, Event, Failure, Outcome, Record, RunInfo, Sample, StopReason};
use crate::recorder::{Finished, Labels, Scribe};
use crate::workload::Ticket;

/// Bytes, and how many milliseconds after the request they arrive.
type Read = (u64, Vec<u8>);

fn event(at_ms: u64, data: Value) -> Read {
    (at_ms, format!("data: {data}\n\n").into())
}

fn delta(at_ms: u64, delta: Value) -> Read {
    event(at_ms, json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
}

/// `count` chunks of ` word` under each of `keys`.
fn words(keys: &[&str], count: u64, from_ms: u64, apart_ms: u64) -> Vec<Read> {
    let fields: Value = keys.iter().map(|&key| (key, " word")).collect();
    (0..count).map(|index| delta(from_ms + index * apart_ms, fields.clone())).collect()
}

fn ending(at_ms: u64, reason: &str, usage: Option<(u64, u64)>) -> Vec<Read> {
    let finish = event(at_ms, json!({"choices": [{"delta": {}, "finish_reason": reason}]}));
    let usage = usage.map(|(input, output)| {
        event(at_ms, json!({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output}}))
    });
    [Some(finish), usage, Some((at_ms, b"data: [DONE]\n\n".into()))].into_iter().flatten().collect()
}

/// The run that these flags plan, on a server that takes `ignore_eos`.
pub(crate) fn planned(flags: &str) -> RunInfo {
    let arguments: Vec<OsString> =
        format!("--base-url h {flags}").split_whitespace().map(Into::into).collect();
    let Job { mut plan, options, .. } = Job::new(crate::plan::parse(&arguments).unwrap()).unwrap();
    plan.request.exact_output = options.ignore_eos || plan.endpoint == Endpoint::Completions;
    if plan.request.exact_output {
        plan.request.fields.insert("ignore_eos".into(), true.into());
    }
    RunInfo { format_version: 1, plan, ..RunInfo::default() }
}

/// What the client and the recorder make of a response with status 200.
fn receive(run: &RunInfo, reads: Vec<Read>) -> Record {
    let end_us = reads.last().map_or(0, |(at_ms, _)| at_ms * 1000);
    let mut exchange = Exchange { status: Some(200), end_us, ..Exchange::default() };
    let reads = futures_util::stream::iter(
        reads.into_iter().map(|(at_ms, bytes)| Ok((at_ms * 1000, Bytes::from(bytes)))),
    );
    let read = exchange.reply.read(reads, &Pulse::default()).now_or_never().unwrap();
    exchange.settle(read.map_or_else(Ending::Failed, |()| Ending::Ok));
    scribe(run, exchange)
}

fn scribe(run: &RunInfo, exchange: Exchange) -> Record {
    let point = &run.plan.points[0];
    let ticket = Ticket {
        asked_input_tokens: point.workload.input_tokens,
        max_tokens: point.workload.max_tokens.unwrap(),
        text: "Say some words".into(),
        ..Ticket::default()
    };
    let labels = Labels { point: point.id.clone(), attempt: 1, round: 1, ..Labels::default() };
    Scribe::new(&run.plan, Secrets::default(), None).record(Finished {
        labels,
        ticket,
        exchange,
        ..Finished::default()
    })
}

/// An `ok` request with 100 tokens in and a token a chunk out. Times are in milliseconds.
fn served(worker: u32, sent: u64, ttft: u64, tpot: u64, tokens: u64) -> Record {
    let chunk_after_us: Vec<u64> = (0..tokens).map(|index| (ttft + index * tpot) * 1000).collect();
    Record {
        attempt: 1,
        round: 1,
        worker,
        max_tokens: 256,
        scheduled_us: sent * 1000,
        sent_us: sent * 1000,
        end_us: sent * 1000 + chunk_after_us.last().unwrap_or(&0),
        chunk_after_us,
        chunk_bytes: vec![5; tokens as usize],
        chunk_kinds: "c".repeat(tokens as usize),
        input_tokens: Some(100),
        output_tokens: Some(tokens),
        counts_from: Some(CountSource::Usage),
        usage: Some(json!({"prompt_tokens": 100, "completion_tokens": tokens})),
        ..Record::default()
    }
}

fn failed(kind: &str, record: Record) -> Record {
    let failure = Failure { kind: kind.into(), harmony: None, message: "no luck".into() };
    Record { outcome: Outcome::Failed, failure: Some(failure), ..record }
}

/// Workers that each send `each` requests back to back, starting `stagger` milliseconds apart.
pub(crate) fn closed_loop(
    workers: u32,
    each: u64,
    stagger: u64,
    ttft: u64,
    tpot: u64,
    tokens: u64,
) -> Vec<Record> {
    let e2e = ttft + (tokens - 1) * tpot;
    let of_worker = |worker: u32| {
        (0..each).map(move |n| served(worker, u64::from(worker) * stagger + n * e2e, ttft, tpot, tokens))
    };
    (0..workers).flat_map(of_worker).collect()
}

/// The summary of points that each had these records. A cap is when the time cap stopped the sending.
fn sweep(run: &RunInfo, points: Vec<(Vec<Record>, Option<u64>)>) -> Summary {
    sweep_with(run, points, Vec::new(), Vec::new())
}

fn sweep_with(
    run: &RunInfo,
    points: Vec<(Vec<Record>, Option<u64>)>,
    more_events: Vec<Event>,
    samples: Vec<Sample>,
) -> Summary {
    analysed(run, points, more_events, samples).summary
}

fn analysed(
    run: &RunInfo,
    points: Vec<(Vec<Record>, Option<u64>)>,
    more_events: Vec<Event>,
    samples: Vec<Sample>,
) -> Analysis {
    let (mut events, mut all) = (Vec::new(), Vec::new());
    for (planned, (records, cap_ms)) in run.plan.points.iter().zip(points) {
        let (point, attempt) = (|| planned.id.clone(), 1);
        events.push(Event::PointStarted { point: point(), attempt, at_us: 0 });
        events.extend(cap_ms.map(|at_ms| Event::SendingStopped {
            point: point(),
            attempt,
            round: 1,
            at_us: at_ms * 1000,
        }));
        let stop_reason = if cap_ms.is_some() { StopReason::MaxSeconds } else { StopReason::NumPrompts };
        events.push(Event::PointEnded { point: point(), attempt, at_us: 0, stop_reason, records: None });
        all.extend(records.into_iter().map(|record| Record { point: point(), ..record }));
    }
    events.extend(more_events);
    analysis::analyse(run, &events, &Saved { records: all, samples }, analysis::ANALYSIS_VERSION).unwrap()
}

struct Saved {
    records: Vec<Record>,
    samples: Vec<Sample>,
}

/// Through JSON, as records and samples always go.
fn reread<T: serde::Serialize + serde::de::DeserializeOwned>(
    all: &[T],
    visit: &mut dyn FnMut(T),
) -> Result<()> {
    all.iter().for_each(|one| visit(serde_json::from_str(&serde_json::to_string(one).unwrap()).unwrap()));
    Ok(())
}

impl Journals for Saved {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()> {
        reread(&self.records, visit)
    }

    fn each_sample(&self, visit: &mut dyn FnMut(Sample)) -> Result<()> {
        reread(&self.samples, visit)
    }
}

pub(crate) fn figures(run: &RunInfo, records: Vec<Record>) -> PointSummary {
    sweep(run, vec![(records, None)]).points.remove(0)
}

/// The figures of a point whose one request got this response.
fn one_stream(flags: &str, reads: Vec<Read>) -> PointSummary {
    let run = planned(flags);
    figures(&run, vec![receive(&run, reads)])
}

/// Every code but `few_samples`, which all small cases raise.
fn codes(point: &PointSummary) -> Vec<&str> {
    point.findings.iter().map(|finding| finding.code.as_str()).filter(|code| *code != "few_samples").collect()
}

/// The medians of TTFT, time to answer, TPOT and E2E.
fn medians(point: &PointSummary) -> [Option<f64>; 4] {
    let all = point.latencies;
    [all.ttft_ms, all.answer_ms, all.tpot_ms, all.e2e_ms].map(|latency| latency.map(|latency| latency.p50))
}
