//! Helpers for unit tests: plans from flags, and records on made-up timestamps.

use std::ffi::OsString;

use bytes::Bytes;
use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::analysis::{self, Analysis, Finding, Incident, Journals, LiveSoak, PointSummary, Summary};
use crate::base::clock::micros;
use crate::base::error::Result;
use crate::client::{Exchange, Reply, Secrets, StreamProgress};
use crate::driver::recorder::{FinishedRequest, RecordBuilder, RequestLabels};
use crate::engine::series;
use crate::model::record::{
    CountSource, Event, Failure, GrammarError, HarmonyCheck, Outcome, Reading, Record, RunInfo, Sample,
    StopReason, When,
};
use crate::protocol::Protocol;
use crate::session::RunSpec;
use crate::telemetry::prometheus;
use crate::workload::RequestMeta;

/// Bytes, and how many milliseconds after the request they arrive.
pub(crate) type Read = (u64, Vec<u8>);

pub(crate) fn event(at_ms: u64, data: Value) -> Read {
    (at_ms, format!("data: {data}\n\n").into())
}

pub(crate) fn delta(at_ms: u64, delta: Value) -> Read {
    event(at_ms, json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
}

/// `count` chunks of ` word` under each of `keys`.
pub(crate) fn words(keys: &[&str], count: u64, from_ms: u64, apart_ms: u64) -> Vec<Read> {
    let fields: Value = keys.iter().map(|&key| (key, " word")).collect();
    (0..count).map(|index| delta(from_ms + index * apart_ms, fields.clone())).collect()
}

pub(crate) fn ending(at_ms: u64, reason: &str, usage: Option<(u64, u64)>) -> Vec<Read> {
    let finish = event(at_ms, json!({"choices": [{"delta": {}, "finish_reason": reason}]}));
    let usage = usage.map(|(input, output)| {
        event(at_ms, json!({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output}}))
    });
    [Some(finish), usage, Some((at_ms, b"data: [DONE]\n\n".into()))].into_iter().flatten().collect()
}

pub(crate) fn spec(flags: &str) -> RunSpec {
    let arguments: Vec<OsString> =
        format!("--base-url h {flags}").split_whitespace().map(Into::into).collect();
    crate::flags::resolve(crate::flags::parse(&arguments).unwrap()).unwrap()
}

/// The run that these flags plan, on a server that takes `ignore_eos`.
pub(crate) fn planned(flags: &str) -> RunInfo {
    let RunSpec { mut plan, server, .. } = spec(flags);
    plan.request.exact_output =
        server.request.ignore_eos == Some(true) || plan.protocol == Protocol::Completions;
    if plan.request.exact_output {
        plan.request.fields.insert("ignore_eos".into(), true.into());
    }
    RunInfo { format_version: 1, plan, ..RunInfo::default() }
}

/// What the client and the recorder make of a response with status 200.
pub(crate) fn receive(run: &RunInfo, reads: Vec<Read>) -> Record {
    recorded(run, exchanged(run, reads))
}

pub(crate) fn exchanged(run: &RunInfo, reads: Vec<Read>) -> Exchange {
    let end_us = reads.last().map_or(0, |(at_ms, _)| at_ms * 1000);
    let mut exchange =
        Exchange { status: Some(200), end_us, reply: Reply::new(run.plan.protocol), ..Exchange::default() };
    let reads = futures_util::stream::iter(
        reads.into_iter().map(|(at_ms, bytes)| Ok((at_ms * 1000, Bytes::from(bytes)))),
    );
    let read = exchange.reply.read(reads, &StreamProgress::default()).now_or_never().unwrap();
    exchange.classify(read.into());
    exchange
}

pub(crate) fn recorded(run: &RunInfo, exchange: Exchange) -> Record {
    let point = &run.plan.points[0];
    let meta = RequestMeta {
        asked_input_tokens: point.workload.input_tokens,
        max_tokens: point.workload.max_tokens.unwrap(),
        text: "Say some words".into(),
        ..RequestMeta::default()
    };
    let labels = RequestLabels { point: point.id.clone(), attempt: 1, round: 1, ..RequestLabels::default() };
    RecordBuilder::new(run, &run.plan.request, Secrets::default(), None).record(FinishedRequest {
        labels,
        meta,
        exchange,
        ..FinishedRequest::default()
    })
}

/// An `ok` request with 100 tokens in, and a token a chunk out.
#[derive(Clone, Copy)]
pub(crate) struct OkRequest {
    pub worker: u32,
    pub sent_ms: u64,
    pub ttft_ms: u64,
    pub tpot_ms: u64,
    pub tokens: u64,
}

impl OkRequest {
    pub fn record(self) -> Record {
        let Self { worker, sent_ms, ttft_ms, tpot_ms, tokens } = self;
        let chunk_after_us: Vec<u64> = (0..tokens).map(|index| (ttft_ms + index * tpot_ms) * 1000).collect();
        Record {
            attempt: 1,
            round: 1,
            worker,
            max_tokens: 256,
            scheduled_us: sent_ms * 1000,
            sent_us: sent_ms * 1000,
            end_us: sent_ms * 1000 + chunk_after_us.last().unwrap_or(&0),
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
}

pub(crate) fn failed(kind: &str, record: Record) -> Record {
    let failure = Failure { kind: kind.into(), harmony: None, message: "no luck".into() };
    Record { outcome: Outcome::Failed, failure: Some(failure), ..record }
}

/// Workers that each send their requests back to back, all served alike.
#[derive(Clone, Copy)]
pub(crate) struct ClosedLoop {
    pub workers: u32,
    /// The requests of each worker.
    pub each: u64,
    /// Between the first sends of two workers.
    pub stagger_ms: u64,
    pub ttft_ms: u64,
    pub tpot_ms: u64,
    pub tokens: u64,
}

impl ClosedLoop {
    pub fn records(self) -> Vec<Record> {
        let Self { workers, each, stagger_ms, ttft_ms, tpot_ms, tokens } = self;
        let e2e_ms = ttft_ms + (tokens - 1) * tpot_ms;
        let mut records = Vec::new();
        for worker in 0..workers {
            for index in 0..each {
                let sent_ms = u64::from(worker) * stagger_ms + index * e2e_ms;
                records.push(OkRequest { worker, sent_ms, ttft_ms, tpot_ms, tokens }.record());
            }
        }
        records
    }
}

/// The summary of points that each had these records. A cap is when the time cap stopped the sending.
pub(crate) fn sweep(run: &RunInfo, points: Vec<(Vec<Record>, Option<u64>)>) -> Summary {
    sweep_with(run, points, Vec::new(), Vec::new())
}

pub(crate) fn sweep_with(
    run: &RunInfo,
    points: Vec<(Vec<Record>, Option<u64>)>,
    more_events: Vec<Event>,
    samples: Vec<Sample>,
) -> Summary {
    analysed(run, points, more_events, samples).summary
}

pub(crate) fn analysed(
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

pub(crate) struct Saved {
    pub records: Vec<Record>,
    pub samples: Vec<Sample>,
}

/// Through JSON, as records and samples always go.
pub(crate) fn reread<T: serde::Serialize + serde::de::DeserializeOwned>(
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

/// Without the trip through JSON, which would take most of a campaign's time.
pub(crate) struct InMemory<'a>(pub &'a [Record]);

impl Journals for InMemory<'_> {
    fn each_record(&self, visit: &mut dyn FnMut(Record)) -> Result<()> {
        self.0.iter().cloned().for_each(visit);
        Ok(())
    }

    fn each_sample(&self, _: &mut dyn FnMut(Sample)) -> Result<()> {
        Ok(())
    }
}

/// Follows a soak as its monitor does, and gives the first alerts and the second in which they came. `records` are
/// in the order of their ending.
pub(crate) fn first_alerts(
    run: &RunInfo,
    events: &[Event],
    records: &[Record],
) -> Option<(u64, Vec<Incident>)> {
    let window_us = micros(run.plan.goal.soak().unwrap().window_s);
    let first_send_us = records.iter().map(|record| record.sent_us).min().unwrap();
    let is_known_early =
        |event: &&Event| matches!(event, Event::PointStarted { .. } | Event::ClientPaused { .. });
    let events: Vec<Event> = events.iter().filter(is_known_early).cloned().collect();
    let mut soak = LiveSoak::start(run, &events, &InMemory(&[]), first_send_us).unwrap();
    let mut later = records;
    for window in 1..=micros(run.plan.max_seconds.unwrap()) / window_us {
        let now_us = first_send_us + window * window_us + 1;
        let (ended, rest) = later.split_at(later.partition_point(|record| record.end_us <= now_us));
        later = rest;
        soak.add(&events, &InMemory(ended)).unwrap();
        let oldest_send_us = later.iter().map(|record| record.sent_us).fold(now_us, u64::min);
        let alerts = soak.judge(now_us, oldest_send_us).alerts;
        if !alerts.is_empty() {
            return Some((window * window_us / 1_000_000, alerts));
        }
    }
    None
}

pub(crate) fn figures(run: &RunInfo, records: Vec<Record>) -> PointSummary {
    sweep(run, vec![(records, None)]).points.remove(0)
}

/// The figures of a point whose one request got this response.
pub(crate) fn one_stream(flags: &str, reads: Vec<Read>) -> PointSummary {
    let run = planned(flags);
    figures(&run, vec![receive(&run, reads)])
}

/// Every code but `few_samples`, which all small cases raise.
pub(crate) fn codes(point: &PointSummary) -> Vec<&str> {
    point.findings.iter().map(|finding| finding.code.as_str()).filter(|code| *code != "few_samples").collect()
}

/// The medians of TTFT, time to answer, TPOT and E2E.
pub(crate) fn medians(point: &PointSummary) -> [Option<f64>; 4] {
    let all = point.latencies;
    [all.ttft_ms, all.answer_ms, all.tpot_ms, all.e2e_ms].map(|latency| latency.map(|latency| latency.p50))
}

pub(crate) fn message<'a>(point: &'a PointSummary, code: &str) -> Option<&'a str> {
    point.findings.iter().find(|finding| finding.code == code).map(|finding| finding.message.as_str())
}

pub(crate) fn run_codes(summary: &Summary) -> Vec<&str> {
    summary.findings.iter().map(|finding| finding.code.as_str()).collect()
}

/// Ten requests of 100 tokens in and 100 out, one a second from the first second on.
pub(crate) fn ten_seconds() -> Vec<Record> {
    (1..=10)
        .map(|second| {
            OkRequest { worker: 0, sent_ms: second * 1000, ttft_ms: 10, tpot_ms: 10, tokens: 100 }.record()
        })
        .collect()
}

/// One source's pages, evenly spread from just before those requests to just after them.
pub(crate) fn scrapes(source: &str, pages: &[String]) -> Vec<Sample> {
    let last = pages.len() - 1;
    let sample = |(index, page): (usize, &String)| Sample {
        point: "out256-c1".into(),
        attempt: 1,
        when: match index {
            0 => When::Before,
            _ if index == last => When::After,
            _ => When::During,
        },
        at_us: 1_000_000 + 10_000_000 * index as u64 / last as u64,
        source: source.into(),
        reading: Reading::of(prometheus::parse(page, |name| series::meaning(name).is_some()).series),
    };
    pages.iter().enumerate().map(sample).collect()
}

pub(crate) fn observed_in(run: &RunInfo, records: Vec<Record>, mut samples: Vec<Sample>) -> PointSummary {
    samples.sort_by_key(|sample| sample.at_us);
    samples.iter_mut().for_each(|sample| sample.point = run.plan.points[0].id.clone());
    sweep_with(run, vec![(records, None)], Vec::new(), samples).points.remove(0)
}

pub(crate) fn observed(pages: &[String]) -> PointSummary {
    observed_in(&planned(""), ten_seconds(), scrapes("a", pages))
}

/// vLLM's speculation counters for one engine.
pub(crate) fn vllm(engine: u32, steps: u64, drafted: u64, accepted_at: &[u64]) -> String {
    let line = |name: &str, labels: &str, value: u64| {
        let labels = format!("{{engine=\"{engine}\",model_name=\"m\"{labels}}}");
        format!(
            "vllm:spec_decode_num_{name}_total{labels} {value}.0\nvllm:spec_decode_num_{name}_created{labels} 1.79e+09\n"
        )
    };
    let totals =
        [("drafts", steps), ("draft_tokens", drafted), ("accepted_tokens", accepted_at.iter().sum())];
    let positions = accepted_at
        .iter()
        .enumerate()
        .map(|(at, &count)| line("accepted_tokens_per_pos", &format!(",position=\"{at}\""), count));
    totals.into_iter().map(|(name, value)| line(name, "", value)).chain(positions).collect()
}

/// The run that these flags plan, on that engine's gpt-oss.
pub(crate) fn gpt_oss_on(engine: &str, flags: &str) -> RunInfo {
    let mut run = planned(flags);
    run.server.engine = engine.into();
    run.server.model = "gpt-oss-20b".into();
    run
}

/// The same reply with token ids that show no error.
pub(crate) fn checked(record: Record) -> Record {
    Record { harmony_check: Some(HarmonyCheck::default()), ..record }
}

/// The same reply with token ids that show an unknown role.
pub(crate) fn swallowed(record: Record) -> Record {
    let error = GrammarError {
        kind: "unknown_role".into(),
        message: "Unknown role: robot".into(),
        position: 17,
        token: 200_008,
        context: Some("<|end|><|start|>robot<|channel|>final<|message|>".into()),
    };
    let harmony_check = Some(HarmonyCheck { error: Some(error), cut_in_header: false });
    Record { harmony_check, ..suspect("harmony_swallowed", record) }
}

pub(crate) fn suspect(kind: &str, record: Record) -> Record {
    Record { suspects: vec![kind.into()], ..record }
}

pub(crate) fn finding<'a>(point: &'a PointSummary, code: &str) -> &'a Finding {
    let found = point.findings.iter().find(|finding| finding.code == code);
    found.unwrap_or_else(|| panic!("no {code} in {:?}", point.findings))
}
