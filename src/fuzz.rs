//! What the targets in `fuzz/` call. None may panic, and some must also give one answer by two ways.

use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use futures_util::{FutureExt, stream};

use crate::analysis::Curve;
use crate::archive::{self, StoredRun};
use crate::client::{Reply, StreamProgress};
use crate::dataset::{self, Selection, Source, accuracy, trace};
use crate::model::plan::Sampling;
use crate::model::slo::Slo;
use crate::render::{self, Format};
use crate::telemetry::prometheus;
use crate::verify;

fn received<'a>(reads: impl Iterator<Item = &'a [u8]>) -> impl PartialEq + std::fmt::Debug {
    let (mut reply, reads) = (Reply::default(), reads.map(|read| Ok((0, Bytes::copy_from_slice(read)))));
    let ending =
        reply.read(stream::iter(reads), &StreamProgress::default()).now_or_never().expect("no read waits");
    let sizes: Vec<u32> = reply.chunks.iter().map(|chunk| chunk.bytes).collect();
    (ending.map_err(|fault| fault.kind), reply.counts().output_tokens, sizes, reply.reasoning, reply.answer)
}

/// A response means the same however it is split into reads, which also holds the fast path to the full parser.
pub fn sse(data: &[u8]) {
    let whole = received(data.chunks(usize::MAX));
    for size in [1, 2 + data.len() % 61] {
        assert_eq!(received(data.chunks(size)), whole, "in reads of {size}");
    }
}

/// Each line is one event's data, so that the fuzzer's effort goes into the JSON.
pub fn chunks(data: &[u8]) {
    sse(&data
        .split(|&byte| byte == b'\n')
        .flat_map(|line| [b"data: ", line, b"\n\n"].concat())
        .collect::<Vec<u8>>());
}

pub fn metrics(data: &[u8]) {
    let parsed = prometheus::parse(&String::from_utf8_lossy(data), |_| true);
    assert!(parsed.series.iter().all(|series| series.value.is_finite()));
}

fn with_file(data: &[u8], read: impl FnOnce(&Path)) {
    let mut file = tempfile::NamedTempFile::new().expect("a scratch file");
    file.write_all(data).expect("room for a scratch file");
    read(file.path());
}

/// As prompts, as conversations, as questions and as a trace.
pub fn dataset(data: &[u8]) {
    with_file(data, |path| {
        let source = Source::File(path.to_owned());
        let taking = |sampling, turns| Selection {
            sampling,
            seed: 0,
            limit: 5,
            column: None,
            output_overridden: false,
            turns,
        };
        for selection in [
            taking(Sampling::InOrder, None),
            taking(Sampling::Shuffled, Some(3)),
            taking(Sampling::Vllm, None),
        ] {
            if let Ok(found) = dataset::load(&source, &selection, &mut |text| Ok(text.len())) {
                let is_sendable = |prompt: &dataset::Prompt| {
                    prompt.messages.last().is_some_and(|last| last.role == crate::protocol::Role::User)
                };
                assert!(!found.prompts.is_empty() && found.prompts.iter().all(is_sendable));
            }
        }
        for question in accuracy::load(Some(&source), &taking(Sampling::Shuffled, None), 0)
            .into_iter()
            .flat_map(|all| all.prompts)
        {
            question.expected.expect("a question has an answer").mark(&String::from_utf8_lossy(data));
        }
        assert!(trace::read(&source).iter().all(|trace| trace.calls.is_sorted_by_key(|call| call.at_s)));
    });
}

/// As a sealed file; and, since no change gets past that one's hashes, as a folder's four files with `\x1e` between them.
pub fn archive(data: &[u8]) {
    with_file(data, |path| drop(verify::verify(path, None)));
    let folder = tempfile::tempdir().expect("a scratch folder");
    let mut parts = data.split(|&byte| byte == 0x1e);
    for name in [archive::PLAN, archive::EVENTS, archive::REQUESTS, archive::TELEMETRY] {
        std::fs::write(folder.path().join(name), parts.next().unwrap_or_default())
            .expect("room for a scratch file");
    }
    if let Ok(analysis) = StoredRun::open(folder.path()).and_then(|stored| stored.analysis()) {
        let curve = Curve::from(analysis);
        render::derived_files(&curve);
        render::render(&curve.joined, Format::Table);
        render::render(&curve.joined, Format::Markdown);
    }
}

/// A target is stored as text, and so must read back as itself.
pub fn slo(data: &[u8]) {
    if let Ok(slo) = String::from_utf8_lossy(data).parse::<Slo>() {
        assert!(slo.limit.is_finite());
        assert_eq!(slo.to_string().parse(), Ok(slo));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seeds include every input that once failed.
    #[test]
    fn every_seed_passes() {
        let names = ["sse", "chunks", "metrics", "dataset", "archive", "slo"];
        for (name, target) in names.into_iter().zip([sse, chunks, metrics, dataset, archive, slo]) {
            let seeds =
                std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
            assert!(seeds.map(|seed| target(&std::fs::read(seed.unwrap().path()).unwrap())).count() > 0);
        }
    }

    #[test]
    fn a_soak_opens_whichever_time_in_it_is_absurd() {
        let seed =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/archive/soak")).unwrap();
        let times: Vec<usize> = seed.match_indices("_us\":").map(|(at, key)| at + key.len()).collect();
        assert!(times.len() > 40);
        for (before, rest) in times.into_iter().map(|at| seed.split_at(at)) {
            let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            for absurd in [0, u64::MAX].into_iter().filter(|_| after != rest) {
                archive(format!("{before}{absurd}{after}").as_bytes());
            }
        }
    }
}
