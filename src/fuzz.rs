//! What the targets in `fuzz/` call. None may panic, and some also check an invariant.

use std::fmt::Debug;
use std::fs;
use std::io::Write;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use tempfile::NamedTempFile;

use crate::analysis::Curve;
use crate::archive::{self, StoredRun};
use crate::client::{Asked, Reply, StreamProgress};
use crate::dataset::accuracy::AnswerKey;
use crate::dataset::{self, DatasetSource, RowOptions, Selection, accuracy, trace};
use crate::model::plan::Sampling;
use crate::model::slo::Slo;
use crate::protocol::{Protocol, Role};
use crate::render::{self, OutputFormat};
use crate::telemetry::prometheus;
use crate::verify;

/// ASCII's record separator, which stands between the files of a run folder in one input.
const FILE_SEPARATOR: u8 = 0x1e;

/// What the client makes of a response body that arrives in these reads.
fn received<'a>(protocol: Protocol, reads: impl Iterator<Item = &'a [u8]>) -> impl PartialEq + Debug {
    let reads = reads.map(|read| Ok((0, Bytes::copy_from_slice(read))));
    let mut reply = Reply::new(protocol);
    let outcome =
        reply.read(stream::iter(reads), &StreamProgress::default()).now_or_never().expect("no read waits");
    reply.separate_reasoning(Asked { prompt: "", max_tokens: u32::MAX, ignores_eos: false });
    let sizes: Vec<u32> = reply.chunks.iter().map(|chunk| chunk.bytes).collect();
    (
        outcome.map_err(|failure| failure.kind),
        reply.reported_usage().output_tokens,
        sizes,
        reply.reasoning,
        reply.answer,
        reply.token_ids,
        reply.token_progress,
    )
}

/// A response must mean the same however it is split into reads. Since the split decides which chunks take
/// the fast path, this also checks that path against the full parser.
pub fn sse(data: &[u8]) {
    for protocol in [Protocol::Chat, Protocol::Responses, Protocol::Messages] {
        let whole = received(protocol, data.chunks(usize::MAX));
        for size in [1, 2 + data.len() % 61] {
            assert_eq!(received(protocol, data.chunks(size)), whole, "in reads of {size}");
        }
    }
}

/// Each line is one event's data, so that the fuzzer's effort goes into the JSON.
pub fn chunks(data: &[u8]) {
    let lines = data.split(|&byte| byte == b'\n');
    let events: Vec<u8> = lines.flat_map(|line| [b"data: ", line, b"\n\n"].concat()).collect();
    sse(&events);
}

pub fn metrics(data: &[u8]) {
    let parsed = prometheus::parse(&String::from_utf8_lossy(data), |_| true);
    assert!(parsed.series.iter().all(|series| series.value.is_finite()));
}

fn scratch_file(data: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().expect("a scratch file");
    file.write_all(data).expect("room for a scratch file");
    file
}

/// Reads the data as prompts, as conversations, as questions and as a trace.
pub fn dataset(data: &[u8]) {
    const IN_ORDER: Selection = Selection {
        sampling: Sampling::InOrder,
        seed: 0,
        limit: 5,
        rows: RowOptions::NONE,
        output_overridden: false,
        turns: None,
    };
    const SHUFFLED: Selection = Selection { sampling: Sampling::Shuffled, ..IN_ORDER };
    let file = scratch_file(data);
    let source = DatasetSource::File(file.path().to_owned());
    check_prompts(&source, &IN_ORDER);
    check_prompts(&source, &Selection { turns: Some(3), ..SHUFFLED });
    check_prompts(&source, &Selection { sampling: Sampling::Vllm, ..IN_ORDER });
    if let Ok(questions) = accuracy::load(Some(&source), &SHUFFLED, 0) {
        let reply = String::from_utf8_lossy(data);
        for question in questions.prompts {
            match question.answer_key.expect("a question has an answer") {
                AnswerKey::Answer(expected) => drop(expected.grade(&reply)),
                AnswerKey::Tests(task) => drop(task.program(&reply)),
            }
        }
    }
    if let Ok(trace::TraceFile::Requests(trace)) = trace::read(&source, trace::TraceOptions::default()) {
        assert!(trace.calls.is_sorted_by_key(|request| request.at_s));
    }
}

/// A dataset that loads has prompts, and none ends with the assistant's message.
fn check_prompts(source: &DatasetSource, selection: &Selection) {
    let Ok(dataset) = dataset::load(source, selection, &mut |text| Ok(text.len())) else {
        return;
    };
    assert!(!dataset.prompts.is_empty());
    for prompt in &dataset.prompts {
        assert!(prompt.messages.last().is_some_and(|last| last.role != Role::Assistant));
    }
}

/// Reads the data as a sealed archive. No mutation gets past an archive's hashes, so it is also read as the
/// four files of a run folder.
pub fn archive(data: &[u8]) {
    // Most inputs are refused, and only a panic is a bug.
    let _ = verify::verify(scratch_file(data).path(), None);
    let folder = tempfile::tempdir().expect("a scratch folder");
    let mut contents = data.split(|&byte| byte == FILE_SEPARATOR);
    for name in [archive::PLAN, archive::EVENTS, archive::REQUESTS, archive::TELEMETRY] {
        fs::write(folder.path().join(name), contents.next().unwrap_or_default())
            .expect("room for a scratch file");
    }
    if let Ok(analysis) = StoredRun::open(folder.path()).and_then(|stored| stored.analysis()) {
        let curve = Curve::from(analysis);
        render::derived_files(&curve);
        render::render_summary(&curve.joined, OutputFormat::Table);
        render::render_summary(&curve.joined, OutputFormat::Markdown);
    }
}

/// An SLO is stored as text, and so must read back as itself.
pub fn slo(data: &[u8]) {
    if let Ok(slo) = String::from_utf8_lossy(data).parse::<Slo>() {
        assert!(slo.limit.is_finite());
        assert_eq!(slo.to_string().parse(), Ok(slo));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEEDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds");

    /// The seeds include every input that once failed.
    #[test]
    fn every_seed_passes() {
        let names = ["sse", "chunks", "metrics", "dataset", "archive", "slo"];
        for (name, target) in names.into_iter().zip([sse, chunks, metrics, dataset, archive, slo]) {
            let seeds: Vec<_> = fs::read_dir(format!("{SEEDS}/{name}")).unwrap().collect();
            assert!(!seeds.is_empty(), "{name}");
            for seed in seeds {
                target(&fs::read(seed.unwrap().path()).unwrap());
            }
        }
    }

    #[test]
    fn a_soak_opens_whichever_time_in_it_is_absurd() {
        let seed = fs::read_to_string(format!("{SEEDS}/archive/soak")).unwrap();
        let times: Vec<usize> = seed.match_indices("_us\":").map(|(at, key)| at + key.len()).collect();
        assert!(times.len() > 40);
        for (before, rest) in times.into_iter().map(|at| seed.split_at(at)) {
            let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            let is_number = after != rest;
            if !is_number {
                continue;
            }
            for absurd in [0, u64::MAX] {
                archive(format!("{before}{absurd}{after}").as_bytes());
            }
        }
    }
}
