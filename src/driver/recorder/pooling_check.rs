//! Checks the vectors and scores of a reply, and keeps a few inputs to embed again alone.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::analysis::suspects::SuspectKind;
use crate::model::record::{Phase, PoolingRecord, Record, RunInfo};
use crate::protocol::{PooledReply, RequestShape, Vector, differ_for_any_tokenizer};
use crate::workload::RequestMeta;

const MAX_REMEMBERED_VECTORS: usize = 4096;
/// Inputs that start alike may have been cut to the same text. A server reads a byte or more for each token of
/// its context.
const COMPARED_START_BYTES: RangeInclusive<usize> = 200..=1000;
/// Two or three unrelated documents may all get the lowest score that a server can write.
const MIN_EQUAL_SCORES: usize = 4;
/// For each point.
const MAX_PROBES: usize = 8;

/// An input of the load, with the vector that it got there.
pub(crate) struct ProbeInput {
    pub text: String,
    pub vector: Vec<f32>,
    pub replica: usize,
}

pub(super) struct PoolingChecker {
    /// Those that were asked for, or else those of the pre-flight request.
    dimensions: Option<usize>,
    top_n: Option<usize>,
    compared_bytes: usize,
    /// By a vector's fingerprint, the start of its input.
    inputs_by_vector: HashMap<u64, String>,
    /// A uniform sample of the `candidates` since they were last taken.
    probes: Vec<ProbeInput>,
    candidates: usize,
    random: ChaCha8Rng,
}

impl PoolingChecker {
    pub fn new(run: &RunInfo, shape: &RequestShape) -> Self {
        let asked =
            |name: &str| Some(shape.fields.get(name)?.as_u64().filter(|&number| number > 0)? as usize);
        Self {
            dimensions: asked("dimensions").or(run.server.dimensions.map(|dimensions| dimensions as usize)),
            top_n: asked("top_n").or(asked("top_k")),
            compared_bytes: (run.server.context_length.unwrap_or(0) as usize)
                .clamp(*COMPARED_START_BYTES.start(), *COMPARED_START_BYTES.end()),
            inputs_by_vector: HashMap::new(),
            probes: Vec::new(),
            candidates: 0,
            random: ChaCha8Rng::seed_from_u64(run.plan.seed),
        }
    }

    /// Fills in `suspects`, and what `pooling` says of the reply.
    pub fn check(&mut self, record: &mut Record, meta: &RequestMeta, reply: &PooledReply) {
        let Some(pooling) = &mut record.pooling else { return };
        pooling.dimensions = reply.vectors.first().map(|(_, vector)| vector.dimensions() as u32);
        let vectors = || reply.vectors.iter().map(|(_, vector)| vector);
        let scores = || reply.scores.iter().map(|(_, score)| *score);
        let has_wrong_dimensions = |vector: &Vector| {
            vector.dimensions() == 0 || self.dimensions.is_some_and(|own| own != vector.dimensions())
        };
        let are_equal = meta.has_distinct_inputs
            && reply.scores.len() >= MIN_EQUAL_SCORES
            && scores().all(|score| score == reply.scores[0].1);
        let is_finite = vectors().all(Vector::is_finite) && scores().all(f64::is_finite);
        let has_zero_vector = vectors().any(Vector::is_zero);
        let found = [
            (SuspectKind::WrongCount, !self.check_count(pooling, reply)),
            (SuspectKind::WrongDimensions, vectors().any(has_wrong_dimensions)),
            (SuspectKind::NotFinite, !is_finite),
            (SuspectKind::ZeroVector, has_zero_vector),
            // Such vectors are all alike, which says nothing more.
            (SuspectKind::DuplicateVector, is_finite && !has_zero_vector && self.has_duplicate(meta, reply)),
            (SuspectKind::EqualScores, are_equal),
        ];
        let kinds = found.into_iter().filter(|(_, is_found)| *is_found);
        record.suspects = kinds.map(|(kind, _)| kind.name().to_owned()).collect();
        if record.phase == Phase::Measured && record.suspects.is_empty() {
            self.offer_probe(record.replica as usize, meta, reply);
        }
    }

    /// Whether each input has one result, or with `top_n` that many have. It fills in `unanswered`.
    fn check_count(&self, pooling: &mut PoolingRecord, reply: &PooledReply) -> bool {
        let inputs = pooling.inputs as usize;
        let answered = reply.indices().filter(|&index| index < inputs).collect::<HashSet<_>>().len();
        let expected = self.top_n.map_or(inputs, |top_n| top_n.min(inputs));
        // Only a whole `top_n` shows that the other documents were scored too.
        pooling.unanswered = if answered < expected { (inputs - answered) as u32 } else { 0 };
        // A server may ignore `top_n`, which changes none of its work.
        answered == reply.indices().count() && (answered == expected || answered == inputs)
    }

    /// Within the reply, and against the last few thousand vectors.
    fn has_duplicate(&mut self, meta: &RequestMeta, reply: &PooledReply) -> bool {
        if self.inputs_by_vector.len() > MAX_REMEMBERED_VECTORS {
            self.inputs_by_vector.clear();
        }
        let mut has_duplicate = false;
        for (index, vector) in reply.vectors.iter().filter(|(_, vector)| vector.dimensions() > 0) {
            let Some(text) = meta.embedded_texts.get(*index) else { continue };
            let start = &text[..text.floor_char_boundary(self.compared_bytes)];
            if let Some(earlier) = self.inputs_by_vector.insert(vector.fingerprint(), start.to_owned()) {
                has_duplicate |= differ_for_any_tokenizer(&earlier, start);
            }
        }
        has_duplicate
    }

    /// Reservoir sampling, so that the probes are spread over the whole point.
    fn offer_probe(&mut self, replica: usize, meta: &RequestMeta, reply: &PooledReply) {
        if reply.vectors.is_empty() {
            return;
        }
        self.candidates += 1;
        let place = if self.probes.len() < MAX_PROBES {
            self.probes.len()
        } else {
            self.random.random_range(0..self.candidates)
        };
        if place >= MAX_PROBES {
            return;
        }
        let (index, vector) = &reply.vectors[self.random.random_range(0..reply.vectors.len())];
        let Some(text) = meta.embedded_texts.get(*index) else { return };
        self.probes.push(ProbeInput { text: text.clone(), vector: vector.values().collect(), replica });
        if self.probes.len() > MAX_PROBES {
            self.probes.swap_remove(place);
        }
    }

    pub fn take_probes(&mut self) -> Vec<ProbeInput> {
        self.candidates = 0;
        std::mem::take(&mut self.probes)
    }
}
